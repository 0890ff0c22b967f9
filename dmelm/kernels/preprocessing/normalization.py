"""Removing each row's overall size: its length, or its total count."""

import numpy as np
from scipy import sparse

from dmelm.errors import InputError
from dmelm.kernels.arrays import Array
from dmelm.kernels.sparse_rows import row_of_entry, row_sums, scaled_rows, with_values

NORMALIZATIONS = ("l2", "log1p")
# What `log1p` scales each row's counts to, as is usual for single cells.
COUNT_TOTAL = 10_000


def _negative_count(row: int) -> InputError:
    return InputError(f"log1p needs counts, but row {row + 1:,} (counting from 1) has a negative")


def normalized_sparse(rows: sparse.csr_array, how: str | None, start: int) -> sparse.csr_array:
    """Return what `normalized` does, for sparse rows."""
    values = rows.data.astype(np.float64, copy=False)
    rows = with_values(rows, values)
    if how is None:
        return rows
    if how == "l2":
        return scaled_rows(rows, np.sqrt(row_sums(rows, values**2)))
    if values.min(initial=0) < 0:
        raise _negative_count(start + row_of_entry(rows, int(np.argmax(values < 0))))
    sizes, lengths = row_sums(rows, values) / COUNT_TOTAL, np.diff(rows.indptr)
    sizes[sizes == 0] = 1
    # Logarithms are slow, and most counts are 1, whose logarithm is the same throughout a row.
    logs, others = np.repeat(np.log1p(1 / sizes), lengths), np.flatnonzero(values != 1)
    n_others = np.diff(np.searchsorted(others, rows.indptr))
    logs[others] = np.log1p(values[others] / np.repeat(sizes, n_others))
    return with_values(rows, logs)


def normalized(values: Array, how: str | None, start: int) -> Array:
    """Return rows of unit length, or log-normalised ones. Errors count rows from `start`."""
    if how is None:
        return values
    if how == "log1p" and (values < 0).any():
        raise _negative_count(start + np.argwhere(values < 0)[0, 0])
    sizes = np.linalg.norm(values, axis=1) if how == "l2" else values.sum(axis=1) / COUNT_TOTAL
    scaled = values / np.where(sizes > 0, sizes, 1)[:, None]
    return np.asarray(scaled if how == "l2" else np.log1p(scaled, out=scaled))
