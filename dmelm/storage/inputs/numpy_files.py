"""`.npy` files, the members of `.npz` files, and SciPy's sparse matrices."""

import math
import struct
import threading
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import lru_cache, partial
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from scipy import sparse
from upath import UPath

from dmelm.errors import InputError
from dmelm.kernels.arrays import Array
from dmelm.storage.inputs.compressed_matrices import CompressedMatrix, sparse_dtype
from dmelm.storage.inputs.files import stamp
from dmelm.storage.inputs.source import DEFAULT_ARRAY, Index, Source, pick_array
from dmelm.storage.paths import is_url

# Rows of a Fortran-ordered file at a URL span nearly all of it, which each task would fetch.
MAX_FETCHED_BYTES = 2**29
SPARSE_ARRAYS = ("indptr", "indices", "data")
_LOADING = threading.Lock()
Header = tuple[tuple[int, ...], bool, np.dtype[Any]]


def open_npy(path: UPath, name: str | None) -> Source:
    pick_array(path, {DEFAULT_ARRAY: 2}, name)
    with path.open("rb") as stream:
        return _open_raw(path, "", stream, end=path.stat().st_size)


def open_npz(path: UPath, name: str | None) -> Source:
    with path.open("rb") as stream, zipfile.ZipFile(stream) as archive:
        members = {
            item.filename[:-4]: item for item in archive.infolist() if ".npy" in item.filename
        }
        headers = {key: _header(archive.open(item)) for key, item in members.items()}
        if {"format", "shape", "data"} <= members.keys() and not headers["format"][0]:
            pick_array(path, {DEFAULT_ARRAY: 2}, name)
            return _open_sparse(path, stream, archive, members)
        name = pick_array(path, {key: len(header[0]) for key, header in headers.items()}, name)
        member = members[name]
        if member.compress_type != zipfile.ZIP_STORED:
            source = _open_raw(path, name, archive.open(member), end=member.file_size)
            # A compressed member has no random access, so any read takes it all.
            read, memory = partial(_read_deflated, path, name), 2 * member.file_size
            height = max([1, *source.shape[:1]])
            return replace(
                source, read=read, chunk_rows=height, stored_bytes=memory, is_read_whole=True
            )
        return open_member(path, name, stream, member)


def open_member(path: UPath, name: str, stream: IO[bytes], member: zipfile.ZipInfo) -> Source:
    """Return an array of an archive that is not compressed, and so can be read in parts."""
    # A member's bytes follow a 30-byte header, which ends with the lengths of two fields.
    stream.seek(member.header_offset + 26)
    start = stream.seek(sum(struct.unpack("<HH", stream.read(4))), 1)
    return _open_raw(path, name, stream, end=start + member.file_size)


def _open_sparse(
    path: UPath, stream: IO[bytes], archive: zipfile.ZipFile, members: dict[str, zipfile.ZipInfo]
) -> Source:
    """Return what `scipy.sparse.save_npz` wrote. Only plain CSR and CSC can be read in parts."""
    shape = tuple(np.load(archive.open(members["shape"])).tolist())
    layout = np.load(archive.open(members["format"])).astype(str).item()
    sides, _, stored = _header(archive.open(members["data"]))
    dtype, n_entries = sparse_dtype(stored), math.prod(sides)
    if len(shape) != 2:
        raise InputError(f"{path} has shape {shape}, but must have two dimensions")
    if layout in ("csr", "csc") and members["data"].compress_type == zipfile.ZIP_STORED:
        arrays = {key: open_member(path, key, stream, members[key]) for key in SPARSE_ARRAYS}
        matrix = CompressedMatrix(partial(nullcontext, arrays), shape, dtype, layout == "csr")
        return matrix.source(path, "", n_entries)
    matrix = CompressedMatrix(partial(_loaded_arrays, path, stamp(path)), shape, dtype, True)
    return matrix.source(path, "", n_entries, 2 * sum(item.file_size for item in members.values()))


def _header(stream: IO[bytes]) -> Header:
    is_first_version = npy.read_magic(stream) == (1, 0)
    return (npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0)(stream)


def _open_raw(path: UPath, name: str, stream: IO[bytes], end: int) -> Source:
    shape, _, dtype = header = _header(stream)
    if dtype.hasobject:
        raise InputError(f"{path} holds pickled Python objects, which are never loaded")
    needed, n_bytes = math.prod(shape) * dtype.itemsize, end - stream.tell()
    if n_bytes < needed:
        raise InputError(
            f"{path} is cut short: shape {shape} needs {needed:,} bytes, not {n_bytes:,}"
        )
    return Source(path, name, shape, dtype, partial(_read_raw, path, header, stream.tell()))


def _read_raw(path: UPath, header: Header, offset: int, index: Index) -> Array:
    """Return values that lie in the file as they would in memory."""
    shape, is_fortran, dtype = header
    if is_fortran:
        flipped = _read_raw(path, (shape[::-1], False, dtype), offset, index[::-1])
        return np.ascontiguousarray(flipped.T)
    if not is_url(path):
        return np.array(np.memmap(path.path, dtype, "r", offset, shape)[index])
    # One range of bytes is fetched, which only the outermost stored axis can narrow.
    slab = math.prod(shape[1:]) * dtype.itemsize
    start, stop = (offset + slab * edge for edge in (index[0].start, index[0].stop))
    if stop - start > MAX_FETCHED_BYTES:
        raise InputError(f"the rows of {path} are scattered; save them in C order or as zarr")
    # An object store answers an empty range with the whole file.
    content = path.fs.cat_file(path.path, start=start, end=stop) if stop > start else b""
    if len(content) != max(stop - start, 0):
        raise InputError(
            f"{path} gave {len(content):,} bytes where {stop - start:,} were asked for; "
            "it may have changed while it was being read"
        )
    return np.array(np.frombuffer(content, dtype).reshape(-1, *shape[1:])[:, *index[1:]])


def _read_deflated(path: UPath, name: str, index: Index) -> Array:
    with path.open("rb") as stream, np.load(stream) as archive:
        return np.array(archive[name][index])


@contextmanager
def _loaded_arrays(path: UPath, file_stamp: str) -> Iterator[dict[str, Array]]:
    # The lock makes the threads share one copy.
    with _LOADING:
        matrix = _sparse_rows(path, file_stamp)
    yield {key: getattr(matrix, key) for key in SPARSE_ARRAYS}


@lru_cache(maxsize=1)
def _sparse_rows(path: UPath, _stamp: str) -> Any:
    """Return the whole matrix. The stamp keeps a changed file from being found in the cache."""
    with path.open("rb") as stream:
        matrix = sparse.load_npz(stream)
    if matrix.format in ("csr", "csc", "bsr"):
        matrix.check_format()
    return matrix.tocsr()
