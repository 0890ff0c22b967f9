"""Places on a disk or in an object store, and writing to them atomically.

A path is never treated as a glob here, and a failed call never as a missing file. Each call is
retried.
"""

import errno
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

from dmelm.errors import InputError, StorageError, optional_library, without_secrets
from dmelm.storage.names import folded, is_system_file
from dmelm.storage.retries import retried
from dmelm.storage.web.filesystem import is_web, web_path

# The name of a temporary path. The regex group is the name that it will have once it is complete.
SCRATCH = re.compile(r"\.(.+)\.[0-9a-f]{8}\.partial")
CLAIM_NAME = ".claim"
ZARR_MARKER = "zarr.json"
# An object store is slow to answer each request, and answers many at once.
REQUESTS_AT_ONCE = 16
PathLike = str | os.PathLike[str] | UPath


def is_url(path: PathLike) -> bool:
    return "://" in str(path)


def absolute(path: PathLike) -> UPath:
    """Return an absolute path or URL, since a worker's working folder may be another."""
    if is_web(path):
        return web_path(path)
    # zarr loses its atomic writes on a file:// URL.
    text = str(path).removeprefix("file://")
    if not is_url(text):
        return UPath(Path(text).expanduser().resolve())
    if without_secrets(text) != text:
        raise InputError(
            f"{without_secrets(text)} has a password or a query, which would end up in the run's "
            "files; give credentials in the environment"
        )
    parts = urlsplit(text)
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


def require_writable(path: UPath) -> None:
    """Raise if nothing can ever be written to this kind of path."""
    if is_web(path):
        raise InputError(f"{path} can only be read; write to a disk or to an object store")


def facts_of(path: UPath) -> dict[str, Any]:
    """Return fsspec's information on `path`, such as "type" and "size", or {} if it is absent."""
    try:
        return dict(retried(path, path.fs.info, path.path))
    except (FileNotFoundError, NotADirectoryError):
        return {}


def exists(path: UPath) -> bool:
    return bool(facts_of(path))


def is_folder(path: UPath) -> bool:
    return facts_of(path).get("type") == "directory"


def entries(folder: UPath) -> list[str]:
    """Return the names in a folder, if it exists, without those that Finder or Explorer left."""
    try:
        if is_url(folder):
            keys = retried(folder, folder.fs.ls, folder.path, detail=False)
            names = {key[len(folder.path) :].strip("/") for key in keys}
        else:
            names = set(retried(folder, os.listdir, folder.path))
    except (FileNotFoundError, NotADirectoryError):
        return []
    return sorted(name for name in names if name and not is_system_file(name))


def read_bytes(path: UPath) -> bytes | None:
    """Return a file's content, or None if there is no such file."""
    try:
        return bytes(retried(path, path.fs.cat_file, path.path))
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        return None


def write_text(path: UPath, text: str) -> None:
    """Write a file of UTF-8 text, whole or not at all."""
    write_bytes(path, text.encode())


def write_bytes(path: UPath, content: bytes) -> None:
    """Write a file, whole or not at all."""
    if is_url(path):
        require_writable(path)
        retried(path, path.fs.pipe_file, path.path, content)
    else:
        write_local_file(Path(path.path), content)


def write_local_file(path: Path, content: bytes | memoryview) -> None:
    """Write a file on a disk, whole or not at all, and create its folder if need be."""
    scratch = path.with_name(_scratch_name(path.name))
    retried(path, path.parent.mkdir, parents=True, exist_ok=True)
    try:
        retried(path, scratch.write_bytes, content)
        _rename(str(scratch), str(path), path)
    except BaseException:
        with suppress(OSError):
            scratch.unlink()
        raise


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
    """Remove a file or a folder, if it exists. A half-removed zarr group does not open."""
    if is_url(path):
        for keys in _marker_and_rest(path):
            _each(path, path.fs.rm_file, keys)
        return
    with suppress(FileNotFoundError, NotADirectoryError):
        if stat.S_ISDIR(retried(path, os.lstat, path.path).st_mode):
            retried(path, _busy_if_refused, _remove_tree, path.path)
        else:
            retried(path, _busy_if_refused, os.unlink, path.path)


