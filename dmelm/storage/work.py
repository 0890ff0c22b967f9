"""Get or compute: the one way in which finished work is kept and found again."""

import hashlib
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar

from dask.delayed import Delayed, delayed
from upath import UPath

from dmelm.errors import DamagedError, InputError
from dmelm.storage.groups import read_header, write_header
from dmelm.storage.paths import PathLike, absolute, entries, is_vacant, remove
from dmelm.storage.records import digest, read_record, write_record
from dmelm.version import __version__

T = TypeVar("T")

CHECKPOINT_MARK = ".rows-"


@cache
def code_digest() -> str:
    """Return a hash of the package's version and source, so that other code's work is redone."""
    root = Path(__file__).parents[1]
    hashed = hashlib.sha256(__version__.encode())
    for name in sorted(file.relative_to(root).as_posix() for file in root.rglob("*.py")):
        hashed.update(name.encode() + b"\0" + (root / name).read_bytes())
    return hashed.hexdigest()


@dataclass(frozen=True)
class Stage:
    """A kind of finished work: its name in the store, and the class of its result."""

    name: str
    kind: type = object

    def key(self, depends_on: Any) -> str:
        """Return its entry's name. `depends_on` must cover settings, seed and upstream keys."""
        return f"{self.name}-{digest([code_digest(), depends_on])}"


@dataclass(frozen=True)
class Work:
    """A lazy record, and the key that stands for its content in later stages' keys."""

    key: str
    value: Delayed
    reused: bool = False


@dataclass(frozen=True)
class Checkpoints:
    """The partial sums of a reduction, each in a record that is named by its range of rows."""

    folder: UPath
    key: str
    kind: type

    def finished(self) -> dict[int, int]:
        """Return the end of each intact checkpoint, by its first row. Remove the damaged ones."""
        ends = {}
        for start, stop in self._ranges():
            try:
                self.read(start, stop)
                ends[start] = stop
            except DamagedError:
                remove(self._path(start, stop))
        return ends

    def write(self, start: int, stop: int, record: object) -> None:
        _stored(self._path(start, stop), record)

    def read(self, start: int, stop: int) -> Any:
        return read_record(self._path(start, stop), self.kind)

    def drop(self) -> None:
        for start, stop in self._ranges():
            remove(self._path(start, stop))

    def _path(self, start: int, stop: int) -> UPath:
        return self.folder / f"{self.key}{CHECKPOINT_MARK}{start}-{stop}"

    def _ranges(self) -> list[tuple[int, int]]:
        pattern = re.compile(re.escape(self.key + CHECKPOINT_MARK) + r"(\d+)-(\d+)")
        matches = map(pattern.fullmatch, entries(self.folder))
        return sorted((int(match[1]), int(match[2])) for match in matches if match)


@dataclass(frozen=True)
class WorkStore:
    """A zarr group with one subgroup for each finished task. With no path, nothing is kept.

    `used` collects the names of the entries that this fit has read or written.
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
        """Return the store in a folder that is known to belong to dmelm."""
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
    """Store the record, unless another run of this task has. One key means one content."""
    if not read_header(path):
        write_record(path, record)
    return record
