"""NetCDF, and zarr with named dimensions, as xarray reads them; and gaps in any array."""

import math
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from upath import UPath

from dmelm.kernels.arrays import Array
from dmelm.storage.inputs.source import DEFAULT_ARRAY, Index, Source, chunked, pick_array
from dmelm.storage.inputs.zarr_stores import opened_store
from dmelm.storage.paths import is_url

_AS_STORED = {"mask_and_scale": False, "decode_times": False, "decode_timedelta": False}
_ENGINES: Any = {"zarr": {"consolidated": False}, "h5netcdf": {"phony_dims": "sort"}, "scipy": {}}
# What NetCDF leaves in a cell that nobody wrote. Bytes have none, since they use their range.
UNWRITTEN = {"i2": -32767, "u2": 65535, "i4": -(2**31) + 1, "u4": 2**32 - 1, "i8": -(2**63) + 2}
UNWRITTEN |= {"u8": 2**64 - 2, "f4": 15 * 2**119, "f8": 15 * 2**119}
# An array of up to this size is searched for unwritten cells when it is opened.
MAX_SCANNED_VALUES = 2**20
# HDF5 is not safe in threads, and crashes when one closes a file while another opens it.
HDF5_LOCK = threading.RLock()
FILLS, SCALES = ("_FillValue", "missing_value"), ("scale_factor", "add_offset")
CF_ATTRIBUTES = (*FILLS, *SCALES, "_Unsigned")


@contextmanager
def _opened(
    path: UPath, engine: str, name: str, group: str | None = None
) -> Iterator[dict[str, Any]]:
    """Yield a group's dataset, or those of all groups, by the prefix of their variables' names.

    `name` is the variable that is wanted, which is the only way into a store that lists nothing.
    """
    import xarray

    options: Any = {"engine": engine, "decode_coords": "all", "create_default_indexes": False}
    options |= _AS_STORED | _ENGINES[engine]
    with ExitStack() as stack:
        if engine == "h5netcdf":
            stack.enter_context(HDF5_LOCK)
        file: Any = path.path
        if engine == "zarr":
            file = stack.enter_context(opened_store(path, [name]))
        elif is_url(path):
            file = stack.enter_context(path.open("rb"))
        if group is None and engine != "scipy":
            groups = xarray.open_groups(file, **options)
        else:
            groups = {group or "": xarray.open_dataset(file, group=group or None, **options)}
        yield {
            f"{key.strip('/')}/".lstrip("/"): stack.enter_context(dataset)
            for key, dataset in groups.items()
        }


def open_dataset(path: UPath, engine: str, name: str | None) -> Source:
    """Return a variable as it is stored. Coordinates and their bounds are taken only by name."""
    with _opened(path, engine, name or DEFAULT_ARRAY) as groups:
        variables = {
            prefix + key: (variable, key in group.data_vars)
            for prefix, group in groups.items()
            for key, variable in group.variables.items()
        }
        ranks = {
            key: variable.ndim if is_data else 0
            for key, (variable, is_data) in variables.items()
            if variable.ndim
        }
        described = {
            key: _source(path, engine, key, variable) for key, (variable, _) in variables.items()
        }
    source = described[pick_array(path, ranks, name)]
    group = "".join(source.name.rpartition("/")[:2])
    found = ((axis, described.get(group + axis) or described.get(axis)) for axis in source.axes)
    coordinates = {
        axis: unpacked(along) for axis, along in found if along and along.axes == (axis,)
    }
    auxiliaries = {
        key.removeprefix(group): described[key]
        for key, (_, is_data) in variables.items()
        if key == group + key.rpartition("/")[2] and key != source.name
        if not (is_data or key.removeprefix(group) in source.axes)
    }
    source = replace(source, auxiliaries=auxiliaries)
    # SciPy reads a stream whole, and then copies it.
    whole = 2 * path.stat().st_size if engine == "scipy" and is_url(path) else 0
    held = source.stored_bytes + whole
    return replace(source, coordinates=coordinates, stored_bytes=held, is_netcdf=engine != "zarr")


def _source(path: UPath, engine: str, name: str, variable: Any) -> Source:
    chunks = list(variable.encoding.get("preferred_chunks", {}).values())
    dtype = np.dtype(object if variable.dtype.kind in "SUT" else variable.dtype.newbyteorder("="))
    read = partial(_read_variable, path, engine, name, dtype)
    fields = {"axes": variable.dims, "attributes": dict(variable.attrs), **chunked(chunks, dtype)}
    return Source(path, name, variable.shape, dtype, read, **fields)


