"""Bringing the JSON of a released format up to date. Arrays are never rewritten."""

from typing import Any

from dmelm.model.migrations import format_1, format_2
from dmelm.model.schema import FORMAT_VERSION

# For each version, what turns one of its records into the next version's.
STEPS = {1: format_1.upgraded, 2: format_2.upgraded}


def migrated(tree: Any, version: int) -> Any:
    """Return the JSON of a model of this format version in today's format."""
    for step in range(version, FORMAT_VERSION):
        tree = _upgraded(tree, step)
    return tree


def _upgraded(tree: Any, version: int) -> Any:
    """Return the tree in the next version. A record is upgraded after those that it holds."""
    match tree:
        case {"kind": str(kind), "fields": dict(fields)}:
            fields = {name: _upgraded(node, version) for name, node in fields.items()}
            kind, fields = STEPS[version](kind, fields)
            return {"kind": kind, "fields": fields}
        case dict():
            return {key: _upgraded(node, version) for key, node in tree.items()}
        case list():
            return [_upgraded(node, version) for node in tree]
    return tree
