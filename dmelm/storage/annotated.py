"""A finished zarr output as NetCDF, or inside a copy of the AnnData file that it came from."""

import re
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
# What NetCDF allows as a variable's name. Any other true name is in the attribute `long_name`.
NETCDF_NAME = re.compile(r"(?!__)\w[^\x00-\x1f\x7f/]{0,62}(?<!\s)")


def libraries(suffix: str) -> tuple[Any, Any]:
    """Return h5py, and the library that writes this format with it."""
    module, extra = ("anndata", "anndata") if suffix == ".h5ad" else ("h5netcdf", "hdf5")
    purpose = f"writing {suffix}"
    return optional_library("h5py", extra, purpose), optional_library(module, extra, purpose)


@contextmanager
def _on_disk(path: UPath) -> Iterator[str]:
    """Yield a local file that becomes `path`. HDF5 seeks as it writes, which a URL rules out."""
    if not is_url(path):
        yield path.path
        return
    with tempfile.TemporaryDirectory(prefix="dmelm-") as folder:
        yield (local := str(Path(folder, "output")))
        path.fs.put_file(local, path.path)


def to_netcdf(output: Output, path: UPath, axes: Mapping[str, str]) -> None:
    """Write the results and their coordinates a chunk at a time. `axes` rename dimensions."""
    h5py, h5netcdf = libraries(".nc")
    variables = {
        stored: true if NETCDF_NAME.fullmatch(true) else stored
        for stored, true in output.true_names().items()
    }
    with _on_disk(path) as local, h5netcdf.File(local, "w") as file:
        for name in (*output.names(), *output.coordinates()):
            array = output.array(name)
            dimensions = [axes.get(axis, axis) for axis in array.metadata.dimension_names or ()]
            for axis, size in zip(dimensions, array.shape, strict=True):
                if axis not in file.dimensions:
                    file.dimensions[axis] = size
            kind = array.dtype.kind
            dtype = {"T": h5py.string_dtype(), "b": np.dtype("i1")}.get(kind, array.dtype)
            gap = {"fillvalue": np.nan} if kind == "f" and [variables[name]] != dimensions else {}
            variable = file.create_variable(variables[name], dimensions, dtype, **gap)
            # NetCDF has no booleans, and this is how xarray marks them.
            attributes = dict(array.attrs) | ({"dtype": "bool"} if kind == "b" else {})
            for key in attributes.keys() & {"coordinates", "grid_mapping"}:
                words = attributes[key].split()
                attributes[key] = " ".join(variables.get(word, word) for word in words)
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
            true_names = output.true_names()
            for name in output.names():
                values = np.concatenate([output.read(name, box) for box in output.boxes(name)])
                if name == "embedding":
                    if "obsm" not in file:
                        anndata.io.write_elem(file, "obsm", {})
                    anndata.io.write_elem(file["obsm"], EMBEDDING_KEY, values)
                elif name == "cluster":
                    columns[COLUMN_PREFIX + name] = _cluster_categories(values)
                else:
                    # HDF5 takes a slash for a group.
                    title = name if "/" in true_names[name] else true_names[name]
                    columns |= _obs_columns(COLUMN_PREFIX + title, values)
            for name, column in columns.items():
                anndata.io.write_elem(obs, name, column)
            order = dict.fromkeys([*obs.attrs["column-order"], *columns])
            obs.attrs["column-order"] = np.array(list(order), h5py.string_dtype())


def _upgrade(local: str) -> None:
    """Rewrite a file from before anndata 0.8, since no element can be added to its layout."""
    h5py, anndata = libraries(".h5ad")
    with h5py.File(local, "r") as file:
        is_older = file["obs"].attrs.get("encoding-version", "0.1.0") == "0.1.0"
    if is_older:
        with warnings.catch_warnings(action="ignore"):
            anndata.read_h5ad(local).write_h5ad(local)


def _cluster_categories(clusters: Array) -> Any:
    """Return clusters as scanpy keeps its own: categories "0", "1" ... with a gap for -1."""
    import pandas as pd

    names = pd.Index([str(number) for number in range(clusters.max() + 1)], object)
    return pd.Categorical.from_codes(clusters, names).remove_unused_categories()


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