def _remove_tree(folder: str) -> None:
    Path(folder, ZARR_MARKER).unlink(missing_ok=True)
    # macOS removes `._name` together with `name`, and rmtree stops at the first file that is gone.
    shutil.rmtree(folder, ignore_errors=True)
    try:
        # This reports whatever is left.
        with suppress(FileNotFoundError):
            shutil.rmtree(folder)
    except OSError as error:
        # Finder writes into a folder that it is showing.
        if error.errno == errno.ENOTEMPTY:
            raise OSError(errno.EBUSY, "another program is writing to it") from error
        raise


def remove_if_empty(folder: UPath) -> None:
    """Remove a local folder that holds at most what Finder or Explorer left there."""
    if is_url(folder) or entries(folder):
        return
    # Not recursively: another run may have begun to write here just now.
    for path in Path(folder.path).iterdir():
        if is_system_file(path.name):
            path.unlink()
    Path(folder.path).rmdir()


def move(source: UPath, target: UPath, confirm: Callable[[], None] = lambda: None) -> None:
    """Put a file or a zarr group in the place of whatever is at `target`.

    `source` stays complete until `target` is. `confirm` may raise before each destructive step.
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
    # Only a file can replace a file in one step. A folder must first be moved out of the way.
    if not (exists(target) and (is_folder(target) or is_folder(source))):
        _rename(source.path, target.path, target)
        return
    outgoing = _scratch(source)
    _rename(target.path, outgoing.path, target)
    try:
        _rename(source.path, target.path, target)
    except BaseException:
        with suppress(OSError):
            _rename(outgoing.path, target.path, target)
        raise
    # The new result is in place, so failing to remove the old one fails nothing.
    with suppress(OSError):
        remove(outgoing)


def _rename(source: str, target: str, subject: PathLike) -> None:
    retried(subject, _busy_if_refused, os.replace, source, target)


def _busy_if_refused(change: Callable[..., object], *paths: str) -> None:
    """Rename or remove, and raise a refusal as a fault that is worth retrying.

    Windows refuses both while any program has the file open, as virus scanners briefly do.
    """
    try:
        change(*paths)
    except PermissionError as error:
        reason = "it is protected, or another program has it open"
        raise OSError(errno.EBUSY, reason) from error


def _marker_and_rest(path: UPath) -> tuple[list[str], list[str]]:
    """Return the keys at or under a URL, the marker apart. fsspec's `rm` and `copy` would glob."""
    keys, marker = retried(path, path.fs.find, path.path), f"{path.path}/{ZARR_MARKER}"
    return [key for key in keys if key == marker], [key for key in keys if key != marker]


def _each(path: UPath, act: Callable[[str], object], keys: list[str]) -> None:
    with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
        list(pool.map(lambda key: retried(path, act, key), keys))


def _scratch(path: UPath) -> UPath:
    return path.with_name(_scratch_name(path.name))


def _scratch_name(name: str) -> str:
    return f".{name}.{uuid.uuid4().hex[:8]}.partial"


@contextmanager
def scratch_beside(path: UPath) -> Iterator[UPath]:
    """Yield an unused path in the same folder, and remove whatever is there afterwards."""
    require_writable(path)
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
    """Raise if the output is one of the inputs, or lies inside or around one."""
    for source in inputs:
        texts = (f"{path}/".replace(os.sep, "/") for path in (source, output))
        outer, inner = sorted(texts, key=lambda text: text.count("/"))
        head = "/".join(inner.split("/")[: outer.count("/")]) + "/"
        if head == outer or (folded(head) == folded(outer) and _is_same_file(head, outer)):
            raise InputError(f"the output {output} overlaps the input {source}; write elsewhere")


def _is_same_file(first: str, second: str) -> bool:
    """Return whether two spellings name one file, as on a file system that ignores case."""
    try:
        return not is_url(first) and Path(first).samefile(second)
    except (FileNotFoundError, NotADirectoryError):
        return False
