"""Parquet files as one table that can be sliced, and writing the parsed copies of other tables."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from typing import Any

import dask.array as da
import numpy as np
import pyarrow as pa
from pyarrow import parquet
from upath import UPath

from dmelm.errors import InputError
from dmelm.kernels.preprocessing.names import listed, places_of
from dmelm.kernels.preprocessing.values import vector_width
from dmelm.storage.inputs.failures import reading
from dmelm.storage.inputs.source import BLOCK_VALUES, block_rows, check_width, lazy_blocks
from dmelm.storage.inputs.text_layout import MAX_TABLE_COLUMNS
from dmelm.storage.inputs.views import overlaps
from dmelm.storage.paths import replacing

# A row group is decoded this many values at a time.
BATCH_VALUES = 2**19
# Reading a block decodes its row group from the start, so taller groups are stored again.
MAX_GROUP_VALUES = 2 * BLOCK_VALUES
# Types that are converted as they are read: see `_plain`.
CONVERTED_TYPES = (pa.FixedSizeBinaryType, pa.BaseExtensionType)
FINDINGS = "dmelm.findings"


@contextmanager
def _opened(path: UPath) -> Iterator[Any]:
    with reading(path), path.open("rb") as stream:
        yield parquet.ParquetFile(
            stream, buffer_size=2**16, pre_buffer=False, page_checksum_verification=True
        )


@dataclass(frozen=True, eq=False)
class Part:
    """One Parquet file, with the `heights` of its row groups and the `width` of a row in values.

    `index` are the columns that hold pandas' row names, `keys` those that folders such as
    ``year=2020`` stand for, and `findings` what parsing noted in a parsed copy. It `is_plain` if
    it stores every column in the type that `schema` has.
    """

    path: UPath
    schema: Any
    heights: tuple[int, ...]
    width: int
    index: tuple[str, ...]
    findings: Mapping[str, Any]
    is_plain: bool
    keys: Mapping[str, Any] = field(default_factory=dict)

    @cached_property
    def names(self) -> tuple[str, ...]:
        return (*self.schema.names, *self.keys)

    @property
    def n_rows(self) -> int:
        return sum(self.heights)

    @property
    def is_sliceable(self) -> bool:
        return max(self.heights) * self.width <= MAX_GROUP_VALUES

    def batches(self, names: Sequence[str], rows: slice | None = None) -> Iterator[Any]:
        """Yield Arrow tables of these columns, under these names. A missing column is null."""
        local = [None if at is None else self.names[at] for at in places_of(names, self.names)]
        stored = [name for name in local if name is not None and name not in self.keys]
        with _opened(self.path) as file:
            for group, span in overlaps(self.heights, rows or slice(0, self.n_rows)):
                # A batch costs as much for each column as a few hundred values do.
                at, height = 0, min(max(BATCH_VALUES // self.width, 256), span.stop)
                for batch in file.iter_batches(height, [group], stored, use_threads=False):
                    piece = batch[max(span.start - at, 0) : span.stop - at]
                    yield self._arranged(piece, local).rename_columns(list(names))
                    if (at := at + len(batch)) >= span.stop:
                        break

    def has_gaps(self, name: str) -> bool:
        with _opened(self.path) as file:
            footer = file.metadata
            leaves = [footer.schema.column(at).path for at in range(footer.num_columns)]
        if name in leaves:
            groups = map(footer.row_group, range(footer.num_row_groups))
            statistics = [group.column(leaves.index(name)).statistics for group in groups]
            if all(found is not None and found.has_null_count for found in statistics):
                return any(found.null_count for found in statistics)
        return any(batch[0].null_count for batch in self.batches([name]))

    def _arranged(self, batch: Any, names: Sequence[str | None]) -> Any:
        """Return these of a batch's columns and of the keys, with nulls for None."""
        if self.is_plain and batch.schema.names == names:
            return pa.Table.from_batches([batch])
        cells = dict(zip(batch.schema.names, map(_plain, batch.columns), strict=True))
        for name in {*names} - cells.keys():
            cells[name] = pa.repeat(self.keys.get(name or ""), len(batch))
        return pa.table([cells[name] for name in names], names=list(map(str, names)))


def _plain(cells: Any) -> Any:
    """Return UUIDs and other keys of bytes as text, and an extension type as it is stored."""
    if pa.types.is_fixed_size_binary(cells.type):
        return pa.array(
            [None if key is None else key.hex() for key in cells.to_pylist()], pa.string()
        )
    if not isinstance(cells.type, pa.BaseExtensionType):
        return cells
    if cells.type.extension_name == "arrow.uuid":
        return pa.array(
            [None if key is None else str(key) for key in cells.to_pylist()], pa.string()
        )
    return cells.storage


