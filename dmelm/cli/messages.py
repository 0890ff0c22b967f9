"""What the command prints: summaries on standard output, and all else on standard error."""

import errno
import json
import logging
import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from io import TextIOWrapper
from typing import Any

import typer
from rich.console import Console

from dmelm.cli.stopping import INTERRUPTED
from dmelm.errors import InputError, printable, without_secrets
from dmelm.kernels.wording import readable_number

USER_MISTAKE = 2
FAILURE = 1
# The simple models whose scores are printed for comparison.
BASELINES = ("ridge", "constant")
# Of more classes, only those that are found least often are printed.
PRINTED_CLASSES = 10
RESUME = "the same command again resumes"

# Paths and names are the user's text, so nothing in them is markup.
stderr = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def say(text: str, style: str | None = None) -> None:
    """Print a message on standard error, with control characters escaped and secrets hidden."""
    # Indenting keeps a label with a newline in it from passing for a message of its own.
    stderr.print(printable(text).replace("\n", "\n  "), style=style)


def guard_terminal() -> None:
    """Send the warnings and logs of every library through `say`, and never fail on an encoding.

    This changes the whole process, so only the command's entry point calls it.
    """

    class Saying(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            say(f"warning: {record.getMessage()}", style="yellow")

    def show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
        say(f"warning: {message}", style="yellow")

    # On Windows, redirected output is in a local code page, which lacks most characters.
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    warnings.showwarning = show_warning
    logging.lastResort = Saying(logging.WARNING)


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
        if getattr(error, "errno", None) == errno.ENAMETOOLONG:
            raise _exit(f"error: {_cause(error)}; choose a shorter path", USER_MISTAKE) from None
        raise _exit(f"error: {_cause(error)}; once that is fixed, {RESUME}", FAILURE) from None
    except KeyboardInterrupt:
        raise _exit(f"stopped; {RESUME}", INTERRUPTED) from None


def _cause(error: BaseException) -> str:
    path, reason = getattr(error, "filename", None), getattr(error, "strerror", None) or str(error)
    return f"cannot use {path}: {reason}" if path else reason


def _exit(message: str, status: int) -> typer.Exit:
    say(message, style="red")
    return typer.Exit(status)


def print_json(summary: Mapping[str, Any]) -> None:
    """Print a summary as JSON, in ASCII, which every terminal and code page shows as it is."""
    from dmelm.storage.run_folder import as_valid_json

    typer.echo(json.dumps(_with_secrets_hidden(as_valid_json(summary)), indent=2))


def _with_secrets_hidden(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_secrets_hidden(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_secrets_hidden(item) for item in value]
    return without_secrets(value) if isinstance(value, str) else value


def print_summary(
    summary: Mapping[str, Any], heading: str | None = None, quiet: bool = False
) -> None:
    """Print a step's summary; with `quiet`, only its notices and warnings."""
    for notice in summary.get("notices", ()):
        say(f"note: {notice}")
    for warning in summary.get("warnings", ()):
        say(f"warning: {warning}", style="yellow")
    if quiet:
        return
    if heading:
        _print_line("step", heading)
    for name, value in _lines(summary):
        _print_line(name, value)


def _print_line(name: str, value: str) -> None:
    typer.echo(printable(f"{name:<11} {value}").replace("\n", "\\n"))


def print_export(summary: Mapping[str, Any]) -> None:
    """Print an exported model's path, and a line for each of its inputs and outputs."""
    _print_line("file", summary["output"])
    for side in ("input", "output"):
        for name, declared in summary[f"{side}s"].items():
            _print_line(side, f"{name}: {declared}")


def print_plan(name: str, plan: Mapping[str, Any]) -> None:
    """Print a step's memory plan as a table, with a line for each stage."""
    typer.echo(f"{name:<17}{'tasks':>9}{'MB a task':>12}{'MB a worker':>14}")
    for stage, need in plan["stages"].items():
        sizes = f"{need['task_bytes'] / 1e6:>12,.0f}{need['peak_bytes'] / 1e6:>14,.0f}"
        remark = "  if needed" if need["optional"] else ""
        typer.echo(f"  {stage:<15}{need['tasks']:>9,}{sizes}{remark}")
    if plan["worker_bytes"]:
        typer.echo(f"  {'limit':<36}{plan['worker_bytes'] / 1e6:>14,.0f}")


def _lines(summary: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    if summary.get("status") == "incomplete":
        yield "status", "incomplete; the same command again resumes it"
    if "n_rows" in summary:
        yield "input", f"{summary['input']['path']}, {summary['n_rows']:,} rows"
    if "estimator" in summary and "n_features" in summary:
        target = f" to {summary['n_components']}" if "n_components" in summary else ""
        yield (
            "estimator",
            f"{summary['estimator']}, from {summary['n_features']:,} features{target}",
        )
    for group in ("chosen", "scores", "standard_errors"):
        if group in summary:
            yield from _pairs(group, summary[group])
    yield from _other_scores(summary)
    yield from _class_lines(summary.get("by_class", ()))
    for name in ("output", "embedding", "markers", "model", "report", "verified"):
        if name in summary:
            yield name, summary[name]


def _other_scores(summary: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """Yield the scores on later rows and on unseen subjects, each with when it applies."""
    if later := summary.get("later_rows"):
        yield "later rows", f"expect these for a {later['column']!r} after the table's"
        yield from _pairs("  scores", later["scores"])
    if unseen := summary.get("unseen_subjects"):
        yield "unseen", f"expect these for a {unseen['column']!r} that is not in the table"
        yield from _pairs("  scores", unseen["scores"])


def _class_lines(classes: Sequence[Mapping[str, Any]]) -> Iterator[tuple[str, str]]:
    if n_more := max(len(classes) - PRINTED_CLASSES, 0):
        classes = sorted(classes, key=lambda row: (row["recall"] is None, row["recall"] or 0))
    for row in classes[:PRINTED_CLASSES]:
        name = repr(row["class"]) + (f" of target {row['output'] + 1}" if "output" in row else "")
        known = [key for key in ("precision", "recall") if row[key] is not None]
        figures = [f"{row['n_rows']:,} rows", *(f"{key} {_short(row[key])}" for key in known)]
        yield "class", f"{name}: {', '.join(figures)}"
    if n_more:
        yield "class", f"and {n_more:,} with a higher recall, which --json lists"


def _pairs(group: str, values: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """Yield a group's line, with the baselines' scores on separate lines beneath."""
    lines: dict[str, list[str]] = {}
    for key, value in values.items():
        baseline, _, name = key.partition("_")
        title, name = (f"  {baseline}", name) if baseline in BASELINES else (group, key)
        lines.setdefault(title, []).append(f"{name} {_short(value)}")
    return ((title, ", ".join(pairs)) for title, pairs in lines.items())


def _short(value: Any) -> str:
    return readable_number(value) if isinstance(value, float) else str(value)
