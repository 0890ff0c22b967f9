"""What must hold on every worker before work starts, and on those that join later."""

import pydoc
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from upath import UPath

from dmelm.engine.running import StageProgress, current_client, watching
from dmelm.errors import WorkerError
from dmelm.storage.paths import exists
from dmelm.storage.publishing import Publication
from dmelm.version import __version__

# Asking the scheduler for new workers after every task would slow it.
POLL_SECONDS = 1.0


def require_same_version(workers: list[str] | None = None) -> None:
    """Raise unless these workers, by default all, have this version of dmelm."""
    # A function of the standard library also runs on a worker that has no dmelm.
    for worker, version in _ask(pydoc.locate, "dmelm.version.__version__", workers).items():
        if version != __version__:
            found = f"dmelm {version}" if version else "no dmelm"
            raise WorkerError(
                f"the worker {worker} has {found}; install dmelm {__version__} on all"
            )


def require_visible(paths: Iterable[UPath], workers: list[str] | None = None) -> None:
    """Raise unless these workers, by default all, can see every path."""
    answers = _ask(_first_unseen, list(paths), workers)
    unseen = {worker: answer for worker, answer in answers.items() if answer}
    for worker, path in unseen.items():
        raise WorkerError(
            f"{len(unseen)} of the workers, such as {worker}, cannot see {path}; "
            "every worker needs it at the same path, and for a URL the credentials too"
        )


@contextmanager
def checking_workers(publication: Publication, inputs: Iterable[UPath]) -> Iterator[None]:
    """Check each worker that is present or joins in the block, and stop if the claim is lost."""
    client, checked, polled_at = current_client(), set[str](), time.monotonic()
    paths = [*inputs, publication.claim.path]

    def check(has_worked: bool = True) -> None:
        if not (new := sorted(set(client.nthreads()) - checked) if client else []):
            return
        try:
            require_same_version(new)
        except WorkerError:
            # It may have stored the other version's results under this version's keys.
            if has_worked:
                publication.discard_new_work()
            raise
        require_visible(paths, new)
        checked.update(new)

    def watch(progress: StageProgress) -> None:
        nonlocal polled_at
        publication.claim.keep()
        if progress.finished or time.monotonic() - polled_at > POLL_SECONDS:
            check()
            polled_at = time.monotonic()

    check(has_worked=False)
    try:
        with watching(watch):
            yield
    except WorkerError:
        raise
    except Exception:
        # A lost claim or a wrong worker is the real cause of any error that follows.
        publication.claim.confirm()
        with suppress(OSError):
            if client and client.status == "running":
                check()
        raise
    check()


def _ask(question: Callable[[Any], Any], subject: Any, workers: list[str] | None) -> dict[str, Any]:
    """Return each worker's answer. One that dies meanwhile will get no work, so it is left out."""
    if (client := current_client()) is None:
        return {}
    answers = client.run(question, subject, workers=workers, on_error="return")
    for answer in answers.values():
        if isinstance(answer, Exception) and not isinstance(answer, OSError):
            raise answer
    return {worker: answer for worker, answer in answers.items() if not isinstance(answer, OSError)}


def _first_unseen(paths: list[UPath]) -> str | None:
    return next((str(path) for path in paths if not _is_seen(path)), None)


def _is_seen(path: UPath) -> bool:
    try:
        return exists(path)
    # Each store's library has errors of its own for missing credentials.
    except Exception:
        return False
