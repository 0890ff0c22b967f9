"""Places on a disk or in an object store, and putting things there only when they are whole."""

import os
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from upath import UPath

from dmelm.errors import InputError, optional_library

SCRATCH_PATTERN = ".*.partial"
CLAIM_NAME = ".claim"
ZARR_MARKER = "zarr.json"
PathLike = str | os.PathLike[str] | UPath


def is_url(path: PathLike) -> bool:
    return "://" in str(path)


def absolute(path: PathLike) -> UPath:
    """Return an absolute path or URL, since a worker's working folder may be another."""
    # zarr loses its atomic writes on a file:// URL.
    text = str(path).removeprefix("file://")
    if not is_url(text):
        return UPath(Path(text).expanduser().resolve())
    parts = urlsplit(text)
    if parts.password or "=" in parts.query:
        raise InputError(
            f"a {parts.scheme}:// URL with a password or a query would put it in the run's files; "
            "give credentials in the environment"
        )
    if parts.scheme == "s3":
        optional_library("s3fs", "s3", "an s3:// URL")
    try:
        # Other processes write here too, so a remembered listing would be stale.
        place = UPath(text.rstrip("/"), use_listings_cache=False)
        _reach(place.fs, place.path)
    # Each store's library has errors of its own for missing credentials.
    except Exception as error:
        raise InputError(f"cannot use {path}: {error}") from error
    return place


@cache
def _reach(store: Any, path: str) -> None:
    with suppress(FileNotFoundError):
        store.info(path)


def is_vacant(path: UPath, but: str = CLAIM_NAME) -> bool:
    """Return whether nothing is there but an empty folder, or the leftovers of a stopped run."""
    if not path.is_dir():
        return not path.exists()
    return all(
        entry.name in (CLAIM_NAME, but) or entry.match(SCRATCH_PATTERN) for entry in path.iterdir()
    )


def make_folder(path: UPath) -> None:
    """Create the folder, unless it is in an object store, which has none."""
    if not is_url(path):
        path.mkdir(parents=True, exist_ok=True)


def remove(path: UPath) -> None:
    if not path.exists():
        return
    with suppress(FileNotFoundError):
        # A group that is half gone must not look whole.
        if path.is_dir():
            (path / ZARR_MARKER).unlink(missing_ok=True)
        path.fs.rm(path.path, recursive=True)


def move(source: UPath, target: UPath) -> None:
    """Put a file or a zarr group in the place of whatever is at `target`."""
    if not is_url(source):
        with scratch_beside(target) as outgoing:
            if target.is_dir():
                Path(target.path).rename(outgoing.path)
            Path(source.path).replace(target.path)
        return
    if not source.is_dir():
        source.fs.cp_file(source.path, target.path)
    else:
        # An object store cannot rename, so the marker that makes a group readable goes last.
        remove(target)
        names = [key.removeprefix(source.path) for key in source.fs.find(source.path)]
        marker = f"/{ZARR_MARKER}"
        for batch in filter(None, ([name for name in names if name != marker], [marker])):
            source.fs.copy(*([root.path + name for name in batch] for root in (source, target)))
    remove(source)


@contextmanager
def scratch_beside(path: UPath) -> Iterator[UPath]:
    """Yield an unused path in the same folder, and remove whatever is there afterwards."""
    make_folder(path.parent)
    scratch = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        yield scratch
    finally:
        remove(scratch)


@contextmanager
def replacing(path: UPath) -> Iterator[UPath]:
    """Yield a scratch path that takes the place of `path` if the block succeeds."""
    with scratch_beside(path) as incoming:
        yield incoming
        move(incoming, path)


def write_text(path: UPath, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_bytes(text.encode())


def refuse_overlap(output: UPath, inputs: Iterable[UPath]) -> None:
    for source in inputs:
        shorter, longer = sorted((f"{source}/", f"{output}/"), key=len)
        if longer.replace(os.sep, "/").startswith(shorter.replace(os.sep, "/")):
            raise InputError(f"the output {output} overlaps the input {source}; write elsewhere")
