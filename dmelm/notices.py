"""Notices: what a user should know about how their data was taken.

In Python a notice is a warning. A command collects the same notices for its summary.
"""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_collected: ContextVar[list[str] | None] = ContextVar("notices", default=None)


class Notice(UserWarning):
    """Something about the data was decided for the user, such as a column that was left out."""


def notify(*texts: str) -> None:
    """Give each text to the collector of the current context, or else warn with it."""
    collected = _collected.get()
    for text in texts:
        if collected is None:
            warnings.warn(text, Notice, stacklevel=3)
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
