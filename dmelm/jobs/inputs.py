"""A job's input, whether arrays or a table: known from its headers, and loaded when work starts."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import Any

import dask.array as da
from upath import UPath

from dmelm.engine.memory import Blocks
from dmelm.engine.rows import as_matrix
from dmelm.errors import InputError
from dmelm.jobs import settings
from dmelm.jobs.columns import ArrayColumn, Column, TableColumn, array_name
from dmelm.kernels.preprocessing.names import numbered, places_of, require_places
from dmelm.kernels.preprocessing.values import Spelling, markers, vector_width
from dmelm.stages.preprocessing.parsing import load_table
from dmelm.storage.inputs.files import Files, find_files, has_known_suffix
from dmelm.storage.inputs.opening import is_table, open_array, open_table, rows_of
from dmelm.storage.inputs.source import BLOCK_VALUES, Source, block_rows
from dmelm.storage.inputs.text_files import Needs, Sheet
from dmelm.storage.inputs.text_layout import Dialect
from dmelm.storage.inputs.views import flattened
from dmelm.storage.outputs import Grid
from dmelm.storage.records import digest
from dmelm.storage.work import WorkStore

# Copies of a block that reading it holds at once, and that preparing it does.
READING_COPIES, PREPARING_COPIES = 4, 6
TABLE_KEYS = ("separator", "decimal", "header", "skip")


class Input:
    """An opened input with the columns `names`. To get one: `find`, `load`, then `column`."""

    names: Sequence[str]
    spelling: Spelling
    block_values = BLOCK_VALUES

    def __init__(self, given: settings.Input, files: Files) -> None:
        self.given, self.files = given, files
        self.notices = list[str]()
        self._arrays = dict[str, ArrayColumn]()
        self._fingerprints = {files.path: files.fingerprint()}

    @property
    def n_rows(self) -> int:
        raise NotImplementedError

    @property
    def grid(self) -> Grid:
        return Grid((self.n_rows,))

    @property
    def paths(self) -> list[UPath]:
        """The paths that are read, which an output must not overlap and every worker must see."""
        return [*self.files.members, *(path for path in self._fingerprints if path.exists())]

    def describe(self) -> dict[str, Any]:
        fingerprint = digest(list(self._fingerprints.values()))
        return self.given.given() | {"path": str(self.files.path), "fingerprint": fingerprint}

    def split(self, names: Iterable[str]) -> list[str]:
        """Return the names split at commas, except those that name a column as they are."""
        return [
            part.strip()
            for name in names
            for part in ([name] if places_of([name], self.names) != [None] else name.split(","))
        ]

    def find_columns(self, flag: str, names: Iterable[str]) -> list[str]:
        """Return these columns' names, as the input spells them."""
        return [self.names[at] for at in require_places(self.split(names), self.names, flag)]

    def find(self, flag: str, name: str) -> str:
        """Return the exact name of a column, of another array in the input, or of a file."""
        raise NotImplementedError

    def is_column(self, name: str) -> bool:
        """Return whether a name from `find` is a column of the input, and no separate array."""
        return name not in self._arrays or self._arrays[name].index is not None

    def holds_numbers(self, name: str) -> bool:
        return name not in self._arrays or self._arrays[name].is_numeric

    def load(
        self,
        store: WorkStore,
        used: Iterable[str],
        numbers: Collection[str],
        kept: Iterable[str] = (),
    ) -> None:
        """Make these columns ready: those among `numbers` as numbers, and `kept` as written."""

    def column(self, name: str) -> Column:
        return self._arrays[name]

    def lazy(self, names: Sequence[str], width: int) -> da.Array:
        """Return blocks that hold these columns at least, sized for rows of `width` features."""
        raise NotImplementedError

    def shape(self, width: int, is_prepared: bool) -> Blocks:
        raise NotImplementedError

    def kept_arrays(self, names: Sequence[str]) -> dict[str, da.Array]:
        """Return the columns that `--keep` carries to an output, as arrays for zarr."""
        return {array_name(column.name): column.kept() for column in map(self.column, names)}

    def _find_file(self, flag: str, name: str) -> str:
        files = find_files(name)
        if is_table(files):
            raise InputError(
                f"{flag} {name} is a table; it must be a column of the input, or an array"
            )
        self._fingerprints[files.path] = files.fingerprint()
        self._arrays[name] = ArrayColumn(
            files.path.stem, self._per_row(flag, name, open_array(files))
        )
        return name

    def _per_row(self, flag: str, name: str, source: Source) -> Source:
        """Return an array with a value for each row, flattened if it has the grid's shape."""
        sides = self.grid.sides
        if source.shape[: len(sides)] == sides and source.ndim <= len(sides) + 1:
            source = flattened(source, tuple(range(len(sides))))
        if source.ndim not in (1, 2) or source.shape[0] != self.n_rows:
            raise InputError(
                f"{flag} {name} has shape {source.shape}, "
                f"but needs a value for each of the {self.n_rows:,} rows"
            )
        if source.dtype.kind not in "biufUSTO":
            raise InputError(f"{flag} {name} holds {source.dtype}, not numbers or text")
        return source


