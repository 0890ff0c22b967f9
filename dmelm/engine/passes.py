"""Passes over all row blocks, in waves that keep the graph small, with checkpoints between."""

import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import accumulate
from typing import Any

import dask.array as da
import numpy as np
from dask.delayed import Delayed

from dmelm.engine.rows import Rows, map_with_starts
from dmelm.engine.running import Progress, Runner, task
from dmelm.storage.records import digest
from dmelm.storage.work import Checkpoints, Stage, Work, WorkStore

# Workers idle at the end of a wave for half a block each, so a wave gives each many. But all its
# results may wait in memory together, so it gives fewer if they are large.
MOST_BLOCKS_EACH, FEWEST_BLOCKS_EACH = 16, 2
WAITING_BYTES = 2**27
CHECKPOINT_SECONDS = 10.0


def total(first: Any, *others: Any) -> Any:
    """Return the parts added from left to right."""
    return sum(others, start=first)


def tree_reduce(
    leaves: Sequence[Delayed], combine: Callable[..., Any] = total, fan_in: int = 4
) -> Delayed:
    """Combine in a fixed tree over positions, so that the sums round alike in every run."""
    while len(leaves) > 1:
        groups = (leaves[first : first + fan_in] for first in range(0, len(leaves), fan_in))
        leaves = [task(combine, *group) if len(group) > 1 else group[0] for group in groups]
    return leaves[0]


def blocks_each(result_bytes: int) -> int:
    """Return how many blocks a wave has for each thread."""
    return max(min(WAITING_BYTES // max(result_bytes, 1), MOST_BLOCKS_EACH), FEWEST_BLOCKS_EACH)


class Pass:
    """``function(first_row_position, block, *others)`` on each block, as in `map_with_starts`."""

    def __init__(
        self, function: Callable[..., Any], array: da.Array, *others: Any, name: str | None = None
    ) -> None:
        self._function, self._array, self._others, self._name = function, array, others, name

    def tasks(self) -> list[Delayed]:
        """Return all tasks at once, for data that is small enough to hold."""
        return list(self._mapped(self._array).to_delayed())

    def each(self, runner: Runner, stage: str, only: Sequence[int] | None = None) -> list[Any]:
        """Return the blocks' results. Blocks that are not among `only` count as reused."""
        n_blocks = self._array.numblocks[0]
        places = range(n_blocks) if only is None else only
        progress = Progress(stage, n_blocks, n_blocks - len(places), n_blocks - len(places))
        results = []
        for _, leaves in self._waves(runner, self._array, places, MOST_BLOCKS_EACH):
            results += runner.fetch(*runner.persist(leaves, leaves, progress))
        progress.finish()
        return results

    def reduce(
        self,
        runner: Runner,
        stage: str,
        combine: Callable[..., Any] = total,
        checkpoints: Checkpoints | None = None,
        result_bytes: int = 0,
    ) -> Delayed:
        """Return the blocks' results combined in order, finished and left on the workers."""
        n_done, result = checkpoints.latest() if checkpoints else (0, None)
        # An earlier run may have cut its blocks elsewhere.
        edges = sorted({0, n_done, *accumulate(self._array.chunks[0])})
        array = self._array.rechunk({0: tuple(np.diff(edges).tolist())})
        first, n_blocks = edges.index(n_done), len(edges) - 1
        progress, kept_at = Progress(stage, n_blocks, first, first), time.monotonic()
        for last, leaves in self._waves(
            runner, array, range(first, n_blocks), blocks_each(result_bytes)
        ):
            wave = tree_reduce(
                leaves, combine, fan_in=2 if result_bytes > WAITING_BYTES / 16 else 4
            )
            [result] = runner.persist(
                [wave if result is None else task(combine, result, wave)], leaves, progress
            )
            if checkpoints and time.monotonic() - kept_at >= CHECKPOINT_SECONDS:
                result = _checkpoint(runner, checkpoints, edges[last + 1], result)
                kept_at = time.monotonic()
        progress.finish()
        assert result is not None
        return result

    def stored(
        self,
        rows: Rows,
        store: WorkStore,
        stage: Stage,
        settings: Any,
        combine: Callable[..., Any] = total,
        title: str | None = None,
        result_bytes: int = 0,
    ) -> Work:
        """Return the finished reduction, under a key that changes whenever its content may have.

        A file's fingerprint lets a stored result stand in for the pass. Nothing vouches for an
        array in that way, so it is read again, and keyed by what the result turns out to hold.
        """
        runner, title = rows.runner, title or stage.name
        reduce = partial(self.reduce, runner, title, combine, result_bytes=result_bytes)
        if rows.fingerprint is None:
            result = reduce()
            content = runner.fetch(task(digest, result))[0] if store.path else None
            return Work(stage.key(content), result)
        about = (stage, (rows.fingerprint, settings))
        work = store.get_or_compute(*about, lambda: reduce(store.checkpoints(*about)))
        return runner.settle(title, work)

    def _mapped(self, array: da.Array) -> da.Array:
        like = np.empty(0, object)
        return map_with_starts(self._function, array, *self._others, like=like, name=self._name)

    def _waves(
        self, runner: Runner, array: da.Array, places: Sequence[int], each: int
    ) -> Iterator[tuple[int, list[Delayed]]]:
        """Yield the place of each wave's last block, and its tasks."""
        mapped = self._mapped(array)
        if len(places) > each * runner.capacity().all_threads:
            mapped = runner.holding_shared(mapped)
        while len(places):
            size = each * max(runner.capacity().all_threads, 1)
            wave, places = list(places[:size]), places[size:]
            yield wave[-1], list(mapped.blocks[wave].to_delayed())


def _checkpoint(runner: Runner, checkpoints: Checkpoints, n_rows: int, result: Delayed) -> Delayed:
    """Store a partial result and return its loading, so that earlier tasks can be forgotten."""
    runner.fetch(task(_nothing, checkpoints.keeping(n_rows, result)))
    checkpoints.drop(but=n_rows)
    return checkpoints.loading(n_rows)


def _nothing(_: object) -> None:
    return None
