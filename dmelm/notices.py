"""Notices: what a user should know about how their data was taken.

In Python a notice is a warning. A command collects the same notices for its summary.
"""

import inspect
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from dmelm.errors import printable

_collected: ContextVar[list[str] | None] = ContextVar("notices", default=None)


class Notice(UserWarning):
    """Something about the data was decided for the user, such as a column that was left out."""


def notify(*texts: str) -> None:
    """Give each text to the collector of the current context, or else warn with it."""
    collected = _collected.get()
    for text in texts:
        if collected is None:
            warnings.warn(printable(text), Notice, stacklevel=_depth_of_caller())
        elif text not in collected:
            collected.append(text)


@contextmanager
def collecting_notices(collected: list[str]) -> Iterator[None]:
    """Append the notices that are given within the block to `collected`, each once."""
    token = _collected.set(collected)
    try:
        yield
    finally:
        _collected.reset(token)


def _depth_of_caller() -> int:
    """Return the stack level, as `notify` sees it, of the user's own line."""
    frame, depth = inspect.currentframe(), 0
    while frame and frame.f_globals.get("__name__", "").startswith(("dmelm.", "sklearn.")):
        frame, depth = frame.f_back, depth + 1
    return depth
