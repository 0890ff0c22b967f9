"""Get or compute: the one way in which finished work is kept and found again."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

from dask.delayed import Delayed, delayed
from upath import UPath

from dmelm.errors import DamagedError, InputError
from dmelm.storage.groups import read_header, write_header
from dmelm.storage.paths import PathLike, absolute, entries, is_vacant, remove
from dmelm.storage.records import digest, read_record, write_record
from dmelm.version import __version__

T = TypeVar("T")

CHECKPOINT_MARK = ".rows-0-"


@dataclass(frozen=True)
class Stage:
    """A kind of finished work: its name in the store, its revision, and the class of its result.

    Raise `revision` with any change to the result, so that work left by older code is redone.
    """

    name: str
    revision: int
    kind: type = object

    def key(self, depends_on: Any) -> str:
        """Return its entry's name. `depends_on` must cover settings, seed and upstream keys."""
        return f"{self.name}-{digest([__version__, self.revision, depends_on])}"


@dataclass(frozen=True)
class Work:
    """A lazy record, and the key that stands for its content in later stages' keys."""

    key: str
    value: Delayed
    reused: bool = False


@dataclass(frozen=True)
class Checkpoints:
    """A reduction's result over its first rows, in a record that is named by their range."""

    folder: UPath
    key: str
    kind: type

    def latest(self) -> int:
        """Return how many rows are done."""
        for n_rows in sorted(self._kept(), reverse=True):
            with suppress(DamagedError):
                self.read(n_rows)
                return n_rows
            remove(self._path(n_rows))
        return 0

    def write(self, n_rows: int, record: object) -> None:
        _stored(self._path(n_rows), record)

    def read(self, n_rows: int) -> Any:
        return read_record(self._path(n_rows), self.kind)

    def drop(self, but: int | None = None) -> None:
        for n_rows in set(self._kept()) - {but}:
            remove(self._path(n_rows))

    def _path(self, n_rows: int) -> UPath:
        return self.folder / f"{self.key}{CHECKPOINT_MARK}{n_rows}"

    def _kept(self) -> list[int]:
        names = (name.partition(CHECKPOINT_MARK) for name in entries(self.folder))
        return [int(n_rows) for key, mark, n_rows in names if mark and key == self.key]


@dataclass(frozen=True)
class WorkStore:
    """A zarr group with one subgroup for each finished task. With no path, nothing is kept.

    `used` collects the names of the entries that this fit rests on.
    """

    path: UPath | None = None
    used: set[str] = field(default_factory=set)
    _checkpoints: list[Checkpoints] = field(default_factory=list)

    @classmethod
    def open(cls, path: PathLike | None) -> "WorkStore":
        if path is None:
            return cls()
        folder = absolute(path)
        if not read_header(folder).get("work") and not is_vacant(folder):
            raise InputError(f"{folder} holds other files; give the store a new folder")
        return cls.at(folder)

    @classmethod
    def at(cls, folder: UPath) -> "WorkStore":
        """The store in a folder that is known to be dmelm's own."""
        if not read_header(folder).get("work"):
            write_header(folder, {"work": True})
        return cls(folder)

    def get_or_compute(self, stage: Stage, depends_on: Any, build: Callable[[], Delayed]) -> Work:
        """Return the stored result of `stage`, or else the task from `build`, made to store it."""
        key, kind = stage.key(depends_on), stage.kind
        if self.path is None:
            return Work(key, build())
        self.used.add(key)
        path = self.path / key
        # The trial read costs little, and lets damaged work be redone instead of failing later.
        with suppress(DamagedError):
            read_record(path, kind)
            return Work(key, _loading(path, kind), reused=True)
        remove(path)
        return Work(key, _keeping(path, build()))

    def file(self, stage: Stage, depends_on: Any, suffix: str) -> UPath:
        """Return the place for finished work that is a file of its own."""
        assert self.path is not None
        self.used.add(entry := stage.key(depends_on) + suffix)
        return self.path / entry

    def checkpoints(self, stage: Stage, depends_on: Any) -> Checkpoints | None:
        if self.path is None:
            return None
        self._checkpoints.append(Checkpoints(self.path, stage.key(depends_on), stage.kind))
        return self._checkpoints[-1]

    def drop_checkpoints(self) -> None:
        """Remove the checkpoints when a fit ends. Until then, lost results are remade from them."""
        while self._checkpoints:
            self._checkpoints.pop().drop()


def _loading(path: UPath, kind: type) -> Delayed:
    lazy: Delayed = delayed(partial(read_record, path, kind), name="load")()
    return lazy


def _keeping(path: UPath, value: Delayed) -> Delayed:
    name = path.name.partition("-")[0]
    lazy: Delayed = delayed(partial(_stored, path), name=f"keep-{name}")(value)
    return lazy


def _stored(path: UPath, record: T) -> T:
    """Store the record, unless a twin of this task has: one key means one content."""
    if not read_header(path):
        write_record(path, record)
    return record
