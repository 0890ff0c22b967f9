"""The zarr groups that dmelm writes: their arrays, and the header, which is written last.

Every write here may be repeated. None deletes anything, since on S3 zarr would delete by glob.
"""

import asyncio
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import zarr
from upath import UPath
from zarr.codecs import Crc32cCodec
from zarr.storage import FsspecStore, LocalStore, StorePath

from dmelm.storage.paths import ZARR_MARKER, is_url, read_bytes, write_local_file, write_text
from dmelm.storage.web.filesystem import is_web
from dmelm.storage.web.zarr_store import WebStore

ATTRIBUTE = "dmelm"


class _DiskStore(LocalStore):
    """A store that writes as dmelm does: it retries a refused rename, and uses shorter names."""

    async def set(self, key: str, value: Any) -> None:
        await asyncio.to_thread(write_local_file, self.root / key, value.as_buffer_like())


def zarr_store(path: UPath, writing: bool = False) -> Any:
    """Return the store at exactly this path. Given its text, zarr would cut it at ``::``."""
    if is_web(path):
        return WebStore(path)
    if is_url(path):
        return FsspecStore.from_url(str(path), dict(path.storage_options), read_only=not writing)
    return _DiskStore(Path(path.path)) if writing else LocalStore(Path(path.path), read_only=True)


def read_json(path: UPath) -> dict[str, Any]:
    """Return the JSON object in a file, or {} if the file is missing or holds anything else."""
    try:
        found = json.loads(read_bytes(path) or b"")
    except (ValueError, RecursionError):
        return {}
    return found if isinstance(found, dict) else {}


def read_attributes(path: UPath) -> dict[str, Any]:
    attributes = read_json(path / ZARR_MARKER).get("attributes")
    return attributes if isinstance(attributes, dict) else {}


def read_header(path: UPath) -> dict[str, Any]:
    """Return the attribute ``dmelm`` of the group at `path`, or {} if there is none."""
    header = read_attributes(path).get(ATTRIBUTE)
    return header if isinstance(header, dict) else {}


def write_header(path: UPath, header: Mapping[str, Any], others: Mapping[str, Any] = {}) -> None:
    """Make `path` a group with this header, and with `others` as its other attributes."""
    group = {"attributes": {**others, ATTRIBUTE: header}, "zarr_format": 3, "node_type": "group"}
    # Indenting takes ten times as long, and a model of a wide table has a record for each column.
    write_text(path / ZARR_MARKER, json.dumps(group))


def create_array(path: UPath, **layout: Any) -> dict[str, Any]:
    """Create an empty array with checksummed chunks, and return its metadata."""
    described: dict[str, Any] = {}
    # Compression would save little on dense floats.
    zarr.create_array(described, compressors=Crc32cCodec(), zarr_format=3, **layout)
    write_text(path / ZARR_MARKER, text := described[ZARR_MARKER].to_bytes().decode())
    return dict(json.loads(text))


def open_array(path: UPath, metadata: Mapping[str, Any], writing: bool = False) -> Any:
    """Return the array, set to store even empty chunks. Raise ValueError for invalid `metadata`."""
    try:
        array = zarr.Array.from_dict(StorePath(zarr_store(path, writing)), dict(metadata))
    except (LookupError, TypeError, AttributeError, ArithmeticError) as error:
        raise ValueError(f"{path} is not a valid array") from error
    return array.with_config({"write_empty_chunks": True})
