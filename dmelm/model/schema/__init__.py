"""The stored format of models. It alone decides what is written, and what is accepted.

Any change to a released version needs a new `FORMAT_VERSION`, and a step in `model.migrations`.
"""

import re
from collections.abc import Mapping
from functools import cache
from numbers import Integral, Real
from types import NoneType
from typing import Any

import numpy as np

from dmelm.model.schema import (
    embedding,
    estimator,
    prediction,
    preprocessing,
    profile,
    tables,
    wide,
)

FORMAT_VERSION = 3

# Each record's tag, its class, and its fields with their types. docs/formats.md explains the types.
SCHEMA = (
    estimator.RECORDS
    | embedding.RECORDS
    | prediction.RECORDS
    | preprocessing.RECORDS
    | profile.RECORDS
    | tables.RECORDS
    | wide.RECORDS
)

TAGS = {kind: tag for tag, (kind, _) in SCHEMA.items()}
SCALARS: dict[str, Any] = {
    "str": str,
    "int": Integral,
    "float": Real,
    "bool": bool | np.bool_,
    "none": NoneType,
}
ARRAY_KINDS = {"float": "fiub", "int": "iu", "bool": "b"}


@cache
def fields_of(tag: str) -> Mapping[str, str]:
    """Return the names of a record's stored fields, with their types."""
    return dict(field.split(": ") for field in SCHEMA[tag][1].split("; "))


def check(record: Any) -> None:
    """Raise ValueError unless the record, and all that it holds, is as the schema declares."""
    tag, sizes = TAGS[type(record)], dict[str, int]()
    for name, declared in fields_of(tag).items():
        if not any(_is(getattr(record, name), kind, sizes) for kind in declared.split(" | ")):
            raise ValueError(f"the field {name} of its {tag} is no {declared}")


def _is(value: Any, kind: str, sizes: dict[str, int]) -> bool:
    """Return whether `value` has this type. `sizes` holds those of the axes met so far."""
    if kind in SCALARS:
        return isinstance(value, SCALARS[kind])
    if kind.endswith(" list"):
        return isinstance(value, tuple) and all(_is(item, kind[:-5], sizes) for item in value)
    if "[" in kind:
        element, *axes = re.findall(r"\w+", kind)
        if not isinstance(value, np.ndarray) or value.ndim != len(axes):
            return False
        named = [(axis, size) for axis, size in zip(axes, value.shape, strict=True) if axis != "_"]
        fits = all(sizes.setdefault(axis, size) == size for axis, size in named)
        return fits and value.dtype.kind in ARRAY_KINDS[element]
    if isinstance(value, dict | tuple):
        items = value.values() if isinstance(value, dict) else value
        return kind in ("any", "map") and all(_is(item, "any", sizes) for item in items)
    if type(value) in TAGS:
        check(value)
        return kind in ("any", TAGS[type(value)])
    return kind == "any"


def as_markdown() -> str:
    """Return the schema as the table in docs/formats.md."""
    rows = (f"| `{tag}` | {fields.replace(' | ', ' or ')} |" for tag, (_, fields) in SCHEMA.items())
    return "\n".join(["| record | fields |", "|---|---|", *rows]) + "\n"
