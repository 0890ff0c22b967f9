"""Columns of any type as Arrow columns or as text, and blocks of differing types as one table."""

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from dmelm.kernels.preprocessing.values import as_text, has_words


def printed(cells: Any) -> Any:
    """Return a column of any type as text: JSON for lists and structs, and hex for bytes."""
    if has_words(cells.type):
        text = as_text(cells)
        return text.combine_chunks() if isinstance(text, pa.ChunkedArray) else text
    return pa.array(
        [None if cell is None else _printed(cell) for cell in cells.to_pylist()], pa.string()
    )


def _printed(cell: Any) -> str:
    if isinstance(cell, bytes):
        return cell.hex()
    if isinstance(cell, list | tuple | dict):
        return json.dumps(cell, ensure_ascii=False, default=_printed)
    return str(cell)


def as_arrow(values: Any) -> Any:
    """Return a pandas or NumPy column as an Arrow column of a standard type.

    A period becomes its first moment. Intervals, objects of several types and whatever else Arrow
    has no type for become text.
    """
    import pandas as pd

    if isinstance(values.dtype, np.dtype) and not values.dtype.isnative:
        values = np.asarray(values).astype(values.dtype.newbyteorder("="))
    if isinstance(values.dtype, pd.SparseDtype):
        values = np.asarray(values)
    if isinstance(values.dtype, pd.PeriodDtype):
        values = pd.PeriodIndex(values).to_timestamp()
    if isinstance(values.dtype, np.dtype) and values.dtype.kind == "T":
        values = values.astype(object)
    with suppress(pa.ArrowException, OverflowError, TypeError):
        cells = pa.array(values, from_pandas=True)
        kind = cells.type.value_type if pa.types.is_dictionary(cells.type) else cells.type
        is_bytes_among_text = pa.types.is_binary(kind) and any(isinstance(v, str) for v in values)
        if not (isinstance(kind, pa.BaseExtensionType) or is_bytes_among_text):
            return cells
    if isinstance(values.dtype, pd.CategoricalDtype):
        # As objects, the bins (0, 5] of a block with a gap would become (0.0, 5.0].
        codes = pd.Categorical(values).codes
        names = pa.array(list(map(str, values.dtype.categories)), pa.string())
        return pa.DictionaryArray.from_arrays(codes, names, mask=codes < 0)
    objects = np.asarray(values, object)
    texts = [str(one.tolist() if isinstance(one, np.ndarray) else one) for one in objects]
    return pa.array(texts, pa.string(), mask=pd.isna(objects))


def joined_tables(tables: Sequence[Any]) -> Any:
    """Return the tables end to end. A column whose types have nothing in common becomes text.

    Arrow gives each block of a pandas column of objects the type that its own cells suggest.
    """
    with suppress(pa.ArrowInvalid, pa.ArrowTypeError):
        return pa.concat_tables(tables, promote_options="permissive")
    columns = []
    for place in range(tables[0].num_columns):
        parts = [table.select([place]) for table in tables]
        try:
            columns.append(pa.concat_tables(parts, promote_options="permissive")[0])
        except (pa.ArrowInvalid, pa.ArrowTypeError):
            columns.append(pa.concat_arrays([printed(part[0]) for part in parts]))
    return pa.table(columns, names=tables[0].column_names)
