"""`.npy` files, and the members of `.npz` files."""

import math
import struct
import zipfile
from dataclasses import dataclass
from typing import IO, Any

import dask.array as da
import numpy as np
from numpy.lib import format as npy
from upath import UPath

from dmelm.errors import InputError
from dmelm.kernels.arrays import Array
from dmelm.storage.inputs.source import (
    BLOCK_VALUES,
    DEFAULT_ARRAY,
    Index,
    Source,
    block_rows,
    lazy_blocks,
    pick_array,
)
from dmelm.storage.paths import is_url

MAX_FETCHED_BYTES = 2**29


@dataclass(frozen=True, kw_only=True)
class _Raw(Source):
    """Values that lie in the file as they would in memory."""

    offset: int
    is_fortran: bool

    def _read(self, index: Index) -> Array:
        if is_url(self.path):
            flip = slice(None, None, -1 if self.is_fortran else 1)
            values = self._fetched(self.shape[flip], index[flip])
            return np.array(values.T if self.is_fortran else values, order="C")
        order: Any = "F" if self.is_fortran else "C"
        mapped = np.memmap(self.path.path, self.dtype, "r", self.offset, self.shape, order)
        return np.array(mapped[index], order="C")

    def _fetched(self, shape: tuple[int, ...], index: Index) -> Array:
        """One range of bytes, which only the outermost stored axis can narrow."""
        slab = math.prod(shape[1:]) * self.dtype.itemsize
        start, stop = (self.offset + slab * edge for edge in (index[0].start, index[0].stop))
        if stop - start > MAX_FETCHED_BYTES:
            raise InputError(
                f"the rows of {self.path} are scattered; save them in C order or as zarr"
            )
        held = self.path.fs.cat_file(self.path.path, start=start, end=stop)
        return np.frombuffer(held, self.dtype).reshape(-1, *shape[1:])[:, *index[1:]]


@dataclass(frozen=True, kw_only=True)
class _Deflated(Source):
    """A compressed member has no random access, so any read takes it all."""

    def _read(self, index: Index) -> Array:
        with self.path.open("rb") as stream, np.load(stream) as archive:
            return np.array(archive[self.name][index])

    def lazy(self, block_values: int = BLOCK_VALUES) -> da.Array:
        height = block_rows(self.shape, 1, block_values)
        blocks: da.Array = lazy_blocks(self, -1).rechunk({0: height})
        return blocks


def open_npy(path: UPath, name: str | None) -> Source:
    pick_array(path, {DEFAULT_ARRAY: 2}, name)
    with path.open("rb") as stream:
        return _open_raw(path, DEFAULT_ARRAY, stream, end=path.stat().st_size)


def open_npz(path: UPath, name: str | None) -> Source:
    with path.open("rb") as stream, zipfile.ZipFile(stream) as archive:
        members = {own.filename.removesuffix(".npy"): own for own in archive.infolist()}
        name = pick_array(path, dict.fromkeys(members, 2), name)
        member = members[name]
        if member.compress_type != zipfile.ZIP_STORED:
            with archive.open(member) as inner:
                shape, _, dtype = _header(path, inner, end=member.file_size)
            return _Deflated(
                path=path,
                name=name,
                shape=shape,
                dtype=dtype,
                chunk_rows=max([1, *shape[:1]]),
                stored_bytes=2 * member.file_size,
            )
        # A member's bytes follow a 30-byte header, which ends with the lengths of two fields.
        stream.seek(member.header_offset + 26)
        start = stream.seek(sum(struct.unpack("<HH", stream.read(4))), 1)
        return _open_raw(path, name, stream, end=start + member.file_size)


def _open_raw(path: UPath, name: str, stream: IO[bytes], end: int) -> Source:
    shape, is_fortran, dtype = _header(path, stream, end)
    return _Raw(
        path=path, name=name, shape=shape, dtype=dtype, offset=stream.tell(), is_fortran=is_fortran
    )


def _header(
    path: UPath, stream: IO[bytes], end: int
) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    is_first_version = npy.read_magic(stream) == (1, 0)
    read_fields = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
    shape, is_fortran, dtype = read_fields(stream)
    if dtype.hasobject:
        raise InputError(f"{path} holds pickled Python objects, which are never loaded")
    needed, held = math.prod(shape) * dtype.itemsize, end - stream.tell()
    if held < needed:
        raise InputError(f"{path} is cut short: shape {shape} needs {needed:,} bytes, not {held:,}")
    return shape, is_fortran, dtype
