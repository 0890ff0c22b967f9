"""What every input offers a job: names from its headers at once, and rows when work starts."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any

import dask.array as da
from upath import UPath

from dmelm.engine.memory import Blocks
from dmelm.errors import InputError
from dmelm.jobs import settings
from dmelm.jobs.columns import ArrayColumn, Column
from dmelm.kernels.preprocessing.names import listed, places_of, require_places
from dmelm.kernels.preprocessing.values import Spelling
from dmelm.stages.dataset import ArrayDataset, TableDataset
from dmelm.storage.inputs.files import Files, find_files, stamp
from dmelm.storage.inputs.opening import is_table, open_array
from dmelm.storage.inputs.source import BLOCK_VALUES, Source
from dmelm.storage.inputs.views import flattened
from dmelm.storage.names import kept_names
from dmelm.storage.outputs import Grid
from dmelm.storage.paths import exists
from dmelm.storage.records import digest
from dmelm.storage.work import WorkStore

# Copies of a block that reading it holds at once, and that preparing it does.
READING_COPIES, PREPARING_COPIES = 4, 6
MAX_DOUBTS = 3
TABLE_KEYS = ("separator", "decimal", "header", "skip", "encoding")


class OpenInput:
    """An opened input with the columns `names`. To get one: `find`, `load`, then `column`.

    `index` are the columns that hold row names. `row_names` are the columns or arrays that pass
    on to results unasked. `notices` say what was read.
    """

    names: Sequence[str]
    index: Sequence[str] = ()
    row_names: Sequence[str] = ()
    spelling: Spelling
    # A block holds about `block_values` numbers, once each row has `feature_width` features.
    block_values = BLOCK_VALUES
    feature_width = 0

    def __init__(self, given: settings.Input, files: Files) -> None:
        self.given, self.files = given, files
        self.notices = list(files.notices)
        self._arrays = dict[str, ArrayColumn]()
        self._fingerprints = {files.path: files.fingerprint()}

    @property
    def n_rows(self) -> int:
        raise NotImplementedError

    @property
    def n_values(self) -> int:
        return self.n_rows * len(self.names)

    @property
    def grid(self) -> Grid:
        return Grid((self.n_rows,), row_names=tuple(kept_names(self.row_names).values()))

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

    def dataset(self) -> TableDataset | ArrayDataset:
        """Return the input as the estimators take it. A table must be loaded to be read."""
        raise NotImplementedError

    def shape(self, width: int, is_prepared: bool) -> Blocks:
        raise NotImplementedError

    def kept_arrays(self, names: Sequence[str]) -> dict[str, da.Array]:
        """Return the columns that `--keep` carries to an output, as arrays for zarr."""
        columns = {column.name: column.kept() for column in map(self.column, names)}
        return {new: columns[name] for name, new in kept_names(columns).items()}

    def _note_files(self, taken: Sequence[UPath], passed_over: Sequence[UPath]) -> None:
        for verb, paths in {"read": taken, "passed over": passed_over}.items():
            if names := self.files.named(paths):
                noun = "files" if len(names) > 1 else "file"
                self.notices.append(f"{verb} {len(names):,} {noun}: {listed(names)}")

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
