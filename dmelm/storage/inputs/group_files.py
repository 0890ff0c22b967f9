"""Arrays in the groups of HDF5 files and zarr stores, among them NetCDF and AnnData."""

import base64
import math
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
from dmelm.storage.groups import ATTRIBUTE, read_header, zarr_store
from dmelm.storage.inputs import cell_files
from dmelm.storage.inputs.files import IN_ZARR
from dmelm.storage.inputs.source import DEFAULT_ARRAY, Index, Source, chunked, pick_array
from dmelm.storage.inputs.xarray_files import CF_ATTRIBUTES, HDF5_LOCK, open_dataset
from dmelm.storage.outputs import Output
from dmelm.storage.paths import absolute, is_url


@contextmanager
def _in_zarr(path: UPath, name: str) -> Iterator[Any]:
    yield zarr.open(store=zarr_store(path), path=name, mode="r")


@contextmanager
def _in_hdf5(path: UPath, name: str) -> Iterator[Any]:
    h5py = optional_library("h5py", "hdf5", "reading HDF5")
    # Importing it registers Zstandard, Blosc and other filters.
    optional_library("hdf5plugin", "hdf5", "reading HDF5")
    with HDF5_LOCK, ExitStack() as stack:
        # Only a file that is opened by name can reach the files that it refers to.
        file = stack.enter_context(path.open("rb")) if is_url(path) else path.path
        yield stack.enter_context(h5py.File(file, "r"))[name or "/"]


def open_zarr(path: UPath, name: str | None) -> Source:
    root = zarr.open(store=zarr_store(path), mode="r")
    if isinstance(root, zarr.Array):
        pick_array(path, {DEFAULT_ARRAY: 2}, name)
        return _with_chunks_counted(_array(_in_zarr, path, "", root), {"": root})
    nodes = dict(zarr.open_group(root.store, mode="r", use_consolidated=False).members(None))
    arrays = {key: own for key, own in nodes.items() if isinstance(own, zarr.Array)}
    if "status" in (header := read_header(path)):
        # A chunk that one of dmelm's own outputs lacks is lost, and not just full of the fill.
        result, *_ = Output(path).finished_names()
        source = _pick(_in_zarr, path, nodes, name or result)
        read = partial(Output(path).read, source.name)
        source = replace(source, auxiliaries=_own_coordinates(path, arrays[source.name], arrays))
        return replace(source, read=read, has_gaps=bool(header.get("has_gaps")))
    sizes = {
        (key.rpartition("/")[0], axis, size)
        for key, own in arrays.items()
        for axis, size in zip(_axes(own) or [""] * own.ndim, own.shape, strict=True)
    }
    # xarray opens a group whose axes all have a name, and one size for each name.
    if len({own[:2] for own in sizes if own[1]}) == len(sizes) > 0:
        return _with_chunks_counted(open_dataset(path, "zarr", name), arrays)
    return _with_chunks_counted(_pick(_in_zarr, path, nodes, name), arrays)


def _own_coordinates(path: UPath, result: Any, arrays: dict[str, Any]) -> dict[str, Source]:
    """Return the coordinates in one of dmelm's outputs, so that the next one has them too."""
    output = Output(path)
    named = [name for name in output.names() if name in result.attrs.get("coordinates", "").split()]

    def source(name: str) -> Source:
        node, read = arrays[name], partial(output.read, name)
        attributes = {key: own for key, own in node.attrs.items() if key != ATTRIBUTE}
        return Source(
            path, name, node.shape, node.dtype, read, axes=_axes(node), attributes=attributes
        )

    return {name: source(name) for name in (*output.coordinates(), *named)}


