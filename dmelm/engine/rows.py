"""Any input as checked row blocks, and one task for each block."""

import sys
import uuid
from collections.abc import Callable
from dataclasses import dataclass, replace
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
from dmelm.engine.running import Runner, task_name
from dmelm.engine.shuffles import check_same_order, in_fixed_order
from dmelm.engine.sparse_arrays import (
    blocks_in_memory,
    canonical_blocks,
    densified,
    estimated_values_per_row,
    is_sparse,
)
from dmelm.errors import InputError
from dmelm.kernels.arrays import Array, dense, masking_rows
from dmelm.kernels.sparse_rows import row_of_entry
from dmelm.storage.inputs.source import block_rows, check_width, lazy_blocks

# Blocks in memory are views, so they are cut small enough to share out among threads.
MIN_BLOCKS_IN_MEMORY = 8
MIN_BLOCK_ROWS = 4096


@dataclass(frozen=True)
class Rows:
    """A matrix in blocks of whole rows, of known sizes, that are checked as they are read.

    `fingerprint` identifies the content, where that is possible without reading it.
    With `values_per_row`, the blocks are canonical CSR arrays, whose rows take that many numbers on
    average.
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
    def is_sparse(self) -> bool:
        return self.values_per_row is not None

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
        if data.is_sparse and not keep_sparse:
            return replace(data, array=densified(data.array), values_per_row=None)
        return data
    array, runner = as_matrix(data, keep_sparse), Runner(in_process=not is_lazy(data))
    if is_sparse(array):
        size = estimated_values_per_row(array if is_lazy(data) else data)
        return Rows(checked_blocks(array), runner, values_per_row=size)
    return Rows(checked_blocks(array, skipping), runner)


def checked_blocks(array: da.Array, skipping: bool = False) -> da.Array:
    """Return the same blocks, which raise when they are read if a value is not finite."""
    if is_sparse(array):
        return map_with_starts(_checked_sparse, array)
    skipping = skipping and may_skip(array)
    like = (np.ma.empty if skipping else np.empty)((0, array.shape[1]), array.dtype)
    return map_with_starts(partial(checked, skipping=skipping), array, like=like)


def _checked_sparse(start: int, block: Any) -> Any:
    if block.dtype.kind == "f" and not np.isfinite(block.data).all():
        row = row_of_entry(block, int(np.argmin(np.isfinite(block.data))))
        checked(start + row, block[row : row + 1])
    return block


def as_matrix(data: Any, keep_sparse: bool = False) -> da.Array:
    """Return row blocks of real numbers, whose values are not checked."""
    array = _sparse_blocks(data) if keep_sparse and is_sparse(data) else as_blocks(data)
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
    if is_sparse(data):
        return densified(_sparse_blocks(data))
    if isinstance(data, zarr.Array):
        return lazy_blocks(data, block_rows(data.shape, data.chunks[0]))
    if is_dask_frame(data):
        return frame_values(data, frame_dtype)
    if not isinstance(data, da.Array):
        return _views(data if np.ma.is_masked(data) else np.asarray(data))
    data = _known_blocks(data)
    blocks: da.Array = data.rechunk((data.chunks[0], *[-1] * (data.ndim - 1)))
    return blocks


def _sparse_blocks(data: Any) -> da.Array:
    if not isinstance(data, da.Array):
        return blocks_in_memory(data, _thread_share(data.shape[0]))
    return canonical_blocks(_known_blocks(data))


def _known_blocks(data: da.Array) -> da.Array:
    """Return the array in a fixed order of rows, and in blocks of known heights above 0."""
    data = in_fixed_order(data)
    if np.isnan(data.shape).any():
        data = data.copy().compute_chunk_sizes()
    if not all(data.chunks[0]):
        data = data.blocks[np.flatnonzero(data.chunks[0]).tolist() or [0]]
    return data


def _thread_share(n_rows: int) -> int:
    return max(-(-n_rows // MIN_BLOCKS_IN_MEMORY), MIN_BLOCK_ROWS)


def _views(values: Array) -> da.Array:
    """Return blocks that are views, since `da.from_array` would copy the whole array."""
    step = min(block_rows(values.shape), _thread_share(len(values)))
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
    like = empty_block(array) if like is None else like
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


def empty_block(array: da.Array) -> Array:
    """Return a block of no rows with the array's type and columns, which is sparse if it is."""
    make = sparse.csr_array if is_sparse(array) else np.empty
    block: Array = make((0, *array.shape[1:]), dtype=array.dtype)
    return block


def _argument(item: Any, place: int) -> Any:
    """Return what stands for `item` in the task of the block at `place`."""
    if isinstance(item, da.Array):
        return TaskRef((item.name, place, *[0] * (item.ndim - 1)))
    return TaskRef(item.key) if isinstance(item, Delayed) else item


def row_placeholder(heights: tuple[int, ...]) -> da.Array:
    """Return empty blocks of these heights, for tasks that need only their rows' positions."""
    blocks: da.Array = da.zeros(sum(heights), chunks=(heights,), dtype=bool)
    return blocks
