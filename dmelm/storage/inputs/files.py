"""Which files a path, a folder or a glob stands for."""

import csv
import glob
import lzma
import re
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from natsort import natsorted, ns
from upath import UPath

from dmelm.errors import InputError, StorageError
from dmelm.kernels.preprocessing.names import listed
from dmelm.storage.paths import PathLike, absolute, exists
from dmelm.storage.publishing import readable
from dmelm.storage.records import digest
from dmelm.storage.retries import is_fault, named

SUFFIXES = {
    "zarr": ".zarr",
    "npy": ".npy",
    "npz": ".npz",
    "hdf5": ".h5 .hdf5 .hdf .he5 .nc .nc4 .h5ad",
    "parquet": ".parquet .pq",
    "xlsx": ".xlsx .xlsm",
    "text": ".csv .tsv .tab .dat .data .txt",
}
COMPRESSED = re.compile(r"\.(gz|bz2|xz|zst|zip)$")
IN_ZARR = re.compile(r"(^|/)(zarr\.json|\.zarray|\.zgroup)$")
# Spark's markers and a spreadsheet's lock files are hidden too.
HIDDEN = re.compile(r"(^|/)(\.|_|~\$)")
# The files of these tables include rows that were since removed.
TABLE_LOG = re.compile(r"(^|/)(_delta_log/|\.hoodie/|metadata/.*\.metadata\.json$)")
_FORMAT_ERRORS = (OSError, ValueError, RuntimeError, EOFError, KeyError, SyntaxError, csv.Error)
_ARCHIVE_ERRORS = (zipfile.BadZipFile, zlib.error, lzma.LZMAError)
# What local and remote file systems say of a file that changes when its content does.
STAMPS = ("size", "mtime", "LastModified", "last_modified", "updated", "ETag", "etag")
Listing = dict[str, dict[str, Any]]


@dataclass(frozen=True)
class Files:
    """Files of one format in natural order with their stamps, and the path that found them."""

    path: UPath
    format: str
    members: dict[UPath, str]
    passed_over: tuple[UPath, ...]

    def named(self, paths: Iterable[UPath]) -> list[str]:
        """Return the names of these files within the folder, or else their paths, for a notice."""
        return [own.path.removeprefix(f"{self.path.path}/") for own in paths if own != self.path]

    def fingerprint(self) -> str:
        return digest(list(self.members.values()))


def stamp(path: UPath, listing: Listing | None = None) -> str:
    """Return a hash of the names, sizes and times of a file, or of all in a folder."""
    found = sorted((listing or _listing(path.fs, path.path)).items())
    return digest([[name, *(str(facts.get(key)) for key in STAMPS)] for name, facts in found])


def _listing(store: Any, folder: str) -> Listing:
    """Return every file below the folder. An object store lists a thousand in a request."""
    if "file" not in store.protocol:
        return dict(store.find(folder, detail=True))
    # On a disk `find` follows no link, and passes over a folder that it fails to list.
    found: Listing = {}
    for facts in store.ls(folder, detail=True):
        name = facts["name"]
        is_link = facts["islink"] and name != folder and store.exists(name)
        found |= _listing(store, name) if is_link or facts["type"] == "directory" else {name: facts}
    return found


def find_files(path: PathLike) -> Files:
    place = readable(absolute(path))
    with reading(place):
        if exists(place):
            matches: Listing = {place.path: {}}
        elif glob.has_magic(str(path)):
            # The folders that exist are no part of the pattern, whatever their names hold.
            root = next(filter(exists, place.parents), place.parents[-1]).path
            pattern = glob.escape(root) + place.path.removeprefix(root)
            matches = place.fs.glob(pattern, detail=True)
        else:
            raise InputError(f"{path} does not exist")
        entries = {
            place.with_segments(place.fs.unstrip_protocol(name) if place.protocol else name): held
            for match, facts in matches.items()
            if match == place.path or not HIDDEN.match(match.rpartition("/")[2])
            for name, held in _entries(place.fs, match, facts).items()
        }
        formats = {
            entry: "zarr" if entry.path not in held else _format_of(entry.name)
            for entry, held in entries.items()
            if any(facts.get("size") != 0 for facts in held.values())
        }
        # A download often lies beside what was unpacked from it.
        unpacked = {own.path for own in formats}
        for own in [own for own in formats if COMPRESSED.search(own.path)]:
            if COMPRESSED.sub("", own.path) in unpacked:
                del formats[own]
        if not any(formats.values()):
            formats = {own: "text" if own.suffix == ".zip" else None for own in formats}
        if set(formats.values()) <= {"parquet", None}:
            formats = {own: kind or _by_signature(own) for own, kind in formats.items()}
    # Beside files of another format, a .txt is a note.
    known = sorted({kind for own, kind in formats.items() if kind and not is_note(own)})
    known = known or ["text"] * ("text" in formats.values())
    if not known:
        raise InputError(
            f"{path} is empty, or holds no file in a format that dmelm reads: "
            + " ".join(SUFFIXES.values())
        )
    if len(known) > 1:
        raise InputError(f"{path} mixes formats ({listed(known)}); pick one with a glob")
    ordered = natsorted(entries, key=str, alg=ns.PATH | ns.IGNORECASE)
    members = {own: stamp(own, entries[own]) for own in ordered if formats.get(own) == known[0]}
    return Files(place, known[0], members, tuple(own for own in ordered if own not in members))


def _entries(store: Any, root: str, facts: dict[str, Any]) -> dict[str, Listing]:
    """Return the visible files and zarr stores at or below `root`, each with the files in it."""
    listing = {root: facts} if facts.get("type") == "file" else _listing(store, root)
    stores = {name.rpartition("/")[0] for name in listing if IN_ZARR.search(name)}
    entries = defaultdict[str, Listing](dict)
    for name, about in listing.items():
        above = (name[: slash.start()] for slash in re.finditer("/", name))
        entry = next((folder for folder in above if folder in stores), name)
        if not HIDDEN.search(entry.removeprefix(root)):
            entries[entry][name] = about
    if logs := [name for name in listing if TABLE_LOG.search(name.removeprefix(root))]:
        log = b"".join(store.cat_file(name) for name in logs if name.endswith(".json"))
        if b'"remove":' in log or any(own.split("/")[-1].encode() not in log for own in entries):
            raise InputError(
                f"{root} is a Delta Lake, Iceberg or Hudi table whose files may hold rows that it "
                "has removed; write its current rows as plain Parquet"
            )
    return entries


def is_note(path: UPath) -> bool:
    return path.suffix.lower() == ".txt"


def has_known_suffix(name: str) -> bool:
    return bool(_format_of(name.rstrip("/")))


def _format_of(name: str) -> str | None:
    for kind, suffixes in SUFFIXES.items():
        plain = COMPRESSED.sub("", name.lower()) if kind == "text" else name.lower()
        if plain.endswith(tuple(suffixes.split())):
            return kind
    return None


def _by_signature(path: UPath) -> str | None:
    """Return "parquet" for such a file: its parts often have no suffix, or a codec's."""
    return "parquet" if path.fs.cat_file(path.path, start=0, end=4) == b"PAR1" else None


@contextmanager
def reading(path: UPath) -> Iterator[None]:
    """Turn whatever a format's library raises on a bad file into one message."""
    try:
        yield
    except (InputError, StorageError):
        raise
    except Exception as error:
        if is_fault(error):
            raise named(path, error) from error
        if not isinstance(error, _FORMAT_ERRORS + _ARCHIVE_ERRORS):
            raise
        raise InputError(
            f"cannot read {path}, which may be cut short or damaged: {error}"
        ) from error
