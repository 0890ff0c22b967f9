"""The types of the entries that dmelm reads back from ``run.json``, which users may have edited."""

import reprlib
from collections.abc import Collection, Mapping
from typing import Any

_IDENTITY = {"command": str, "input": dict, "settings": dict}
# Every list here is a list of text.
_SUMMARY = _IDENTITY | {
    **dict.fromkeys(("status", "estimator"), str),
    **dict.fromkeys(("n_rows", "n_features"), int),
    **dict.fromkeys(("chosen", "scores", "standard_errors", "planned_for"), dict),
    **dict.fromkeys(("work", "notices", "warnings"), list),
}
_DESCRIPTIONS = {str: "text", int: "a whole number", dict: "an object", list: "a list of text"}


def identity_fault(identity: Mapping[str, Any]) -> str | None:
    """Return what is wrong with the copy of a run's identity in a model's header, or None."""
    return _fault(identity, _IDENTITY, required=["command"])


def summary_fault(summary: Mapping[str, Any]) -> str | None:
    """Return what is wrong with the content of ``run.json``, or None."""
    if fault := _fault(summary, _SUMMARY, required=["command", "input", "status"]):
        return fault
    return _fault(summary["input"], {"path": str}, required=["path"], prefix="input.")


def _fault(
    entries: Mapping[str, Any],
    types: Mapping[str, type],
    required: Collection[str],
    prefix: str = "",
) -> str | None:
    for key, kind in types.items():
        if key in entries and not _has_type(entries[key], kind):
            found = reprlib.repr(entries[key])
            return f"its entry '{prefix}{key}' must be {_DESCRIPTIONS[kind]}, but is {found}"
        if key in required and key not in entries:
            return f"it has no entry '{prefix}{key}'"
    return None


def _has_type(value: Any, kind: type) -> bool:
    if isinstance(value, list):
        return kind is list and all(isinstance(item, str) for item in value)
    return isinstance(value, kind)
