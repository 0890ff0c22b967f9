"""Arrays in files, opened inside the task that needs a block of their rows."""

import math
import struct
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import dask.array as da
import numpy as np
import zarr
from numpy.lib import format as npy

from dmelm.errors import InputError
from dmelm.kernels.arrays import Array
from dmelm.storage.paths import PathLike, absolute
from dmelm.storage.records import digest, read_header

DEFAULT_ARRAY = "X"
BLOCK_VALUES = 2**22
MAX_BLOCK_ROWS = 2**18


def block_rows(shape: Sequence[int], chunk_rows: int = 1) -> int:
    """Rows in a block of about 32 MB as float64: whole stored chunks, unless those are huge."""
    target = min(max(BLOCK_VALUES // max(math.prod(shape[1:]), 1), 1), MAX_BLOCK_ROWS)
    if chunk_rows > 4 * target:
        return math.ceil(chunk_rows / math.ceil(chunk_rows / (4 * target)))
    return max(target // chunk_rows, 1) * chunk_rows


@dataclass(frozen=True)
class Source:
    """One array in a file. It is small to send, and holds nothing open."""

    path: Path
    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    chunk_rows: int

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __getitem__(self, index: Any) -> Array:
        with _reading(self.path):
            return self._read(index)

    def _read(self, index: Any) -> Array:
        raise NotImplementedError

    def lazy(self) -> da.Array:
        return lazy_blocks(self, self.chunk_rows)

    def fingerprint(self) -> str:
        """A hash of the files' names, sizes and modification times."""
        files = sorted((self.path / self.name).rglob("*")) if self.path.is_dir() else [self.path]
        stats = ((str(file), file.stat()) for file in files if file.is_file())
        return digest([self.name, [(name, stat.st_size, stat.st_mtime_ns) for name, stat in stats]])


@dataclass(frozen=True)
class _ZarrSource(Source):
    def _read(self, index: Any) -> Array:
        return np.asarray(zarr.open_array(self.path, path=self.name, mode="r")[index])


@dataclass(frozen=True)
class _MappedSource(Source):
    """A `.npy` file, or an uncompressed member of a `.npz`."""

    offset: int
    fortran_order: bool

    def _read(self, index: Any) -> Array:
        mapped = np.memmap(
            self.path, self.dtype, "r", self.offset, self.shape, "F" if self.fortran_order else "C"
        )
        return np.array(mapped[index], order="C")


@dataclass(frozen=True)
class _DeflatedSource(Source):
    """A compressed member of a `.npz`. It has no random access, so one task reads it all."""

    def _read(self, index: Any) -> Array:
        with np.load(self.path) as archive:
            return np.asarray(archive[self.name][index])

    def lazy(self) -> da.Array:
        whole = da.from_array(self, chunks=-1, name=False, meta=_meta(self))
        blocks: da.Array = whole.rechunk({0: block_rows(self.shape)})
        return blocks


def lazy_blocks(array: Any, chunk_rows: int = 1) -> da.Array:
    """Row blocks of anything that can be sliced, under a name that no other array has."""
    chunks = (block_rows(array.shape, chunk_rows), *[-1] * (array.ndim - 1))
    blocks: da.Array = da.from_array(array, chunks, name=False, meta=_meta(array))
    return blocks


def read(path: PathLike, array: str | None = None) -> da.Array:
    """Open an array in a `.zarr`, `.npy` or `.npz` file as a lazy dask array of row blocks.

    Parameters
    ----------
    path : str or path
        The file or zarr folder. Workers open it themselves, so they must see the same path.
    array : str, optional
        Which array, where there are several. The default is the only one, or else ``X``.
    """
    return open_source(path, array).lazy()


def open_source(path: PathLike, name: str | None = None) -> Source:
    """Describe an array in a file from its header alone."""
    file = absolute(path)
    if not file.exists():
        raise InputError(f"{path} does not exist")
    with _reading(file):
        if file.is_dir():
            return _open_zarr(file, name)
        if file.suffix.lower() == ".npz":
            return _open_npz(file, name)
        if file.suffix.lower() != ".npy":
            raise InputError(f"{path} is not a .zarr, .npy or .npz input; save the rows as one")
        _pick(file, [DEFAULT_ARRAY], name)
        with file.open("rb") as stream:
            return _open_mapped(file, DEFAULT_ARRAY, stream, end=file.stat().st_size)


def _meta(array: Any) -> Array:
    return np.empty((0,) * array.ndim, array.dtype)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    """Turn whatever a format's library raises on a bad file into one message."""
    try:
        yield
    except InputError:
        raise
    except (OSError, ValueError, RuntimeError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"cannot read {path}: {error}") from error


def _pick(path: Path, names: Sequence[str], name: str | None) -> str:
    if name is None and len(names) == 1:
        return names[0]
    name = name or DEFAULT_ARRAY
    if name not in names:
        held = ", ".join(sorted(names)) or "none"
        raise InputError(f"{path} has no array named {name!r}; its arrays are: {held}")
    return name


def _open_zarr(path: Path, name: str | None) -> Source:
    if not any((path / marker).exists() for marker in ("zarr.json", ".zarray", ".zgroup")):
        raise InputError(f"{path} is a folder but no zarr store; name a .zarr, .npy or .npz input")
    node = zarr.open(store=path, mode="r")
    if isinstance(node, zarr.Array):
        _pick(path, [DEFAULT_ARRAY], name)
        return _ZarrSource(path, "", node.shape, node.dtype, node.chunks[0] if node.ndim else 1)
    if read_header(path).get("status", "complete") != "complete":
        raise InputError(f"{path} was not written to the end; run the command that made it again")
    members = zarr.open_group(path, mode="r", use_consolidated=False).members(max_depth=None)
    arrays = {key: member for key, member in members if isinstance(member, zarr.Array)}
    name = _pick(path, list(arrays), name)
    array = arrays[name]
    return _ZarrSource(path, name, array.shape, array.dtype, array.chunks[0] if array.ndim else 1)


def _open_npz(path: Path, name: str | None) -> Source:
    with zipfile.ZipFile(path) as archive:
        names = [member.removesuffix(".npy") for member in archive.namelist()]
        name = _pick(path, names, name)
        member = archive.infolist()[names.index(name)]
        if member.compress_type != zipfile.ZIP_STORED:
            with archive.open(member) as stream:
                shape, _, dtype = _npy_header(path, stream, end=member.file_size)
            return _DeflatedSource(path, name, shape, dtype, max(shape[:1], default=1))
    with path.open("rb") as stream:
        # A member's bytes follow a 30-byte header, which ends with the lengths of two fields.
        stream.seek(member.header_offset + 26)
        start = stream.seek(sum(struct.unpack("<HH", stream.read(4))), 1)
        return _open_mapped(path, name, stream, end=start + member.file_size)


def _open_mapped(path: Path, name: str, stream: IO[bytes], end: int) -> Source:
    shape, fortran_order, dtype = _npy_header(path, stream, end)
    return _MappedSource(path, name, shape, dtype, 1, stream.tell(), fortran_order)


def _npy_header(
    path: Path, stream: IO[bytes], end: int
) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    is_first_version = npy.read_magic(stream) == (1, 0)
    read_fields = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
    shape, fortran_order, dtype = read_fields(stream)
    if dtype.hasobject:
        raise InputError(f"{path} holds pickled Python objects, which are never loaded")
    needed, held = math.prod(shape) * dtype.itemsize, end - stream.tell()
    if held < needed:
        raise InputError(f"{path} is cut short: shape {shape} needs {needed:,} bytes, not {held:,}")
    return shape, fortran_order, dtype
