"""Frozen dataclasses to and from zarr groups, as arrays and JSON.

Reading builds only the classes in the schema and those that the annotations of the requested class
name, so a stored file cannot make any other code run.
"""

import dataclasses
import hashlib
import json
import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache, partial
from typing import Any, TypeVar, get_args, get_origin, get_type_hints

import numpy as np
from scipy import sparse
from upath import UPath

from dmelm.errors import DamagedError
from dmelm.kernels.arrays import Array
from dmelm.model.migrations import migrated
from dmelm.model.schema import FORMAT_VERSION, TAGS, fields_of
from dmelm.storage import migrations
from dmelm.storage.groups import create_array, open_array, read_header, read_json, write_header
from dmelm.storage.paths import ZARR_MARKER
from dmelm.storage.retries import retried

T = TypeVar("T")

# Each array's stored name and its values, by the hash of its content.
Arrays = dict[str, tuple[str, Array]]

CHUNK_BYTES = 2**24
# A larger array is compared with the size of its files before memory is set aside for it.
MAX_UNCHECKED_BYTES = 2**28
# An array's name is part of its path, and Windows allows 260 characters for the whole of that.
MAX_FIELD_CHARACTERS = 16


def digest(value: Any) -> str:
    """Return a hash of the content of arrays, records and plain values, however nested."""
    text = json.dumps(_encode(value, "", None), sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:20]


def sealed(header: Mapping[str, Any]) -> dict[str, Any]:
    """Return a header with the checksum of all its other entries."""
    content = {key: value for key, value in header.items() if key != "checksum"}
    return content | {"checksum": digest(content)}


