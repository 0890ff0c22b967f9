"""A zarr store on a web server, which may have no listings and no consolidated metadata."""

import json
from collections.abc import Iterable
from functools import lru_cache
from typing import Any
from urllib.parse import quote, unquote

from upath import UPath

from dmelm.storage.web.client import ForbiddenError
from dmelm.storage.web.filesystem import ZARR_MARKERS
from dmelm.storage.web.read_only import ReadOnlyStore

METADATA_FILES = (*ZARR_MARKERS, ".zattrs", ".zmetadata")
# The members that AnnData's groups have by convention, by their `encoding-type`.
_ANNDATA_MEMBERS = {
    "anndata": ("obs", "var", "raw"),
    "raw": ("X", "var"),
    "categorical": ("codes", "categories"),
    **dict.fromkeys(("csr_matrix", "csc_matrix"), ("data", "indices", "indptr")),
    **dict.fromkeys(
        ("nullable-integer", "nullable-boolean", "nullable-string-array"), ("values", "mask")
    ),
}


class WebStore(ReadOnlyStore):
    """The store at `path`. `known` are arrays that it may hold, for a server that lists nothing."""

    def __init__(self, path: UPath, known: Iterable[str] = ()) -> None:
        super().__init__()
        self._server, self._url = path.fs, path.path.rstrip("/")
        self._known = [name.strip("/") for name in known]

    def read(self, key: str, span: slice) -> bytes | None:
        url = f"{self._url}/{quote(key)}"
        if key.rpartition("/")[2] in METADATA_FILES:
            content = _metadata_file(self._server, url)
            return None if content is None else content[span]
        try:
            return bytes(self._server.cat_file(url, span.start, span.stop))
        except FileNotFoundError:
            return None

    def children(self, folder: str) -> list[str]:
        """Return a group's members: as listed, else as consolidated, else those that are named."""
        prefix = f"{folder}/" if folder else ""
        names = _listing(self._server, f"{self._url}/{quote(prefix)}")
        if not names:
            below = (key for key in self._consolidated() if key.startswith(prefix))
            names = tuple(key.removeprefix(prefix).partition("/")[0] for key in below)
        distinct = dict.fromkeys(names or self._named(prefix))
        files = (name for name in distinct if name and name not in METADATA_FILES)
        return [name for name in files if self._metadata(f"{prefix}{name}/")]

    def _consolidated(self) -> list[str]:
        current = self._json("zarr.json").get("consolidated_metadata")
        return list((current or self._json(".zmetadata")).get("metadata", ()))

    def _named(self, prefix: str) -> list[str]:
        """Return the names that were asked for, and those that the metadata refers to."""
        below = (name for name in self._known if name.startswith(prefix))
        names = [name.removeprefix(prefix).partition("/")[0] for name in below]
        group = self._metadata(prefix).get("attributes", {})
        names += _ANNDATA_MEMBERS.get(group.get("encoding-type"), ())
        if group.get("encoding-type") == "dataframe":
            names += [group["_index"], *group["column-order"]]
        for name in list(names):
            node = self._metadata(f"{prefix}{name}/")
            attributes = node.get("attributes", {})
            names += node.get("dimension_names") or attributes.get("_ARRAY_DIMENSIONS", ())
            for key in ("coordinates", "grid_mapping"):
                names += str(attributes.get(key, "")).split()
        return names

    def _metadata(self, prefix: str) -> dict[str, Any]:
        """Return a node's metadata with its "attributes", or nothing if there is no such node."""
        if node := self._json(f"{prefix}zarr.json"):
            return node
        node = self._json(f"{prefix}.zarray") or self._json(f"{prefix}.zgroup")
        return {**node, "attributes": self._json(f"{prefix}.zattrs")} if node else {}

    def _json(self, key: str) -> dict[str, Any]:
        return dict(json.loads(self.read(key, slice(None)) or "{}"))


# A store is opened again for each block that is read. A server stands for one opening of a link.
@lru_cache(maxsize=4096)
def _metadata_file(server: Any, url: str) -> bytes | None:
    """Return the file, or None. zarr asks for those of both its versions, so some are absent."""
    try:
        return bytes(server.cat_file(url))
    except (FileNotFoundError, ForbiddenError):
        return None


@lru_cache(maxsize=256)
def _listing(server: Any, url: str) -> tuple[str, ...]:
    return tuple(unquote(name.rpartition("/")[2]) for name in server.ls(url, detail=False))
