"""Dataframes as lazy blocks of Arrow tables."""

from collections.abc import Sequence
from typing import Any

import dask.array as da
import numpy as np
import pyarrow as pa

from dmelm.engine.partitions import partition_blocks
from dmelm.engine.rows import is_dask_frame
from dmelm.kernels.preprocessing.conversions import as_arrow
from dmelm.storage.inputs.source import block_rows, lazy_blocks


def frame_blocks(frame: Any, places: Sequence[int], width: int) -> da.Array:
    """Return these columns of a pandas, polars, Arrow or dask table, as blocks of Arrow tables.

    `width` is the number of features that a row becomes, which sets the height of a block.
    """
    if is_dask_frame(frame):
        return partition_blocks(frame.iloc[:, list(places)], _as_table, np.empty(0, object))
    if hasattr(frame, "iloc"):
        # pandas cannot take several columns at once if one is big-endian.
        columns = [frame.iloc[:, place] for place in places]
        rows: Any = _PandasRows(columns, len(frame))
    else:
        table = frame.to_arrow() if hasattr(frame, "to_arrow") else pa.table(frame)
        rows = _ArrowRows(table.select(list(places)))
    return lazy_blocks(rows, block_rows((len(frame), width)))


class _PandasRows:
    """pandas columns whose slices are Arrow tables."""

    ndim, dtype = 1, np.dtype(object)

    def __init__(self, columns: Sequence[Any], n_rows: int) -> None:
        self.columns, self.shape = columns, (n_rows,)

    def __getitem__(self, index: tuple[slice]) -> Any:
        return _joined([column.iloc[index[0]] for column in self.columns])


class _ArrowRows:
    """An Arrow table, as a one-dimensional array of its rows."""

    ndim, dtype = 1, np.dtype(object)

    def __init__(self, table: Any) -> None:
        self.table, self.shape = table, (len(table),)

    def __getitem__(self, index: tuple[slice]) -> Any:
        return self.table[index[0]]


def _as_table(frame: Any) -> Any:
    return _joined([column for _, column in frame.items()])


def _joined(columns: Sequence[Any]) -> Any:
    return pa.table(list(map(as_arrow, columns)), names=[str(column.name) for column in columns])
