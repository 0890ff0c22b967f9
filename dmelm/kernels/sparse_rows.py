"""Operations on blocks of sparse rows, whose cost follows the non-zeros."""

from typing import Any

import numpy as np
from scipy import sparse

from dmelm.kernels.arrays import Array
from dmelm.kernels.randomness import mixed


def canonical(block: Any) -> sparse.csr_array:
    """Return any matrix as CSR, with sorted columns and no repeated or zero entries.

    The result may share its arrays with `block`, which is never changed.
    """
    rows = sparse.csr_array(block.tocsr() if hasattr(block, "tocsr") else np.asarray(block))
    if not (rows.has_canonical_format and rows.data.all()):
        rows = rows.copy()
        rows.sum_duplicates()
        rows.eliminate_zeros()
    return rows


def with_values(rows: sparse.csr_array, values: Array) -> sparse.csr_array:
    """Return a matrix with other values in the same places."""
    return sparse.csr_array((values, rows.indices, rows.indptr), rows.shape)


def row_sums(rows: sparse.csr_array, values: Array) -> Array:
    """Return each row's sum of `values`, which has one number for each entry of `rows`."""
    return np.asarray(with_values(rows, values).sum(axis=1))


def scaled_rows(rows: sparse.csr_array, divisors: Array) -> sparse.csr_array:
    """Return each row divided by its number among `divisors`, as float64."""
    values = np.repeat(divisors.astype(np.float64), np.diff(rows.indptr))
    return with_values(rows, np.divide(rows.data, values, out=values))


def row_of_entry(rows: sparse.csr_array, entry: int) -> int:
    return int(np.searchsorted(rows.indptr, entry, "right")) - 1


def moved_columns(
    rows: sparse.csr_array, sources: Array, targets: Array, n_columns: int
) -> sparse.csr_array:
    """Return a matrix with the columns `sources` at the sorted places `targets`, and else zeros."""
    taken = rows[:, sources]
    places = targets.astype(taken.indices.dtype)[taken.indices]
    moved = sparse.csr_array((taken.data, places, taken.indptr), (rows.shape[0], n_columns))
    moved.sort_indices()
    return moved


def with_constants(
    rows: sparse.csr_array, columns: Array, values: Array, factors: Array | None = None
) -> sparse.csr_array:
    """Return the rows with `values` added to these sorted columns, times each row's factor."""
    columns, values, n_rows = columns[values != 0], values[values != 0], rows.shape[0]
    if not len(columns):
        return rows
    entries = np.outer(np.ones(n_rows) if factors is None else factors, values).ravel()
    index_type = sparse.get_index_dtype(maxval=max(len(entries), rows.shape[1]))
    ends = len(columns) * np.arange(n_rows + 1, dtype=index_type)
    parts = (entries, np.tile(columns.astype(index_type), n_rows), ends)
    return sparse.csr_array(rows + sparse.csr_array(parts, rows.shape))


def content_hashes(rows: sparse.csr_array) -> Array:
    """Return a 64-bit number for each row, which is equal for rows that are equal in float32."""
    with np.errstate(over="ignore"):
        bits = rows.data.astype(np.float32).view(np.uint32)
    entries = (rows.indices.astype(np.uint64) << np.uint64(32)) | bits
    totals = np.concatenate([np.zeros(1, np.uint64), np.cumsum(mixed(entries, 0))])
    return np.asarray(np.diff(totals[rows.indptr]))
