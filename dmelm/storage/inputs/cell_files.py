"""Single cells: AnnData's elements as anndata reads them, and the matrices of 10x Genomics."""

import warnings
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import numpy as np
from upath import UPath

from dmelm.errors import optional_library
from dmelm.kernels.arrays import Array
from dmelm.kernels.preprocessing.names import listed
from dmelm.storage.inputs.compressed_matrices import CompressedMatrix, sparse_dtype
from dmelm.storage.inputs.source import Index, Source, chunked

# Opens the group or array of a name, in an HDF5 file or a zarr store.
OpenNode = Callable[[UPath, str], AbstractContextManager[Any]]

# AnnData's columns that are stored as a group of arrays.
CODED = ("categorical", "nullable-integer", "nullable-boolean", "nullable-string-array")
# The arrays of a matrix from 10x Genomics.
TEN_X = ("barcodes", "data", "indices", "indptr", "shape")


def anndata() -> Any:
    return optional_library("anndata.io", "anndata", "reading AnnData")


def arrays_and_elements(open_node: OpenNode, path: UPath, nodes: dict[str, Any]) -> dict[str, Any]:
    """Return the plain arrays, and one `Source` for each sparse matrix, column or dataframe."""
    elements, hidden = dict[str, Any](), ["uns/"]
    for name, node in nodes.items():
        if not (hasattr(node, "dtype") or name.startswith("uns/")):
            if all(f"{name}/{part}" in nodes for part in TEN_X):
                # The file has a CSC matrix of genes by cells, which is CSR of cells by genes.
                shape = node["shape"][:][::-1]
                elements[name] = _sparse_matrix(open_node, path, name, node, shape, True)
            elif name.startswith(("obsm/", "varm/")) and "column-order" in node.attrs:
                elements[name] = _dataframe(open_node, path, name, node)
            elif element := _element(open_node, path, name, node):
                elements[name] = element
                hidden.append(f"{name}/")
    elements |= _older_elements(path, nodes)
    arrays = {name: node for name, node in nodes.items() if getattr(node, "shape", None)}
    visible = {name: node for name, node in arrays.items() if not name.startswith(tuple(hidden))}
    return visible | elements


def _shape(shape: Any) -> tuple[int, ...]:
    return tuple(map(int, shape))


def _element(open_node: OpenNode, path: UPath, name: str, node: Any) -> Source | None:
    kind = node.attrs.get("encoding-type") or f"{node.attrs.get('h5sparse_format')}_matrix"
    if kind in ("csr_matrix", "csc_matrix"):
        shape = node.attrs["shape" if "shape" in node.attrs else "h5sparse_shape"]
        return _sparse_matrix(open_node, path, name, node, shape, kind == "csr_matrix")
    if kind not in CODED:
        return None
    shape = node["codes" if kind == "categorical" else "values"].shape
    dtype = _values(anndata().read_elem(node)).dtype if kind == "nullable-integer" else object
    read = partial(_read_coded, open_node, path, name)
    is_ordered = kind == "categorical" and node.attrs.get("ordered")
    order = tuple(map(str, anndata().read_elem(node["categories"]))) if is_ordered else ()
    return Source(path, name, shape, np.dtype(dtype), read, max(shape[0], 1), order=order)


def _dataframe(open_node: OpenNode, path: UPath, name: str, node: Any) -> Source:
    """Return the numeric columns of a dataframe as a matrix, whose second axis has their names."""
    dtypes = {column: _column_dtype(node[column]) for column in node.attrs["column-order"]}
    columns = [column for column, dtype in dtypes.items() if dtype.kind in "biuf"]
    dtype = np.result_type(*{dtypes[column] for column in columns} or [float])
    index = node[node.attrs["_index"]]
    shape = ((index if hasattr(index, "dtype") else index["values"]).shape[0], len(columns))
    labels = np.array(columns, object)
    coordinates = {name: Source(path, name, labels.shape, labels.dtype, labels.__getitem__)}
    doubts: tuple[str, ...] = ()
    if others := [column for column in dtypes if column not in columns]:
        doubts = (f"left out the columns of {name} that are not numbers: {listed(others)}",)
    read = partial(_read_dataframe, open_node, path, name, columns, dtype)
    return Source(path, name, shape, dtype, read, coordinates=coordinates, doubts=doubts)


