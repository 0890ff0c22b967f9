"""Arrays in the groups of HDF5 files and zarr stores, among them NetCDF and AnnData."""

import base64
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from upath import UPath

from dmelm.errors import InputError, optional_library
from dmelm.kernels.arrays import Array
from dmelm.storage.groups import ATTRIBUTE
from dmelm.storage.inputs import cell_files
from dmelm.storage.inputs.cell_files import OpenNode
from dmelm.storage.inputs.source import DEFAULT_ARRAY, Index, Source, chunked, pick_array
from dmelm.storage.inputs.xarray_files import CF_ATTRIBUTES, HDF5_LOCK, open_dataset
from dmelm.storage.inputs.zarr_stores import count_absent_chunks, is_zipped, opened_store
from dmelm.storage.outputs import Output
from dmelm.storage.paths import absolute, is_url
from dmelm.storage.web.filesystem import is_web


@contextmanager
def _zarr_node(path: UPath, name: str) -> Iterator[Any]:
    with opened_store(path) as store:
        yield zarr.open(store=store, path=name, mode="r")


@contextmanager
def _hdf5_node(path: UPath, name: str) -> Iterator[Any]:
    h5py = optional_library("h5py", "hdf5", "reading HDF5")
    # Importing it registers Zstandard, Blosc and other filters.
    optional_library("hdf5plugin", "hdf5", "reading HDF5")
    with HDF5_LOCK, ExitStack() as stack:
        # Only a file that is opened by name can reach the files that it refers to.
        file = stack.enter_context(path.open("rb")) if is_url(path) else path.path
        yield stack.enter_context(h5py.File(file, "r"))[name or "/"]


def open_zarr(path: UPath, name: str | None) -> Source:
    """Return the array of this name in a zarr store, or its default array."""
    with _zarr_node(path, "") as root:
        if isinstance(root, zarr.Array):
            pick_array(path, {DEFAULT_ARRAY: 2}, name)
            return _noting_absent_chunks(_array(_zarr_node, path, "", root), {"": root})
        header = root.attrs.get(ATTRIBUTE)
    if isinstance(header, dict) and "status" in header:
        if not is_zipped(path):
            return _open_output(path, name, bool(header.get("has_gaps")))
        if header["status"] != "complete":
            raise InputError(f"{path} holds an output that was not written to the end")
        name = name or header["arrays"][0][0]
    with opened_store(path, [name or DEFAULT_ARRAY]) as store:
        nodes, arrays = _members(store)
        if is_web(path) and not arrays:
            raise InputError(
                f"{path} has no array named {name or DEFAULT_ARRAY!r}, and neither its server nor "
                "consolidated metadata lists its arrays; give an array's full name with --array"
            )
        if _is_xarray_dataset(arrays):
            return _noting_absent_chunks(open_dataset(path, "zarr", name), arrays)
        return _noting_absent_chunks(_pick(_zarr_node, path, nodes, name), arrays)


