"""The coordinates that an array's rows pass on to their results."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from dmelm.kernels.arrays import Array
from dmelm.storage.inputs.source import Index, Source
from dmelm.storage.inputs.xarray_files import unpacked
from dmelm.storage.outputs import ROW_AXIS


def coordinates_along(cube: Source, row_axes: Sequence[int]) -> dict[str, Source]:
    """Return the coordinates that lie along these axes alone, or along none, unpacked."""
    axes = {cube.axes[place] for place in row_axes if cube.axes}
    found = {
        # AnnData's index has no name of its own in the file.
        axis if along.axes == (axis,) else f"{axis}_names": replace(along, axes=(axis,))
        for axis, along in cube.coordinates.items()
        if axis in axes
    }
    others = {name: along for name, along in cube.auxiliaries.items() if set(along.axes) <= axes}
    found |= {name: unpacked(along) for name, along in others.items()}
    return {
        name: replace(along, attributes=_as_json(along.attributes))
        for name, along in found.items()
        if along.dtype.kind in "biufUSTO"
    }


def row_names_among(coordinates: Mapping[str, Source], axis: str) -> dict[str, Source]:
    """Return the coordinates that name the rows along one axis: text, or bare numbers."""
    return {
        name: along
        for name, along in coordinates.items()
        if along.axes == (axis,) and (axis == ROW_AXIS or name in (axis, f"{axis}_names"))
        if along.dtype.kind not in "biuf" or not along.attributes
    }


def _as_json(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """Return the attributes that still hold once the values are unpacked, as JSON values."""
    values = {key: np.asarray(value) for key, value in attributes.items()}
    return {
        key: value.tolist()
        for key, value in values.items()
        if not key.startswith(("_", "valid_"))
        if value.dtype.kind in "biuU" or (value.dtype.kind == "f" and np.isfinite(value).all())
    }


def in_seconds(parts: Sequence[Source]) -> list[Source]:
    """Return CF times as seconds since the first one's date, or nothing if that fails."""
    units = "seconds since " + str(parts[0].attributes.get("units")).partition(" since ")[2]
    try:
        for part in parts:
            _converted(np.zeros(1), part.attributes, units)
    # xarray needs cftime for a climate model's calendar, and cannot count in months.
    except (ValueError, TypeError, ImportError, OverflowError):
        return []
    return [
        replace(
            part,
            dtype=np.dtype(float),
            read=partial(_read_times, part, units),
            attributes={**part.attributes, "units": units},
        )
        for part in parts
    ]


def _read_times(times: Source, units: str, index: Index) -> Array:
    return _converted(times[index], times.attributes, units)


def _converted(counts: Array, attributes: Mapping[str, Any], units: str) -> Array:
    import xarray

    coder = xarray.coders.CFDatetimeCoder()
    dates = coder.decode(xarray.Variable("time", counts, dict(attributes))).load()
    dates.encoding |= {"units": units, "dtype": np.dtype(float)}
    return np.asarray(coder.encode(dates), float)
