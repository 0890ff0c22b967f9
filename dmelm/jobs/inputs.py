"""A job's input, whether arrays or a table: known from its headers, and loaded when work starts."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import Any

import dask.array as da
import pyarrow as pa
from upath import UPath

from dmelm.engine.memory import Blocks
from dmelm.engine.rows import as_matrix
from dmelm.errors import InputError
from dmelm.jobs import settings
from dmelm.jobs.columns import ArrayColumn, Column, TableColumn, array_name
from dmelm.kernels.preprocessing.axes import Axis
from dmelm.kernels.preprocessing.names import listed, numbered, places_of, require_places
from dmelm.kernels.preprocessing.values import Spelling, is_number, markers, vector_width
from dmelm.model.preprocessing import Rules
from dmelm.stages.preprocessing.parsing import load_table
from dmelm.storage.inputs.coordinates import coordinates_along, row_names_among
from dmelm.storage.inputs.files import Files, find_files, has_known_suffix, stamp
from dmelm.storage.inputs.opening import is_table, open_array, open_table
from dmelm.storage.inputs.sheets import Needs
from dmelm.storage.inputs.source import BLOCK_VALUES, Source, block_rows
from dmelm.storage.inputs.text_layout import Dialect
from dmelm.storage.inputs.views import UNNAMED, aligned, flattened, row_axes_of
from dmelm.storage.outputs import ROW_AXIS, Grid
from dmelm.storage.paths import exists
from dmelm.storage.records import digest
from dmelm.storage.work import WorkStore

# Copies of a block that reading it holds at once, and that preparing it does.
READING_COPIES, PREPARING_COPIES = 4, 6
MAX_DOUBTS = 3
TABLE_KEYS = ("separator", "decimal", "header", "skip", "encoding")


class Input:
    """An opened input with the columns `names`. To get one: `find`, `load`, then `column`.

    `index` are the columns that hold row names. `row_names` are the columns or arrays that pass
    on to results unasked. `notices` say what was read.
    """

    names: Sequence[str]
    index: Sequence[str] = ()
    row_names: Sequence[str] = ()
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
        return Grid((self.n_rows,), row_names=tuple(map(array_name, self.row_names)))

    @property
    def paths(self) -> list[UPath]:
        """The paths that are read, which an output must not overlap and every worker must see."""
        is_glob = not exists(self.files.path)
        return [
            *(self.files.members if is_glob else ()),
            *(p for p in self._fingerprints if exists(p)),
        ]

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

    def find_kept(self, keep: Iterable[str], with_row_names: bool = True) -> list[str]:
        """Return the columns that `--keep` names, and then those that name the rows."""
        kept = [
            name if name in self.row_names else self.find("--keep", name)
            for name in self.split(keep)
        ]
        return list(dict.fromkeys([*kept, *(self.row_names if with_row_names else ())]))

    def feature_axes(self, places: Sequence[int]) -> tuple[Axis, ...]:
        """Return the named axes that a model of these columns must find in a later input."""
        return ()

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

    def _note_files(self, taken: Sequence[UPath], passed_over: Sequence[UPath]) -> None:
        for verb, paths in {"read": taken, "passed over": passed_over}.items():
            if own := self.files.named(paths):
                self.notices.append(
                    f"{verb} {len(own):,} file{'s' * (len(own) > 1)}: {listed(own)}"
                )

    def _noted(self, source: Source) -> Source:
        """Return `source`, with its doubts noted, and its other files in the fingerprint."""
        self.notices += source.doubts[:MAX_DOUBTS]
        self._fingerprints |= {path: stamp(path) for path in source.linked}
        return source

    def _find_file(self, flag: str, name: str) -> str:
        files = find_files(name)
        if is_table(files):
            raise InputError(
                f"{flag} {name} is a table; it must be a column of the input, or an array"
            )
        self._fingerprints[files.path] = files.fingerprint()
        source = self._along_rows(self._noted(open_array(files)), is_apart=True)
        self._arrays[name] = ArrayColumn(files.path.stem, self._per_row(flag, name, source))
        return name

    def _along_rows(self, source: Source, is_apart: bool) -> Source:
        """Return another array with its named axes in the order of the input's rows."""
        return source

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
    """A `cube`, whose coordinates name its rows and features, and the matrix `source` of its rows.

    `features` is that matrix with the columns of a stored model, where they are matched by name.
    """

    def __init__(
        self, given: settings.Input, files: Files, model: Rules | None, axes: Sequence[Axis]
    ) -> None:
        super().__init__(given, files)
        if odd := [key for key in TABLE_KEYS if getattr(given, key) is not None]:
            raise InputError(f"--{odd[0]} is for text tables, and {given.path} holds arrays")
        self.spelling, self._model_axes = Spelling(markers(given.missing)), axes
        missing = model.spelling.missing if model and not model.columns else ()
        self.cube = cube = self._noted(
            open_array(files, given.array, self.spelling.missing + missing, self._row_axes)
        )
        self._note_files(list(files.members), files.passed_over)
        if cube.name:
            named = f" along ({listed(cube.axes)})" * any(cube.axes)
            self.notices.append(f"read the array {cube.name!r}, of shape {cube.shape}{named}")
        self.row_axes = self._row_axes(cube)
        self.source = self.features = flattened(cube, self.row_axes)
        self.names = numbered(as_matrix(self.source.lazy()).shape[1])
        self._axes = {at: cube.axis(at) for at in range(cube.ndim) if at not in self.row_axes}
        first, *others = self._axes.values()
        # Numbers that label an axis would be taken for the columns' positions.
        is_named = not (others or is_number(pa.array(first.labels, pa.string())).any())
        if is_named and len(set(first.labels)) == len(self.names):
            self.names = first.labels
        self.is_matched = len(axes) == len(self._axes) and self._match(axes)
        self._coordinates = coordinates_along(cube, self.row_axes)
        found = row_names_among(self._coordinates, self.row_axis) if self.row_axis else {}
        found = {name: own for name, own in found.items() if name not in self.names}
        self.row_names = list(found)
        self._arrays |= {name: ArrayColumn(name, own) for name, own in found.items()}

    @property
    def row_axis(self) -> str:
        """The name of the axis that counts rows, if there is one alone and it has a name."""
        name = self.cube.axis(self.row_axes[0], has_labels=False).name
        return "" if len(self.row_axes) > 1 or UNNAMED.fullmatch(name) else name

    def _row_axes(self, cube: Source) -> tuple[int, ...]:
        """Return the axes that count rows. A stored model knows the names of the others."""
        names = [axis.name for axis in self._model_axes]
        is_known = all(names) and set(names) < set(cube.axes)
        axes = row_axes_of(cube, self.given.feature_axes or (names if is_known else None))
        if is_known and (odd := [cube.axes[at] for at in axes if cube.axes[at] in names]):
            raise InputError(f"the model's features lie along {listed(odd)}; mend --feature-axes")
        return axes

    def _match(self, axes: Sequence[Axis]) -> bool:
        """Put the features in a stored model's order, and return whether their labels gave it."""
        own = [axis.labels for axis in self._axes.values()]
        # A table's headers and an array's labels may have nothing to do with each other.
        if not (axes[0].name or set(axes[0].labels) & set(own[0])):
            return False
        if any(axis.labels for axis in axes) and not any(own):
            self.notices.append("the features have no names, so they are taken in the fit's order")
        wanted = dict(zip(self._axes, axes, strict=True))
        cube = aligned(self.cube, wanted, "the model's features", wanted, may_add=True)
        self.features = flattened(cube, self.row_axes)
        return bool(axes[0].labels) and [cube.axis(at).labels for at in wanted] == [axes[0].labels]

    def feature_axes(self, places: Sequence[int]) -> tuple[Axis, ...]:
        first, *others = axes = tuple(self._axes.values())
        if first.labels and not others and len(places) < len(self.names):
            return (Axis(first.name, tuple(first.labels[at] for at in places)),)
        return axes if all(axis.name for axis in axes) else ()

    def find_columns(self, flag: str, names: Iterable[str]) -> list[str]:
        """Return these columns' names. A column with a label still has its number too."""
        by_number = dict(zip(numbered(len(self.names)), self.names, strict=True))
        return super().find_columns(flag, [by_number.get(own, own) for own in self.split(names)])

    def _along_rows(self, source: Source, is_apart: bool) -> Source:
        rows = {at: self.cube.axis(axis, is_apart) for at, axis in enumerate(self.row_axes)}
        features = {axis.name for axis in self._axes.values() if not UNNAMED.fullmatch(axis.name)}
        if source.axes and features >= set(source.axes):
            raise InputError(f"{source.name!r} lies along the features, and not along the rows")
        is_flat = source.ndim < len(rows) or source.shape[0] == self.n_rows != self.grid.sides[0]
        return source if is_flat else aligned(source, rows, "the input's rows", rows, may_add=True)

    @property
    def n_rows(self) -> int:
        return self.source.shape[0]

    @property
    def grid(self) -> Grid:
        sides = tuple(self.cube.shape[axis] for axis in self.row_axes)
        if len(sides) == 1:
            along = {
                name: replace(own, axes=(ROW_AXIS,) * own.ndim)
                for name, own in self._coordinates.items()
            }
            return replace(super().grid, coordinates=along)
        named = dict(enumerate(self.cube.axes))
        axes = tuple(named.get(axis) or f"axis_{axis}" for axis in self.row_axes)
        return Grid(sides, axes, self._coordinates)

    def find(self, flag: str, name: str) -> str:
        try:
            source = open_array(self.files, name, self.spelling.missing)
        except InputError as error:
            if name in self.names or name in numbered(len(self.names)):
                place = self.names.index(name := self.find_columns(flag, [name])[0])
                title = f"column {name}" if name.isdecimal() else name
                self._arrays[name] = ArrayColumn(title, self.source, place)
                return name
            if has_known_suffix(name):
                return self._find_file(flag, name)
            raise InputError(
                f"{flag} {name} names no array, no column from 0 to {len(self.names) - 1} and "
                f"no file: {error}"
            ) from None
        source = self._along_rows(self._noted(source), is_apart=False)
        self._arrays[name] = ArrayColumn(name.rpartition("/")[2], self._per_row(flag, name, source))
        return name

    def lazy(self, names: Sequence[str], width: int) -> da.Array:
        return self.features.lazy(self.block_values)

    def shape(self, width: int, is_prepared: bool) -> Blocks:
        source = self.source
        height = min(block_rows(source.shape, source.chunk_rows, self.block_values), self.n_rows)
        itemsize = 8 if is_prepared else source.dtype.itemsize
        copies = PREPARING_COPIES if is_prepared else READING_COPIES
        reading = source.stored_bytes + copies * itemsize * height * source.shape[1]
        return Blocks(self.n_rows, width, itemsize, height, reading)


