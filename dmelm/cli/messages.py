"""What the command prints: summaries on standard output, and all else on standard error."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import typer
from rich.console import Console

from dmelm.cli.stopping import INTERRUPTED
from dmelm.errors import InputError

USER_MISTAKE = 2
FAILURE = 1
GUESSES = ("ridge", "constant")
RESUME = "the same command again resumes"
# What a terminal would obey: control characters but tab and newline, and changes of direction.
CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")

# Paths and names are the user's text, so nothing in them is markup.
stderr = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def say(text: str, style: str | None = None) -> None:
    """Print a line on standard error."""
    stderr.print(_escaped(text), style=style)


def _escaped(text: str) -> str:
    return CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text)


@contextmanager
def explaining_errors() -> Iterator[None]:
    """Turn the failures that a user can act on into one line and an exit status."""
    try:
        yield
    except InputError as error:
        raise _exit(f"error: {error}", USER_MISTAKE) from None
    except (PermissionError, NotADirectoryError, FileExistsError) as error:
        raise _exit(f"error: {_cause(error)}", USER_MISTAKE) from None
    except (OSError, MemoryError) as error:
        raise _exit(f"error: {_cause(error)}; once that is mended, {RESUME}", FAILURE) from None
    except KeyboardInterrupt:
        raise _exit(f"stopped; {RESUME}", INTERRUPTED) from None


def _cause(error: BaseException) -> str:
    path, reason = getattr(error, "filename", None), getattr(error, "strerror", None) or str(error)
    return f"cannot use {path}: {reason}" if path else reason


def _exit(message: str, status: int) -> typer.Exit:
    say(message, style="red")
    return typer.Exit(status)


def print_json(summary: Mapping[str, Any]) -> None:
    from dmelm.storage.run_folder import as_valid_json

    typer.echo(json.dumps(as_valid_json(summary), indent=2))


def print_summary(
    summary: Mapping[str, Any], heading: str | None = None, quiet: bool = False
) -> None:
    """Print a step's summary; with `quiet`, only its notices and warnings."""
    for notice in summary.get("notices", ()):
        say(f"note: {notice}")
    for warning in summary.get("warnings", ()):
        say(f"warning: {warning}", style="yellow")
    for name, value in () if quiet else [*[("step", heading)] * bool(heading), *_lines(summary)]:
        typer.echo(_escaped(f"{name:<11} {value}"))


def print_plan(name: str, plan: Mapping[str, Any]) -> None:
    typer.echo(f"{name:<12}{'tasks':>9}{'MB a task':>12}{'MB a worker':>14}")
    for stage, need in plan["stages"].items():
        sizes = f"{need['task_bytes'] / 1e6:>12,.0f}{need['peak_bytes'] / 1e6:>14,.0f}"
        typer.echo(f"  {stage:<10}{need['tasks']:>9,}{sizes}" + "  if needed" * need["optional"])
    if plan["worker_bytes"]:
        typer.echo(f"  {'limit':<31}{plan['worker_bytes'] / 1e6:>14,.0f}")


def _lines(summary: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    if summary.get("status") == "incomplete":
        yield "status", "incomplete; the same command again resumes it"
    if "n_rows" in summary:
        yield "input", f"{summary['input']['path']}, {summary['n_rows']:,} rows"
    if "estimator" in summary:
        target = f" to {summary['n_components']}" if "n_components" in summary else ""
        yield "estimator", f"{summary['estimator']}, from {summary['n_features']:,} columns{target}"
    for group in ("chosen", "scores", "standard_errors"):
        if group in summary:
            yield from _pairs(group, summary[group])
    for name in ("output", "embedding", "model", "report", "verified"):
        if name in summary:
            yield name, summary[name]


def _pairs(group: str, values: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """Yield a group's line, with the scores of simple guesses on lines of their own beneath."""
    lines: dict[str, list[str]] = {}
    for key, value in values.items():
        guess, _, name = key.partition("_")
        title, name = (f"  {guess}", name) if guess in GUESSES else (group, key)
        lines.setdefault(title, []).append(f"{name} {_short(value)}")
    return ((title, ", ".join(pairs)) for title, pairs in lines.items())


def _short(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value)