class ArrayInput(Input):
    def __init__(self, given: settings.Input, files: Files) -> None:
        super().__init__(given, files)
        if odd := [key for key in TABLE_KEYS if getattr(given, key) is not None]:
            raise InputError(f"--{odd[0]} is for text tables, and {given.path} holds arrays")
        self.spelling = Spelling(markers(given.missing))
        self.cube = open_array(files, given.array, self.spelling.missing)
        self.source, self.row_axes = rows_of(self.cube, given.feature_axes)
        self.names = numbered(as_matrix(self.source.lazy()).shape[1])

    @property
    def n_rows(self) -> int:
        return self.source.shape[0]

    @property
    def grid(self) -> Grid:
        sides = tuple(self.cube.shape[axis] for axis in self.row_axes)
        if len(sides) == 1:
            return Grid(sides)
        named = dict(enumerate(self.cube.axes))
        return Grid(sides, tuple(named.get(axis) or f"axis_{axis}" for axis in self.row_axes))

    def find(self, flag: str, name: str) -> str:
        try:
            source = open_array(self.files, name, self.spelling.missing)
        except InputError as error:
            if name in self.names:
                self._arrays[name] = ArrayColumn(f"column {name}", self.source, int(name))
                return name
            if has_known_suffix(name):
                return self._find_file(flag, name)
            raise InputError(
                f"{flag} {name} names no array, no column from 0 to {len(self.names) - 1} and "
                f"no file: {error}"
            ) from None
        self._arrays[name] = ArrayColumn(name.rpartition("/")[2], self._per_row(flag, name, source))
        return name

    def lazy(self, names: Sequence[str], width: int) -> da.Array:
        return self.source.lazy(self.block_values)

    def shape(self, width: int, is_prepared: bool) -> Blocks:
        source = self.source
        height = min(block_rows(source.shape, source.chunk_rows, self.block_values), self.n_rows)
        itemsize = 8 if is_prepared else source.dtype.itemsize
        copies = PREPARING_COPIES if is_prepared else READING_COPIES
        reading = source.stored_bytes + copies * itemsize * height * source.shape[1]
        return Blocks(self.n_rows, width, itemsize, height, reading)


class TableInput(Input):
    def __init__(self, given: settings.Input, files: Files, missing: tuple[str, ...]) -> None:
        super().__init__(given, files)
        if given.feature_axes:
            raise InputError(f"--feature-axes is for arrays, and {given.path} is a table")
        gaps = tuple(dict.fromkeys(markers([*given.missing, *missing])))
        dialect = Dialect(given.separator, given.decimal, given.header, given.skip, gaps)
        self.table = open_table(files, given.array, dialect)
        self.names, self.spelling = self.table.names, self.table.spelling
        self._loaded: Any = None
        self._numbers: Collection[str] = ()
        self._width = 0
        first = self.table.pieces[0]
        if isinstance(first, Sheet) and first.n_titles:
            self.notices.append(f"passed over {first.n_titles} title lines above the table")
        if isinstance(first, Sheet) and first.names == numbered(len(first.names)):
            self.notices.append(f"the columns are named 0 to {len(first.names) - 1}")

    @property
    def n_rows(self) -> int:
        """The number of rows, which is an estimate until text is parsed."""
        return int(self._loaded.shape[0]) if self._loaded else self.table.n_rows

    def width_of(self, name: str) -> int:
        return vector_width(self.table.head[name])

    def find(self, flag: str, name: str) -> str:
        if places_of([name], self.names) == [None] and has_known_suffix(name):
            return self._find_file(flag, name)
        return self.names[require_places([name], self.names, flag)[0]]

    def holds_numbers(self, name: str) -> bool:
        return (
            super().holds_numbers(name) if name in self._arrays else self.table.holds_numbers(name)
        )

    def load(
        self,
        store: WorkStore,
        used: Iterable[str],
        numbers: Collection[str],
        kept: Iterable[str] = (),
    ) -> None:
        wanted, self._numbers = set(used), set(numbers)
        ordered = [name for name in self.names if name in wanted]
        needs = Needs(
            tuple(name for name in ordered if name in self._numbers),
            tuple(name for name in ordered if name not in self._numbers),
            tuple(name for name in kept if name in self.names),
        )
        self._loaded = load_table(self.table, needs, store)
        for name, column in self._arrays.items():
            self._arrays[name] = replace(
                column, source=super()._per_row("the file", name, column.source)
            )

    def column(self, name: str) -> Column:
        if name in self._arrays:
            return self._arrays[name]
        height = self._loaded.height(self.block_values, self._width)
        is_numeric = name in self._numbers or self.width_of(name) > 1
        return TableColumn(name, self._loaded, height, self.spelling, is_numeric)

    def lazy(self, names: Sequence[str], width: int) -> da.Array:
        # Other columns are cut at the same rows as the last features that were asked for.
        self._width = width
        blocks: da.Array = self._loaded.select(names).lazy(
            self._loaded.height(self.block_values, width)
        )
        return blocks

    def shape(self, width: int, is_prepared: bool) -> Blocks:
        stored = sum(map(self.width_of, self.names))
        height = block_rows((0, max(width, stored)), 1, self.block_values)
        height = self._loaded.height(self.block_values, width) if self._loaded else height
        reading = PREPARING_COPIES * 8 * min(height, self.n_rows) * max(width, stored)
        return Blocks(max(self.n_rows, 1), width, 8, height, reading)

    def _per_row(self, flag: str, name: str, source: Source) -> Source:
        """Return `source` unchecked, since the rows are not counted until `load`."""
        return source


def open_input(given: settings.Input | None, missing: tuple[str, ...] = ()) -> Input:
    """Return the opened input. `missing` adds a stored model's markers of gaps to a table."""
    assert given is not None
    files = find_files(given.path)
    return TableInput(given, files, missing) if is_table(files) else ArrayInput(given, files)