def _members(store: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return all the groups and arrays of a store by their paths, and the arrays alone."""
    nodes = dict(zarr.open_group(store, mode="r", use_consolidated=False).members(None))
    return nodes, {key: node for key, node in nodes.items() if isinstance(node, zarr.Array)}


def _is_xarray_dataset(arrays: dict[str, Any]) -> bool:
    """Return whether all axes have a name, and each name has one size within its group."""
    sizes = {
        (key.rpartition("/")[0], axis, size)
        for key, array in arrays.items()
        for axis, size in zip(_axes(array) or [""] * array.ndim, array.shape, strict=True)
    }
    return len({(group, axis) for group, axis, _ in sizes if axis}) == len(sizes) > 0


def _open_output(path: UPath, name: str | None, has_gaps: bool) -> Source:
    """Return an array of one of dmelm's outputs, in which an absent chunk is an error."""
    output = Output(path)
    results = output.finished_names()
    with opened_store(path, [*results, *output.coordinates()]) as store:
        nodes, arrays = _members(store)
    picked = _pick(_zarr_node, path, nodes, output.stored_name(name or results[0]))

    def coordinate(key: str) -> Source:
        node, read = arrays[key], partial(output.read, key)
        attributes = {name: value for name, value in node.attrs.items() if name != ATTRIBUTE}
        axes = _axes(node)
        return Source(path, key, node.shape, node.dtype, read, axes=axes, attributes=attributes)

    # The coordinates are kept, so that an output made from this one has them too.
    named = arrays[picked.name].attrs.get("coordinates", "").split()
    keys = (*output.coordinates(), *(key for key in results if key in named))
    return replace(
        picked,
        read=partial(output.read, picked.name),
        auxiliaries={key: coordinate(key) for key in keys},
        has_gaps=has_gaps,
    )


def _noting_absent_chunks(source: Source, arrays: dict[str, Any]) -> Source:
    """Add a notice of absent chunks. zarr cannot tell a lost one from one that is all fill."""
    name = source.name if source.name in arrays else f"{source.name}/data"
    array = arrays.get(name)
    if array is None:
        return source
    fill = array.fill_value
    is_nan = fill != fill
    if is_nan or np.array_equal(source.attributes.get("_FillValue", ()), fill):
        return source
    n_absent, n_sought = count_absent_chunks(source.path, array)
    if n_absent <= 0:
        return source
    among = f"{n_sought:,} chunks tried" if is_web(source.path) else f"its {n_sought:,} chunks"
    notice = (
        f"{source.path / name} lacks {n_absent:,} of {among}, which read as {fill}; "
        f"if that means no data, add --missing {fill}"
    )
    return replace(source, doubts=(notice,))


def open_hdf5(path: UPath, name: str | None) -> Source:
    """Return the array of this name in an HDF5 or NetCDF file, or its default array."""
    if path.suffix.lower() == ".h5ad":
        # AnnData's extra brings h5py too, so it is the one to ask for if both are missing.
        cell_files.anndata()
    signature = path.fs.cat_file(path.path, start=0, end=4)
    if signature == b"CDF\x05":
        raise InputError(f"{path} is NetCDF's CDF-5; convert it with: nccopy -k netCDF-4")
    if signature.startswith(b"CDF"):
        return open_dataset(path, "scipy", name)
    with _hdf5_node(path, "") as root:
        if path.suffix.lower() in (".nc", ".nc4") or "_NCProperties" in root.attrs:
            optional_library("h5netcdf", "hdf5", "reading NetCDF-4")
            source = open_dataset(path, "h5netcdf", name)
        else:
            # The visit does not follow links, which may form a cycle.
            links = [name.strip("/")] if name and name in root else []
            root.visit_links(links.append)
            nodes = {link: node for link in links if (node := root.get(link)) is not None}
            source = _pick(_hdf5_node, path, nodes, name)
        return replace(source, linked=_linked_files(path, root.get(source.name)))


def _linked_files(path: UPath, node: Any) -> tuple[UPath, ...]:
    """Return the other files that hold a dataset. HDF5 reads a lost one as the fill value."""
    parts = node.virtual_sources() if getattr(node, "is_virtual", False) else ()
    pairs = {(part.file_name, part.dset_name) for part in parts if part.file_name != "."}
    if is_url(path) and pairs:
        raise InputError(f"{path} holds a virtual dataset, which reads only from a disk")
    if node is None or is_url(path):
        return ()
    home = absolute(node.file.filename)
    files = {home}
    for file, name in pairs:
        places = [absolute(home.parent / relative) for relative in (file, Path(file).name)]
        files.add(found := next((place for place in places if place.exists()), places[0]))
        try:
            with _hdf5_node(found, name) as inner:
                files.update(_linked_files(found, inner))
        except (FileNotFoundError, KeyError):
            raise InputError(
                f"{path} holds a virtual dataset, and its source {name} in {found} is missing"
            ) from None
    return tuple(sorted(files - {path}))


def _pick(open_node: OpenNode, path: UPath, nodes: dict[str, Any], name: str | None) -> Source:
    """Return the named array among the groups and arrays of a file."""
    arrays, seen = cell_files.arrays_and_elements(open_node, path, nodes), set()
    ranks = {}
    for key, array in arrays.items():
        # A link is a second name for one array, and a dimension scale only labels another's axis.
        identity = getattr(array, "id", key)
        is_data = not (identity in seen or getattr(array, "is_scale", False))
        ranks[key] = len(array.shape) if is_data or key == DEFAULT_ARRAY else 0
        seen.add(identity)

    def source(key: str) -> Source:
        array = arrays[key]
        return array if isinstance(array, Source) else _array(open_node, path, key, array)

    picked = source(pick_array(path, ranks, name))
    named = cell_files.axes_of(picked, nodes)
    coordinates = {axis: source(key) for axis, key in named.items() if key in arrays}
    axes = tuple(named) or picked.axes
    return replace(picked, axes=axes, coordinates={**picked.coordinates, **coordinates})


def _array(open_node: OpenNode, path: UPath, name: str, node: Any) -> Source:
    if not node.shape:
        raise InputError(f"{path} holds a single value, and no rows")
    dtype = np.dtype(object if node.dtype.kind in "SO" else node.dtype)
    read = partial(_read_array, open_node, path, name)
    attributes = {key: node.attrs[key] for key in CF_ATTRIBUTES if key in node.attrs}
    # xarray stores a float's fill value in base 64 in zarr 3, and as zarr's own fill in zarr 2.
    if isinstance(fill := attributes.get("_FillValue"), str) and dtype.kind == "f":
        attributes["_FillValue"] = np.frombuffer(base64.b64decode(fill), "<f8")
    elif "_ARRAY_DIMENSIONS" in node.attrs:
        attributes["_FillValue"] = node.fill_value
    fields = {"axes": _axes(node), "attributes": attributes, **chunked(node.chunks, node.dtype)}
    return Source(path, name, node.shape, dtype, read, **fields)


def _read_array(open_node: OpenNode, path: UPath, name: str, index: Index) -> Array:
    with open_node(path, name) as node:
        is_bytes = node.dtype.kind in "SO" and hasattr(node, "asstr")
        return np.asarray((node.asstr("utf-8") if is_bytes else node)[index])


def _axes(node: Any) -> tuple[str, ...]:
    """Return the names of an array's axes, which are empty for those that have none."""
    if not isinstance(node, zarr.Array):
        return tuple(axis[0].name.rpartition("/")[2] if axis else axis.label for axis in node.dims)
    names: Any = getattr(node.metadata, "dimension_names", None)
    names = names or node.attrs.get("_ARRAY_DIMENSIONS") or ()
    return tuple(name or "" for name in names)
