"""Centring the rows and keeping their principal components above the noise."""

from dataclasses import dataclass

import numpy as np

from dmelm.kernels.arrays import Array, squared_norms, tiles
from dmelm.kernels.randomness import generator

USUAL_COMPONENTS = 40
MAX_COVARIANCE_COLUMNS = 1200
# A few equal variances can be a sphere's or a torus's; only a long flat tail is taken for noise:
# this many columns at least, and twice as many as come before it.
MIN_NOISE_COLUMNS = 8


@dataclass(frozen=True)
class Projection:
    """``((rows - mean) / scale) @ axes``, or without the last step if there are no axes."""

    mean: Array
    scale: Array | None
    axes: Array | None

    @property
    def width(self) -> int:
        return len(self.mean) if self.axes is None else int(self.axes.shape[1])

    def __call__(self, rows: Array) -> Array:
        projected = np.empty((len(rows), self.width))
        for span in tiles(len(rows), len(self.mean), min_rows=256):
            tile = rows[span] - self.mean
            if self.scale is not None:
                tile /= self.scale
            projected[span] = tile if self.axes is None else tile @ self.axes
        return projected

    def leftovers(self, rows: Array, points: Array) -> Array:
        """Return the squared length that each row loses in being projected to its point."""
        squares = np.zeros(len(rows))
        if self.width < len(self.mean):
            centred = Projection(self.mean, self.scale, None)
            for span in tiles(len(rows), len(self.mean), min_rows=256):
                squares[span] = squared_norms(centred(rows[span]) - self.lift(points[span]))
        return squares

    def lift(self, points: Array) -> Array:
        return points if self.axes is None else points @ self.axes.T

    def restore(self, points: Array) -> Array:
        """Return the rows, in the input's columns and units, that project to `points`."""
        rows = self.lift(points)
        return np.asarray((rows if self.scale is None else rows * self.scale) + self.mean)


def centring(sample: Array, standardize: bool) -> Projection:
    """Return a projection that keeps every column."""
    centred = Projection(sample.mean(axis=0, dtype=np.float64), None, None)
    if not standardize:
        return centred
    deviations = np.sqrt(_column_variances(sample, centred))
    varies = deviations > 1e-12 * np.abs(centred.mean)
    return Projection(centred.mean, np.where(varies, deviations, 1.0), None)


def fit_projection(sample: Array, centred: Projection, n_components: int, seed: int) -> Projection:
    """Return the projection on the leading principal components, less those of noise."""
    most = max(USUAL_COMPONENTS, 4 * n_components)
    variances, axes = principal_axes(sample, centred, most, seed)
    total = float(_column_variances(sample, centred).sum())
    kept = max(_above_noise(variances, total, *sample.shape), n_components)
    return Projection(centred.mean, centred.scale, np.ascontiguousarray(axes[:, :kept]))


def principal_axes(
    sample: Array, centred: Projection, count: int, seed: int
) -> tuple[Array, Array]:
    """Return the largest variances and their axes, with no square matrix for wide rows."""
    n_rows, n_columns = sample.shape

    def covariance_times(basis: Array | None) -> Array:
        product = np.zeros((n_columns, n_columns if basis is None else basis.shape[1]))
        for span in tiles(n_rows, n_columns // 8, min_rows=256):
            tile = centred(sample[span])
            product += tile.T @ (tile if basis is None else tile @ basis)
        return np.asarray(product / n_rows)

    if n_columns <= max(MAX_COVARIANCE_COLUMNS, 2 * count):
        variances, axes = np.linalg.eigh(covariance_times(None))
    else:
        basis = generator(seed, "axes").standard_normal((n_columns, 2 * count))
        for _ in range(5):
            basis = np.linalg.qr(covariance_times(basis))[0]
        variances, rotation = np.linalg.eigh(basis.T @ covariance_times(basis))
        axes = basis @ rotation
    variances, axes = variances[::-1][:count], axes[:, ::-1][:, :count]
    signs = np.sign(axes[np.abs(axes).argmax(axis=0), np.arange(axes.shape[1])])
    return np.maximum(variances, 0), axes * signs


def _column_variances(sample: Array, centred: Projection) -> Array:
    squares = np.zeros(sample.shape[1])
    for span in tiles(*sample.shape):
        tile = centred(sample[span])
        squares += np.einsum("ij,ij->j", tile, tile)
    return squares / len(sample)


def _above_noise(variances: Array, total: float, n_rows: int, n_columns: int) -> int:
    """Return how many components come before a tail that is rounding or white noise."""
    rank = int(np.count_nonzero(variances > 1e-12 * variances[0]))
    for kept in range(
        1, min(rank, n_columns - MIN_NOISE_COLUMNS + 1, n_columns // 3 + 1, n_rows // 2)
    ):
        tail = n_columns - kept
        level = (total - variances[:kept].sum()) / tail
        # The Marchenko-Pastur edge: the largest variance that white noise shows in a sample.
        edge = level * (1 + np.sqrt(tail / (n_rows - kept))) ** 2
        if variances[kept] <= 1.05 * edge:
            return kept
    return rank
