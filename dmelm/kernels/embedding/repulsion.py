"""The repulsion of t-SNE as a convolution on a grid, by FFT (after Linderman et al., 2019).

The force is the gradient of one potential, so a step takes one transform each way. Where a grid
fine enough for the kernel would be too large, as in 3-D, a coarser one carries the kernel's smooth
part and near pairs add the rest: Hockney and Eastwood's particle-particle particle-mesh method.

Wherever the cutting of work into pieces could change its rounding, only sizes decide the pieces.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from itertools import product

import numpy as np
from scipy import fft

from dmelm.kernels.arrays import Array
from dmelm.kernels.embedding.tsne_loops import near_repulsion, slopes_at, spread
from dmelm.kernels.threads import ONE_THREAD, Threads, even_spans

# The widest spacing of nodes that resolves the kernel, whose width is 1.
FINE_SPACING = 0.5
NODES_PER_POINT = 4
MIN_NODES = 4096
# In spacings.
NEAR_REACH = 2.0
# A thread is worth waking for about this many nodes, points to measure, or points with near pairs.
SLAB_NODES, EXTENT_ROWS, NEAR_ROWS = 2**15, 2**16, 2**12
# Each slab looks through all points for those that reach it.
MAX_SLABS = 8
MAX_NEAR_PIECES = 32


@dataclass(frozen=True)
class RepulsionGrid:
    """Nodes `spacing` apart, among which point y lies at ``(y - low) / spacing + 1``."""

    shape: tuple[int, ...]
    spacing: float
    low: Array

    @property
    def reach(self) -> float:
        """The distance within which pairs are summed one by one, or 0 if the grid is fine."""
        return NEAR_REACH * self.spacing if self.spacing > FINE_SPACING else 0.0

    @property
    def placing(self) -> tuple[np.float32, Array, tuple[int, ...]]:
        """The `scale`, `low` and `axes` of the compiled loops."""
        return np.float32(1 / self.spacing), self.low, self.shape


def repulsion(places: Array, threads: Threads = ONE_THREAD) -> Callable[[slice], Array]:
    """Return ``sum_j w^2 (y_i - y_j) / Z`` at any span of float32 `places` of 1 to 3 columns.

    A span's forces read only its own places, so other spans may move meanwhile.
    """
    grid = _grid_around(places, threads)
    sorting = threads.start(lambda _: _sorted_into_boxes(places, grid), range(bool(grid.reach)))
    potential, total = _potential(places, grid, threads)
    # Each point has also met itself, at distance 0.
    total -= len(places) * _smooth_kernel(np.zeros(1), grid.reach).item()
    near = None
    for boxes in sorting():
        near, near_total = _near_forces(boxes, grid, threads)
        total += near_total
    total = max(total, 1e-3)

    def forces_on(span: slice) -> Array:
        forces = np.empty_like(places[span])
        slopes_at(places[span], *grid.placing, _with_three_axes(potential), forces)
        forces *= np.float32(-0.5 / grid.spacing / total)
        if near is not None:
            forces += near.take(boxes.slots[span], axis=0) / np.float32(total)
        return forces

    return forces_on


def _grid_around(places: Array, threads: Threads) -> RepulsionGrid:
    def extent(span: slice) -> tuple[Array, Array]:
        columns = np.ascontiguousarray(places[span].T)
        return columns.min(axis=1), columns.max(axis=1)

    count, n_components = places.shape
    extents = np.concatenate(threads.map(extent, even_spans(count, count // EXTENT_ROWS)))
    low = extents.min(axis=0)
    sides = (extents.max(axis=0) - low).tolist()
    sides = [max(side, 1e-3 * max(sides) + 1e-9) for side in sides]
    spacing = (math.prod(sides) / max(NODES_PER_POINT * count, MIN_NODES)) ** (1 / n_components)
    spacing = max(spacing, min(FINE_SPACING, max(sides) / 32))
    # Spacings and sizes move in steps, so that one transform of the kernel serves many calls.
    spacing = FINE_SPACING * 2 ** (round(4 * math.log2(spacing / FINE_SPACING)) / 4)
    shape = tuple(fft.next_fast_len(int(side / spacing) + 4, real=True) for side in sides)
    return RepulsionGrid(shape, spacing, low)


def _with_three_axes(values: Array) -> Array:
    return values.reshape(values.shape + (1,) * (3 - values.ndim))


def _smooth_kernel(squares: Array, reach: float) -> Array:
    """Return w, less the part that `near_repulsion` adds."""
    if not reach:
        return np.asarray(1 / (1 + squares))
    inside = np.maximum(1 - (1 + squares) / (1 + reach**2), 0)
    return np.asarray((1 - inside * inside * inside) / (1 + squares))


@lru_cache(maxsize=4)
def _spectrum(shape: tuple[int, ...], spacing: float, reach: float) -> Array:
    """Return the kernel's transform on a grid of twice the size, with the splines' blur undone."""
    offsets = np.ix_(*(np.arange(size + 1, dtype=np.float32) for size in shape))
    kernel = _smooth_kernel(np.asarray(sum((spacing * axis) ** 2 for axis in offsets)), reach)
    # The kernel is even, so its transform is a cosine transform of one quadrant.
    spectrum = fft.dctn(kernel, type=1)
    for axis, size in zip(offsets, shape, strict=True):
        spectrum /= np.sinc(axis / (2 * size)) ** 6
    return np.pad(spectrum, [(0, size - 1) for size in shape[:-1]] + [(0, 0)], "reflect")


def _potential(places: Array, grid: RepulsionGrid, threads: Threads) -> tuple[Array, float]:
    """Return the points' masses convolved with the kernel, and the sum of that over the points.

    Transforms go an axis at a time, which spares those of the padding. The last axis is done in
    slabs of the grid's rows, and the others in slabs of that axis's frequencies.
    """
    *leading, last = grid.shape
    n_slabs = min(math.prod(grid.shape) // SLAB_NODES, MAX_SLABS) if leading else 1
    masses, potential = np.zeros(grid.shape, np.float32), np.empty(grid.shape, np.float32)
    frequencies = np.empty((*leading, last + 1), np.complex64)
    spectrum = _spectrum(grid.shape, grid.spacing, grid.reach)

    def spread_and_transform(slab: slice) -> None:
        spread(places, *grid.placing, slab.start, _with_three_axes(masses[slab]))
        frequencies[slab if leading else ...] = fft.rfft(masses[slab], 2 * last)

    def convolve(slab: slice) -> None:
        values = frequencies[..., slab]
        for axis, size in enumerate(leading):
            values = fft.fft(values, 2 * size, axis, overwrite_x=True)
        values *= spectrum[..., slab]
        for axis, size in enumerate(leading):
            unpadded = (*[slice(None)] * axis, slice(size))
            values = fft.ifft(values, axis=axis, overwrite_x=True)[unpadded]
        frequencies[..., slab] = values

    def transform_back(slab: slice) -> float:
        potential[slab] = fft.irfft(frequencies[slab if leading else ...])[..., :last]
        return float((masses[slab] * potential[slab]).sum(dtype=np.float64))

    row_slabs = even_spans(grid.shape[0], n_slabs)
    threads.map(spread_and_transform, row_slabs)
    threads.map(convolve, even_spans(last + 1, n_slabs))
    return potential, sum(threads.map(transform_back, row_slabs))


@dataclass(frozen=True)
class Boxes:
    """The `places`, `boxes`, `firsts` and `steps` of `near_repulsion`. Row i is at ``slots[i]``."""

    places: Array
    boxes: Array
    firsts: Array
    steps: Array
    slots: Array


def _sorted_into_boxes(places: Array, grid: RepulsionGrid) -> Boxes:
    count, scale = len(places), np.float32(1 / grid.reach)
    sizes = [int(size / NEAR_REACH) + 3 for size in grid.shape]
    strides = [math.prod(sizes[axis + 1 :]) for axis in range(len(sizes))]
    boxes = np.zeros(count, np.int64)
    for column, low, stride in zip(places.T, grid.low, strides, strict=True):
        boxes += ((column - low) * scale + 1).astype(np.int64) * stride
    # Sorting each box and row as one number is several times quicker than a stable argsort.
    keys = np.sort(boxes << 32 | np.arange(count))
    order, slots = keys & 0xFFFFFFFF, np.empty(count, np.intp)
    slots[order] = np.arange(count)
    firsts = np.bincount(boxes + 1, minlength=math.prod(sizes) + 1).cumsum()
    steps = np.array(list(product((-1, 0, 1), repeat=len(sizes) - 1)), np.int64) @ strides[:-1]
    steps = steps[steps >= 0].astype(np.int64)
    return Boxes(places.take(order, axis=0), keys >> 32, firsts, steps, slots)


def _near_forces(boxes: Boxes, grid: RepulsionGrid, threads: Threads) -> tuple[Array, float]:
    """Return the forces between near points, in the order of their boxes, and their share of Z."""
    arrays = (boxes.places, boxes.boxes, boxes.firsts, boxes.steps)

    def forces_from(span: slice) -> tuple[Array, float]:
        end = boxes.firsts[boxes.boxes[span.stop - 1] + boxes.steps[-1] + 2]
        forces = np.zeros((end - span.start, len(grid.shape)), np.float32)
        total = near_repulsion(*arrays, grid.reach, grid.shape, span.start, span.stop, forces)
        return forces, total

    count = len(boxes.places)
    pieces = even_spans(count, min(count // NEAR_ROWS, MAX_NEAR_PIECES))
    forces, total = np.zeros_like(boxes.places), 0.0
    for span, (part, share) in zip(pieces, threads.map(forces_from, pieces), strict=True):
        forces[span.start : span.start + len(part)] += part
        total += share
    return forces, total
