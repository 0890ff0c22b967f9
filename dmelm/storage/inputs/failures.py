"""Turning what a format's library raises into one message that names the cause."""

import csv
import lzma
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager

from upath import UPath

from dmelm.errors import InputError, StorageError
from dmelm.storage.retries import is_fault, with_file_name

_FORMAT_ERRORS = (OSError, ValueError, RuntimeError, EOFError, KeyError, SyntaxError, csv.Error)
_ARCHIVE_ERRORS = (zipfile.BadZipFile, zlib.error, lzma.LZMAError)


@contextmanager
def reading(path: UPath) -> Iterator[None]:
    """Raise InputError for a bad file, and an OSError that names it for a fault that may pass."""
    try:
        yield
    except (InputError, StorageError):
        raise
    except Exception as error:
        if is_fault(error):
            raise with_file_name(path, error) from error
        if isinstance(error, PermissionError | FileNotFoundError) and error.errno:
            raise InputError(f"cannot read {error.filename or path}: {error.strerror}") from error
        if isinstance(error, PermissionError):
            raise InputError(f"cannot read {path}: access is denied ({error})") from error
        if not isinstance(error, _FORMAT_ERRORS + _ARCHIVE_ERRORS):
            raise
        raise InputError(
            f"cannot read {path}, which may be cut short or damaged: {error}"
        ) from error
