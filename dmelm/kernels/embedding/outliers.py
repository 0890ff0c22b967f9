"""The few rows that lie so far beyond the others that they would take the principal axes."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from dmelm.kernels.arrays import Array, dense, tiles
from dmelm.kernels.embedding.balancing import WITHIN_ONE_DEVIATION, robust_scales
from dmelm.kernels.sparse_rows import with_values

# A row is extreme if it lies this many times farther out than the 95th percentile.
EXTREME_DISTANCE = 50
# Where more than one row in so many is extreme, they are a part of the data.
MIN_ROWS_PER_OUTLIER = 200


@dataclass(frozen=True)
class Outliers:
    """The positions of extreme rows, and the column in which each lies farthest out."""

    positions: Array
    columns: Array

    def __add__(self, later: "Outliers") -> "Outliers":
        return Outliers(np.r_[self.positions, later.positions], np.r_[self.columns, later.columns])


NO_OUTLIERS = Outliers(np.arange(0), np.arange(0))


@dataclass(frozen=True)
class OutlierLimit:
    """A row is extreme if ``abs(row - centres) / spreads`` is above `limit` in any column."""

    centres: Array
    spreads: Array
    limit: float

    def find(self, rows: Any, positions: Array) -> Outliers:
        """Return the extreme ones among dense or sparse rows, which are at these `positions`."""
        highest, lowest = float(rows.max()), float(rows.min())
        reach = max(highest - self.centres.min(), self.centres.max() - lowest)
        if reach / self.spreads.min() <= self.limit:
            return NO_OUTLIERS
        extreme = np.flatnonzero(self.distances(rows) > self.limit)
        columns = [self._gaps(dense(rows[row : row + 1])).argmax() for row in extreme]
        return Outliers(positions[extreme], np.array(columns, np.intp))

    def distances(self, rows: Any) -> Array:
        """Return each row's largest gap from the centres."""
        if not sparse.issparse(rows):
            return self._dense_distances(rows, slice(None))
        # A column with a centre other than zero is mostly filled, so it can be made dense.
        is_filled = self.centres != 0
        gaps = np.abs(rows.data) / np.where(is_filled, np.inf, self.spreads)[rows.indices]
        distances = dense(with_values(rows, gaps).max(axis=1)).ravel()
        filled = np.flatnonzero(is_filled)
        return np.maximum(distances, self._dense_distances(rows[:, filled], filled))

    def _dense_distances(self, rows: Any, columns: Any) -> Array:
        parts = (self._gaps(dense(rows[span]), columns) for span in tiles(*rows.shape))
        return np.concatenate([gaps.max(axis=1, initial=0) for gaps in parts])

    def _gaps(self, rows: Array, columns: Any = slice(None)) -> Array:
        return np.asarray(np.abs(rows - self.centres[columns]) / self.spreads[columns])


def fit_outlier_limit(sample: Any, standardize: bool) -> OutlierLimit | None:
    """Return the limit that a sample suggests, or None if its far rows are too many to be outliers.

    Columns that will be standardised are judged each by its own spread.
    """
    n_rows, n_columns = sample.shape
    if standardize:
        centres, spreads = _robust_scales(sample)
        # The sample shows no spread by which to judge such a column.
        spreads[spreads == 0] = np.inf
    else:
        centres, spreads = _medians(sample[:: n_rows // 64 + 1]), np.ones(n_columns)
    distances = OutlierLimit(centres, spreads, np.inf).distances(sample)
    limit = EXTREME_DISTANCE * float(np.quantile(distances, 0.95, method="lower"))
    most = max(n_rows // MIN_ROWS_PER_OUTLIER, 1) if n_rows > 20 else 0
    if np.count_nonzero(distances > limit) > most:
        return None
    return OutlierLimit(centres, spreads, limit)


def _is_half_filled(rows: sparse.csr_array) -> Array:
    """Return which columns have enough non-zeros for a median other than zero."""
    return np.asarray(2 * np.bincount(rows.indices, minlength=rows.shape[1]) >= rows.shape[0])


def _medians(rows: Any) -> Array:
    filled = np.flatnonzero(_is_half_filled(rows)) if sparse.issparse(rows) else slice(None)
    medians = np.zeros(rows.shape[1])
    medians[filled] = np.median(dense(rows[:, filled]).astype(np.float64), axis=0)
    return medians


def _robust_scales(rows: Any) -> tuple[Array, Array]:
    """Return the `robust_scales` of dense or sparse rows."""
    if not sparse.issparse(rows):
        return robust_scales(rows)
    centres, spreads = np.zeros(rows.shape[1]), np.zeros(rows.shape[1])
    sizes = np.abs(rows.data.astype(np.float64))
    sizes = sizes[np.lexsort((sizes, rows.indices))]
    counts = np.bincount(rows.indices, minlength=rows.shape[1])
    places = counts.cumsum() - counts + (WITHIN_ONE_DEVIATION * (counts - 1)).astype(np.intp)
    spreads[counts > 0] = sizes[places[counts > 0]]
    filled = np.flatnonzero(_is_half_filled(rows))
    centres[filled], spreads[filled] = robust_scales(dense(rows[:, filled]))
    return centres, spreads
