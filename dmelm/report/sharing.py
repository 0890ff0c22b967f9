"""What keeps a report safe to pass on: it names files, and not their folders or servers."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from dmelm.errors import HIDDEN, without_secrets
from dmelm.storage.run_folder import portable

# The entries of a run's summary that a page shows, and that may quote a path.
QUOTING_KEYS = ("notices", "warnings", "chosen", "split")
# All but the last part of a URL, or of an absolute path to a file with a suffix. A path with no
# suffix may be an array inside a file, or a column's name.
_FOLDERS = re.compile(
    r"""\b[\w+]+://(?:[^\s'"?]*/)?"""
    r"""|(?<![^\s'"(=:])(?:/|\\\\|~/|[A-Za-z]:[/\\])(?:[^\s'"]*[/\\])?(?=[^\s'"/\\]+\.[A-Za-z])"""
)


def shareable(summary: Mapping[str, Any]) -> dict[str, Any]:
    """Return a run's summary with each path that a page shows cut to its last part."""
    identity = {key: summary.get(key) for key in ("input", "settings")}
    # The run's own folders are known exactly, so they may hold spaces or quotes.
    folders = sorted(set(_folders_in(identity, portable(identity))), key=len, reverse=True)

    def shortened(value: Any) -> Any:
        if isinstance(value, Mapping):
            return {key: shortened(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return list(map(shortened, value))
        if not isinstance(value, str):
            return value
        text = without_secrets(value)
        for folder in folders:
            text = text.replace(folder, "")
        return _FOLDERS.sub("", text).replace(f"?{HIDDEN}", "")

    name = shortened(portable(identity)["input"]["path"])
    quoting = {key: shortened(summary[key]) for key in QUOTING_KEYS if key in summary}
    return {**summary, **quoting, "input": {"path": name}, "settings": {}}


def _folders_in(value: Any, short: Any) -> Iterator[str]:
    """Yield what `portable` cut from the front of each path in `value` to give `short`."""
    if isinstance(value, dict):
        value, short = list(value.values()), list(short.values())
    if isinstance(value, list):
        for pair in zip(value, short, strict=True):
            yield from _folders_in(*pair)
    elif isinstance(value, str) and len(folder := value.rstrip("/\\").removesuffix(short)) > 1:
        yield folder
