"""Mergeable moments of hidden features and targets: all that a readout needs of the rows."""

import math
from dataclasses import dataclass

import numpy as np

from dmelm.kernels.arrays import Array, spans, tile_height, tiles
from dmelm.kernels.layers import FeatureMap, hidden

# A square matrix of this side takes 2 GB, and a solve holds several.
MAX_HIDDEN = 16_384
# Tall enough that adding up each tile's product costs little beside forming it.
TILE_ROWS = 8192
MAX_TILE_BYTES = 2**26
# A tile is filled in strips that stay in a core's own cache from product to activation.
STRIP_ROWS = 128


@dataclass(frozen=True)
class Moments:
    """Total weight, means and centred cross products of ``[H, Y]``, in float64."""

    n_hidden: int
    weight: float
    mean: Array
    cross: Array

    def __add__(self, other: "Moments") -> "Moments":
        """Return the moments of both sets of rows together (Chan, Golub and LeVeque's update)."""
        if self.weight == 0 or other.weight == 0:
            return other if self.weight == 0 else self
        weight = self.weight + other.weight
        step = other.mean - self.mean
        pull = step * (self.weight * other.weight / weight)
        cross = _outer_plus(pull, step, self.cross, other.cross)
        return Moments(self.n_hidden, weight, self.mean + step * (other.weight / weight), cross)

    def uncentred(self) -> "Moments":
        """Return the same rows with products taken about zero, for a readout with no intercept."""
        cross = self.cross + self.weight * np.outer(self.mean, self.mean)
        return Moments(self.n_hidden, self.weight, np.zeros_like(self.mean), cross)

    def with_zero_targets(self, places: Array) -> "Moments":
        """Return a copy with all-zero targets inserted before those at `places`."""
        at = self.n_hidden + places
        cross = np.insert(np.insert(self.cross, at, 0, axis=0), at, 0, axis=1)
        return Moments(self.n_hidden, self.weight, np.insert(self.mean, at, 0), cross)


def _outer_plus(left: Array, right: Array, *matrices: Array) -> Array:
    """Return the outer product plus the matrices, in strips that stay in cache meanwhile."""
    total = np.empty((len(left), len(right)))
    for span in tiles(*total.shape):
        strip = np.multiply(left[span, None], right, out=total[span])
        for matrix in matrices:
            strip += matrix[span]
    return total


def strip_rows(width: int) -> int:
    return tile_height(2 * width, STRIP_ROWS)


def accumulate(
    features: FeatureMap,
    rows: Array,
    targets: Array,
    weights: Array | None = None,
    dtype: str = "float64",
) -> Moments:
    """Return the moments of ``[features(rows), targets]``, holding one tile of features at a time.

    `targets` has shape (n_rows, n_targets), and `dtype` is the precision of the tiles.
    """
    n_hidden = features.width
    width = n_hidden + targets.shape[1]
    if len(rows) == 0 or (weights is not None and not weights.any()):
        return Moments(n_hidden, 0.0, np.zeros(width), np.zeros((width, width)))
    weight = float(len(rows) if weights is None else weights.sum(dtype=np.float64))
    most = np.clip(MAX_TILE_BYTES // (width * np.dtype(dtype).itemsize), 256, TILE_ROWS)
    tile_rows = math.ceil(len(rows) / math.ceil(len(rows) / most))
    # A column of ones makes the one product yield the sums too. Zeros align rows to cache lines.
    buffer = np.zeros((tile_rows, 16 * (width // 16 + 1)), dtype)
    scratch = np.empty((min(strip_rows(n_hidden), tile_rows), n_hidden), dtype)
    # Shifting by a pilot mean keeps the centring from cancelling the tiles' few digits.
    target_pilot = targets[:tile_rows].mean(axis=0, dtype=np.float64)
    hidden_pilot = hidden(features, rows[:STRIP_ROWS], dtype).mean(axis=0)
    for span in spans(len(rows), tile_rows):
        tile = buffer[: span.stop - span.start]
        for part in spans(len(tile), len(scratch)):
            values = scratch[: part.stop - part.start]
            features.fill(rows[span][part], values)
            np.subtract(values, hidden_pilot, out=tile[part, :n_hidden])
        tile[:, n_hidden:width] = targets[span] - target_pilot
        tile[:, width] = 1
        if weights is not None:
            tile *= np.sqrt(weights[span], dtype=dtype)[:, None]
        if span.start == 0:
            products = (tile.T @ tile).astype(np.float64, copy=False)
        else:
            products += tile.T @ tile
    offset = products[width, :width] / weight
    cross = _outer_plus(-weight * offset, offset, products[:width, :width])
    mean = np.concatenate([hidden_pilot, target_pilot]) + offset
    return Moments(n_hidden, weight, mean, cross)
