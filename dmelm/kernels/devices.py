"""Where a kernel's arrays lie. NumPy's functions pass CuPy's arrays on, so kernels serve both."""

from dataclasses import fields, is_dataclass, replace
from typing import Any, TypeVar

import numpy as np

from dmelm.errors import InputError, optional_library
from dmelm.kernels.arrays import Array

T = TypeVar("T")

DEVICES = ("cpu", "cuda")


def on_device(value: T, device: str) -> T:
    """Return an array, or a record with all its arrays, in the device's memory."""
    if device == "cpu":
        return value
    moved: Any = value
    if isinstance(value, np.ndarray):
        moved = _cupy().asarray(value)
    elif isinstance(value, tuple):
        moved = tuple(on_device(item, device) for item in value)
    elif is_dataclass(value) and not isinstance(value, type):
        parts = {own.name: on_device(getattr(value, own.name), device) for own in fields(value)}
        moved = replace(value, **parts)
    result: T = moved
    return result


def on_host(array: Any) -> Array:
    return np.asarray(array if isinstance(array, np.ndarray) else array.get())


def gram_of(tile: Any) -> Any:
    """Return ``tile.T @ tile``. NumPy forms only half of it by itself, and CuPy must be told to."""
    if isinstance(tile, np.ndarray):
        return tile.T @ tile
    from cupy import cublas

    upper = cublas.syrk("T", tile)
    return np.triu(upper) + np.triu(upper, 1).T


def _cupy() -> Any:
    cupy = optional_library("cupy", "cuda", 'device="cuda"')
    if not cupy.cuda.is_available():
        raise InputError('device="cuda" needs an NVIDIA GPU on every worker, and one has none')
    return cupy
