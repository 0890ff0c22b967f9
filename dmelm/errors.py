"""dmelm's errors and warnings, and the rules that make any message safe to show."""

import re
from importlib import import_module
from typing import Any

HIDDEN = "***"
# What a terminal would obey: control characters (but not tab or newline) and changes of text
# direction. Lone surrogates, which stand for undecodable bytes in file names, could become either.
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
# `user:password@`. The password may hold `/` or `@`, but `host:8080/a@b` is a port and a path.
_PASSWORD = re.compile(r"(?<=://)[^\s/:@\[]*:(?!\d+/)(?:[^\s/]*|[^\s@]*)@")
# On the web, a user name with no password is usually a token.
_TOKEN_AS_USER = re.compile(r"(?i)\b((?:https?|s?ftp)://)[^\s/?#]+@")
# Elsewhere than on the web, a `?` with no `=` after it is part of a name or of a glob.
_QUERY = re.compile(
    r"(?i)(\bhttps?://[^\s?]*\?|://[^\s?#]*[?#](?=[^\s/]*=))[^\s\"]*[^\s\"'\\,:;.)>\]]"
)


def without_secrets(text: str) -> str:
    """Return `text` with the credentials and the query of every URL in it replaced by ``***``."""
    text = _PASSWORD.sub(f"{HIDDEN}@", text)
    text = _TOKEN_AS_USER.sub(rf"\1{HIDDEN}@", text)
    return _QUERY.sub(rf"\1{HIDDEN}", text)


def printable(text: str) -> str:
    """Return `text` with control characters written as escapes, and with no secret of a URL."""
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], without_secrets(text))


class _PrintableMessage(Exception):
    """Messages quote labels, column names and URLs, and Python prints them as they are."""

    def __str__(self) -> str:
        return printable(super().__str__())


class InputError(_PrintableMessage, ValueError):
    """A mistake in data, settings or paths that the user can correct."""


class DamagedError(InputError):
    """Stored work is unfinished, or differs from what was written."""


class ClaimError(InputError):
    """Another run is writing to the same place."""


class WorkerError(InputError):
    """Workers cannot start, have another version of dmelm, or cannot see the files."""


class StorageError(OSError):
    """The disk or the network failed, and trying again did not help."""

    def __str__(self) -> str:
        return printable(super().__str__())


class EmbeddingWarning(_PrintableMessage, UserWarning):
    """An embedding was made, but there is a reason to doubt it."""


def optional_library(module: str, extra: str, purpose: str) -> Any:
    """Import a library that only one of dmelm's extras installs."""
    try:
        return import_module(module)
    except ImportError as error:
        raise InputError(
            f"{purpose} needs the extra {extra!r}; in dmelm's folder, run: pip install '.[{extra}]'"
        ) from error
