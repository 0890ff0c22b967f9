"""What a wide layer learns of its columns without the targets: which to use, and their scales."""

import numpy as np
from scipy import sparse

from dmelm.kernels.arrays import Array
from dmelm.kernels.prediction.wide_layer import UsedColumns
from dmelm.kernels.sparse_rows import with_constants

# The coefficients take at most 16 MB, unless many labels would leave too small a vocabulary.
MAX_COEFFICIENTS, MIN_USED_COLUMNS = 2**22, 2**14
# Sizes within this factor of the usual one are kept, since they carry weights such as IDF. A
# column beyond it is taken to have another unit.
MAX_SIZE_RATIO = 3.0
# A column that is non-zero in most rows, and in this many at least, is a number and no count.
MIN_FILLED_ROWS = 16


def described_columns(rows: sparse.csr_array) -> UsedColumns:
    """Return the counts, means and variances of the columns that hold any non-zero."""
    n_rows, n_columns = rows.shape
    counts = np.bincount(rows.indices, minlength=n_columns)
    means = np.bincount(rows.indices, rows.data, n_columns) / n_rows
    scatter = np.bincount(rows.indices, (rows.data - means[rows.indices]) ** 2, n_columns)
    variances = (scatter + (n_rows - counts) * means**2) / n_rows
    places = np.flatnonzero(counts)
    return UsedColumns(places, counts[places], means[places], variances[places], n_rows)


def most_columns(n_scores: int) -> int:
    return max(MAX_COEFFICIENTS // n_scores, MIN_USED_COLUMNS)


def commonest_columns(parts: list[UsedColumns], n_columns: int, n_scores: int) -> UsedColumns:
    """Return the columns with the most non-zeros in all these parts of the rows."""
    n_rows = sum(part.n_rows for part in parts)
    counts, means, variances = np.zeros((3, n_columns))
    for part in parts:
        counts[part.places] += part.counts
        means[part.places] += part.means * (part.n_rows / n_rows)
        variances[part.places] += part.variances * (part.n_rows / n_rows)
    most = min(most_columns(n_scores), np.count_nonzero(counts))
    places = np.sort(np.argsort(-counts, kind="stable")[:most]).astype(np.int32)
    counts, means, variances = np.array([counts, means, variances], np.float32)[:, places]
    return UsedColumns(places, counts, means, variances, n_rows)


def restricted(columns: UsedColumns, places: Array) -> UsedColumns:
    """Return those of the columns that are among `places`."""
    is_kept = np.isin(columns.places, places)
    arrays = (columns.places, columns.counts, columns.means, columns.variances)
    kept, counts, means, variances = (values[is_kept] for values in arrays)
    return UsedColumns(kept, counts, means, variances, columns.n_rows)


def offsets_of(columns: UsedColumns) -> Array:
    """Return the means of the mostly filled columns, which can be centred at little cost."""
    return np.where(_is_filled(columns), columns.means, 0)


def centred(rows: sparse.csr_array, offsets: Array) -> sparse.csr_array:
    """Return the rows less the `offsets`, with a last column of ones for the intercept."""
    wider = sparse.csr_array((rows.data, rows.indices, rows.indptr), np.add(rows.shape, (0, 1)))
    return with_constants(wider, np.arange(len(offsets) + 1), np.r_[-offsets, 1.0])


def usual_size(columns: UsedColumns) -> float:
    sizes = _sizes(columns)
    return float(np.median(sizes[sizes > 0])) if sizes.any() else 1.0


def column_scales(columns: UsedColumns, unit: float) -> Array:
    """Return the divisor that brings each column's size near `unit`."""
    sizes = _sizes(columns)
    kept = np.clip(sizes, unit / MAX_SIZE_RATIO, unit * MAX_SIZE_RATIO)
    # A column of numbers in another unit gets the usual size, whichever way it was off.
    kept = np.where(_is_filled(columns) & (kept != sizes), unit, kept)
    return np.where(sizes > 0, sizes / kept, 1.0)


def _is_filled(columns: UsedColumns) -> Array:
    return np.asarray(columns.counts > max(columns.n_rows / 2, MIN_FILLED_ROWS))


def _sizes(columns: UsedColumns) -> Array:
    """Return the deviation of a mostly filled column, and the RMS of any other's non-zeros."""
    squares = (columns.variances + columns.means**2) * (columns.n_rows / columns.counts)
    # What is left of a constant column is rounding.
    variances = np.where(columns.variances > 1e-24 * columns.means**2, columns.variances, 0)
    return np.asarray(np.sqrt(np.where(_is_filled(columns), variances, squares)))
