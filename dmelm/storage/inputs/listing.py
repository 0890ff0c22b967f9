"""The files below a folder or matched by a glob, without those that are not data."""

import glob
import re
from collections import defaultdict
from fnmatch import fnmatchcase
from typing import Any
from urllib.parse import unquote

from upath import UPath

from dmelm.errors import InputError
from dmelm.storage.names import is_system_file
from dmelm.storage.paths import exists
from dmelm.storage.web.filesystem import is_web

ZARR_METADATA = re.compile(r"(^|/)(zarr\.json|\.zarray|\.zgroup)$")
# Spark's markers and unfinished parts, and a spreadsheet's lock files, are hidden too.
HIDDEN_NAME = re.compile(r"(^|/)(\.|_|~\$)")
# The files of these tables include rows that were since removed.
TABLE_LOG = re.compile(r"(^|/)(_delta_log/|\.hoodie/|metadata/.*\.metadata\.json$)")
# Left by macOS's archiver, by Jupyter and by KDE's file browser.
_OTHER_CLUTTER = ("__MACOSX", ".ipynb_checkpoints", ".directory")

# What fsspec says of each file, such as its "size", by its path.
Listing = dict[str, dict[str, Any]]


def is_clutter(name: str) -> bool:
    """Return whether a relative path is, or is inside, something that a file browser left."""
    return any(is_system_file(part) or part in _OTHER_CLUTTER for part in name.split("/"))


def list_files(filesystem: Any, root: str) -> Listing:
    """Return the file `root`, or every file below that folder."""
    if is_web(root):
        found = _list_server(filesystem, root)
    elif "file" in filesystem.protocol:
        found = _list_disk(filesystem, root)
    else:
        # An object store lists a thousand files in each request.
        found = filesystem.find(root, detail=True)
    return {name: facts for name, facts in found.items() if not is_clutter(name[len(root) :])}


def _list_disk(filesystem: Any, folder: str) -> Listing:
    # fsspec's `find` follows no link, and silently skips a folder that it fails to list.
    found: Listing = {}
    for facts in filesystem.ls(folder, detail=True):
        name = facts["name"]
        is_link = facts["islink"] and name != folder and filesystem.exists(name)
        if is_link or facts["type"] == "directory":
            found |= _list_disk(filesystem, name)
        else:
            found[name] = facts
    return found


def _list_server(server: Any, url: str) -> Listing:
    """Return the files that a server's pages list. A zarr store is listed as its marker alone."""
    if (facts := server.info(url))["type"] == "file":
        return {url: facts}
    if marker := server.zarr_marker(url):
        return {f"{url}/{marker}": {}}
    found: Listing = {}
    for name in server.ls(url, detail=False):
        last = unquote(name.rpartition("/")[2])
        if not HIDDEN_NAME.match(last) or TABLE_LOG.match(f"{last}/"):
            found |= _list_server(server, name)
    return found


def glob_matches(pattern: UPath) -> Listing:
    """Return the files and folders that match. A hidden name must be matched as a hidden one."""
    # The folders that exist are not part of the pattern, whatever their names hold.
    plain = (folder for folder in pattern.parents if not (is_web(folder) and "*" in folder.path))
    root = next(filter(exists, plain), pattern.parents[-1]).path
    rest = pattern.path.removeprefix(root)
    hidden_patterns = [part for part in rest.split("/") if HIDDEN_NAME.match(part)]

    def is_visible(part: str) -> bool:
        if is_clutter(part):
            return False
        return not HIDDEN_NAME.match(part) or any(fnmatchcase(part, p) for p in hidden_patterns)

    matches = pattern.fs.glob(glob.escape(root) + rest, detail=True)
    return {
        name: facts
        for name, facts in matches.items()
        if all(map(is_visible, name.removeprefix(root).split("/")))
    }


def entries_below(filesystem: Any, root: str, facts: dict[str, Any]) -> dict[str, Listing]:
    """Return the visible files and zarr stores at or below `root`, each with the files in it."""
    is_described = facts.get("type") == "file" and facts.get("size") is not None
    listing = {root: facts} if is_described else list_files(filesystem, root)
    stores = {name.rpartition("/")[0] for name in listing if ZARR_METADATA.search(name)}
    entries = defaultdict[str, Listing](dict)
    for name, file_facts in listing.items():
        folders = (name[: slash.start()] for slash in re.finditer("/", name))
        entry = next((folder for folder in folders if folder in stores), name)
        if not HIDDEN_NAME.search(entry.removeprefix(root)):
            entries[entry][name] = file_facts
    if logs := [name for name in listing if TABLE_LOG.search(name.removeprefix(root))]:
        log = b"".join(filesystem.cat_file(name) for name in logs if name.endswith(".json"))
        is_logged = (entry.rpartition("/")[2].encode() in log for entry in entries)
        if b'"remove":' in log or not all(is_logged):
            raise InputError(
                f"{root} is a Delta Lake, Iceberg or Hudi table whose files may hold rows that it "
                "has removed; write its current rows as plain Parquet"
            )
    return entries
