"""What must hold on every worker before work starts."""

import pydoc
from collections.abc import Callable, Iterable
from typing import Any

from upath import UPath

from dmelm.engine.running import current_client
from dmelm.errors import InputError
from dmelm.version import __version__


def require_same_version() -> None:
    # A function of the standard library also runs on a worker that has no dmelm.
    for worker, version in _ask(pydoc.locate, "dmelm.version.__version__").items():
        if version != __version__:
            found = f"dmelm {version}" if version else "no dmelm"
            raise InputError(f"the worker {worker} has {found}; install dmelm {__version__} on all")


def require_visible(paths: Iterable[UPath]) -> None:
    unseen = {
        worker: answer for worker, answer in _ask(_first_unseen, list(paths)).items() if answer
    }
    for worker, path in unseen.items():
        raise InputError(
            f"{len(unseen)} of the workers, such as {worker}, cannot see {path}; "
            "every worker needs it at the same path, and for a URL the credentials too"
        )


def _ask(question: Callable[[Any], Any], subject: Any) -> dict[str, Any]:
    """Return each worker's answer. One that dies meanwhile will get no work, so it is left out."""
    client = current_client()
    answers = {} if client is None else client.run(question, subject, on_error="return")
    for answer in answers.values():
        if isinstance(answer, Exception) and not isinstance(answer, OSError):
            raise answer
    return {worker: answer for worker, answer in answers.items() if not isinstance(answer, OSError)}


def _first_unseen(paths: list[UPath]) -> str | None:
    return next((str(path) for path in paths if not _is_seen(path)), None)


def _is_seen(path: UPath) -> bool:
    try:
        return path.exists()
    # Each store's library has errors of its own for missing credentials.
    except Exception:
        return False
