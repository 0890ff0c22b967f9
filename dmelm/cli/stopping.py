"""Ending the process promptly on Ctrl-C or SIGTERM."""

import os
import signal
import sys
from collections.abc import Callable

INTERRUPTED = 130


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


def _interrupt(*_: object) -> None:
    raise KeyboardInterrupt
