"""Arrays in zarr stores of version 2 or 3."""

import base64
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import zarr
from upath import UPath

from dmelm.errors import InputError
from dmelm.kernels.arrays import Array
from dmelm.storage.groups import read_header, zarr_store
from dmelm.storage.inputs.source import Index, Source, pick_array
from dmelm.storage.inputs.views import unpacked
from dmelm.storage.outputs import Output


@dataclass(frozen=True, kw_only=True)
class _Zarr(Source):
    """A chunk that one of dmelm's own outputs lacks is lost, and not just full of the fill."""

    is_output: bool

    def _read(self, index: Index) -> Array:
        if self.is_output:
            return Output(self.path).read(self.name, index)
        return np.asarray(zarr.open_array(zarr_store(self.path), path=self.name, mode="r")[index])


def open_zarr(path: UPath, name: str | None) -> Source:
    node = zarr.open(store=zarr_store(path), mode="r")
    is_output = "status" in read_header(path)
    if isinstance(node, zarr.Array):
        pick_array(path, {"X": 2}, name)
        name, array = "", node
    else:
        if is_output:
            result, *_ = Output(path).finished_names()
            name = name or result
        members = zarr.open_group(zarr_store(path), mode="r", use_consolidated=False).members(None)
        arrays = {key: member for key, member in members if isinstance(member, zarr.Array)}
        name = pick_array(path, {key: own.ndim for key, own in arrays.items()}, name)
        array = arrays[name]
    if not array.ndim:
        raise InputError(f"{path} holds a single value as {name!r}, and no rows")
    axes = getattr(array.metadata, "dimension_names", None) or array.attrs.get("_ARRAY_DIMENSIONS")
    source = _Zarr(
        path=path,
        name=name,
        shape=array.shape,
        dtype=array.dtype,
        chunk_rows=max(array.chunks[0], 1),
        stored_bytes=2 * math.prod(array.chunks) * array.dtype.itemsize,
        axes=tuple(map(str, axes)) if isinstance(axes, list | tuple) else (),
        has_gaps=bool(read_header(path).get("has_gaps")),
        is_output=is_output,
    )
    return unpacked(source, {**array.attrs, "_FillValue": _fill_value(array)})


def _fill_value(array: Any) -> Any:
    """xarray keeps it as the array's own in version 2, and a float's as base64 in version 3."""
    declared = array.attrs.get("_FillValue", ())
    if isinstance(declared, str) and array.dtype.kind == "f":
        return np.frombuffer(base64.b64decode(declared), "<f8")
    return array.fill_value if "_ARRAY_DIMENSIONS" in array.attrs else declared
