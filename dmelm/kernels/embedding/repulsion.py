"""The repulsion of t-SNE as a convolution on a grid, by FFT (after Linderman et al., 2019).

The force is the gradient of one potential, so a step takes one transform each way. Where a grid
fine enough for the kernel would be too large, as in 3-D, a coarser one carries the kernel's smooth
part and near pairs add the rest: Hockney and Eastwood's particle-particle particle-mesh method.
"""

from functools import lru_cache
from itertools import product

import numpy as np
from scipy import fft

from dmelm.kernels.arrays import Array
from dmelm.kernels.embedding.tsne_loops import near_repulsion, slopes_at, spread

# The widest spacing of nodes that resolves the kernel, whose width is 1.
FINE_SPACING = 0.5
NODES_PER_POINT = 4
MIN_NODES = 4096
# In spacings.
NEAR_REACH = 2.0


def repulsion(places: Array) -> Array:
    """Return ``sum_j w^2 (y_i - y_j) / Z`` for float32 `places` of 1 to 3 columns."""
    count, n_components = places.shape
    low, high = (np.array([edge(column) for column in places.T]) for edge in (np.min, np.max))
    sides = np.maximum(high - low, 1e-3 * (high - low).max() + 1e-9)
    spacing = (sides.prod() / max(NODES_PER_POINT * count, MIN_NODES)) ** (1 / n_components)
    spacing = max(spacing, min(FINE_SPACING, sides.max() / 32))
    # Spacings and sizes move in steps, so that one transform of the kernel serves many calls.
    spacing = FINE_SPACING * 2 ** (np.round(4 * np.log2(spacing / FINE_SPACING)) / 4)
    shape = tuple(fft.next_fast_len(int(side / spacing) + 4, real=True) for side in sides)
    reach = NEAR_REACH * spacing if spacing > FINE_SPACING else 0.0
    nodes = places * np.float32(1 / spacing)
    for column, edge in zip(nodes.T, low, strict=True):
        column += np.float32(1 - edge / spacing)
    masses = np.zeros((1,) * (3 - n_components) + shape, np.float32)
    spread(nodes, shape, masses)
    potential = _convolved(masses.reshape(shape), _spectrum(shape, spacing, reach))
    forces, total = slopes_at(nodes, shape, potential.reshape(masses.shape))
    forces *= np.float32(-0.5 / spacing)
    total -= count * _smooth_kernel(np.zeros(1), reach).item()
    if reach:
        total += _add_near_pairs(forces, places, nodes, shape, reach)
    return np.asarray(forces / np.float32(max(total, 1e-3)))


def _smooth_kernel(squares: Array, reach: float) -> Array:
    """Return w, less the part that `near_repulsion` adds."""
    inside = np.maximum(1 - (1 + squares) / (1 + reach**2), 0)
    return np.asarray((1 - inside**3) / (1 + squares))


@lru_cache(maxsize=4)
def _spectrum(shape: tuple[int, ...], spacing: float, reach: float) -> Array:
    """Return the kernel's transform on a grid of twice the size, with the splines' blur undone."""
    offsets = np.ix_(*(np.arange(size + 1, dtype=np.float32) for size in shape))
    kernel = _smooth_kernel(np.asarray(sum((spacing * axis) ** 2 for axis in offsets)), reach)
    # The kernel is even, so its transform is a cosine transform of one quadrant.
    spectrum = fft.dctn(kernel.astype(np.float32), type=1)
    for axis, size in zip(offsets, shape, strict=True):
        spectrum /= np.sinc(axis / (2 * size)) ** 6
    return np.pad(spectrum, [(0, size - 1) for size in shape[:-1]] + [(0, 0)], "reflect")


def _convolved(masses: Array, spectrum: Array) -> Array:
    """Convolve an axis at a time, which spares the transforms of the padding."""
    *leading, last = masses.shape
    values = fft.rfft(masses, 2 * last)
    for axis, size in enumerate(leading):
        values = fft.fft(values, 2 * size, axis, overwrite_x=True)
    values *= spectrum
    for axis, size in enumerate(leading):
        values = fft.ifft(values, axis=axis, overwrite_x=True)[(*[slice(None)] * axis, slice(size))]
    return np.ascontiguousarray(fft.irfft(values)[..., :last])


def _add_near_pairs(
    forces: Array, places: Array, nodes: Array, shape: tuple[int, ...], reach: float
) -> float:
    """Add the forces between near points, and return their share of Z."""
    sizes = [int(size / NEAR_REACH) + 3 for size in shape]
    strides = np.cumprod([1, *sizes[:0:-1]])[::-1]
    boxes = (nodes / NEAR_REACH + 1).astype(np.intp) @ strides
    order = np.argsort(boxes, kind="stable")
    firsts = np.r_[0, np.bincount(boxes, minlength=np.prod(sizes)).cumsum()]
    steps = np.array(list(product((-1, 0, 1), repeat=len(shape) - 1)), np.intp) @ strides[:-1]
    near, total = near_repulsion(
        places[order], boxes[order], firsts, steps[steps >= 0], reach, shape
    )
    forces[order] += near
    return total
