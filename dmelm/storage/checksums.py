"""Checksums of whole files. Those inside Parquet cover its pages, but not its column names."""

import hashlib

from upath import UPath

from dmelm.storage.paths import read_bytes, write_text
from dmelm.storage.retries import retried

SEAL_SUFFIX = ".sha256"


def file_checksum(path: UPath) -> str | None:
    """Return the hash of a file's content, or None if there is no such file."""

    def hashed() -> str:
        with path.fs.open(path.path) as stream:
            return hashlib.file_digest(stream, "sha256").hexdigest()

    try:
        return retried(path, hashed)
    except FileNotFoundError:
        return None


def seal_of(path: UPath) -> UPath:
    """Return the path of the file that holds this file's checksum."""
    return path.with_name(path.name + SEAL_SUFFIX)


def seal(path: UPath) -> None:
    """Store a file's checksum beside it."""
    write_text(seal_of(path), str(file_checksum(path)))


def matches_seal(path: UPath) -> bool:
    """Return whether a file has a stored checksum, and still matches it."""
    noted = read_bytes(seal_of(path))
    return noted is not None and noted == (file_checksum(path) or "").encode()
