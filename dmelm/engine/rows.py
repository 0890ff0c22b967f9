"""Any input as checked row blocks, and one task for each block."""

import sys
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from typing import Any

import dask.array as da
import numpy as np
import zarr
from dask.array.utils import meta_from_array
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Task, TaskRef
from scipy import sparse

from dmelm.engine.partitions import frame_values
from dmelm.engine.running import Runner, shared, task_name
from dmelm.engine.shuffles import check_same_order, in_fixed_order
from dmelm.errors import InputError
from dmelm.kernels.arrays import Array, dense, masking_rows, spans
from dmelm.storage.inputs.source import block_rows, check_width, lazy_blocks

# Blocks in memory are views, so they are cut small enough to share out among threads.
MIN_BLOCKS_IN_MEMORY = 8
MIN_BLOCK_ROWS = 4096


@dataclass(frozen=True)
class Rows:
    """A matrix in blocks of whole rows, of known sizes, that are checked as they are read.

    `fingerprint` identifies the content, where that is possible without reading it.
    With `values_per_row`, the blocks are CSR arrays whose rows take that many numbers on average.
    """

    array: da.Array
    runner: Runner
    fingerprint: str | None = None
    values_per_row: int | None = None

    ndim = 2

    @property
    def shape(self) -> tuple[int, int]:
        return self.n_rows, self.n_columns

    @property
    def n_rows(self) -> int:
        return int(self.array.shape[0])

    @property
    def n_columns(self) -> int:
        return int(self.array.shape[1])


def is_lazy(data: Any) -> bool:
    """Return whether `data` must be read a block at a time."""
    return isinstance(data, da.Array | zarr.Array | Rows) or is_dask_frame(data)


def may_skip(array: da.Array) -> bool:
    """Return whether some rows may be wholly masked, which means that they are left out."""
    return isinstance(meta_from_array(array), np.ma.MaskedArray)


def is_dask_frame(data: Any) -> bool:
    frames = sys.modules.get("dask.dataframe")
    return frames is not None and isinstance(data, frames.DataFrame | frames.Series)


def as_rows(data: Any, skipping: bool = False, keep_sparse: bool = False) -> Rows:
    """Return checked row blocks of a NumPy, sparse, dask or zarr array, or a dask dataframe.

    With `skipping`, wholly masked rows pass the check, and the caller must leave them out.
    With `keep_sparse`, the blocks of a sparse array are sparse.
    """
    if isinstance(data, Rows):
        return data
    if keep_sparse and sparse.issparse(data):
        return _sparse_rows(sparse.csr_array(data))
    array = as_matrix(data)
    skipping = skipping and may_skip(array)
    like = (np.ma.empty if skipping else np.empty)((0, array.shape[1]), array.dtype)
    blocks = map_with_starts(partial(checked, skipping=skipping), array, like=like)
    return Rows(blocks, Runner(in_process=not is_lazy(data)))


