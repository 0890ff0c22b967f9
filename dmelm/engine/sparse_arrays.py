"""Dask arrays whose blocks are sparse: making them, and making them dense."""

import uuid
from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import dask.array as da
import numpy as np
from dask.array.utils import meta_from_array
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Task, TaskRef
from scipy import sparse

from dmelm.engine.running import shared
from dmelm.kernels.arrays import dense, spans
from dmelm.kernels.sparse_rows import canonical
from dmelm.storage.inputs.source import BLOCK_VALUES, block_rows
from dmelm.storage.inputs.sparse_blocks import sparse_heights, sparse_like, values_per_row

# A block's function, and the keys of its inputs.
Call = tuple[Callable[..., Any], Sequence[Any]]


def is_sparse(data: Any) -> bool:
    """Return whether `data` is a sparse matrix, or a dask array of sparse blocks.

    SciPy's matrices count, and those of the library `sparse`.
    """
    matrix = meta_from_array(data) if isinstance(data, da.Array) else data
    return hasattr(matrix, "tocsr") and matrix.ndim == 2


def blocks_in_memory(matrix: Any, most_rows: int) -> da.Array:
    """Return a sparse matrix as canonical CSR blocks, which are cut when they are needed."""
    rows = matrix.tocsr()
    heights = _at_most(sparse_heights(np.diff(rows.indptr), BLOCK_VALUES), most_rows)
    held, edges = shared(rows), pairwise(accumulate(heights, initial=0))
    calls = [(partial(_canonical_rows, slice(*pair)), [held.key]) for pair in edges]
    return _array_of(calls, held, heights, sparse_like(rows.shape[1], rows.dtype))


def canonical_blocks(array: da.Array) -> da.Array:
    """Return a dask array of sparse chunks as canonical CSR blocks of whole rows."""
    calls = [
        (_side_by_side, [(array.name, place, at) for at in range(array.numblocks[1])])
        for place in range(array.numblocks[0])
    ]
    return _array_of(calls, array, array.chunks[0], sparse_like(array.shape[1], array.dtype))


def estimated_values_per_row(data: Any) -> int:
    """Return the numbers that a sparse row takes. A lazy matrix is judged by its first block."""
    if isinstance(data, da.Array):
        data = data.blocks[0].compute()
    return values_per_row(data.nnz, data.shape)


def densified(array: da.Array) -> da.Array:
    """Return the array with dense blocks, which are cut to the usual size if they were sparse."""
    if not is_sparse(array):
        return array
    like = np.empty((0, array.shape[1]), array.dtype)
    return _cut(array, block_rows(array.shape), _dense_rows, like)


def in_shorter_blocks(array: da.Array, most_rows: int) -> da.Array:
    """Return the sparse array in blocks of at most this many rows."""
    if max(array.chunks[0]) <= most_rows:
        return array
    return _cut(array, most_rows, _canonical_rows, sparse_like(array.shape[1], array.dtype))


def _cut(array: da.Array, most_rows: int, take: Any, like: Any) -> da.Array:
    calls = [
        (partial(take, rows), [(array.name, place, 0)])
        for place, height in enumerate(array.chunks[0])
        for rows in list(spans(height, most_rows)) or [slice(0)]
    ]
    return _array_of(calls, array, _at_most(array.chunks[0], most_rows), like)


def _array_of(calls: Sequence[Call], source: Any, heights: tuple[int, ...], like: Any) -> da.Array:
    """Return an array with a block for each call, whose inputs are keys of the lazy `source`."""
    name, layer = f"sparse-rows-{uuid.uuid4().hex}", dict[Any, Any]()
    for place, (function, inputs) in enumerate(calls):
        layer[name, place, 0] = Task((name, place, 0), function, *map(TaskRef, inputs))
    graph = HighLevelGraph.from_collections(name, layer, dependencies=[source])
    return da.Array(graph, name, (heights, (like.shape[1],)), meta=like)


def _at_most(heights: tuple[int, ...], most_rows: int) -> tuple[int, ...]:
    cut = (rows.stop - rows.start for height in heights for rows in spans(height, most_rows))
    return tuple(cut) or (0,)


def _canonical_rows(rows: slice, matrix: Any) -> Any:
    return canonical(matrix[rows])


def _dense_rows(rows: slice, block: Any) -> Any:
    return dense(block[rows])


def _side_by_side(*chunks: Any) -> Any:
    blocks = list(map(canonical, chunks))
    return blocks[0] if len(blocks) == 1 else canonical(sparse.hstack(blocks, "csr"))
