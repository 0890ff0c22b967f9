"""Putting files and folders in place only when they are whole."""

import os
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from dmelm.errors import InputError

SCRATCH_PATTERN = ".*.partial"
PathLike = str | os.PathLike[str]


def absolute(path: PathLike) -> Path:
    """A path that means the same in a worker, whose working folder may be another."""
    return Path(path).expanduser().resolve()


def is_vacant(path: Path) -> bool:
    """Whether nothing is there but an empty folder, or the scratch files of a stopped run."""
    if not path.is_dir():
        return not path.exists()
    return all(entry.match(SCRATCH_PATTERN) for entry in path.iterdir())


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


@contextmanager
def scratch_beside(path: Path) -> Iterator[Path]:
    """Yield an unused path in the same folder, and remove whatever is there afterwards."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        yield scratch
    finally:
        remove(scratch)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path that takes the place of `path` if the block succeeds."""
    with scratch_beside(path) as incoming, scratch_beside(path) as outgoing:
        yield incoming
        if path.is_dir():
            path.rename(outgoing)
        incoming.replace(path)


def refuse_overlap(output: Path, inputs: Iterable[Path]) -> None:
    for source in inputs:
        if source.is_relative_to(output) or output.is_relative_to(source):
            raise InputError(f"the output {output} overlaps the input {source}; write elsewhere")