def _with_chunks_counted(source: Source, arrays: dict[str, Any]) -> Source:
    """Note the chunks that are not there. zarr cannot tell a lost one from one that is all fill."""
    name = source.name if source.name in arrays else f"{source.name}/data"
    node = arrays.get(name)
    if node is None or node.fill_value != node.fill_value:
        return source
    if np.array_equal(source.attributes.get("_FillValue", ()), node.fill_value):
        return source
    sides = zip(node.shape, node.shards or node.chunks, strict=True)
    n_chunks = math.prod(-(-size // max(side, 1)) for size, side in sides)
    keys = source.path.fs.find((source.path / name).path)
    n_absent = n_chunks - sum(not (IN_ZARR.search(key) or key.endswith("attrs")) for key in keys)
    doubt = (
        f"{source.path / name} lacks {n_absent:,} of its {n_chunks:,} chunks, which read as "
        f"{node.fill_value}; if those are no data, add --missing {node.fill_value}"
    )
    return replace(source, doubts=(doubt,) * (n_absent > 0))


def open_hdf5(path: UPath, name: str | None) -> Source:
    if path.suffix.lower() == ".h5ad":
        # Its extra brings h5py too, so it is the one to name.
        cell_files.anndata()
    signature = path.fs.cat_file(path.path, start=0, end=4)
    if signature == b"CDF\x05":
        raise InputError(f"{path} is NetCDF's CDF-5; convert it with: nccopy -k netCDF-4")
    if signature.startswith(b"CDF"):
        return open_dataset(path, "scipy", name)
    with _in_hdf5(path, "") as root:
        if path.suffix.lower() in (".nc", ".nc4") or "_NCProperties" in root.attrs:
            optional_library("h5netcdf", "hdf5", "reading NetCDF-4")
            source = open_dataset(path, "h5netcdf", name)
        else:
            # The visit does not go down links, which may lead round in a circle.
            links = [name.strip("/")] if name and name in root else []
            root.visit_links(links.append)
            nodes = {link: node for link in links if (node := root.get(link)) is not None}
            source = _pick(_in_hdf5, path, nodes, name)
        return replace(source, linked=_linked_files(path, root.get(source.name)))


def _linked_files(path: UPath, node: Any) -> tuple[UPath, ...]:
    """Return the other files that hold a dataset. HDF5 reads a lost one as the fill value."""
    parts = node.virtual_sources() if getattr(node, "is_virtual", False) else ()
    pairs = {(own.file_name, own.dset_name) for own in parts if own.file_name != "."}
    if is_url(path) and pairs:
        raise InputError(f"{path} holds a virtual dataset, which reads only from a disk")
    if node is None or is_url(path):
        return ()
    home = absolute(node.file.filename)
    files = {home}
    for file, name in pairs:
        places = [absolute(home.parent / own) for own in (file, Path(file).name)]
        files.add(found := next((own for own in places if own.exists()), places[0]))
        try:
            with _in_hdf5(found, name) as inner:
                files.update(_linked_files(found, inner))
        except (FileNotFoundError, KeyError):
            raise InputError(
                f"{path} holds a virtual dataset, and its source {name} in {found} is missing"
            ) from None
    return tuple(sorted(files - {path}))


def _pick(opened: Any, path: UPath, nodes: dict[str, Any], name: str | None) -> Source:
    """Return the named array among the groups and arrays of a file."""
    arrays, seen = cell_files.with_elements(opened, path, nodes), set()
    ranks = {}
    for key, own in arrays.items():
        # A link is a second name for one array, and a scale only labels another's axis.
        identity = getattr(own, "id", key)
        is_data = not (identity in seen or getattr(own, "is_scale", False))
        ranks[key] = len(own.shape) * (is_data or key == DEFAULT_ARRAY)
        seen.add(identity)

    def source(key: str) -> Source:
        own = arrays[key]
        return own if isinstance(own, Source) else _array(opened, path, key, own)

    picked = source(pick_array(path, ranks, name))
    named = cell_files.axes_of(picked, nodes)
    coordinates = {axis: source(key) for axis, key in named.items() if key in arrays}
    return replace(picked, axes=tuple(named) or picked.axes, coordinates=coordinates)


def _array(opened: Any, path: UPath, name: str, node: Any) -> Source:
    if not node.shape:
        raise InputError(f"{path} holds a single value, and no rows")
    dtype = np.dtype(object if node.dtype.kind in "SO" else node.dtype)
    read = partial(_read_array, opened, path, name)
    attributes = {key: node.attrs[key] for key in CF_ATTRIBUTES if key in node.attrs}
    # Outside its group, one of xarray's arrays still keeps its fill value in xarray's ways.
    if isinstance(fill := attributes.get("_FillValue"), str) and dtype.kind == "f":
        attributes["_FillValue"] = np.frombuffer(base64.b64decode(fill), "<f8")
    elif "_ARRAY_DIMENSIONS" in node.attrs:
        attributes["_FillValue"] = node.fill_value
    about = {"axes": _axes(node), "attributes": attributes, **chunked(node.chunks, node.dtype)}
    return Source(path, name, node.shape, dtype, read, **about)


def _read_array(opened: Any, path: UPath, name: str, index: Index) -> Array:
    with opened(path, name) as node:
        is_bytes = node.dtype.kind in "SO" and hasattr(node, "asstr")
        return np.asarray((node.asstr("utf-8") if is_bytes else node)[index])


def _axes(node: Any) -> tuple[str, ...]:
    if not isinstance(node, zarr.Array):
        return tuple(own[0].name.rpartition("/")[2] if own else own.label for own in node.dims)
    names: Any = getattr(node.metadata, "dimension_names", None)
    names = names or node.attrs.get("_ARRAY_DIMENSIONS") or ()
    return tuple(own or "" for own in names)
