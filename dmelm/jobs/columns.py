"""Values that a flag names beside the rows: targets, groups, colours and kept columns."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from unicodedata import normalize

import dask.array as da
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dmelm.engine.rows import map_with_starts
from dmelm.errors import InputError
from dmelm.kernels.arrays import Array, dense
from dmelm.kernels.preprocessing.conversions import printed
from dmelm.kernels.preprocessing.values import Spelling, has_words, is_vector, vector_width
from dmelm.model.preprocessing import Numbers
from dmelm.storage.exports import arrow_columns
from dmelm.storage.inputs.parquet_files import ParquetTable
from dmelm.storage.inputs.source import Source
from dmelm.storage.inputs.typed_cells import as_written

# The length of a column's lists is taken from this many rows at its start.
PEEKED_ROWS = 2000


@dataclass(frozen=True)
class ArrayColumn:
    """An array with an entry for each input row, or else its column `index`."""

    name: str
    source: Source
    index: int | None = None

    @property
    def width(self) -> int | None:
        return self.source.shape[1] if self.index is None and self.source.ndim == 2 else None

    @property
    def is_numeric(self) -> bool:
        return self.source.dtype.kind in "biuf"

    @property
    def order(self) -> tuple[str, ...]:
        """The labels in the order that the file declares, if it declares one."""
        return self.source.order

    def lazy(self) -> da.Array:
        return self.kept() if self.is_numeric else map_with_starts(_composed_labels, self.kept())

    def read(self, rows: slice) -> Array:
        return _array_values(0, self.source.as_stored(rows), self.index)

    def kept(self) -> da.Array:
        source = self.source
        if source.is_sparse and self.index is not None:
            blocks = source.lazy_sparse()
        else:
            blocks = source.lazy()
        return map_with_starts(_array_values, blocks, self.index, like=self.read(slice(0, 0)))

    def kept_cells(self, rows: slice) -> dict[str, Any]:
        return arrow_columns(self.name, self.read(rows))


def _array_values(_start: int, block: Array, index: int | None) -> Array:
    """Return the block or its column `index`, with text as Python strings of any length."""
    values = dense(block) if index is None else dense(block[:, [index]])[:, 0]
    return values.astype("T").astype(object) if values.dtype.kind in "SUT" else values


def _composed_labels(_start: int, labels: Array) -> Array:
    def composed(label: Any) -> Any:
        return normalize("NFC", label) if isinstance(label, str) else label

    return np.asarray(np.frompyfunc(composed, 1, 1)(labels), labels.dtype)


@dataclass(frozen=True)
class TableColumn:
    """A column of a loaded table, as numbers or as text. A gap is NaN or None."""

    name: str
    table: ParquetTable
    height: int
    spelling: Spelling
    is_numeric: bool

    @property
    def width(self) -> int | None:
        if not is_vector(self.table.schema.field(self.name).type):
            return None
        return vector_width(self.table.select([self.name])[:PEEKED_ROWS][0])

    @property
    def order(self) -> tuple[str, ...]:
        """The labels in the order that the file declares, if it declares one."""
        kind = self._verbatim.schema[0].type
        if not (pa.types.is_dictionary(kind) and kind.ordered):
            return ()
        return tuple(printed(self._verbatim[:1][0].combine_chunks().dictionary).to_pylist())

    def lazy(self) -> da.Array:
        blocks = self.table.select([self.name]).lazy(self.height)
        return map_with_starts(_table_values, blocks, *self._reading, like=self.read(slice(0, 0)))

    def read(self, rows: slice) -> Array:
        return _table_values(rows.start, self.table.select([self.name])[rows], *self._reading)

    def kept(self) -> da.Array:
        """Return it for zarr: numbers with their type, vectors as a matrix, and the rest as text.

        Whole numbers with gaps become text too, since floats would change large ids.
        """
        if self._is_matrix:
            return self.lazy()
        table, [field] = self._verbatim, self._verbatim.schema
        is_integer = pa.types.is_integer(field.type)
        is_plain = (
            not table.has_gaps(field.name) if is_integer else pa.types.is_floating(field.type)
        )
        like = _kept_values(0, table[:0], is_plain)
        return map_with_starts(_kept_values, table.lazy(self.height), is_plain, like=like)

    def kept_cells(self, rows: slice) -> dict[str, Any]:
        """Return it for a table, by name: a column for each entry of a vector, or else as it is."""
        if self._is_matrix:
            return arrow_columns(self.name, self.read(rows))
        return {self.name: self._verbatim[rows][0]}

    @property
    def _reading(self) -> tuple[Numbers | None, Spelling]:
        return Numbers(self.name, self.width) if self.is_numeric else None, self.spelling

    @cached_property
    def _is_matrix(self) -> bool:
        """Whether the file holds lists of numbers here, and the first rows' are of one length."""
        if not is_vector(self._verbatim.schema[0].type):
            return False
        lengths = pc.list_value_length(self._verbatim[:PEEKED_ROWS][0]).drop_null().unique()
        return len(lengths) == 1 and lengths[0].as_py() > 0

    @property
    def _verbatim(self) -> ParquetTable:
        copy = as_written(self.name)
        return self.table.select([copy if copy in self.table.schema.names else self.name])


def _table_values(start: int, table: Any, numbers: Numbers | None, spelling: Spelling) -> Array:
    if not (has_words(table[0].type) or is_vector(table[0].type)):
        raise InputError(
            f"column {table.column_names[0]!r} holds {table[0].type}, but must be numbers or text"
        )
    if numbers is None:
        return np.asarray(spelling.words(table[0]).to_numpy(), object)
    values = numbers.read(table[0], spelling, start + 1)
    return values if numbers.width else values[:, 0]


def _kept_values(_start: int, table: Any, is_plain: bool) -> Array:
    cells = table[0] if is_plain else printed(table[0])
    return np.asarray(cells.to_numpy(zero_copy_only=False))


Column = ArrayColumn | TableColumn


def names_of(column: Column) -> list[str]:
    """Return the column's name, or a name for each entry of a vector column."""
    width = column.width or 1
    return [column.name] if width == 1 else [f"{column.name}[{place}]" for place in range(width)]


def side_by_side(columns: Sequence[Column]) -> da.Array:
    arrays = [column.lazy() for column in columns]
    if len(arrays) == 1:
        return arrays[0]
    joined: da.Array = da.hstack([array if array.ndim == 2 else array[:, None] for array in arrays])
    return joined
