"""Ending the process promptly on Ctrl-C or SIGTERM."""

import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

INTERRUPTED = 130
# While it is a list, signals are deferred, and noted in it.
_deferred: list[int] | None = None


def run_until_stopped(command: Callable[[], object]) -> None:
    """Run `command`, and treat SIGTERM, a batch system's time limit, as Ctrl-C."""
    signal.signal(signal.SIGTERM, _interrupt)
    signal.signal(signal.SIGINT, _interrupt)
    try:
        command()
    except SystemExit as ending:
        if ending.code == INTERRUPTED:
            # Python would wait for threads that are in the middle of a long task.
            sys.stderr.flush()
            os._exit(INTERRUPTED)
        raise


@contextmanager
def spawning() -> Iterator[None]:
    """Start child processes that ignore Ctrl-C, and defer any stop until they have started.

    A terminal sends Ctrl-C to them all, and each that is still starting would print a traceback.
    """
    global _deferred
    if sys.platform == "win32":
        yield
        return
    from multiprocessing import resource_tracker

    # Starting the tracker unblocks the signal, so that comes first.
    resource_tracker.ensure_running()
    mask, _deferred = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT}), []
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        noted, _deferred = _deferred, None
        if noted:
            raise KeyboardInterrupt


def _interrupt(number: int, _frame: object) -> None:
    if _deferred is None:
        raise KeyboardInterrupt
    _deferred.append(number)
