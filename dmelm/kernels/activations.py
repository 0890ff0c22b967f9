"""Activation and kernel functions. Each overwrites the tile that it is given."""

from collections.abc import Callable

import numpy as np
from numpy.lib.introspect import opt_func_info

from dmelm.kernels.arrays import Array

# With AVX2 and no AVX-512, NumPy's float64 tanh gathers from tables, at four times the cost of exp.
TANH_IS_SLOW = any(
    loop["current"].endswith(("AVX2", "X86_V3"))
    for loop in opt_func_info("^tanh$", "float64").get("tanh", {}).values()
)


def _tanh(tile: Array) -> None:
    if not (TANH_IS_SLOW and tile.dtype == np.float64):
        np.tanh(tile, out=tile)
        return
    tile *= 2
    with np.errstate(over="ignore", under="ignore"):
        np.exp(tile, out=tile)
        tile += 1
        np.divide(-2, tile, out=tile)
    tile += 1


def _sigmoid(tile: Array) -> None:
    # scipy.special.expit is not vectorised.
    tile *= 0.5
    _tanh(tile)
    tile *= 0.5
    tile += 0.5


ACTIVATIONS: dict[str, Callable[[Array], object]] = {
    "tanh": _tanh,
    "sigmoid": _sigmoid,
    "relu": lambda tile: np.maximum(tile, 0, out=tile),
    "sine": lambda tile: np.sin(tile, out=tile),
    "hardlim": lambda tile: np.greater_equal(tile, 0, out=tile),
    "gaussian": lambda tile: _decay(np.square(tile, out=tile)),
    "multiquadric": lambda tile: np.sqrt(np.add(np.square(tile, out=tile), 1, out=tile), out=tile),
}


def _decay(tile: Array) -> None:
    # Smaller values change no sum, and their products are slow denormal numbers.
    np.minimum(tile, 36, out=tile)
    np.negative(tile, out=tile)
    np.exp(tile, out=tile)


# Functions of the scaled squared distance to an exemplar.
RADIAL_KERNELS: dict[str, Callable[[Array], object]] = {
    "gaussian": _decay,
    "laplace": lambda tile: _decay(np.sqrt(tile, out=tile)),
    "multiquadric": lambda tile: np.sqrt(1 + tile, out=tile),
    "inverse_multiquadric": lambda tile: np.divide(1, np.sqrt(1 + tile), out=tile),
    "thin_plate": lambda tile: np.multiply(tile, np.log(tile) / 2, out=tile),
}
# Functions of the scaled inner product with an exemplar.
PRODUCT_KERNELS: dict[str, Callable[[Array], object]] = {
    "polynomial": lambda tile: np.multiply(np.square(1 + tile), 1 + tile, out=tile),
    "sigmoid": lambda tile: np.tanh(1 + tile, out=tile),
}
KERNELS = RADIAL_KERNELS | PRODUCT_KERNELS


def slope(function: Callable[[Array], object], values: Array, step: Array | float) -> Array:
    """Return the central-difference slope of `function`, which step functions have too."""
    above, below = values + step, values - step
    function(above)
    function(below)
    return np.asarray((above - below) / (2 * step))