class TableInput(Input):
    def __init__(self, given: settings.Input, files: Files, model: Rules | None) -> None:
        super().__init__(given, files)
        if given.feature_axes:
            raise InputError(f"--feature-axes is for arrays, and {given.path} is a table")
        missing = markers([*given.missing, *(model.spelling.missing if model else ())])
        layout = {key: getattr(given, key) for key in TABLE_KEYS}
        dialect = Dialect(missing=tuple(dict.fromkeys(missing)), **layout)
        gaps = model.spelling.gaps if model and model.columns else None
        self.table = table = open_table(files, given.array, dialect, gaps)
        self.names, self.index, self.spelling = table.names, table.index, table.spelling
        # pandas stores an index that has no name under one that starts so.
        named = [name for name in self.index if not name.startswith("__index_level_")]
        self.row_names = [name for name in named if name not in self.split(given.drop)]
        # Only the text of Parquet is left for the Preprocessor to read as numbers.
        self.is_typed = not (files.format == "parquet" and given.decimal)
        self._loaded: Any = None
        self._numbers: Collection[str] = ()
        self._labels: Collection[str] = ()
        self._width = 0
        self._note_files([piece.path for piece in table.pieces], table.passed_over)
        self.notices += table.notices
        if model is None and table.spelled_numbers:
            self.notices.append(
                f"declared as text, so no numbers: {listed(list(map(repr, table.spelled_numbers)))}"
                "; --decimal . reads them as numbers"
            )
        if self.index:
            self.notices.append(f"the row names are in {listed(list(map(repr, self.index)))}")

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
        if name in self._arrays:
            return super().holds_numbers(name)
        return name not in self._labels and self.table.holds_numbers(name)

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
        self._loaded, found, notices = load_table(self.table, needs, store)
        self._numbers, self._labels = set(found.numbers), {*found.texts} - {*needs.texts}
        self.notices += notices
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


def open_input(
    given: settings.Input | None,
    model: Rules | None = None,
    axes: Sequence[Axis] = (),
    files: Files | None = None,
) -> Input:
    """Return the opened input. For a stored `model`, it has that model's gaps and feature axes."""
    assert given is not None
    files = files or find_files(given.path)
    if is_table(files):
        return TableInput(given, files, model)
    return ArrayInput(given, files, model, axes)