def _read_variable(path: UPath, engine: str, name: str, dtype: Any, index: Index) -> Array:
    group, _, key = name.rpartition("/")
    with _opened(path, engine, name, group) as groups:
        values = next(iter(groups.values())).variables[key][index].to_numpy()
    return np.asarray(np.char.decode(values) if values.dtype.kind == "S" else values, dtype)


def unpacked(source: Source, missing: Sequence[float] = ()) -> Source:
    """Return `source` as its CF attributes say, with NaN for its gaps and for `missing`.

    xarray leaves NetCDF's valid range and unwritten cells alone. netCDF4 masks both.
    """
    if source.dtype.kind not in "iuf":
        return source
    given = {key: np.ravel(value) for key, value in source.attributes.items() if _is_number(value)}
    packing: Any = {key: given[key].squeeze()[()] for key in FILLS + SCALES if key in given}
    packing |= {key: scale * 1.0 for key, scale in packing.items() if key in SCALES}
    if source.dtype.kind == "i" and source.attributes.get("_Unsigned") in ("true", b"true"):
        packing["_Unsigned"] = "true"
    limits = _valid_range(given, source.dtype) if source.is_netcdf else {}
    unwritten = UNWRITTEN.get(source.dtype.str[1:]) if source.is_netcdf else None
    # Masking turns integers into floats, so it is skipped where every cell is seen to be written.
    is_small = source.ndim == 1 or math.prod(source.shape) <= MAX_SCANNED_VALUES
    if "_FillValue" in packing or (unwritten and is_small and (source[:] != unwritten).all()):
        unwritten = None
    markers = (*missing, *([unwritten] if unwritten else []))
    if not (packing or limits or markers):
        return source
    decode = partial(_decoded, packing, limits, markers)
    return replace(
        source,
        dtype=decode(np.zeros((1,), source.dtype)).dtype,
        read=partial(_read_decoded, decode, source),
        non_zeros=None,
        attributes={key: value for key, value in source.attributes.items() if key not in packing},
        has_gaps=bool(source.has_gaps or limits or markers or packing.keys() & FILLS),
    )


def _is_number(value: Any) -> bool:
    return isinstance(next(iter(np.ravel(np.array(value, object))), None), int | float | np.number)


def _valid_range(given: Mapping[str, Array], dtype: Any) -> dict[str, Array]:
    """Return the valid limits in the stored type. Float limits on packed integers are ignored."""
    limits = {key: given[key][0] for key in ("valid_min", "valid_max") if key in given}
    limits |= dict(zip(("valid_min", "valid_max"), given.get("valid_range", ()), strict=False))
    is_packed = dtype.kind != "f" and bool(given.keys() & SCALES)
    usable = {
        key: limit for key, limit in limits.items() if not (is_packed and limit.dtype.kind == "f")
    }
    return {
        key: limit.astype(dtype) for key, limit in usable.items() if limit.astype(dtype) == limit
    }


def _read_decoded(decode: Any, source: Source, index: Index) -> Array:
    return np.asarray(decode(source[index]))


def _decoded(
    packing: dict[str, Any], limits: Mapping[str, Array], markers: Sequence[float], stored: Array
) -> Array:
    values = stored
    if packing:
        import xarray

        dataset = xarray.Dataset({"values": ("cell", stored.ravel(), packing)})
        values = xarray.decode_cf(dataset)["values"].to_numpy().reshape(stored.shape)
    if not (limits or markers):
        return values
    counts = stored.astype(f"u{stored.itemsize}") if "_Unsigned" in packing else stored
    is_gap = np.zeros(stored.shape, bool)
    for key, limit in limits.items():
        is_gap |= (np.less if key == "valid_min" else np.greater)(
            counts, limit.astype(counts.dtype)
        )
    # A marker may be the number that is stored, or the one that it unpacks to.
    step = abs(packing.get("scale_factor", 0)) * (stored.dtype.kind != "f")
    with np.errstate(over="ignore", invalid="ignore"):
        for marker in markers:
            is_gap |= (counts == marker) | (values == marker)
            is_gap |= abs(values - float(marker)) < step / 2 if step else False
    return np.where(is_gap, np.nan, values.astype(np.result_type(values, np.float32), copy=False))
