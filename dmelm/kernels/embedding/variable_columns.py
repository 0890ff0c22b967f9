"""Choosing the columns of wide rows from which the principal axes are made."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from dmelm.kernels.arrays import Array, tiles
from dmelm.kernels.sparse_rows import with_values

# The usual number of variable genes. Leaving out fewer than half of the columns gains little.
N_VARIABLE = 2000
MIN_COLUMNS_TO_CHOOSE = 2 * N_VARIABLE
# With fewer non-zeros among the variable columns, as in short texts, a row needs its others too.
MIN_NONZEROS = 100
# The most that "auto" keeps of mostly empty columns. It bounds the axes in a model to 12 MB.
MAX_EMPTY_COLUMNS = 30_000
# log(1 + x) of counts that are scaled to a million stays below this.
MAX_LOGARITHM = 20
# Columns are compared in bins of their means. A bin has this many, or a tenth of all above it.
MIN_BIN_COLUMNS = 50


@dataclass(frozen=True)
class ColumnSums:
    """The (2, columns) sums of values and of their squares, over `n_rows`.

    `unlogged` has the same for ``exp(value) - 1``, unless some value cannot be such a logarithm.
    """

    n_rows: int
    plain: Array
    unlogged: Array | None

    def __add__(self, other: "ColumnSums") -> "ColumnSums":
        unlogged = None
        if self.unlogged is not None and other.unlogged is not None:
            unlogged = self.unlogged + other.unlogged
        return ColumnSums(self.n_rows + other.n_rows, self.plain + other.plain, unlogged)


def column_sums(rows: Any) -> ColumnSums:
    """Return the sums of a dense or sparse block."""
    unlogged = None
    if rows.min() >= 0 and rows.max() <= MAX_LOGARITHM:
        unlogged = sums_and_squares(rows, _unlogged)
    return ColumnSums(rows.shape[0], sums_and_squares(rows), unlogged)


def _unlogged(values: Array) -> Array:
    # This is six times as quick as `expm1`, and exact enough to rank columns.
    return np.subtract(np.exp(values.astype(np.float32)), 1, dtype=np.float64)


def sums_and_squares(rows: Any, function: Any = np.asarray) -> Array:
    """Return the (2, columns) sums of a `function` that keeps zeros, and of its squares."""
    if sparse.issparse(rows):
        values, ones = function(rows.data.astype(np.float64, copy=False)), np.ones(rows.shape[0])
        return np.array([ones @ with_values(rows, part) for part in (values, values * values)])
    sums = np.zeros((2, rows.shape[1]))
    for span in tiles(*rows.shape):
        values = function(rows[span].astype(np.float64, copy=False))
        sums += values.sum(axis=0), np.einsum("ij,ij->j", values, values)
    return sums


def variable_columns(
    sums: ColumnSums, sample: Any, max_features: int | None, weights: Array | float = 1.0
) -> Array | None:
    """Return the sorted places of at most `max_features` columns, or None for all columns.

    Counts are ranked by their excess variance, and anything else by its variance under `weights`.
    With no `max_features`, only data that is mostly zeros loses columns.
    """
    values = sample.data if sparse.issparse(sample) else sample[sample != 0]
    is_mostly_zeros = 2 * len(values) < sample.shape[0] * sample.shape[1]
    if max_features is None and not is_mostly_zeros:
        return None
    means, variances = _moments(sums.plain, sums.n_rows)
    if not variances.any():
        return None
    if is_mostly_zeros and (values > 0).all() and _is_skewed(means):
        unlogged = sums.unlogged if (values % 1).any() else None
        count_moments = _moments(sums.plain if unlogged is None else unlogged, sums.n_rows)
        excess = variances * _excess_dispersions(*count_moments)
        columns = _highest(excess, variances, max_features or N_VARIABLE)
        if max_features or (sample[:, columns] != 0).sum() >= MIN_NONZEROS * sample.shape[0]:
            return columns
    return _highest(variances * weights, variances, max_features or MAX_EMPTY_COLUMNS)


def _moments(sums: Array, n_rows: int) -> tuple[Array, Array]:
    """Return means and variances, without the last digits, which depend on the blocks."""
    means, squares = sums / n_rows
    variances = squares - means**2
    variances[variances < 1e-13 * squares] = 0
    return _with_24_bits(means), _with_24_bits(variances)


def _with_24_bits(values: Array) -> Array:
    fractions, exponents = np.frexp(values)
    return np.asarray(np.ldexp(fractions.astype(np.float32).astype(np.float64), exponents))


def _is_skewed(means: Array) -> bool:
    """Return whether a fifth of the columns hold most of the total, as genes and words do.

    The pixels of sparse images and the activations of a network are spread more evenly.
    """
    used = np.sort(means[means > 0])
    return bool(used[len(used) * 4 // 5 :].sum() > used.sum() / 2)


def _excess_dispersions(means: Array, variances: Array) -> Array:
    """Return each column's log of variance over mean, less the median among similar means."""
    order = np.argsort(-means, kind="stable")
    order = order[(means[order] > 0) & (variances[order] > 0)]
    dispersions, excess = np.log(variances[order] / means[order]), np.zeros(len(means))
    start = 0
    while start < len(order):
        members = slice(start, start + max(MIN_BIN_COLUMNS, start // 10))
        excess[order[members]] = dispersions[members] - np.median(dispersions[members])
        start = members.stop
    return excess


def _highest(scores: Array, variances: Array, count: int) -> Array:
    """Return the sorted places of the highest scores, among the columns that vary."""
    varying = np.flatnonzero(variances)
    return np.sort(varying[np.argsort(-scores[varying], kind="stable")[:count]])
