"""A dask dataframe's partitions as row blocks, in an order that all its columns agree on."""

import uuid
from collections import Counter
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Task, TaskRef

from dmelm.engine.shuffles import PARTITIONS, in_fixed_order
from dmelm.errors import InputError
from dmelm.kernels.arrays import Array


def frame_values(frame: Any, dtype: str | None) -> da.Array:
    """Return the values of a dask dataframe or series, cast to `dtype` if it is given.

    Otherwise columns of one NumPy type keep it, and any others become objects.
    """
    convert: Callable[[Any], Array]
    if dtype is None:
        kind, *others = {frame.dtype} if frame.ndim == 1 else set(frame.dtypes) or {object}
        is_plain = isinstance(kind, np.dtype) and not others
        like_type, convert = (kind, np.asarray) if is_plain else (object, _objects)
    else:
        like_type, convert = dtype, partial(_numbers, dtype=dtype)
    shape = (0,) if frame.ndim == 1 else (0, len(frame.columns))
    return partition_blocks(frame, convert, np.empty(shape, like_type))


def _objects(partition: Any) -> Array:
    return np.asarray(partition.astype(object))


def _numbers(partition: Any, dtype: str) -> Array:
    try:
        return np.asarray(partition.astype(dtype))
    except (TypeError, ValueError) as error:
        raise InputError(
            f"the dataframe must hold only numbers ({error}); encode it with a Preprocessor"
        ) from error


def partition_blocks(frame: Any, convert: Callable[[Any], Any], like: Array) -> da.Array:
    """Return a block of ``convert(partition)`` for each partition that has rows.

    `like` has the type and the columns of a block. The frame is computed once, to count its rows.
    """
    # A sort computes its divisions now, and dask's merging of partitions can make that fail.
    with dask.config.set({"optimization.tune.active": False}):
        _count_partitions(frame.expr, set())
        delayed = _partitions(frame)
    name = f"{PARTITIONS}-{uuid.uuid4().hex}"
    layer = _layer(name, _itself, [part.key for part in delayed], ndim=1)
    graph = HighLevelGraph.from_collections(name, layer, dependencies=delayed[:1])
    one_each = ((1,) * len(delayed),)
    partitions = in_fixed_order(da.Array(graph, name, one_each, meta=np.empty(0, object)))

    def blocks(function: Any, places: Iterable[int], chunks: Any, meta: Array) -> da.Array:
        result = f"block-{uuid.uuid4().hex}"
        layer = _layer(result, function, [(name, place) for place in places], meta.ndim)
        inputs: list[Any] = [partitions]
        graph = HighLevelGraph.from_collections(result, layer, dependencies=inputs)
        return da.Array(graph, result, chunks, meta=meta)

    heights = blocks(_height, range(len(delayed)), one_each, np.empty(0, int)).compute()
    filled = np.flatnonzero(heights).tolist() or [0]
    chunks = (tuple(heights[filled].tolist()), *((size,) for size in like.shape[1:]))
    return blocks(convert, filled, chunks, like)


def _count_partitions(step: Any, seen: set[int]) -> int:
    """Return the number of partitions of a frame's step, after asking each step before it.

    A sort then computes its divisions here. Asked by a later step, it would do so under the lock
    of Python 3.11's `cached_property`, which a scheduler in this process waits for without end.
    """
    seen.add(id(step))
    for earlier in step.dependencies():
        if id(earlier) not in seen:
            _count_partitions(earlier, seen)
    return int(step.npartitions)


def _partitions(frame: Any) -> list[Any]:
    """Return the frame's partitions as Delayed objects, from a plan that no column affects.

    dask's optimiser plans each selection of columns anew. It merges small partitions, which
    changes where a join or a sort puts each row, so ``d[["a", "b"]]`` and ``d.y`` would disagree.
    Reading only the selected columns is safe where each partition is made from one other.
    """
    partitions = frame.to_delayed(optimize_graph=False)
    keys = list(partitions[0].dask)
    if all(isinstance(key, tuple) and len(key) == 2 for key in keys):
        counts = Counter(name for name, _ in keys)
        if set(counts.values()) == {len(partitions)}:
            return list(frame.simplify().to_delayed(optimize_graph=False))
    return list(partitions)


def _layer(name: str, function: Callable[[Any], Any], inputs: list[Any], ndim: int) -> Any:
    keys = [(name, place, *[0] * (ndim - 1)) for place in range(len(inputs))]
    return {key: Task(key, function, TaskRef(used)) for key, used in zip(keys, inputs, strict=True)}


def _itself(partition: Any) -> Any:
    return partition


def _height(partition: Any) -> Array:
    return np.array([len(partition)])
