"""The kernel ``exp(-sum of |x_j - z_j|)``, on axes that hold numbers or labels' codes."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from dmelm.kernels.arrays import Array
from dmelm.kernels.randomness import uniform_at

# Labels place a row by random vectors of this length, which keep its distances to about 15%.
LABEL_DIMENSIONS, LABEL_VECTORS = 24, 8191


@dataclass(frozen=True)
class CityBlock:
    """A distance that adds up over axes, each up to its entry in `caps`.

    A number's cap is infinite. A label's codes lie twice its cap apart, so any two labels are one
    cap apart.
    """

    caps: Array

    def prepared(self, points: Array) -> Array:
        """Return points in the layout that `exponents` takes."""
        return np.ascontiguousarray(_padded(points).T)

    def exponents(self, queries: Array, prepared: Array, out: Array) -> Array:
        """Return the logarithm of the kernel, in `out`, which is C-contiguous float32."""
        from dmelm.kernels.prediction.city_block_loops import negated_distances

        negated_distances(_padded(queries), prepared, _padded(self.caps[None])[0], out)
        return out

    def locations(self, points: Array) -> Array:
        """Return Euclidean coordinates in which points are about as near as they are here."""
        is_label = np.isfinite(self.caps)
        if not is_label.any():
            return points
        placed = np.zeros((len(points), LABEL_DIMENSIONS), np.float32)
        for axis in np.flatnonzero(is_label):
            cap = float(self.caps[axis])
            codes = np.rint(points[:, axis] / (2 * cap)).astype(np.intp)
            placed += cap * _label_vectors()[(codes + 1009 * axis) % LABEL_VECTORS]
        return np.hstack([points[:, ~is_label], placed])


def _padded(points: Array) -> Array:
    padded = np.zeros((len(points), -(-points.shape[1] // 4) * 4), np.float32)
    padded[:, : points.shape[1]] = points
    return padded


@cache
def _label_vectors() -> Array:
    """Return vectors that are about 1 apart. Stored models depend on their exact values."""
    draws = uniform_at(np.arange(LABEL_VECTORS * LABEL_DIMENSIONS), 0) - 0.5
    vectors = draws.reshape(LABEL_VECTORS, LABEL_DIMENSIONS) * np.sqrt(6 / LABEL_DIMENSIONS)
    return np.asarray(vectors, np.float32)
