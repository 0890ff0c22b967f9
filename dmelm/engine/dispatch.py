"""Starting a pass's runs as workers come free, each as long as its work and the balance allow."""

import math
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any

from dmelm.engine.pools import CENSUS_SECONDS, Pool
from dmelm.engine.running import Progress
from dmelm.engine.runs import Cutter, Run

# A stop loses the runs that are under way, and progress shows only when one ends.
LONGEST_SECONDS = 8.0
# A run takes this share of a thread's part of what is left, so that all end together.
TAPER = 0.25


def run_length(
    start: int, n_blocks: int, n_threads: int, block_seconds: float, overhead: float, most: int
) -> int:
    """Return the next run's blocks: a power of two that divides `start`, so a whole subtree."""
    # Starting all the runs should take as long as waiting for the last, even if workers then idle.
    # The factor centres the rounding down.
    least = math.sqrt(2 * n_blocks * overhead / block_seconds)
    wanted = max(TAPER * (n_blocks - start) / n_threads, least)
    limits = (LONGEST_SECONDS / block_seconds, most, start & -start or most, n_blocks - start)
    return 1 << (max(int(min(wanted, *limits)), 1).bit_length() - 1)


@dataclass(frozen=True)
class _Started:
    span: range
    worker: str | None


class Dispatch:
    """Iterating starts runs of at most `most` blocks, yields each span and future, and waits.

    A run's result is `finish` of its blocks' results.
    """

    def __init__(
        self,
        pool: Pool,
        cutter: Cutter,
        n_blocks: int,
        most: int,
        name: str,
        finish: Callable[[Iterator[Any]], Any],
        progress: Progress,
        result_bytes: int = 0,
    ) -> None:
        self._pool, self._cutter, self._n_blocks = pool, cutter, n_blocks
        self._name, self._finish, self._progress = name, finish, progress
        self._overhead = pool.overhead(result_bytes)
        self._follows_rows = pool.is_remote and cutter.holds_rows
        self._most = 1 if self._follows_rows else most
        # How far each thread may get ahead of a slow run. The results between must wait for it.
        self._lead = 2 * most
        self._running, self._load = dict[Any, _Started](), Counter[str | None]()
        self._ended = SimpleQueue[Any]()

    def __iter__(self) -> Iterator[tuple[range, Any]]:
        start = 0
        while start < self._n_blocks or self._running:
            threads = self._pool.threads()
            worker = min(threads, key=lambda own: self._load[own] / threads[own])
            n_threads, n_left = sum(threads.values()), self._n_blocks - start
            seconds = self._pool.pace.block_seconds
            length = run_length(
                start, self._n_blocks, n_threads, seconds, self._overhead, self._most
            )
            # A second task in hand hides the round trip, and makes an adaptive cluster grow.
            is_early = (
                self._pool.is_remote and seconds < math.inf and n_left > 2 * n_threads * length
            )
            is_free = self._load[worker] < (2 if is_early else 1) * threads[worker]
            slowest = next((own.span.start for own in self._running.values()), start)
            is_near = start - slowest < self._lead * n_threads
            if n_left and is_free and is_near and self._ended.empty():
                span, start = range(start, start + length), start + length
                yield span, self._start(span, worker)
                # Single blocks go no faster than the scheduler takes them, until one is timed.
                if seconds == math.inf and self._most > 1:
                    self._wait(self._pool.overhead())
            else:
                self._wait(CENSUS_SECONDS)

    def _start(self, span: range, worker: str | None) -> Any:
        run, inputs = self._cutter.cut(span)
        work = partial(_work, run, self._finish, self._pool.heed, self._pool.note)
        place = None if self._follows_rows else worker
        future = self._pool.start(self._name, work, *inputs, worker=place)
        self._running[future] = _Started(span, worker)
        self._load[worker] += 1
        future.add_done_callback(self._ended.put)
        return future

    def _wait(self, seconds: float) -> None:
        """Wait until a run ends, or for so long."""
        try:
            future = self._ended.get(timeout=seconds)
        except Empty:
            return
        self._pool.check(future)
        started = self._running.pop(future)
        self._load[started.worker] -= 1
        self._progress.advance(len(started.span))


def _work(
    run: Run,
    finish: Callable[[Iterator[Any]], Any],
    heed: Callable[[], None],
    note: Callable[[int, float], None],
    *inputs: Any,
) -> Any:
    def heeding(result: Any) -> Any:
        heed()
        return result

    began = time.perf_counter()
    result = finish(map(heeding, run.results(*inputs)))
    note(len(run.blocks), time.perf_counter() - began)
    return result