def open_part(path: UPath) -> Part | None:
    """Return the file from its footer and its first rows, or None if it has no rows."""
    with _opened(path) as file:
        declared, footer = file.schema_arrow, file.metadata
        check_width(len(declared), MAX_TABLE_COLUMNS)
        if not footer.num_rows or not len(declared):
            return None
        kinds = declared.types
        if not (is_plain := not any(isinstance(kind, CONVERTED_TYPES) for kind in kinds)):
            kinds = [_plain(pa.nulls(0, kind)).type for kind in kinds]
        schema = pa.schema(zip(declared.names, kinds, strict=True))
        heights = tuple(footer.row_group(at).num_rows for at in range(footer.num_row_groups))
        width = len(schema)
        if lists := [column.name for column in schema if pa.types.is_nested(column.type)]:
            filled = np.flatnonzero(heights).tolist()
            first = next(file.iter_batches(16, filled, lists, use_threads=False))
            width += sum(vector_width(_plain(cells)) for cells in first.columns)
    index = (declared.pandas_metadata or {}).get("index_columns", ())
    findings = json.loads((footer.metadata or {}).get(FINDINGS.encode(), "{}"))
    named = tuple(name for name in index if name in schema.names)
    return Part(path, schema, heights, width, named, findings, is_plain)


# dask hashes what a graph holds, which would visit each column of each file.
@dataclass(frozen=True, eq=False)
class ParquetTable:
    """Files one after another. A slice of it is an Arrow table."""

    schema: Any
    parts: tuple[Part, ...]

    ndim = 1
    dtype = np.dtype(object)

    @property
    def shape(self) -> tuple[int]:
        return (sum(part.n_rows for part in self.parts),)

    def select(self, names: Iterable[str]) -> "ParquetTable":
        return replace(self, schema=pa.schema(map(self.schema.field, dict.fromkeys(names))))

    def __getitem__(self, index: slice | tuple[slice]) -> Any:
        rows = slice(*(index[0] if isinstance(index, tuple) else index).indices(self.shape[0])[:2])
        return pa.concat_tables(list(self.batches(rows)) or [self.schema.empty_table()])

    def batches(self, rows: slice | None = None) -> Iterator[Any]:
        """Yield these rows, or all, as Arrow tables of the one schema."""
        heights, names = [part.n_rows for part in self.parts], self.schema.names
        for place, span in overlaps(heights, rows or slice(0, sum(heights))):
            with reading(self.parts[place].path):
                for batch in self.parts[place].batches(names, span):
                    yield batch if batch.schema == self.schema else batch.cast(self.schema, False)

    def has_gaps(self, name: str) -> bool:
        """Return whether a column has a null, from the files' statistics where they have some."""
        return any(part.has_gaps(name) for part in self.parts)

    def height(self, block_values: int = BLOCK_VALUES, width: int = 0) -> int:
        """Return the rows in a block, if a row of the files becomes `width` values."""
        first = self.parts[0]
        return block_rows((0, max(width, first.width)), max(first.heights), block_values)

    def lazy(self, height: int) -> da.Array:
        """Return a one-dimensional array whose blocks are Arrow tables."""
        return lazy_blocks(self, height)


def joined(parts: Sequence[Part]) -> ParquetTable:
    """Return the files as one table, with the widest one's names and types that suit them all."""
    widest = max(parts, key=lambda part: len(part.names))
    kinds: dict[str, Any] = {}
    for part in [widest, *(other for other in parts if other is not widest)]:
        names = matching_columns(part.names, widest.names, part.path, widest.path)
        types = [*part.schema.types, *(key.type for key in part.keys.values())]
        for name, kind in zip(names, types, strict=True):
            if kinds.setdefault(name, kind) == kind:
                continue
            both = (
                one.value_type if hasattr(one, "ordered") else one for one in (kinds[name], kind)
            )
            try:
                schemas = [pa.schema([(name, one)]) for one in both]
                kinds[name] = pa.unify_schemas(schemas, promote_options="permissive")[0].type
            except (pa.ArrowInvalid, pa.ArrowTypeError) as error:
                raise InputError(f"{part.path} cannot follow {widest.path}: {error}") from error
    return ParquetTable(pa.schema(kinds), tuple(parts))


def matching_columns(
    columns: Sequence[str], names: Sequence[str], path: UPath, other: UPath, may_lack: bool = True
) -> tuple[str, ...]:
    """Return the `columns` of `path` as they are spelled in `names`, the columns of `other`."""
    places = [place for place in places_of(columns, names) if place is not None]
    if len(set(places)) < len(columns) or not (may_lack or len(columns) == len(names)):
        repeated = [name for name in columns if columns.count(name) > 1]
        odd = listed(sorted(set(names) ^ set(columns)) or repeated)
        raise InputError(f"{path} and {other} differ in their columns: {odd}")
    return tuple(names[place] for place in places)


def write_part(batches: Iterator[Any], path: UPath, findings: Mapping[str, Any]) -> None:
    """Store the batches with checksums, and what `findings` holds once they are all read."""
    first = next(batches)
    width = sum(map(vector_width, first.columns))
    height = max(block_rows((0, width)) // (4 if first.num_columns < 1000 else 1), 1)
    with replacing(path) as scratch, scratch.open("wb") as stream:
        options = {"compression": "lz4", "use_dictionary": False, "write_statistics": False}
        with parquet.ParquetWriter(
            stream, first.schema, write_page_checksum=True, **options
        ) as writer:
            waiting = []
            for batch in chain([first], batches):
                waiting.append(batch)
                if whole := sum(map(len, waiting)) // height * height:
                    pending = pa.concat_tables(waiting)
                    writer.write_table(pending[:whole], height)
                    waiting = [pending[whole:]]
            if any(map(len, waiting)):
                writer.write_table(pa.concat_tables(waiting))
            writer.add_key_value_metadata({FINDINGS: json.dumps(findings)})
