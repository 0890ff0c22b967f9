"""Dataframes as lazy blocks of Arrow tables."""

import uuid
from collections.abc import Sequence
from typing import Any

import dask.array as da
import numpy as np
import pyarrow as pa
from dask.highlevelgraph import HighLevelGraph

from dmelm.engine.rows import is_dask_frame
from dmelm.kernels.preprocessing.values import as_arrow
from dmelm.storage.inputs.source import block_rows, lazy_blocks


def frame_blocks(frame: Any, places: Sequence[int], width: int) -> da.Array:
    """Return these columns of a pandas, polars or dask dataframe, as blocks of Arrow tables."""
    if not hasattr(frame, "iloc"):
        table = frame.to_arrow().select(list(places))
        return lazy_blocks(_FrameRows(table), block_rows((len(table), width)))
    frame = frame.iloc[:, list(places)]
    if not is_dask_frame(frame):
        return lazy_blocks(_FrameRows(frame), block_rows((len(frame), width)))
    heights = frame.map_partitions(len).compute().tolist()
    parts, name = frame.to_delayed(), f"table-{uuid.uuid4().hex}"
    filled = [part for part, height in zip(parts, heights, strict=True) if height] or parts[:1]
    layer: Any = {(name, place): (_as_table, part.key) for place, part in enumerate(filled)}
    graph = HighLevelGraph.from_collections(name, layer, dependencies=filled[:1])
    return da.Array(graph, name, (tuple(filter(None, heights)) or (0,),), meta=np.empty(0, object))


class _FrameRows:
    ndim, dtype = 1, np.dtype(object)

    def __init__(self, frame: Any) -> None:
        self.frame, self.shape = frame, (len(frame),)

    def __getitem__(self, index: tuple[slice]) -> Any:
        is_arrow = isinstance(self.frame, pa.Table)
        return self.frame[index[0]] if is_arrow else _as_table(self.frame.iloc[index[0]])


def _as_table(frame: Any) -> Any:
    columns = [as_arrow(column) for _, column in frame.items()]
    return pa.table(columns, names=list(map(str, frame.columns)))
