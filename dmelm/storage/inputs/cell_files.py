"""Single cells: AnnData's elements as anndata reads them, and the matrices of 10x Genomics."""

import warnings
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse
from upath import UPath

from dmelm.errors import optional_library
from dmelm.kernels.arrays import Array
from dmelm.storage.inputs.source import Index, Source

CODED = ("categorical", "nullable-integer", "nullable-boolean", "nullable-string-array")
TEN_X = ("barcodes", "data", "indices", "indptr", "shape")


def anndata() -> Any:
    return optional_library("anndata.io", "anndata", "reading AnnData")


def with_elements(opened: Any, path: UPath, nodes: dict[str, Any]) -> dict[str, Any]:
    """Return the arrays among the nodes, with one `Source` in the place of an element's parts."""
    elements, hidden = dict[str, Any](), ["uns/"]
    for name, node in nodes.items():
        if not (hasattr(node, "dtype") or name.startswith("uns/")):
            if all(f"{name}/{part}" in nodes for part in TEN_X):
                shape = _sides(node["shape"][:][::-1])
                read = partial(_read_ten_x, opened, path, name, shape[1])
                elements[name] = Source(path, name, shape, node["data"].dtype, read)
            elif element := _element(opened, path, name, node):
                elements[name] = element
                hidden.append(f"{name}/")
    elements |= _older_elements(path, nodes)
    arrays = {name: own for name, own in nodes.items() if getattr(own, "shape", None)}
    return {key: own for key, own in arrays.items() if not key.startswith(tuple(hidden))} | elements


def _sides(shape: Any) -> tuple[int, ...]:
    return tuple(map(int, shape))


def _element(opened: Any, path: UPath, name: str, node: Any) -> Source | None:
    kind = node.attrs.get("encoding-type") or f"{node.attrs.get('h5sparse_format')}_matrix"
    if kind in ("csr_matrix", "csc_matrix"):
        matrix = anndata().sparse_dataset(node)
        # Rows of a matrix that is stored by columns can only be had by reading it all.
        whole = 3 * (node["data"].nbytes + node["indices"].nbytes) * (kind == "csc_matrix")
        read = partial(_read_sparse, opened, path, name)
        return Source(path, name, _sides(matrix.shape), matrix.dtype, read, stored_bytes=whole)
    if kind not in CODED:
        return None
    shape = node["codes" if kind == "categorical" else "values"].shape
    dtype = _values(anndata().read_elem(node)).dtype if kind == "nullable-integer" else object
    read = partial(_read_coded, opened, path, name)
    return Source(path, name, shape, np.dtype(dtype), read, chunk_rows=max(shape[0], 1))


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
                held = {f"obsm/{key}": np.asarray(own) for key, own in cells.obsm.items()}
                cells.file.close()
        elif obs.attrs.get("encoding-version") == "0.1.0":
            frames, held = {key: anndata().read_elem(nodes[key]) for key in ("obs", "var")}, {}
        else:
            return {}
    for key, frame in frames.items():
        columns = {"_index": frame.index, **dict(frame.items())}
        held |= {f"{key}/{column}": _values(own) for column, own in columns.items()}
    return {k: Source(path, k, v.shape, v.dtype, v.__getitem__) for k, v in held.items()}


def _values(column: Any) -> Array:
    """Return a pandas column as numbers with NaN for a gap, or as labels with None."""
    kind = column.dtype.kind
    if kind in "iuf" or isinstance(column.dtype, np.dtypes.BoolDType):
        return np.asarray(column.to_numpy())
    return np.asarray(column.to_numpy(object, na_value=None))


def _read_coded(opened: Any, path: UPath, name: str, index: Index) -> Array:
    with opened(path, name) as node:
        return _values(anndata().read_elem(node))[index]


def _read_sparse(opened: Any, path: UPath, name: str, index: Index) -> Array:
    with opened(path, name) as node:
        return np.asarray(anndata().sparse_dataset(node)[index].toarray())


def _read_ten_x(opened: Any, path: UPath, name: str, width: int, index: Index) -> Array:
    """Return cells as rows. They are stored as the columns of a CSC matrix."""
    with opened(path, name) as node:
        ends = node["indptr"][index[0].start : index[0].stop + 1]
        parts = (*(node[part][ends[0] : ends[-1]] for part in ("data", "indices")), ends - ends[0])
    return np.asarray(sparse.csr_array(parts, (len(ends) - 1, width))[:, index[1]].toarray())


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
