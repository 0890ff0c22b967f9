"""The zarr groups that dmelm writes: their arrays, and the header that makes them whole.

Every write here may be repeated, and none deletes, which zarr would do by pattern on S3.
"""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import zarr
from upath import UPath
from zarr.codecs import Crc32cCodec
from zarr.storage import FsspecStore, LocalStore, StorePath

from dmelm.storage.paths import ZARR_MARKER, is_url, read_bytes, write_text

ATTRIBUTE = "dmelm"


def zarr_store(path: UPath, writing: bool = False) -> Any:
    """Return the store at exactly this path. Given its text, zarr would cut it at ``::``."""
    if is_url(path):
        return FsspecStore.from_url(str(path), dict(path.storage_options), read_only=not writing)
    return LocalStore(Path(path.path), read_only=not writing)


def read_json(path: UPath) -> dict[str, Any]:
    """Return the object in a file, or nothing if it is missing or no JSON object."""
    try:
        found = json.loads(read_bytes(path) or b"")
    except ValueError:
        return {}
    return found if isinstance(found, dict) else {}


def read_attributes(path: UPath) -> dict[str, Any]:
    attributes = read_json(path / ZARR_MARKER).get("attributes")
    return attributes if isinstance(attributes, dict) else {}


def read_header(path: UPath) -> dict[str, Any]:
    """Return what dmelm noted on the group at `path`, or nothing if it is not dmelm's."""
    header = read_attributes(path).get(ATTRIBUTE)
    return header if isinstance(header, dict) else {}


def write_header(path: UPath, header: Mapping[str, Any], others: Mapping[str, Any] = {}) -> None:
    """Make `path` a group with this header, and with `others` as its other attributes."""
    group = {"attributes": {**others, ATTRIBUTE: header}, "zarr_format": 3, "node_type": "group"}
    # Indenting takes ten times as long, and a model of a wide table has a record for each column.
    write_text(path / ZARR_MARKER, json.dumps(group))


def create_array(path: UPath, **form: Any) -> dict[str, Any]:
    """Create an empty array with checksummed chunks, and return its metadata."""
    described: dict[str, Any] = {}
    # Compression would save little on dense floats.
    zarr.create_array(described, compressors=Crc32cCodec(), zarr_format=3, **form)
    write_text(path / ZARR_MARKER, text := described[ZARR_MARKER].to_bytes().decode())
    return dict(json.loads(text))


def open_array(path: UPath, metadata: Mapping[str, Any], writing: bool = False) -> Any:
    """Return the array, which stores every chunk. Raise ValueError if `metadata` is not one's."""
    try:
        array = zarr.Array.from_dict(StorePath(zarr_store(path, writing)), dict(metadata))
    except (LookupError, TypeError, AttributeError) as error:
        raise ValueError(f"{path} is no array") from error
    return array.with_config({"write_empty_chunks": True})
