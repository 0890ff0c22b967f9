"""Names of files and arrays that mean the same on Linux, macOS and Windows."""

import re
import unicodedata
from collections.abc import Collection, Iterable
from itertools import count

# Windows allows 260 characters in a whole path, and an array's name is a folder's name in it.
MAX_NAME_CHARACTERS = 48
# Readers find the results of an output under these names, so no kept column may take them.
RESULT_NAMES = ("embedding", "prediction", "trust")

_SYSTEM_FILE = re.compile(r"(?is)\.DS_Store|\._.*|\.localized|Icon\r|(eh)?thumbs\.db|desktop\.ini")
# Windows forbids these characters, and silently drops a dot or a space at the end.
_FORBIDDEN = re.compile(r'[\x00-\x1f\x7f-\x9f\ud800-\udfff/\\:*?"<>|]|[. ]\Z')
# Windows' devices, with any extension; zarr's own names; and hidden files.
_RESERVED = re.compile(
    r"(?is)(con|prn|aux|nul|conin\$|conout\$|(com|lpt)[0-9¹²³]) *(\..*)?|zarr\.json|__.*|\..*|"
)


def is_system_file(name: str) -> bool:
    """Return whether macOS or Windows leaves files of this name in folders that a user opens."""
    return bool(_SYSTEM_FILE.fullmatch(name))


def folded(name: str) -> str:
    """Return a form in which names are equal if a file system may take them for the same file."""
    return unicodedata.normalize("NFKC", name).upper().casefold()


def safe_array_names(names: Iterable[str]) -> dict[str, str]:
    """Return for each name a distinct one that is a valid folder name on every system.

    A name that is valid stays as it is, unless an earlier one differs from it only in case.

    >>> safe_array_names(["prediction", "Prediction", "time: s"])
    {'prediction': 'prediction', 'Prediction': 'Prediction~2', 'time: s': 'time_ s'}
    """
    safe, taken = {name: _valid(name) for name in names}, set[str]()
    for name in sorted(safe, key=lambda name: safe[name] != name):
        stem, numbers = safe[name], count(2)
        while folded(safe[name]) in taken:
            safe[name] = f"{stem}~{next(numbers)}"
        taken.add(folded(safe[name]))
    return safe


def _valid(name: str) -> str:
    if _RESERVED.fullmatch(name[:MAX_NAME_CHARACTERS]) or is_system_file(name):
        name = f"kept_{name}"
    return _FORBIDDEN.sub("_", name[:MAX_NAME_CHARACTERS])


def kept_names(kept: Collection[str], results: Collection[str] = RESULT_NAMES) -> dict[str, str]:
    """Return each kept column's name in an output. One that a result has gets ``kept_`` first."""
    taken, renamed = {*kept, *results}, {}
    for name in kept:
        renamed[name] = name
        while name in results and renamed[name] in taken:
            renamed[name] = f"kept_{renamed[name]}"
        taken.add(renamed[name])
    return renamed
