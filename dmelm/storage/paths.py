"""Places on a disk or in an object store, and putting things there only when they are whole.

No path is taken for a pattern here, and no fault for absence. Each call is retried.
"""

import os
import re
import shutil
import stat
import uuid
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from upath import UPath

from dmelm.errors import InputError, StorageError, optional_library
from dmelm.storage.retries import retried

# The name of a scratch path. The group is the name of what it is to become.
SCRATCH = re.compile(r"\.(.+)\.[0-9a-f]{8}\.partial")
CLAIM_NAME = ".claim"
ZARR_MARKER = "zarr.json"
REQUESTS_AT_ONCE = 16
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
    if "::" in parts.path and "://" not in parts.path:
        raise InputError(f"{path} holds '::', where fsspec would cut it; choose another name")
    if parts.scheme == "s3":
        optional_library("s3fs", "s3", "an s3:// URL")
    try:
        # Other processes write here too, so a remembered listing would be stale.
        options: Any = {"use_listings_cache": False}
        # Tasks read in parallel already, and s3fs would ask for each object's size first.
        options |= {"max_concurrency": 1} if parts.scheme == "s3" else {}
        place: UPath = UPath(text.rstrip("/"), **options)
        retried(text, _reach, place.fs, place.path)
    except StorageError:
        raise
    # Each store's library has errors of its own for missing credentials.
    except Exception as error:
        raise InputError(f"cannot use {path}: {error}") from error
    return place


@cache
def _reach(store: Any, path: str) -> None:
    with suppress(FileNotFoundError):
        store.info(path)


def facts_of(path: UPath) -> dict[str, Any]:
    """Return fsspec's facts of what is at `path`, such as "type" and "size", or none."""
    try:
        return dict(retried(path, path.fs.info, path.path))
    except (FileNotFoundError, NotADirectoryError):
        return {}


def exists(path: UPath) -> bool:
    return bool(facts_of(path))


def is_folder(path: UPath) -> bool:
    return facts_of(path).get("type") == "directory"


def entries(folder: UPath) -> list[str]:
    """Return the names in a folder, or none if it is not there."""
    try:
        if not is_url(folder):
            return sorted(retried(folder, os.listdir, folder.path))
        keys = retried(folder, folder.fs.ls, folder.path, detail=False)
    except (FileNotFoundError, NotADirectoryError):
        return []
    return sorted({key[len(folder.path) :].strip("/") for key in keys} - {""})


def read_bytes(path: UPath) -> bytes | None:
    """Return a file's content, or None if there is no such file."""
    try:
        return bytes(retried(path, path.fs.cat_file, path.path))
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        return None


def write_text(path: UPath, text: str) -> None:
    """Write a file, whole or not at all."""
    if is_url(path):
        retried(path, path.fs.pipe_file, path.path, text.encode())
        return
    with scratch_beside(path) as scratch:
        retried(path, scratch.write_bytes, text.encode())
        retried(path, os.replace, scratch.path, path.path)


def is_vacant(path: UPath, but: str = CLAIM_NAME) -> bool:
    """Return whether nothing is there but an empty folder, or the leftovers of a stopped run."""
    if not (facts := facts_of(path)):
        return True
    is_leftover = (name in (CLAIM_NAME, but) or SCRATCH.fullmatch(name) for name in entries(path))
    return facts["type"] == "directory" and all(is_leftover)


def make_folder(path: UPath) -> None:
    """Create the folder, unless it is in an object store, which has none."""
    if not is_url(path):
        retried(path, path.mkdir, parents=True, exist_ok=True)


def remove(path: UPath) -> None:
    """Remove a file or a folder, if it is there. A group that is half gone does not look whole."""
    if is_url(path):
        for keys in _marker_and_rest(path):
            _each(path, path.fs.rm_file, keys)
        return
    with suppress(FileNotFoundError, NotADirectoryError):
        if stat.S_ISDIR(retried(path, os.lstat, path.path).st_mode):
            retried(path, Path(path.path, ZARR_MARKER).unlink, missing_ok=True)
            retried(path, shutil.rmtree, path.path)
        else:
            retried(path, os.unlink, path.path)


def move(source: UPath, target: UPath, confirm: Callable[[], None] = lambda: None) -> None:
    """Put a file or a zarr group in the place of whatever is at `target`.

    `source` stays whole until `target` is. `confirm` may stop it before each step that destroys.
    """
    confirm()
    if not is_url(source):
        _rename_over(source, target)
        return

    def copy(key: str) -> None:
        source.fs.cp_file(key, target.path + key.removeprefix(source.path))

    marker, rest = _marker_and_rest(source)
    if marker:
        for keys in _marker_and_rest(target):
            confirm()
            _each(target, target.fs.rm_file, keys)
    # An object store cannot rename, so the marker that makes a group readable goes last.
    for keys in filter(None, (rest, marker)):
        confirm()
        _each(target, copy, keys)
    for keys in (marker, rest):
        _each(source, source.fs.rm_file, keys)


def _rename_over(source: UPath, target: UPath) -> None:
    # One file replaces another in one step, and nothing else does.
    if not (exists(target) and (is_folder(target) or is_folder(source))):
        retried(target, os.replace, source.path, target.path)
        return
    outgoing = _scratch(source)
    retried(target, os.replace, target.path, outgoing.path)
    try:
        retried(target, os.replace, source.path, target.path)
    except BaseException:
        with suppress(OSError):
            Path(outgoing.path).replace(target.path)
        raise
    remove(outgoing)


def _marker_and_rest(path: UPath) -> tuple[list[str], list[str]]:
    """Return the exact keys at or under a URL. fsspec's `rm` and `copy` would expand them."""
    keys, marker = retried(path, path.fs.find, path.path), f"{path.path}/{ZARR_MARKER}"
    return [marker] * (marker in keys), [key for key in keys if key != marker]


def _each(path: UPath, act: Callable[[str], object], keys: list[str]) -> None:
    with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
        list(pool.map(lambda key: retried(path, act, key), keys))


def _scratch(path: UPath) -> UPath:
    return path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")


@contextmanager
def scratch_beside(path: UPath) -> Iterator[UPath]:
    """Yield an unused path in the same folder, and remove whatever is there afterwards."""
    make_folder(path.parent)
    scratch = _scratch(path)
    try:
        yield scratch
    finally:
        # A leftover is harmless, and an error here would hide the one that stopped the block.
        with suppress(OSError):
            remove(scratch)


@contextmanager
def replacing(path: UPath) -> Iterator[UPath]:
    """Yield a scratch path that takes the place of `path` if the block succeeds."""
    with scratch_beside(path) as incoming:
        yield incoming
        move(incoming, path)


def refuse_overlap(output: UPath, inputs: Iterable[UPath]) -> None:
    for source in inputs:
        shorter, longer = sorted((f"{source}/", f"{output}/"), key=len)
        if longer.replace(os.sep, "/").startswith(shorter.replace(os.sep, "/")):
            raise InputError(f"the output {output} overlaps the input {source}; write elsewhere")
