"""Centring the rows and keeping their principal components above the noise."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from dmelm.kernels.arrays import Array, dense, squared_norms, tiles
from dmelm.kernels.balance import Balance
from dmelm.kernels.randomness import generator
from dmelm.kernels.sparse_rows import row_sums, scaled_rows, with_values

USUAL_COMPONENTS = 50
# Past this many columns, a matrix in memory gets its axes quicker by subspace iteration.
MAX_EXACT_COLUMNS = 1200
# A few equal variances can be a sphere's or a torus's; only a long flat tail is taken for noise:
# this many columns at least, and twice as many as come before it.
MIN_NOISE_COLUMNS = 8


@dataclass(frozen=True)
class Projection:
    """``((rows - mean) / scale) @ axes``, or without the last step if there are no axes.

    With `unit_rows`, each row is first scaled to length 1, so that distances follow the cosine.
    With a `balance`, the columns of a table are first balanced. With `columns`, the axes have
    entries for those alone, and all other columns are lost in projection. Rows may be sparse.
    """

    mean: Array
    scale: Array | None
    axes: Array | None
    unit_rows: bool = False
    balance: Balance | None = None
    columns: Array | None = None

    @property
    def width(self) -> int:
        return len(self.mean) if self.axes is None else int(self.axes.shape[1])

    @property
    def n_chosen(self) -> int:
        """The number of columns that the points depend on."""
        return len(self.mean if self.columns is None else self.columns)

    def __call__(self, rows: Any) -> Array:
        return self.split(rows, wants_residuals=False)[0]

    def split(self, rows: Any, wants_residuals: bool = True) -> tuple[Array, Array]:
        """Return the projected points, and the squared length that each row loses."""
        points, squares = np.empty((rows.shape[0], self.width)), np.zeros(rows.shape[0])
        wants_residuals = wants_residuals and self.width < len(self.mean)
        if sparse.issparse(rows) and self.axes is not None and self.balance is None:
            rows, mean = self.uncentred(rows), self.scaled_mean
            points = self._chosen(rows) @ self.axes - self._chosen(mean[None]) @ self.axes
            if wants_residuals:
                squares = row_sums(rows, rows.data**2) - 2 * (rows @ mean) + mean @ mean
        else:
            for span in tiles(len(points), 2 * len(self.mean), min_rows=64):
                tile = self._normalised(dense(rows[span])) - self.mean
                if self.scale is not None:
                    tile /= self.scale
                points[span] = tile if self.axes is None else self._chosen(tile) @ self.axes
                if wants_residuals:
                    squares[span] = squared_norms(tile)
        if not wants_residuals:
            return points, np.zeros(len(points))
        # The squares of an extreme outlier may both overflow.
        with np.errstate(invalid="ignore"):
            return points, np.fmax(squares - squared_norms(points), 0)

    def compact(self, rows: Any) -> Array:
        """Return each row's point and then the length that it loses, for `compact_projection`."""
        points, squared_residuals = self.split(rows)
        return np.column_stack([points, np.sqrt(np.minimum(squared_residuals, 1e300))])

    def _chosen(self, rows: Any) -> Any:
        return rows if self.columns is None else rows[:, self.columns]

    def in_all_columns(self, values: Array) -> Array:
        """Return rows of values for the axes' columns, with zeros in the other columns."""
        if self.columns is None:
            return values
        rows = np.zeros((*values.shape[:-1], len(self.mean)))
        rows[..., self.columns] = values
        return rows

    @property
    def scaled_mean(self) -> Array:
        return self.mean if self.scale is None else np.asarray(self.mean / self.scale)

    def uncentred(self, rows: Any) -> Any:
        """Return the rows scaled but neither centred nor projected, so sparse ones stay sparse."""
        rows = sparse.csr_array(rows, dtype=np.float64) if sparse.issparse(rows) else rows
        rows = self._normalised(rows)
        if self.scale is None:
            return rows
        if sparse.issparse(rows):
            return with_values(rows, rows.data / self.scale[rows.indices])
        return rows / self.scale

    def _normalised(self, rows: Any) -> Any:
        if self.balance is not None:
            rows = self.balance(dense(rows))
        return unit_length(rows) if self.unit_rows else rows

    def lift(self, points: Array) -> Array:
        """Return the centred and scaled rows that project to `points`."""
        return points if self.axes is None else self.in_all_columns(points @ self.axes.T)

    def restore(self, points: Array) -> Array:
        """Return the rows, in the input's columns and units, that project to `points`."""
        rows = self.lift(points)
        rows = (rows if self.scale is None else rows * self.scale) + self.mean
        return rows if self.balance is None else self.balance.restore(rows)


def compact_projection(width: int) -> Projection:
    """Return the projection that gives the same points and residuals from `compact` rows."""
    return Projection(np.zeros(width + 1), None, np.eye(width + 1, width))


