"""Arrays in HDF5 files, among them NetCDF-4 and AnnData."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from upath import UPath

from dmelm.errors import InputError, optional_library
from dmelm.kernels.arrays import Array
from dmelm.storage.inputs.source import Index, Source, pick_array
from dmelm.storage.inputs.views import unpacked

# AnnData keeps these as groups of several datasets.
SPARSE = ("csr_matrix", "csc_matrix")
CODED = ("categorical", "nullable-integer", "nullable-boolean", "nullable-string-array")


@contextmanager
def _opened(path: UPath) -> Iterator[Any]:
    h5py = optional_library("h5py", "hdf5", "reading HDF5 and NetCDF")
    with path.open("rb") as stream:
        if stream.read(3) == b"CDF":
            raise InputError(f"{path} is NetCDF-3; convert it with: nccopy -k netCDF-4")
        with h5py.File(stream, "r") as file:
            yield file


def _anndata() -> Any:
    return optional_library("anndata.io", "anndata", "reading AnnData")


@dataclass(frozen=True, kw_only=True)
class _Dataset(Source):
    def _read(self, index: Index) -> Array:
        with _opened(self.path) as file:
            dataset = file[self.name]
            return np.asarray((dataset.asstr() if self.dtype.hasobject else dataset)[index])


@dataclass(frozen=True, kw_only=True)
class _Sparse(Source):
    def _read(self, index: Index) -> Array:
        with _opened(self.path) as file:
            return np.asarray(_anndata().sparse_dataset(file[self.name])[index].toarray())


@dataclass(frozen=True, kw_only=True)
class _Coded(Source):
    def _read(self, index: Index) -> Array:
        with _opened(self.path) as file:
            column = _anndata().read_elem(file[self.name])[index[0]]
            return np.asarray(column.to_numpy(object, na_value=None))


def open_hdf5(path: UPath, name: str | None) -> Source:
    if path.suffix.lower() == ".h5ad":
        # Its extra brings h5py too, so it is the one to name.
        _anndata()
    with _opened(path) as file:
        nodes = dict(_arrays_in(file))
        name = pick_array(path, {key: len(_shape(own)) for key, own in nodes.items()}, name)
        node = nodes[name]
        common: dict[str, Any] = {"path": path, "name": name, "shape": _shape(node)}
        encoding = node.attrs.get("encoding-type")
        if encoding in CODED:
            return _Coded(**common, dtype=np.dtype(object))
        if encoding in SPARSE:
            _anndata()
            # Rows of a matrix that is stored by columns can only be had by reading it all.
            whole = 3 * (node["data"].nbytes + node["indices"].nbytes) * (encoding == "csc_matrix")
            return _Sparse(**common, dtype=node["data"].dtype, stored_bytes=whole)
        chunks = node.chunks or (1,)
        source = _Dataset(
            **common,
            dtype=np.dtype(object if node.dtype.kind in "SO" else node.dtype),
            chunk_rows=chunks[0],
            stored_bytes=2 * math.prod(chunks) * node.dtype.itemsize,
            axes=tuple(own[0].name.rpartition("/")[2] if own else own.label for own in node.dims),
        )
        return unpacked(source, node.attrs)


def _arrays_in(group: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Links are not followed: they may lead round in a circle, or into another file."""
    for key in group:
        if type(group.get(key, getlink=True)).__name__ != "HardLink":
            continue
        node = group[key]
        if hasattr(node, "dtype") or node.attrs.get("encoding-type") in SPARSE + CODED:
            if _shape(node):
                yield prefix + key, node
        elif key != "uns":
            yield from _arrays_in(node, f"{prefix}{key}/")


def _shape(node: Any) -> tuple[int, ...]:
    if hasattr(node, "dtype"):
        return tuple(getattr(node, "shape", None) or ())
    if "shape" in node.attrs:
        return tuple(map(int, node.attrs["shape"]))
    return tuple(node["codes" if "codes" in node else "values"].shape)
