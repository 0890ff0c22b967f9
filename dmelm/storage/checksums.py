"""Checksums of whole files. Parquet's own cover its pages, and neither its names nor its layout."""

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
    """Return the place of a file's checksum, which is beside it."""
    return path.with_name(path.name + SEAL_SUFFIX)


def seal(path: UPath) -> None:
    write_text(seal_of(path), str(file_checksum(path)))


def matches_seal(path: UPath) -> bool:
    noted = read_bytes(seal_of(path))
    return noted is not None and noted == (file_checksum(path) or "").encode()
