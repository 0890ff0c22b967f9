"""What the command prints: summaries on standard output, and all else on standard error."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import typer
from rich.console import Console

from dmelm.errors import InputError

USER_MISTAKE = 2
FAILURE = 1
INTERRUPTED = 130

# Paths and names are the user's text, so nothing in them is markup.
stderr = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


@contextmanager
def explaining_errors() -> Iterator[None]:
    """Turn the failures that a user can act on into one line and an exit status."""
    try:
        yield
    except InputError as error:
        raise _exit(f"error: {error}", USER_MISTAKE) from None
    except (PermissionError, NotADirectoryError, FileExistsError) as error:
        raise _exit(f"error: cannot use {error.filename}: {error.strerror}", USER_MISTAKE) from None
    except (OSError, MemoryError) as error:
        raise _exit(f"error: {error}", FAILURE) from None
    except KeyboardInterrupt:
        raise _exit("stopped; the same command again resumes", INTERRUPTED) from None


def _exit(message: str, status: int) -> typer.Exit:
    stderr.print(message, style="red")
    return typer.Exit(status)


def print_summary(summary: Mapping[str, Any], as_json: bool) -> None:
    for warning in summary.get("warnings", ()):
        stderr.print(f"warning: {warning}", style="yellow")
    if as_json:
        typer.echo(json.dumps(summary, indent=2))
        return
    for name, value in _lines(summary):
        typer.echo(f"{name:<11} {value}")


def _lines(summary: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    if summary.get("status") == "incomplete":
        yield "status", "incomplete; the same command again resumes it"
    if "input" in summary:
        yield "input", f"{summary['input']['path']}, {summary['n_rows']:,} rows"
    if "estimator" in summary:
        target = f" to {summary['n_components']}" if "n_components" in summary else ""
        yield "estimator", f"{summary['estimator']}, from {summary['n_features']:,} columns{target}"
    for group in ("chosen", "scores", "standard_errors"):
        if group in summary:
            yield (
                group,
                ", ".join(f"{key} {_short(value)}" for key, value in summary[group].items()),
            )
    for name in ("output", "embedding", "model", "report"):
        if name in summary:
            yield name, summary[name]


def _short(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value)
