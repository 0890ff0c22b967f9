"""Which files a path, a folder or a glob stands for."""

import csv
import glob
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain

from natsort import natsorted, ns
from upath import UPath

from dmelm.errors import InputError, StorageError
from dmelm.kernels.preprocessing.names import listed
from dmelm.storage.paths import ZARR_MARKER, PathLike, absolute
from dmelm.storage.publishing import readable
from dmelm.storage.records import digest
from dmelm.storage.retries import is_fault, named

SUFFIXES = {
    "zarr": (".zarr",),
    "npy": (".npy",),
    "npz": (".npz",),
    "hdf5": (".h5", ".hdf5", ".hdf", ".he5", ".nc", ".nc4", ".h5ad"),
    "parquet": (".parquet", ".pq"),
    "xlsx": (".xlsx",),
    "text": (".csv", ".tsv", ".tab", ".dat", ".data", ".txt"),
}
ZARR_MARKERS = (ZARR_MARKER, ".zarray", ".zgroup")
_FORMAT_ERRORS = (
    OSError,
    ValueError,
    RuntimeError,
    EOFError,
    KeyError,
    SyntaxError,
    csv.Error,
    zipfile.BadZipFile,
    zlib.error,
)
# What local and remote file systems say of a file that changes when its content does.
STAMPS = ("size", "mtime", "LastModified", "last_modified", "updated", "ETag", "etag")


@dataclass(frozen=True)
class Files:
    """Files of one format in natural order, and the path that they were found by."""

    path: UPath
    format: str
    members: tuple[UPath, ...]

    def fingerprint(self) -> str:
        return digest(list(map(stamp, self.members)))


def stamp(path: UPath) -> str:
    """A hash of the names, sizes and modification times of a file, or of all in a folder."""
    found = sorted(path.fs.find(path.path, detail=True).items())
    return digest([[name, *(str(facts.get(key)) for key in STAMPS)] for name, facts in found])


def find_files(path: PathLike) -> Files:
    place = readable(absolute(path))
    with reading(place):
        if place.exists():
            members = list(_within(place)) if place.is_dir() else [place]
        elif glob.has_magic(str(path)):
            names = place.fs.glob(place.path)
            found = (absolute(place.fs.unstrip_protocol(name)) for name in names)
            members = [own for own in found if not _is_hidden(own) and _format_of(own)]
        else:
            raise InputError(f"{path} does not exist")
    # Beside other files, a .txt is a note.
    members = [own for own in members if own.suffix.lower() != ".txt"] or members
    formats = sorted({_format_of(own) or "" for own in members})
    if not any(formats):
        known = ", ".join(suffix for suffixes in SUFFIXES.values() for suffix in suffixes)
        raise InputError(f"{path} holds no file in a format that dmelm reads: {known}")
    if len(formats) > 1:
        raise InputError(f"{path} mixes formats ({listed(formats)}); pick one with a glob")
    return Files(place, formats[0], tuple(natsorted(members, key=str, alg=ns.PATH | ns.IGNORECASE)))


def _within(folder: UPath) -> Iterator[UPath]:
    if _format_of(folder) == "zarr":
        yield folder
        return
    for entry in folder.iterdir():
        if _is_hidden(entry):
            continue
        if entry.is_dir():
            yield from _within(entry)
        elif _format_of(entry):
            yield entry


def has_known_suffix(name: str) -> bool:
    return name.lower().rstrip("/").endswith(tuple(chain(*SUFFIXES.values())))


def _is_hidden(path: UPath) -> bool:
    """As Spark's markers and a spreadsheet's lock files are."""
    return path.name.startswith((".", "_", "~$"))


def _format_of(path: UPath) -> str | None:
    name = path.name.lower()
    if path.is_dir() and any((path / marker).exists() for marker in ZARR_MARKERS):
        return "zarr"
    for known, suffixes in SUFFIXES.items():
        if (name.removesuffix(".gz") if known == "text" else name).endswith(suffixes):
            return known
    return None


@contextmanager
def reading(path: UPath) -> Iterator[None]:
    """Turn whatever a format's library raises on a bad file into one message."""
    try:
        yield
    except (InputError, StorageError):
        raise
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from error
    except Exception as error:
        if is_fault(error):
            raise named(path, error) from error
        if not isinstance(error, _FORMAT_ERRORS):
            raise
        raise InputError(
            f"cannot read {path}, which may be cut short or damaged: {error}"
        ) from error
