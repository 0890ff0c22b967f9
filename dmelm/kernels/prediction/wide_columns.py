"""What a wide layer learns of its columns without the targets: which to use, scales and axes."""

import numpy as np
from scipy import sparse

from dmelm.kernels.arrays import Array, spans
from dmelm.kernels.prediction.wide_layer import Components, UsedColumns
from dmelm.kernels.sparse_rows import with_constants

# The coefficients take at most 16 MB, unless many labels would leave too small a vocabulary.
MAX_COEFFICIENTS, MIN_USED_COLUMNS = 2**22, 2**14
# Sizes within this factor of the usual one are kept, since they carry weights such as IDF. A
# column beyond it is taken to have another unit.
MAX_SIZE_RATIO = 3.0
# A column that is non-zero in most rows, and in this many at least, is a number and no count.
MIN_FILLED_ROWS = 16
# Axes are found among the columns that vary most, from enough rows to fix the leading ones.
AXIS_COLUMNS, AXIS_ROWS = 1024, 4096
# A component must hold this share of the variance: images have dozens of such, and TF-IDF few.
MIN_VARIANCE_SHARE = 0.005
MAX_COMPONENTS, ROWS_PER_COMPONENT = 64, 25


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
    described = (values[places].astype(np.float32) for values in (counts, means, variances))
    return UsedColumns(places, *described, n_rows)


def restricted(columns: UsedColumns, places: Array) -> UsedColumns:
    """Return those of the columns that are among `places`."""
    is_kept = np.isin(columns.places, places)
    arrays = (columns.places, columns.counts, columns.means, columns.variances)
    return UsedColumns(*(values[is_kept] for values in arrays), columns.n_rows)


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
    return np.where(sizes > 0, sizes / kept, 1.0)


def principal_components(rows: sparse.csr_array, columns: UsedColumns, scales: Array) -> Components:
    """Return the axes that hold much of the scaled rows' variance.

    They show a network the structure that no linear score has, such as two words' interaction.
    """
    variances = columns.variances / scales**2
    widest = np.sort(np.argsort(-variances, kind="stable")[:AXIS_COLUMNS])
    places, least = columns.places[widest], MIN_VARIANCE_SHARE * variances.sum()
    some = rows[:: -(-rows.shape[0] // AXIS_ROWS)][:, places]
    covariance = np.zeros((len(places), len(places)))
    for span in spans(some.shape[0], AXIS_COLUMNS):
        tile = (some[span].toarray() - columns.means[widest]) / scales[widest]
        covariance += tile.T @ tile / some.shape[0]
    values, vectors = np.linalg.eigh(covariance)
    count = min(np.sum(values > least), MAX_COMPONENTS, rows.shape[0] // ROWS_PER_COMPONENT)
    if count == 0:
        return Components(places[:0], np.empty((0, 0)))
    axes = vectors[:, ::-1][:, :count]
    signs = np.sign(axes[np.abs(axes).argmax(axis=0), np.arange(count)])
    return Components(places, axes * signs / scales[widest, None])


def _is_filled(columns: UsedColumns) -> Array:
    return np.asarray(columns.counts > max(columns.n_rows / 2, MIN_FILLED_ROWS))


def _sizes(columns: UsedColumns) -> Array:
    """Return the deviation of a mostly filled column, and the RMS of any other's non-zeros."""
    squares = (columns.variances + columns.means**2) * (columns.n_rows / columns.counts)
    # What is left of a constant column is rounding.
    variances = np.where(columns.variances > 1e-24 * columns.means**2, columns.variances, 0)
    return np.asarray(np.sqrt(np.where(_is_filled(columns), variances, squares)))
