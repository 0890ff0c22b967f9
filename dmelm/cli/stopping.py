"""Ending the process promptly on Ctrl-C or SIGTERM."""

import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

INTERRUPTED = 130
# While it is a list, signals are put off and noted in it.
_put_off: list[int] | None = None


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
    """Start processes that are deaf to Ctrl-C, and put off stopping until they can be ended.

    A terminal sends Ctrl-C to them all, and each that is still starting would print a traceback.
    """
    global _put_off
    if sys.platform == "win32":
        yield
        return
    from multiprocessing import resource_tracker

    # Starting the tracker unblocks the signal, so that comes first.
    resource_tracker.ensure_running()
    mask, _put_off = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT}), []
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        noted, _put_off = _put_off, None
        if noted:
            raise KeyboardInterrupt


def _interrupt(number: int, _frame: object) -> None:
    if _put_off is None:
        raise KeyboardInterrupt
    _put_off.append(number)
