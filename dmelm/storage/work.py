"""Get or compute: the one way in which finished work is kept and found again."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import zarr
from dask.delayed import Delayed, delayed

from dmelm.errors import DamagedError, InputError
from dmelm.storage.paths import PathLike, absolute, is_vacant
from dmelm.storage.records import ATTRIBUTE, digest, read_header, read_record, write_record
from dmelm.version import __version__

T = TypeVar("T")


@dataclass(frozen=True)
class Work:
    """A lazy record, and the key that stands for its content in later stages' keys."""

    key: str
    value: Delayed
    reused: bool = False


@dataclass(frozen=True)
class WorkStore:
    """A zarr group with one subgroup for each finished task. With no path, nothing is kept."""

    path: Path | None = None

    @classmethod
    def open(cls, path: PathLike | None) -> "WorkStore":
        if path is None:
            return cls()
        folder = absolute(path)
        if not is_vacant(folder) and not read_header(folder).get("work"):
            raise InputError(f"{folder} holds other files; give the store a new folder")
        zarr.open_group(folder, mode="a", attributes={ATTRIBUTE: {"work": True}})
        return cls(folder)

    def get_or_compute(
        self, name: str, depends_on: Any, kind: type, build: Callable[[], Delayed]
    ) -> Work:
        """The stored record of `kind`, or else the task from `build`, which stores its result.

        `depends_on` must cover all that decides the result: settings, seed and upstream keys.
        """
        key = f"{name}-{digest([__version__, depends_on])}"
        if self.path is None:
            return Work(key, build())
        path = self.path / key
        # The trial read costs little, and lets damaged work be redone instead of failing later.
        with suppress(DamagedError):
            read_record(path, kind)
            return Work(key, delayed(partial(read_record, path, kind), name="load")(), reused=True)
        return Work(key, delayed(partial(_stored, path), name=f"keep-{name}")(build()))


def _stored(path: Path, record: T) -> T:
    try:
        write_record(path, record)
    except OSError:
        # Another task with the same key may have got there first, with the same content.
        if not read_header(path):
            raise
    return record
