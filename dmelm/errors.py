"""What dmelm raises and warns with."""

from importlib import import_module
from typing import Any


class InputError(ValueError):
    """A mistake in data, settings or paths that the user can mend."""


class DamagedError(InputError):
    """Stored work is unfinished, or differs from what was written."""


class ClaimError(InputError):
    """Another run is writing to the same place."""


class WorkerError(InputError):
    """A worker has another version of dmelm, or cannot see the files."""


class StorageError(OSError):
    """The disk or the network failed, and trying again did not help."""


class EmbeddingWarning(UserWarning):
    """An embedding was made, but there is a reason to doubt it."""


def optional_library(module: str, extra: str, purpose: str) -> Any:
    """Import a library that only one of dmelm's extras installs."""
    try:
        return import_module(module)
    except ImportError as error:
        raise InputError(
            f"{purpose} needs the extra {extra!r}; in dmelm's folder, run: pip install '.[{extra}]'"
        ) from error
