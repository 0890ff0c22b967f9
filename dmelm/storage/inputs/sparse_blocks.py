"""Cutting a sparse matrix into blocks of rows by their non-zeros."""

from collections.abc import Callable
from functools import partial
from itertools import accumulate, pairwise
from typing import Any
from uuid import uuid4

import dask.array as da
import numpy as np
from dask.task_spec import Task
from scipy import sparse

from dmelm.kernels.arrays import Array

# A non-zero takes a value and a column.
VALUES_PER_ENTRY = 2
# However empty a row is, what is computed from it takes about this many numbers.
MIN_ROW_VALUES = 64


def values_per_row(n_entries: int, shape: tuple[int, ...]) -> int:
    """Return how many numbers an average row takes, which is at most its dense size."""
    return min(VALUES_PER_ENTRY * n_entries // max(shape[0], 1) + 1, shape[1])


def sparse_heights(row_sizes: Array, block_values: int) -> tuple[int, ...]:
    """Return the heights of blocks that take about `block_values` numbers each.

    `row_sizes` has each row's count of non-zeros. A block exceeds the aim by at most one row.
    """
    costs = np.maximum(VALUES_PER_ENTRY * row_sizes.astype(np.int64), MIN_ROW_VALUES)
    heights = np.bincount((np.cumsum(costs) - costs) // block_values)
    return tuple(heights[heights > 0].tolist()) or (0,)


def sparse_like(n_columns: int, dtype: Any = np.float64) -> Any:
    """Return the empty block that tells dask that an array's blocks are sparse."""
    return sparse.csr_array((0, n_columns), dtype=dtype)


def lazy_sparse_blocks(
    read: Callable[[slice], sparse.csr_array], heights: tuple[int, ...], like: Any
) -> da.Array:
    """Return a dask array, with a unique name, whose blocks are ``read(rows)``."""
    name, graph = f"sparse-rows-{uuid4().hex}", {}
    for place, edges in enumerate(pairwise(accumulate(heights, initial=0))):
        key = (name, place, 0)
        graph[key] = Task(key, partial(read, slice(*edges)))
    return da.Array(graph, name, (heights, (like.shape[1],)), meta=like)
