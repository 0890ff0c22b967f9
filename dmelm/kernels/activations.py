"""Activation functions. Each overwrites the tile that it is given."""

from collections.abc import Callable

import numpy as np

from dmelm.kernels.arrays import Array


def _sigmoid(tile: Array) -> None:
    # Several times faster than scipy.special.expit, since NumPy vectorises tanh.
    tile *= 0.5
    np.tanh(tile, out=tile)
    tile *= 0.5
    tile += 0.5


def _gaussian(tile: Array) -> None:
    np.square(tile, out=tile)
    np.negative(tile, out=tile)
    np.exp(tile, out=tile)


def _multiquadric(tile: Array) -> None:
    np.square(tile, out=tile)
    tile += 1
    np.sqrt(tile, out=tile)


ACTIVATIONS: dict[str, Callable[[Array], object]] = {
    "tanh": lambda tile: np.tanh(tile, out=tile),
    "sigmoid": _sigmoid,
    "relu": lambda tile: np.maximum(tile, 0, out=tile),
    "sine": lambda tile: np.sin(tile, out=tile),
    "hardlim": lambda tile: np.greater_equal(tile, 0, out=tile),
    "gaussian": _gaussian,
    "multiquadric": _multiquadric,
}
