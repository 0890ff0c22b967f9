"""Opening a zarr store that is an input: a folder or a zip file, on a disk or at any URL."""

import math
import zipfile
from collections.abc import AsyncIterator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import numpy as np
from upath import UPath
from zarr.storage import WrapperStore

from dmelm.errors import InputError
from dmelm.storage.groups import zarr_store
from dmelm.storage.inputs.listing import ZARR_METADATA, is_clutter
from dmelm.storage.web.client import REQUESTS_AT_ONCE
from dmelm.storage.web.filesystem import is_web
from dmelm.storage.web.read_only import ReadOnlyStore
from dmelm.storage.web.zarr_store import WebStore

# A web server is asked for each chunk in turn, so only this many are looked for.
MAX_PROBED_CHUNKS = 256


def is_zipped(path: UPath) -> bool:
    return path.suffix.lower() == ".zip"


def holds_zarr(path: UPath) -> bool:
    """Return whether a zip file holds a zarr store."""
    with path.open("rb") as stream, zipfile.ZipFile(stream) as archive:
        return any(map(ZARR_METADATA.search, archive.namelist()))


@contextmanager
def opened_store(path: UPath, known: Iterable[str] = ()) -> Iterator[Any]:
    """Yield the store, read-only. `known` are arrays to look for if its server lists no files."""
    if is_zipped(path):
        with path.open("rb") as stream, zipfile.ZipFile(stream) as archive:
            yield _ZippedStore(path, archive)
    else:
        yield WebStore(path, known) if is_web(path) else _WithoutClutter(zarr_store(path))


class _WithoutClutter(WrapperStore[Any]):
    """A store that lists no file such as `.DS_Store`, for which zarr would give a warning."""

    def __init__(self, store: Any) -> None:
        super().__init__(store)
        self._wrapped = store

    async def list_dir(self, prefix: str) -> AsyncIterator[str]:
        async for name in self._wrapped.list_dir(prefix):
            if not is_clutter(name):
                yield name


class _ZippedStore(ReadOnlyStore):
    """The store in an archive, at its top or in one folder. zarr's own reads only from a disk."""

    def __init__(self, path: UPath, archive: zipfile.ZipFile) -> None:
        super().__init__()
        names = [name for name in archive.namelist() if not name.endswith("/")]
        markers = [name for name in names if ZARR_METADATA.search(name) and not is_clutter(name)]
        folders = {name[: name.rfind("/") + 1] for name in markers}
        root = min(folders, key=len, default="")
        if not folders or not all(folder.startswith(root) for folder in folders):
            raise InputError(f"{path} must hold exactly one zarr store; unpack it")
        self._archive = archive
        self.members = {name[len(root) :]: name for name in names if name.startswith(root)}

    def read(self, key: str, span: slice) -> bytes | None:
        if key not in self.members:
            return None
        wanted = range(self._archive.getinfo(self.members[key]).file_size)[span]
        with self._archive.open(self.members[key]) as member:
            member.seek(wanted.start)
            return member.read(len(wanted))

    def children(self, folder: str) -> list[str]:
        prefix = f"{folder}/" if folder else ""
        below = (key[len(prefix) :] for key in self.members if key.startswith(prefix))
        return sorted(
            name for name in {key.partition("/")[0] for key in below} if not is_clutter(name)
        )


def count_absent_chunks(path: UPath, array: Any) -> tuple[int, int]:
    """Return how many chunks of an array in the open store are absent, and how many were sought."""
    sides = zip(array.shape, array.shards or array.chunks, strict=True)
    grid = [math.ceil(size / max(side, 1)) for size, side in sides]
    n_chunks, store = math.prod(grid), array.store
    prefix = f"{array.path}/" if array.path else ""
    if isinstance(store, WebStore):
        picks = np.linspace(0, n_chunks - 1, min(n_chunks, MAX_PROBED_CHUNKS)).round().astype(int)
        places = (tuple(map(int, np.unravel_index(pick, grid))) for pick in picks)
        keys = [prefix + array.metadata.encode_chunk_key(place) for place in places]
        with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
            return list(pool.map(lambda key: store.read(key, slice(0)), keys)).count(None), len(
                keys
            )
    if isinstance(store, _ZippedStore):
        keys = [key for key in store.members if key.startswith(prefix)]
    else:
        keys = [key.removeprefix(path.path) for key in path.fs.find((path / array.path).path)]
    is_other = (ZARR_METADATA.search(k) or k.endswith("attrs") or is_clutter(k) for k in keys)
    return n_chunks - sum(not other for other in is_other), n_chunks