def _column_dtype(node: Any) -> np.dtype[Any]:
    kind = node.attrs.get("encoding-type")
    if kind in ("nullable-integer", "nullable-boolean"):
        return np.dtype(float)
    # Before anndata 0.8, categories were integer codes with an attribute.
    is_plain = hasattr(node, "dtype") and "categories" not in node.attrs
    return np.dtype(node.dtype if is_plain else object)


def _read_dataframe(
    open_node: OpenNode, path: UPath, name: str, columns: Sequence[str], dtype: Any, index: Index
) -> Array:
    rows, wanted = index[0], columns[index[1]]
    values = np.empty((rows.stop - rows.start, len(wanted)), dtype)
    with open_node(path, name) as frame:
        for place, column in enumerate(wanted):
            if hasattr(node := frame[column], "dtype"):
                values[:, place] = node[rows]
            else:
                values[:, place] = np.where(node["mask"][rows], np.nan, node["values"][rows])
    return values


def _older_elements(path: UPath, nodes: dict[str, Any]) -> dict[str, Source]:
    """Return the annotations of a file from before anndata 0.8, which read only as a whole."""
    obs = nodes.get("obs")
    if obs is None or "var" not in nodes:
        return {}
    with warnings.catch_warnings(action="ignore"):
        if getattr(getattr(obs, "dtype", None), "names", None):
            with path.open("rb") as stream:
                cells = anndata().read_h5ad(stream, backed="r")
                frames = {"obs": cells.obs, "var": cells.var}
                frames |= {"raw.var": cells.raw.var} if cells.raw else {}
                values = {f"obsm/{key}": np.asarray(array) for key, array in cells.obsm.items()}
                cells.file.close()
        elif obs.attrs.get("encoding-version") == "0.1.0":
            frames, values = {key: anndata().read_elem(nodes[key]) for key in ("obs", "var")}, {}
        else:
            return {}
    for key, frame in frames.items():
        columns = {"_index": frame.index, **dict(frame.items())}
        values |= {f"{key}/{column}": _values(cells) for column, cells in columns.items()}
    return {k: Source(path, k, v.shape, v.dtype, v.__getitem__) for k, v in values.items()}


def _values(column: Any) -> Array:
    """Return a pandas column as numbers with NaN for a gap, or as labels with None."""
    kind = column.dtype.kind
    if kind in "iuf" or isinstance(column.dtype, np.dtypes.BoolDType):
        return np.asarray(column.to_numpy())
    return np.asarray(column.to_numpy(object, na_value=None))


def _read_coded(open_node: OpenNode, path: UPath, name: str, index: Index) -> Array:
    with open_node(path, name) as node:
        return _values(anndata().read_elem(node))[index]


def _sparse_matrix(
    open_node: OpenNode, path: UPath, name: str, node: Any, shape: Any, is_by_rows: bool
) -> Source:
    values, opener = node["data"], partial(open_node, path, name)
    matrix = CompressedMatrix(opener, _shape(shape), sparse_dtype(values.dtype), is_by_rows)
    chunk_bytes = chunked(values.chunks, values.dtype)["stored_bytes"]
    return matrix.source(path, name, values.shape[0], chunk_bytes)


def axes_of(source: Source, nodes: dict[str, Any]) -> dict[str, str]:
    """Return the axes of an array of cells, each with the name of the array that labels it."""
    name = source.name
    if f"{name}/barcodes" in nodes:
        genes = "features/name" if f"{name}/features" in nodes else "gene_names"
        return {"obs": f"{name}/barcodes", "var": f"{name}/{genes}"}
    if not {"obs", "var"} <= nodes.keys():
        return {}

    def index(frame: str) -> str:
        return f"{frame}/{nodes[frame].attrs.get('_index', '_index')}" if frame in nodes else ""

    kind = name.partition("/")[0]
    if kind in ("X", "layers") or name in ("raw/X", "raw.X"):
        return {"obs": index("obs"), "var": index("var" if kind == "layers" else name[:-1] + "var")}
    along = kind[:3]
    if along not in ("obs", "var") or source.ndim > 2:
        return {}
    return {along: index(along)} | ({name: ""} if source.ndim == 2 else {})
