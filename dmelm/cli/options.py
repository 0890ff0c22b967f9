"""The flags that several commands share, and the parsing of their values."""

import json
import re
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from dmelm.errors import InputError

_CLUSTER = "Cluster"

Input = Annotated[
    Path, Argument(metavar="INPUT", help="A .zarr, .npy or .npz file, one sample a row.")
]
Model = Annotated[Path, Argument(metavar="DIR", help="A run's folder, or a model.zarr.")]
RunFolder = Annotated[
    Path, Option("--out", metavar="DIR", help="The run's folder. The same command again resumes.")
]
ArrayName = Annotated[
    str | None, Option("--array", metavar="NAME", help="The rows, in a file of several arrays.")
]
TARGET = Option("--target", metavar="NAME", help="An array, a column or a file. It may repeat.")
Members = Annotated[int | None, Option("--members", help="Networks in the ensemble.")]
Assignments = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Any parameter of the estimator.")
]
Seed = Annotated[int, Option("--seed", help="The same seed gives the same result.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace an earlier result.")]
Json = Annotated[bool, Option("--json", help="Print one JSON summary on standard output.")]
Workers = Annotated[
    int | None,
    Option(
        "--workers",
        min=0,
        help="Local worker processes: one a core by default, or 0 for threads alone.",
        rich_help_panel=_CLUSTER,
    ),
]
MemoryLimit = Annotated[
    str | None,
    Option(
        "--memory-limit",
        metavar="SIZE",
        help="For each local worker, such as 1GB.",
        rich_help_panel=_CLUSTER,
    ),
]
Scheduler = Annotated[
    str | None,
    Option(
        "--scheduler", metavar="ADDRESS", help="Join a running cluster.", rich_help_panel=_CLUSTER
    ),
]
SchedulerFile = Annotated[
    Path | None,
    Option(
        "--scheduler-file",
        metavar="FILE",
        help="Join the running cluster that wrote this file.",
        rich_help_panel=_CLUSTER,
    ),
]


def parsed(text: str | None) -> Any:
    """A number, true, false or null if the text spells one, and otherwise the text."""
    if text is None:
        return None
    try:
        return json.loads({"True": "true", "False": "false", "None": "null"}.get(text, text))
    except ValueError:
        return text


def shape(text: str | None) -> tuple[int, ...] | None:
    """Sides written as 28,28 or 28x28."""
    if text is None:
        return None
    sides = re.split(r"\s*[,xX]\s*", text.strip())
    if not all(side.isdecimal() for side in sides):
        raise InputError(f"--image-shape {text} must be whole numbers, such as 28,28 or 32,32,3")
    return tuple(map(int, sides))


def parameters(assignments: list[str] | None, **flags: Any) -> dict[str, Any]:
    """Estimator parameters from the flags that were given, and then from `--set`."""
    values = {name: value for name, value in flags.items() if value is not None}
    for assignment in assignments or ():
        name, equals, text = assignment.partition("=")
        if not equals:
            raise InputError(f"--set {assignment} must have the form KEY=VALUE")
        values[name.strip()] = parsed(text.strip())
    return values