def write_record(path: UPath, record: Any, header: Mapping[str, Any] | None = None) -> None:
    """Store `record` at a vacant `path`. It cannot be read until it is complete."""
    arrays: Arrays = {}
    tree = _encode(record, "", arrays)
    for name, values in arrays.values():
        chunk_rows = np.clip(CHUNK_BYTES // max(values[:1].nbytes, 1), 1, max(len(values), 1))
        chunks = (int(chunk_rows), *(max(size, 1) for size in values.shape[1:]))
        metadata = create_array(path / name, shape=values.shape, dtype=values.dtype, chunks=chunks)
        array = open_array(path / name, metadata, writing=True)
        retried(path, array.set_basic_selection, ..., values)
    write_header(path, sealed({**(header or {}), "record": tree}))


def array_names(header: Mapping[str, Any]) -> set[str]:
    """Return the names of a record's arrays, or an empty set if its header is damaged."""
    names = set[Any]()
    if _is_intact(header):
        json.loads(json.dumps(header), object_hook=lambda node: names.add(node.get("array")))
    return {name for name in names if isinstance(name, str)}


def read_record(path: UPath, kind: type[T]) -> T:
    """Load a record of `kind`, and check it against the hashes that it was stored with."""
    reached = {*TAGS, *_classes_in((kind,), set())}
    record = _read(path, {TAGS.get(cls, cls.__name__): cls for cls in reached})
    if not isinstance(record, kind):
        raise DamagedError(f"{path} does not hold a {kind.__name__}")
    return record


def verify_record(path: UPath) -> None:
    """Read a record of any kind through, and raise if it differs from what was written."""
    _read(path, defaultdict(lambda: dict))


def _read(path: UPath, classes: Mapping[str, Any]) -> Any:
    header = read_header(path)
    version = header.get("format_version", FORMAT_VERSION)
    try:
        if not _is_intact(header):
            raise ValueError("its description is missing or differs from what was written")
        return _decode(
            migrated(header["record"], version), cache(partial(_read_array, path)), classes
        )
    except (LookupError, TypeError, ValueError, ArithmeticError) as error:
        raise DamagedError(f"{path} is unfinished or damaged: {error}") from error


def _is_intact(header: Mapping[str, Any]) -> bool:
    if header == sealed(header):
        return True
    return header.get("checksum") == digest(migrations.checksummed_by_format_1(header))


def _read_array(path: UPath, name: str, expected: str) -> Array:
    array = open_array(path / name, read_json(path / name / ZARR_MARKER))
    n_bytes = math.prod(array.shape) * array.dtype.itemsize
    # Arrays are not compressed. The factor allows for chunks of zeros that were never stored.
    if n_bytes > MAX_UNCHECKED_BYTES and n_bytes > 2 * retried(
        path, path.fs.du, (path / name).path
    ):
        raise ValueError(f"array {name} has the shape {array.shape}, which is more than is stored")
    values = np.asarray(retried(path, array.get_basic_selection))
    # A lost chunk reads as the fill value, which no checksum inside a chunk can see.
    if _array_hash(values) != expected:
        raise ValueError(f"array {name} differs from what was written")
    return values


def _array_hash(values: Array) -> str:
    hashed = hashlib.sha256(f"{values.dtype.str}{values.shape}".encode())
    hashed.update(np.ascontiguousarray(values).reshape(-1).view(np.uint8).data)
    return hashed.hexdigest()


def _encode(value: Any, name: str, arrays: Arrays | None) -> Any:
    """Return the JSON for `value`, which is at `name` in the record, and collect its `arrays`."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": repr(value)}
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, tuple | list):
        return list(_encode_all(enumerate(value), name, arrays).values())
    if dataclasses.is_dataclass(value):
        tag = TAGS.get(type(value))
        names = fields_of(tag) if tag else [field.name for field in dataclasses.fields(value)]
        fields = _encode_all(((key, getattr(value, key)) for key in names), name, arrays)
        return {"kind": tag or type(value).__name__, "fields": fields}
    if isinstance(value, Mapping) and not all(isinstance(key, str) for key in value):
        return {"pairs": _encode(list(value.items()), name, arrays)}
    if isinstance(value, Mapping):
        return {"mapping": _encode_all(value.items(), name, arrays)}
    if isinstance(value, np.ndarray | sparse.sparray):
        return _encode_array(value, name, arrays)
    raise TypeError(f"{name} is a {type(value).__name__}, which is neither an array nor JSON")


def _encode_all(
    items: Iterable[tuple[Any, Any]], name: str, arrays: Arrays | None
) -> dict[str, Any]:
    prefix = f"{name}." if name else ""
    return {str(key): _encode(item, f"{prefix}{key}", arrays) for key, item in items}


def _encode_array(values: Any, name: str, arrays: Arrays | None) -> Any:
    if sparse.issparse(values):
        parts = [values.data, values.indices, values.indptr]
        return {"csr": _encode(parts, name, arrays), "shape": [*values.shape]}
    if values.dtype.hasobject:
        return {"objects": _encode(values.ravel().tolist(), name, arrays), "shape": [*values.shape]}
    hashed = _array_hash(values)
    if arrays is None:
        return {"sha256": hashed}
    # Equal arrays are stored once: a map, its index and its trust all hold the landmarks.
    if hashed not in arrays:
        arrays[hashed] = (_array_name(name, len(arrays)), values)
    return {"array": arrays[hashed][0], "sha256": hashed}


def _array_name(place: str, number: int) -> str:
    """Return a short and unique name: a field of the root as it is, or else ``NUMBER.FIELD``."""
    *_, field = ["values", *re.findall("[a-z][a-z_]*", place)]
    field = field[:MAX_FIELD_CHARACTERS]
    return field if field == place else f"{number}.{field}"


def _decode(tree: Any, array: Callable[[str, str], Array], classes: Mapping[str, Any]) -> Any:
    def decode_all(items: Mapping[str, Any]) -> dict[str, Any]:
        return {key: _decode(item, array, classes) for key, item in items.items()}

    match tree:
        case {"array": name, "sha256": expected}:
            return array(name, expected)
        case {"csr": parts, "shape": shape}:
            return sparse.csr_array(_decode(parts, array, classes), tuple(shape))
        case {"objects": items, "shape": shape}:
            return np.array(items, object).reshape(shape)
        case {"kind": kind, "fields": fields}:
            return classes[kind](**decode_all(fields))
        case {"mapping": items}:
            return decode_all(items)
        case {"pairs": pairs}:
            return dict(_decode(pairs, array, classes))
        case {"float": text}:
            return float(text)
        case list():
            return tuple(_decode(item, array, classes) for item in tree)
    return tree


def _classes_in(annotations: tuple[Any, ...], seen: set[type]) -> Iterator[type]:
    """Yield every dataclass that these annotations can reach."""
    for annotation in annotations:
        if isinstance(annotation, TypeVar):
            yield from _classes_in(annotation.__constraints__, seen)
        elif get_origin(annotation) is not None:
            yield from _classes_in((get_origin(annotation), *get_args(annotation)), seen)
        elif not (isinstance(annotation, type) and dataclasses.is_dataclass(annotation)):
            continue
        elif annotation not in seen:
            seen.add(annotation)
            yield annotation
            yield from _classes_in(tuple(get_type_hints(annotation).values()), seen)