def unit_length(rows: Any) -> Any:
    """Return the rows scaled to length 1, in float64. A row of zeros stays as it is."""
    rows = rows.astype(np.float64, copy=False)
    if sparse.issparse(rows):
        lengths = np.sqrt(row_sums(rows, rows.data**2))
        return scaled_rows(rows, np.where(lengths > 0, lengths, 1))
    lengths = np.sqrt(squared_norms(rows))
    return rows / np.where(lengths > 0, lengths, 1)[:, None]


def centring(
    sample: Any, standardize: bool = False, unit_rows: bool = False, balance: Balance | None = None
) -> Projection:
    """Return a projection that keeps every column."""
    n_rows, n_columns = sample.shape
    plain = Projection(np.zeros(n_columns), None, None, unit_rows, balance)
    row_values = sample.nnz // n_rows if sparse.issparse(sample) else n_columns
    parts = (plain.uncentred(sample[span]) for span in tiles(n_rows, row_values // 8, min_rows=64))
    mean = np.sum([part.sum(axis=0, dtype=np.float64) for part in parts], axis=0) / n_rows
    centred = replace(plain, mean=mean)
    if not standardize:
        return centred
    deviations = np.sqrt(_column_variances(sample, centred))
    return replace(centred, scale=np.where(deviations > 1e-12 * np.abs(mean), deviations, 1.0))


def most_components(n_components: int) -> int:
    return max(USUAL_COMPONENTS, 4 * n_components)


def fit_projection(sample: Any, centred: Projection, n_components: int, seed: int) -> Projection:
    """Return the projection on the leading principal components of a matrix, less its noise."""
    variances, axes = principal_axes(sample, centred, most_components(n_components), seed)
    total = float(_column_variances(sample, centred).sum())
    kept = n_above_noise(variances[variances > 1e-12 * variances[0]], total, *sample.shape)
    return replace(centred, axes=np.ascontiguousarray(axes[:, : max(kept, n_components)]))


def principal_axes(sample: Any, centred: Projection, count: int, seed: int) -> tuple[Array, Array]:
    """Return the largest variances and their axes, with no square matrix for wide rows."""
    n_rows, n_columns = sample.shape

    scaled = centred.uncentred(sample) if sparse.issparse(sample) else None

    def covariance_times(basis: Array | None) -> Array:
        if scaled is not None and basis is not None:
            mean = centred.scaled_mean
            return np.asarray(scaled.T @ (scaled @ basis) / n_rows - np.outer(mean, mean @ basis))
        product = np.zeros((n_columns, n_columns if basis is None else basis.shape[1]))
        for span in tiles(n_rows, n_columns // 8, min_rows=256):
            tile = centred(sample[span])
            product += tile.T @ (tile if basis is None else tile @ basis)
        return np.asarray(product / n_rows)

    if n_columns <= max(MAX_EXACT_COLUMNS, 2 * count):
        variances, axes = np.linalg.eigh(covariance_times(None))
    else:
        basis = generator(seed, "axes").standard_normal((n_columns, 2 * count))
        for _ in range(5):
            basis = np.linalg.qr(covariance_times(basis))[0]
        variances, rotation = np.linalg.eigh(basis.T @ covariance_times(basis))
        axes = basis @ rotation
    return np.maximum(variances[::-1][:count], 0), with_fixed_signs(axes[:, ::-1][:, :count])


def with_fixed_signs(axes: Array) -> Array:
    """Return the axes, each turned so that its largest entry is positive."""
    return np.asarray(axes * np.sign(axes[np.abs(axes).argmax(axis=0), np.arange(axes.shape[1])]))


def _column_variances(sample: Any, centred: Projection) -> Array:
    if sparse.issparse(sample):
        squares = centred.uncentred(sample).power(2).mean(axis=0)
        variances = squares - centred.scaled_mean**2
        return np.where(variances > 1e-12 * squares, variances, 0)
    squares = np.zeros(sample.shape[1])
    for span in tiles(*sample.shape):
        tile = centred(sample[span])
        squares += np.einsum("ij,ij->j", tile, tile)
    return squares / len(sample)


def n_above_noise(variances: Array, total: float, n_rows: int, n_columns: int) -> int:
    """Return how many components come before a tail of white noise, or all if none stands out."""
    most = min(len(variances), n_columns - MIN_NOISE_COLUMNS + 1, n_columns // 3 + 1, n_rows // 2)
    for kept in range(most):
        tail = n_columns - kept
        level = (total - variances[:kept].sum()) / tail
        # The Marchenko-Pastur edge: the largest variance that white noise shows in a sample.
        edge = level * (1 + np.sqrt(tail / (n_rows - kept))) ** 2
        if variances[kept] <= 1.05 * edge:
            return kept or len(variances)
    return len(variances)
