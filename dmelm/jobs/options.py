"""How an option is declared, and how the text of a flag becomes its value."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from pydantic import Field

from dmelm.errors import InputError


@dataclass(frozen=True)
class Option:
    """What makes a workflow's key a flag too. Its name, type and default are the field's."""

    help: str
    metavar: str | None = None
    sets: str | None = None  # The estimator's parameter that gets the value.
    in_identity: bool = True  # False if it changes only where a result goes or how it is shown.
    parse: Callable[[Any], Any] = lambda value: value
    positional: bool = False
    required: bool = False  # As a flag, although a workflow may leave it out.
    fit_only: bool = False


def option(default: Any, *described: Any, **details: Any) -> Any:
    """Return a pydantic field that carries an `Option`. A default of ``...`` means none."""
    extra: Any = {"option": Option(*described, **details)}
    return Field(default, json_schema_extra=extra)


def literal(text: str) -> Any:
    """Return a number, true, false or null if the text spells one, and otherwise the text."""
    try:
        return json.loads({"True": "true", "False": "false", "None": "null"}.get(text, text))
    except ValueError:
        return text


def literals(text: str) -> Any:
    return text and list(map(literal, text.split(",")))


def sides(text: str) -> list[str]:
    """Return the sides of a shape written as 28,28 or 28x28."""
    return re.split(r"\s*[,xX]\s*", text.strip())


def assignments(texts: list[str]) -> dict[str, Any]:
    values = {}
    for assignment in texts:
        name, equals, text = assignment.partition("=")
        if not equals:
            raise InputError(f"--set {assignment} must have the form KEY=VALUE")
        values[name.strip()] = literal(text.strip())
    return values
