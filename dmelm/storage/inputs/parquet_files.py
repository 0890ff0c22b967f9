"""Parquet files as one table that can be sliced, and writing the parsed copies of other tables."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any
from urllib.parse import unquote

import dask.array as da
import numpy as np
import pyarrow as pa
from pyarrow import parquet
from upath import UPath

from dmelm.errors import InputError
from dmelm.kernels.preprocessing.names import listed, places_of
from dmelm.kernels.preprocessing.values import vector_width
from dmelm.storage.inputs.files import reading
from dmelm.storage.inputs.source import BLOCK_VALUES, block_rows, check_width, lazy_blocks
from dmelm.storage.inputs.text_layout import MAX_TABLE_COLUMNS
from dmelm.storage.inputs.views import overlaps
from dmelm.storage.paths import replacing

BATCH_VALUES = 2**19
# Reading a block decodes its row group from the start, so taller groups are stored again.
MAX_GROUP_VALUES = 2 * BLOCK_VALUES


@contextmanager
def _opened(path: UPath) -> Iterator[Any]:
    with reading(path), path.open("rb") as stream:
        yield parquet.ParquetFile(
            stream, buffer_size=2**16, pre_buffer=False, page_checksum_verification=True
        )


@dataclass(frozen=True)
class Part:
    """One file. `heights` are its row groups', and `width` counts a row's values.

    `constants` are the columns that folders such as ``year=2020`` stand for.
    """

    path: UPath
    schema: Any
    heights: tuple[int, ...]
    width: int
    constants: tuple[tuple[str, str], ...] = ()

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self.schema.names)

    @property
    def n_rows(self) -> int:
        return sum(self.heights)

    @property
    def is_sliceable(self) -> bool:
        return max(self.heights) * self.width <= MAX_GROUP_VALUES

    def batches(self, names: Sequence[str], rows: slice | None = None) -> Iterator[Any]:
        """Arrow tables of these columns, under these spellings of their names."""
        own = [self.names[place] for place in places_of(names, self.names) if place is not None]
        constants = dict(self.constants)
        stored = [name for name in own if name not in constants]
        with _opened(self.path) as file:
            for group, span in overlaps(self.heights, rows or slice(0, self.n_rows)):
                at, height = 0, min(BATCH_VALUES // self.width + 1, span.stop)
                for batch in file.iter_batches(height, [group], stored, use_threads=False):
                    piece = batch[max(span.start - at, 0) : span.stop - at]
                    columns = [
                        pa.repeat(constants[name], len(piece)) if name in constants else piece[name]
                        for name in own
                    ]
                    yield pa.table(columns, names=list(names))
                    if (at := at + len(batch)) >= span.stop:
                        break


def open_part(path: UPath, root: UPath | None = None) -> Part | None:
    """The file from its footer and its first row, or None if it has no rows."""
    if not path.stat().st_size:
        return None
    with _opened(path) as file:
        schema, about = file.schema_arrow.remove_metadata(), file.metadata
        check_width(len(schema), MAX_TABLE_COLUMNS)
        if not about.num_rows or not len(schema):
            return None
        heights = tuple(about.row_group(at).num_rows for at in range(about.num_row_groups))
        lists = [field.name for field in schema if pa.types.is_nested(field.type)]
        first = (
            next(file.iter_batches(16, columns=lists, use_threads=False)).columns if lists else []
        )
    folders = path.parent.path.removeprefix(root.path).split("/") if root and root != path else []
    pairs = (unquote(folder).partition("=") for folder in folders)
    constants = {name: value for name, sign, value in pairs if sign and name not in schema.names}
    schema = pa.schema([*schema, *((name, pa.string()) for name in constants)])
    return Part(
        path, schema, heights, len(schema) + sum(map(vector_width, first)), tuple(constants.items())
    )


@dataclass(frozen=True)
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
        tables = [self.schema.empty_table()]
        for place, span in overlaps([part.n_rows for part in self.parts], rows):
            part = self.parts[place]
            with reading(part.path):
                tables += [own.cast(self.schema) for own in part.batches(self.schema.names, span)]
        return pa.concat_tables(tables)

    def height(self, block_values: int = BLOCK_VALUES, width: int = 0) -> int:
        """Rows in a block, if a row of the files becomes `width` values."""
        first = self.parts[0]
        return block_rows((0, max(width, first.width)), first.heights[0], block_values)

    def lazy(self, height: int) -> da.Array:
        """A one-dimensional array whose blocks are Arrow tables."""
        return lazy_blocks(self, height)


def joined(parts: Sequence[Part]) -> ParquetTable:
    """The columns have the first file's names, and types that hold every file's values."""
    schema = parts[0].schema
    for part in parts[1:]:
        places = matching_columns(schema.names, part.names, part.path, parts[0].path)
        own = pa.schema(
            [part.schema[at].with_name(name) for name, at in zip(schema.names, places, strict=True)]
        )
        try:
            schema = pa.unify_schemas([schema, own], promote_options="permissive")
        except (pa.ArrowInvalid, pa.ArrowTypeError) as error:
            raise InputError(f"{part.path} cannot follow {parts[0].path}: {error}") from error
    return ParquetTable(schema, tuple(parts))


def matching_columns(
    names: Sequence[str], own: Sequence[str], path: UPath, first: UPath
) -> list[int]:
    """Where a later file has the first one's columns, which must be all that it has."""
    places = [place for place in places_of(names, own) if place is not None]
    if not len(places) == len(names) == len(own):
        odd = listed(sorted(set(names) ^ set(own)))
        raise InputError(f"{path} and {first} differ in their columns: {odd}")
    return places


def write_part(batches: Iterator[Any], path: UPath) -> None:
    """Store the batches with checksums, in row groups of a quarter of a block."""
    first = next(batches)
    width = sum(map(vector_width, first.columns))
    height = max(block_rows((0, width)) // 4, 1)
    with replacing(path) as scratch, scratch.open("wb") as stream:
        options = {"compression": "lz4", "use_dictionary": False, "write_statistics": False}
        with parquet.ParquetWriter(
            stream, first.schema, write_page_checksum=True, **options
        ) as writer:
            waiting = first[:0]
            for batch in chain([first], batches):
                waiting = pa.concat_tables([waiting, batch])
                if whole := len(waiting) // height * height:
                    writer.write_table(waiting[:whole], height)
                    waiting = waiting[whole:]
            if len(waiting):
                writer.write_table(waiting)


def is_intact(path: UPath) -> bool:
    """Whether a stored file is there, and all its pages match their checksums."""
    try:
        part = open_part(path) if path.exists() else None
        return part is not None and sum(map(len, part.batches(part.names))) == part.n_rows
    except InputError:
        return False
