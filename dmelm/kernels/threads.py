"""Sharing one long computation among several threads.

dask spreads tasks over a worker's threads, but a step of a descent lasts a few milliseconds, which
is too short to be a task. Callers cut their work so that no result depends on the number of
threads. numba's own threads are not used: none of its layers that is always installed is safe both
after a fork and in tasks that run at once.
"""

from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import Any, Self, TypeVar

Piece = TypeVar("Piece")
Result = TypeVar("Result")


class Threads:
    """The calling thread and `count - 1` helpers, which end with the `with` block."""

    def __init__(self, count: int = 1) -> None:
        self.count = count
        self._helpers = ThreadPoolExecutor(count - 1, "dmelm-helper") if count > 1 else None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._helpers:
            self._helpers.shutdown(cancel_futures=True)

    def map(self, function: Callable[[Piece], Result], pieces: Sequence[Piece]) -> list[Result]:
        """Return the function's result for each piece."""
        return self._start(function, pieces, n_helpers=len(pieces) - 1)()

    def start(
        self, function: Callable[[Piece], Result], pieces: Sequence[Piece]
    ) -> Callable[[], list[Result]]:
        """Let the helpers begin a `map`, and return a function that finishes it.

        Helpers take work in the order in which it was started. The caller does whatever they have
        not begun, so it never waits for a helper that is busy with something else.
        """
        return self._start(function, pieces, n_helpers=len(pieces))

    def _start(
        self, function: Callable[[Piece], Result], pieces: Sequence[Piece], n_helpers: int
    ) -> Callable[[], list[Result]]:
        waiting = deque(enumerate(pieces))
        results: list[Any] = [None] * len(pieces)

        def work() -> None:
            while True:
                try:
                    position, piece = waiting.popleft()
                except IndexError:
                    return
                results[position] = function(piece)

        helping = []
        if self._helpers:
            helping = [self._helpers.submit(work) for _ in range(min(n_helpers, self.count - 1))]

        def finish() -> list[Result]:
            work()
            for future in helping:
                if not future.cancel():
                    future.result()
            return results

        return finish


ONE_THREAD = Threads()


def even_spans(length: int, n_spans: int) -> list[slice]:
    """Return consecutive slices of nearly equal size: `n_spans`, but from 1 to `length`."""
    n_spans = max(min(n_spans, length), 1)
    edges = [length * position // n_spans for position in range(n_spans + 1)]
    return [slice(start, stop) for start, stop in pairwise(edges)]