def _sparse_rows(matrix: Any) -> Rows:
    as_matrix(matrix)
    # Each entry has a value and a column.
    values_per_row = min(2 * matrix.nnz // matrix.shape[0] + 1, matrix.shape[1])
    height = min(
        block_rows((matrix.shape[0], max(values_per_row, 64))),
        max(matrix.shape[0] // MIN_BLOCKS_IN_MEMORY, MIN_BLOCK_ROWS),
    )
    heights = tuple(span.stop - span.start for span in spans(matrix.shape[0], height))
    blocks = map_with_starts(
        _sparse_block,
        row_placeholder(heights),
        shared(matrix),
        like=np.empty((0, matrix.shape[1]), matrix.dtype),
    )
    return Rows(blocks, Runner(in_process=True), values_per_row=values_per_row)


def _sparse_block(start: int, places: Array, matrix: Any) -> Any:
    block = matrix[start : start + len(places)]
    for entry in np.flatnonzero(~np.isfinite(block.data))[:1]:
        row = int(np.searchsorted(block.indptr, entry, "right")) - 1
        checked(start + row, block[row : row + 1])
    return block


def as_matrix(data: Any) -> da.Array:
    """Return row blocks of real numbers, whose values are not checked."""
    array = as_blocks(data)
    if array.ndim != 2:
        raise InputError(
            f"the input has shape {array.shape}, but must have two dimensions, one sample a row"
        )
    if array.dtype.kind not in "biuf":
        raise InputError(f"the input holds values of type {array.dtype}, but must be real numbers")
    if 0 in array.shape:
        raise InputError(f"the input is empty: its shape is {array.shape}")
    check_width(array.shape[1])
    return array


def as_blocks(data: Any, frame_dtype: str | None = "float64") -> da.Array:
    """Return a dask array of any shape and type, in non-empty blocks of whole rows.

    A dask dataframe is cast to `frame_dtype`. Separate calls on its columns agree on the row order.
    """
    if sparse.issparse(data):
        return lazy_blocks(_Densified(data.tocsr()), block_rows(data.shape))
    if isinstance(data, zarr.Array):
        return lazy_blocks(data, block_rows(data.shape, data.chunks[0]))
    if is_dask_frame(data):
        return frame_values(data, frame_dtype)
    if not isinstance(data, da.Array):
        return _views(data if np.ma.is_masked(data) else np.asarray(data))
    data = in_fixed_order(data)
    if np.isnan(data.shape).any():
        data = data.copy().compute_chunk_sizes()
    if not all(data.chunks[0]):
        data = data.blocks[np.flatnonzero(data.chunks[0]).tolist() or [0]]
    blocks: da.Array = data.rechunk((data.chunks[0], *[-1] * (data.ndim - 1)))
    return blocks


class _Densified:
    """A sparse matrix whose slices are dense."""

    def __init__(self, matrix: Any) -> None:
        self.matrix, self.shape, self.dtype, self.ndim = matrix, matrix.shape, matrix.dtype, 2

    def __getitem__(self, index: tuple[slice, slice]) -> Array:
        return np.asarray(self.matrix[index].toarray())


def _views(values: Array) -> da.Array:
    """Return blocks that are views, since `da.from_array` would copy the whole array."""
    share = max(-(-len(values) // MIN_BLOCKS_IN_MEMORY), MIN_BLOCK_ROWS)
    step = min(block_rows(values.shape), share)
    blocks = [values[start : start + step] for start in range(0, max(len(values), 1), step)]
    name = f"rows-{uuid.uuid4().hex}"
    graph = {(name, index, *[0] * (values.ndim - 1)): block for index, block in enumerate(blocks)}
    chunks = (tuple(map(len, blocks)), *((size,) for size in values.shape[1:]))
    return da.Array(graph, name, chunks, meta=values[:0])


def checked(start: int, block: Any, name: str = "input", skipping: bool = False) -> Array:
    """Return the block, which starts at row `start`, or raise if a value is not finite."""
    if np.ma.is_masked(block):
        is_skipped = np.asarray(np.ma.getmaskarray(block).all(axis=1) & skipping)
        values = np.where(is_skipped[:, None], 0, block.astype(np.float64).filled(np.nan))
        return masking_rows(checked(start, values, name), is_skipped)
    values = dense(block)
    if values.dtype.kind == "f" and not np.isfinite(values).all():
        row, column = np.argwhere(~np.isfinite(values))[0]
        found = "NaN" if np.isnan(values[row, column]) else "infinity"
        raise InputError(
            f"the {name} holds {found} in row {start + row:,}, column {column} (counting from 0); "
            "fill such values with a Preprocessor, or declare them as gaps with --missing nan"
        )
    return values


def map_with_starts(
    function: Callable[..., Any],
    array: da.Array,
    *others: Any,
    like: Array | None = None,
    name: str | None = None,
) -> da.Array:
    """Return lazy blocks of ``function(first_row_position, block, *others)``.

    An array among `others` has a row for each row of `array`, and is cut at the same places.
    Anything else, such as a Delayed, goes whole to every task. `like` has the type and the
    columns of the result, where they are not those of `array`.
    """
    check_same_order([item for item in (array, *others) if isinstance(item, da.Array)])
    heights = array.chunks[0]
    like = np.empty((0, *array.shape[1:]), array.dtype) if like is None else like
    inputs = [
        item.rechunk((heights, *[-1] * (item.ndim - 1))) if isinstance(item, da.Array) else item
        for item in (array, *others)
    ]
    name = f"{name or task_name(function)}-{uuid.uuid4().hex}"
    layer: dict[Any, Any] = {}
    for place, start in enumerate(accumulate(heights[:-1], initial=0)):
        key = (name, place, *[0] * (like.ndim - 1))
        layer[key] = Task(key, function, int(start), *(_argument(item, place) for item in inputs))
    lazy: list[Any] = [item for item in inputs if isinstance(item, da.Array | Delayed)]
    graph = HighLevelGraph.from_collections(name, layer, dependencies=lazy)
    return da.Array(graph, name, (heights, *((size,) for size in like.shape[1:])), meta=like)


def _argument(item: Any, place: int) -> Any:
    """Return what stands for `item` in the task of the block at `place`."""
    if isinstance(item, da.Array):
        return TaskRef((item.name, place, *[0] * (item.ndim - 1)))
    return TaskRef(item.key) if isinstance(item, Delayed) else item


def row_placeholder(heights: tuple[int, ...]) -> da.Array:
    """Return empty blocks of these heights, for tasks that need only their rows' positions."""
    blocks: da.Array = da.zeros(sum(heights), chunks=(heights,), dtype=bool)
    return blocks
