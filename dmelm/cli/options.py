"""The flags that several commands share, and the parsing of their values."""

import inspect
import json
import re
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any

from typer import Argument, Option

from dmelm.errors import InputError

Flags = dict[str, Any]
Command = Callable[..., None]


def _option(panel: str, metavar: str | None, text: str, *names: str) -> Any:
    return Option(*names, metavar=metavar, help=text, rich_help_panel=panel, show_default=False)


Input = Annotated[
    str, Argument(metavar="INPUT", help="An array or a table: a file, a folder, a glob or a URL.")
]
Model = Annotated[str, Argument(metavar="DIR", help="A run's folder, or a model.zarr.")]
RunFolder = Annotated[
    str, Option("--out", metavar="DIR", help="The run's folder. The same command again resumes.")
]
TARGET = Option("--target", metavar="NAME", help="A column, an array or a file. It may repeat.")
Keep = Annotated[
    list[str] | None,
    Option("--keep", metavar="COLUMN", help="Carry a column to the output as it is."),
]
Members = Annotated[int | None, Option("--members", help="Networks in the ensemble.")]
Assignments = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Any parameter of the estimator.")
]
Seed = Annotated[int, Option("--seed", help="The same seed gives the same result.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace an earlier result.")]
Json = Annotated[bool, Option("--json", help="Print one JSON summary on standard output.")]


def reading(
    array: Annotated[
        str | None, _option("Input", "NAME", "Which array or worksheet holds the rows.")
    ] = None,
    feature_axes: Annotated[
        str | None, _option("Input", "AXES", "A cube's axes that make up a row, such as -1.")
    ] = None,
    columns: Annotated[
        list[str] | None, _option("Input", "NAMES", "Use only these columns.")
    ] = None,
    drop: Annotated[list[str] | None, _option("Input", "NAMES", "Leave these columns out.")] = None,
    missing: Annotated[
        list[str] | None, _option("Input", "VALUE", "It stands for a gap. It may repeat.")
    ] = None,
    separator: Annotated[str | None, _option("Input", "CHAR", "A character, tab or space.")] = None,
    decimal: Annotated[str | None, _option("Input", "CHAR", "The decimal mark.")] = None,
    header: Annotated[
        bool | None, _option("Input", None, "Whether a table has one.", "--header/--no-header")
    ] = None,
    skip: Annotated[int | None, _option("Input", "N", "Lines above the header.")] = None,
) -> Flags:
    return locals() | {"feature_axes": feature_axes and list(map(parsed, feature_axes.split(",")))}


def preparing(
    categorical: Annotated[
        list[str] | None, _option("Input", "NAMES", "Columns whose numbers are labels.")
    ] = None,
    normalize: Annotated[
        str | None, _option("Input", "l2|log1p", "Remove each row's brightness.")
    ] = None,
) -> Flags:
    return locals()


def cluster(
    workers: Annotated[
        int | None,
        _option(
            "Cluster", "N", "Local worker processes: one a core by default, or 0 for threads alone."
        ),
    ] = None,
    memory_limit: Annotated[
        str | None, _option("Cluster", "SIZE", "For each local worker, such as 1GB.")
    ] = None,
    scheduler: Annotated[
        str | None, _option("Cluster", "ADDRESS", "Join a running cluster.")
    ] = None,
    scheduler_file: Annotated[
        str | None, _option("Cluster", "FILE", "Join the running cluster that wrote this file.")
    ] = None,
    tls_ca: Annotated[
        str | None, _option("Cluster", "FILE", "The cluster's certificate authority.")
    ] = None,
    tls_cert: Annotated[
        str | None, _option("Cluster", "FILE", "This client's certificate.")
    ] = None,
    tls_key: Annotated[str | None, _option("Cluster", "FILE", "This client's private key.")] = None,
) -> Flags:
    return locals()


def running(
    dry_run: Annotated[
        bool, Option("--dry-run", help="Check, print the memory plan, and stop.")
    ] = False,
    as_json: Json = False,
) -> Flags:
    return locals()


def with_groups(command: Command) -> Command:
    """Give typer the flags of each group above that `command` has a parameter for.

    The parameter gets the group's values, without those that were not given.
    """
    own = dict(inspect.signature(command).parameters)
    groups = {
        group: inspect.signature(group).parameters
        for group in (running, reading, preparing, cluster)
        if own.pop(group.__name__, None)
    }

    @wraps(command)
    def grouped(**flags: Any) -> None:
        for group, names in groups.items():
            values = group(**{name: flags.pop(name) for name in names})
            flags[group.__name__] = given(values)
        command(**flags)

    flat = [*own.values(), *(flag for flags in groups.values() for flag in flags.values())]
    signature = inspect.Signature([flag.replace(kind=flag.KEYWORD_ONLY) for flag in flat])
    grouped.__dict__["__signature__"] = signature
    grouped.__annotations__ = {flag.name: flag.annotation for flag in flat}
    return grouped


def given(flags: Flags) -> Flags:
    return {name: value for name, value in flags.items() if value is not None}


def parsed(text: str | None) -> Any:
    """A number, true, false or null if the text spells one, and otherwise the text."""
    if text is None:
        return None
    try:
        return json.loads({"True": "true", "False": "false", "None": "null"}.get(text, text))
    except ValueError:
        return text


def sides(text: str | None) -> list[str] | None:
    """Sides written as 28,28 or 28x28."""
    return None if text is None else re.split(r"\s*[,xX]\s*", text.strip())


def assigned(assignments: list[str] | None) -> Flags:
    values = {}
    for assignment in assignments or ():
        name, equals, text = assignment.partition("=")
        if not equals:
            raise InputError(f"--set {assignment} must have the form KEY=VALUE")
        values[name.strip()] = parsed(text.strip())
    return values
