"""A finished zarr output as NetCDF, or inside a copy of the AnnData file that it came from."""

import shutil
import tempfile
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from upath import UPath

from dmelm.errors import optional_library
from dmelm.kernels.arrays import Array
from dmelm.storage.groups import ATTRIBUTE
from dmelm.storage.outputs import Output
from dmelm.storage.paths import is_url

EMBEDDING_KEY, COLUMN_PREFIX = "X_dmelm", "dmelm_"


def libraries(suffix: str) -> tuple[Any, Any]:
    """Return h5py, and the library that writes this format with it."""
    module, extra = ("anndata", "anndata") if suffix == ".h5ad" else ("h5netcdf", "hdf5")
    h5py, library = (optional_library(own, extra, f"writing {suffix}") for own in ("h5py", module))
    return h5py, library


@contextmanager
def _on_disk(path: UPath) -> Iterator[str]:
    """Yield a local file that becomes `path`. HDF5 seeks as it writes, which no object allows."""
    if not is_url(path):
        yield path.path
        return
    with tempfile.TemporaryDirectory(prefix="dmelm-") as folder:
        yield (local := str(Path(folder, "output")))
        path.fs.put_file(local, path.path)


def to_netcdf(output: Output, path: UPath, axes: Mapping[str, str]) -> None:
    """Write the results and their coordinates a chunk at a time. `axes` rename dimensions."""
    h5py, h5netcdf = libraries(".nc")
    with _on_disk(path) as local, h5netcdf.File(local, "w") as file:
        for name in (*output.names(), *output.coordinates()):
            array = output.array(name)
            dimensions = [axes.get(axis, axis) for axis in array.metadata.dimension_names or ()]
            for axis, size in zip(dimensions, array.shape, strict=True):
                if axis not in file.dimensions:
                    file.dimensions[axis] = size
            kind = array.dtype.kind
            dtype = {"T": h5py.string_dtype(), "b": np.dtype("i1")}.get(kind, array.dtype)
            gap = {"fillvalue": np.nan} if kind == "f" and [name] != dimensions else {}
            variable = file.create_variable(name, dimensions, dtype, **gap)
            # NetCDF has no booleans, and this is how xarray marks them.
            attributes = dict(array.attrs) | ({"dtype": "bool"} if kind == "b" else {})
            for key in attributes.keys() - {ATTRIBUTE}:
                value = attributes[key]
                variable.attrs[key] = int(value) if isinstance(value, bool) else value
            for box in output.boxes(name):
                variable[box or ...] = output.read(name, box).astype(dtype)


def to_anndata(output: Output, path: UPath, original: UPath) -> None:
    """Write a copy of `original` with coordinates in ``obsm``, and other results in ``obs``."""
    h5py, anndata = libraries(".h5ad")
    with _on_disk(path) as local:
        with original.open("rb") as source, Path(local).open("wb") as copy:
            shutil.copyfileobj(source, copy)
        with anndata.settings.override(allow_write_nullable_strings=True):
            _upgrade(local)
        with h5py.File(local, "r+") as file:
            obs, columns = file["obs"], dict[str, Any]()
            for name in output.names():
                values = np.concatenate([output.read(name, box) for box in output.boxes(name)])
                if name == "embedding":
                    if "obsm" not in file:
                        anndata.io.write_elem(file, "obsm", {})
                    anndata.io.write_elem(file["obsm"], EMBEDDING_KEY, values)
                else:
                    columns |= _obs_columns(COLUMN_PREFIX + name, values)
            for name, column in columns.items():
                anndata.io.write_elem(obs, name, column)
            order = dict.fromkeys([*obs.attrs["column-order"], *columns])
            obs.attrs["column-order"] = np.array(list(order), h5py.string_dtype())


def _upgrade(local: str) -> None:
    """Rewrite a file from before anndata 0.8, whose layout takes no new elements."""
    h5py, anndata = libraries(".h5ad")
    with h5py.File(local, "r") as file:
        is_older = file["obs"].attrs.get("encoding-version", "0.1.0") == "0.1.0"
    if is_older:
        with warnings.catch_warnings(action="ignore"):
            anndata.read_h5ad(local).write_h5ad(local)


def _obs_columns(name: str, values: Array) -> dict[str, Any]:
    """Return one column, or ``name_0``, ``name_1`` ... for a matrix, with labels as categories."""
    import pandas as pd

    def column(cells: Array) -> Any:
        if cells.dtype.kind != "T":
            return cells
        return pd.Categorical(cells.astype(object), pd.Index(sorted(set(cells) - {""}), object))

    if values.ndim == 1:
        return {name: column(values)}
    return {f"{name}_{place}": column(cells) for place, cells in enumerate(values.T)}
