"""Seeded manifolds with known coordinates, as NumPy arrays or lazy dask arrays of any length.

Every generator returns ``(X, coordinates)`` and shares these keyword arguments:

noise : float, default=0
    The standard deviation of Gaussian noise in each column.
n_features : int, optional
    Rotate the shape into this many columns. The rotation is the same for every seed, so that
    another seed gives fresh rows of the same manifold.
chunks : int, optional
    Return lazy dask arrays with this many rows in a block. The values do not depend on it.
dtype : default="float64"
    The type of `X`.
random_state : int, default=0

Examples
--------
>>> X, coordinates = swiss_roll(10**9, n_features=32, chunks=10**6)
>>> X.shape, coordinates.shape
((1000000000, 32), (1000000000, 2))
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, TypedDict, Unpack

import dask.array as da
import numpy as np

from dmelm.errors import InputError
from dmelm.kernels.arrays import Array
from dmelm.kernels.randomness import generator

__all__ = ["plane", "ring", "s_curve", "swiss_roll"]

# Random numbers come in pages of rows, so that any block can be made without those before it.
_PAGE_ROWS = 1024
_Shape = Callable[[Array], tuple[Array, Array]]


class _Options(TypedDict, total=False):
    noise: float
    n_features: int | None
    chunks: int | None
    dtype: Any
    random_state: int


def swiss_roll(
    n_samples: int, *, density_ratio: float = 1, **options: Unpack[_Options]
) -> tuple[Any, Any]:
    """scikit-learn's Swiss roll. The coordinates are arc length and height.

    With `density_ratio`, rows lie that many times more densely at the inner end than the outer.
    """
    if density_ratio <= 0:
        raise InputError(f"density_ratio={density_ratio} must be above 0")
    shape = partial(_roll, density_ratio=density_ratio)
    return _Generator(shape, 2, n_samples, **options).arrays()


def s_curve(n_samples: int, **options: Unpack[_Options]) -> tuple[Any, Any]:
    """Return a sheet bent into an S. The coordinates are arc length and height."""
    return _Generator(_s_curve, 2, n_samples, **options).arrays()


def ring(n_samples: int, **options: Unpack[_Options]) -> tuple[Any, Any]:
    """Return the unit circle. The one coordinate is the angle."""
    return _Generator(_ring, 1, n_samples, **options).arrays()


def plane(
    n_samples: int, *, sides: tuple[float, ...] = (2, 1), **options: Unpack[_Options]
) -> tuple[Any, Any]:
    """Return a flat box with these `sides`, in as many dimensions as there are sides."""
    return _Generator(partial(_box, sides=sides), len(sides), n_samples, **options).arrays()


def _arc_length(turn: Array) -> Array:
    return np.asarray((turn * np.hypot(1, turn) + np.arcsinh(turn)) / 2)


def _roll(uniform: Array, density_ratio: float) -> tuple[Array, Array]:
    turn, height = 1.5 * np.pi * (1 + 2 * uniform[:, 0]), 21 * uniform[:, 1]
    if density_ratio != 1:
        turns = np.linspace(1.5 * np.pi, 4.5 * np.pi, 1000)
        lengths = _arc_length(turns) - _arc_length(turns[:1])
        along = -np.log1p(uniform[:, 0] * (1 / density_ratio - 1)) / np.log(density_ratio)
        turn = np.interp(along * lengths[-1], lengths, turns)
    points = np.column_stack([turn * np.cos(turn), height, turn * np.sin(turn)])
    return points, np.column_stack([_arc_length(turn), height])


def _s_curve(uniform: Array) -> tuple[Array, Array]:
    along, height = 3 * np.pi * (uniform[:, 0] - 0.5), 2 * uniform[:, 1]
    points = np.column_stack([np.sin(along), height, np.sign(along) * (np.cos(along) - 1)])
    return points, np.column_stack([along, height])


def _ring(uniform: Array) -> tuple[Array, Array]:
    angle = 2 * np.pi * uniform
    return np.hstack([np.cos(angle), np.sin(angle)]), angle


def _box(uniform: Array, sides: tuple[float, ...]) -> tuple[Array, Array]:
    return uniform * sides, uniform * sides


@dataclass(frozen=True)
class _Generator:
    shape: _Shape
    n_coordinates: int
    n_samples: int
    noise: float = 0
    n_features: int | None = None
    chunks: int | None = None
    dtype: Any = "float64"
    random_state: int = 0

    def arrays(self) -> tuple[Any, Any]:
        native = self.shape(np.zeros((1, self.n_coordinates)))[0].shape[1]
        width = self.n_features or native
        if self.n_samples < 1 or width < native:
            raise InputError(f"this shape needs at least 1 row and {native} columns")
        rotation = np.eye(native)
        if width > native:
            rotation = np.linalg.qr(generator(0, "rotation").standard_normal((width, native)))[0].T
        X = self._array(partial(self._rows, rotation), width, self.dtype)
        return X, self._array(self._coordinates, self.n_coordinates, np.float64)

    def _array(self, make: Callable[[int, int], Array], width: int, dtype: Any) -> Any:
        if self.chunks is None:
            return make(0, self.n_samples)
        sizes = da.core.normalize_chunks((self.chunks, -1), (self.n_samples, width))
        block = partial(self._block, make, self.chunks)
        return da.map_blocks(block, chunks=sizes, meta=np.empty((0, 0), dtype))

    def _block(self, make: Callable[[int, int], Array], height: int, block_id: Any) -> Array:
        return make(block_id[0] * height, min((block_id[0] + 1) * height, self.n_samples))

    def _rows(self, rotation: Array, start: int, stop: int) -> Array:
        rows = self._shaped(start, stop)[0] @ rotation
        if self.noise:
            rows += self.noise * self._draw("standard_normal", start, stop, rows.shape[1])
        return np.asarray(rows, self.dtype)

    def _coordinates(self, start: int, stop: int) -> Array:
        return self._shaped(start, stop)[1]

    def _shaped(self, start: int, stop: int) -> tuple[Array, Array]:
        return self.shape(self._draw("random", start, stop, self.n_coordinates))

    def _draw(self, method: str, start: int, stop: int, width: int) -> Array:
        pages = [
            getattr(generator(self.random_state, method, page), method)((_PAGE_ROWS, width))
            for page in range(start // _PAGE_ROWS, (stop - 1) // _PAGE_ROWS + 1)
        ]
        return np.concatenate(pages)[start % _PAGE_ROWS :][: stop - start]
