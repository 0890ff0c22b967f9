"""Which files a path, a folder or a glob stands for, their format, and their fingerprint."""

import glob
import re
import uuid
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from natsort import natsorted, ns
from upath import UPath

from dmelm.errors import InputError
from dmelm.kernels.preprocessing.names import listed
from dmelm.storage.inputs.failures import reading
from dmelm.storage.inputs.listing import Listing, entries_below, glob_matches, list_files
from dmelm.storage.inputs.zarr_stores import holds_zarr
from dmelm.storage.paths import PathLike, absolute, exists
from dmelm.storage.publishing import readable
from dmelm.storage.records import digest
from dmelm.storage.web.filesystem import is_web

SUFFIXES = {
    "zarr": ".zarr .zarr.zip",
    "npy": ".npy",
    "npz": ".npz",
    "mtx": ".mtx",
    "hdf5": ".h5 .hdf5 .hdf .he5 .nc .nc4 .h5ad",
    "parquet": ".parquet .pq",
    "xlsx": ".xlsx .xlsm",
    "text": ".csv .tsv .tab .dat .data .txt",
}
COMPRESSED = re.compile(r"\.(gz|bz2|xz|zst|zip)$")
# A link such as /export?format=csv has no suffix, but its server names the format.
TEXT_CONTENT_TYPES = ("text/csv", "text/tab-separated-values")
# The names under which file systems report something that changes whenever a file does.
VERSION_KEYS = ("mtime", "LastModified", "last_modified", "updated", "ETag", "etag")


@dataclass(frozen=True)
class Files:
    """The files of one format that `path` stands for.

    `members` gives each one's `stamp`, in natural order. `notices` say if that prevents reuse.
    """

    path: UPath
    format: str
    members: dict[UPath, str]
    passed_over: tuple[UPath, ...]
    notices: tuple[str, ...] = ()

    def named(self, paths: Iterable[UPath]) -> list[str]:
        """Return the names of these files within the folder, or else their paths, for a notice."""
        folder = f"{self.path.path}/"
        return [path.path.removeprefix(folder) for path in paths if path != self.path]

    def fingerprint(self) -> str:
        return digest(list(self.members.values()))


def stamp(path: UPath) -> str:
    """Return a hash that changes whenever a file does, or any file in a folder.

    Where the storage gives no way to tell, the hash is random, so that nothing is ever reused.
    """
    return _trusted_stamp(path, list_files(path.fs, path.path)) or uuid.uuid4().hex


def _trusted_stamp(path: UPath, listing: Listing) -> str | None:
    if is_web(path):
        # A chunk of a zarr store can change while its metadata does not, and each costs a request.
        version = path.fs.stamp(path.path) if path.path in listing else None
        return digest([path.path, *version]) if version else None
    if not all(
        any(facts.get(key) is not None for key in VERSION_KEYS) for facts in listing.values()
    ):
        return None
    keys = ("size", *VERSION_KEYS)
    files = sorted(listing.items())
    return digest([[name, *(str(facts.get(key)) for key in keys)] for name, facts in files])


def find_files(path: PathLike) -> Files:
    """Return the data files at a path or a URL, or raise if there are none or several formats."""
    place = absolute(path)
    place = place if is_web(place) else readable(place)
    with reading(place):
        entries = {
            place.with_segments(place.fs.unstrip_protocol(name) if place.protocol else name): held
            for match, facts in _matches(path, place).items()
            for name, held in entries_below(place.fs, match, facts).items()
        }
        formats = _formats(entries)
        chosen = _only_format(path, formats)
        ordered = natsorted(entries, key=str, alg=ns.PATH | ns.IGNORECASE)
        taken = [entry for entry in ordered if formats.get(entry) == chosen]
        stamps = {entry: _trusted_stamp(entry, entries[entry]) for entry in taken}
    members = {entry: found or uuid.uuid4().hex for entry, found in stamps.items()}
    passed_over = tuple(entry for entry in ordered if entry not in members)
    if all(stamps.values()):
        return Files(place, chosen, members, passed_over)
    notice = f"the server does not tell whether {place} has changed, so no earlier work is reused"
    return Files(place, chosen, members, passed_over, (notice,))


def _matches(typed: PathLike, place: UPath) -> Listing:
    if is_web(place):
        # In a link, `?` starts the query. Listing a missing file raises with the server's answer.
        if "*" not in place.path:
            return {place.path: {}}
        if not (matches := glob_matches(place)):
            raise InputError(f"{place} matches nothing that its server lists")
        return matches
    if exists(place):
        return {place.path: {}}
    if glob.has_magic(str(typed)):
        return glob_matches(place)
    raise InputError(f"{typed} does not exist")


def _formats(entries: Mapping[UPath, Listing]) -> dict[UPath, str | None]:
    """Return the format of each entry that is not empty, or None where it has no known one."""
    formats = {
        entry: _format_of(entry.name) if entry.path in held else "zarr"
        for entry, held in entries.items()
        # Without its matrix, the names beside an empty one would pass for a table.
        if any(facts.get("size") != 0 for facts in held.values()) or _format_of(entry.name) == "mtx"
    }
    # A download often lies beside what was unpacked from it.
    names = {entry.path for entry in formats}
    for entry in [entry for entry in formats if COMPRESSED.search(entry.path)]:
        if COMPRESSED.sub("", entry.path) in names:
            del formats[entry]
    if not any(formats.values()):
        formats = {entry: _format_without_suffix(entry, entries[entry]) for entry in formats}
    if set(formats.values()) <= {"parquet", None}:
        formats = {entry: found or _format_by_signature(entry) for entry, found in formats.items()}
    return formats


def _only_format(path: PathLike, formats: Mapping[UPath, str | None]) -> str:
    # Beside files of another format, a .txt is taken for documentation.
    found = {kind for entry, kind in formats.items() if kind and not is_txt(entry)}
    if "mtx" in found:
        # Text beside a Matrix Market file names its rows and columns.
        found.discard("text")
    if not found and "text" in formats.values():
        return "text"
    if not found:
        raise InputError(
            f"{path} is empty, or holds no file in a format that dmelm reads: "
            + " ".join(SUFFIXES.values())
        )
    if len(found) > 1:
        raise InputError(f"{path} mixes formats ({listed(sorted(found))}); pick one with a glob")
    return found.pop()


def is_txt(path: UPath) -> bool:
    return path.suffix.lower() == ".txt"


def has_known_suffix(name: str) -> bool:
    """Return whether a path or a link ends in the suffix of a format that dmelm reads."""
    return bool(_format_of((name.partition("?")[0] if is_web(name) else name).rstrip("/")))


def _format_of(name: str) -> str | None:
    for kind, suffixes in SUFFIXES.items():
        plain = COMPRESSED.sub("", name.lower()) if kind in ("text", "mtx") else name.lower()
        if plain.endswith(tuple(suffixes.split())):
            return kind
    return None


def _format_without_suffix(path: UPath, listing: Listing) -> str | None:
    if path.suffix.lower() == ".zip":
        return "zarr" if holds_zarr(path) else "text"
    return "text" if listing[path.path].get("mime") in TEXT_CONTENT_TYPES else None


def _format_by_signature(path: UPath) -> str | None:
    """Return "parquet" for a Parquet file: Spark's parts often have no suffix, or a codec's."""
    return "parquet" if path.fs.cat_file(path.path, start=0, end=4) == b"PAR1" else None
