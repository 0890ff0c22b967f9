"""Passes over all row blocks, whose results are added in a fixed order, with checkpoints."""

import math
import time
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import accumulate, takewhile
from typing import Any

import dask.array as da
import numpy as np
from dask.delayed import Delayed

from dmelm.engine.adding import Adder, Chain, Combine, Partial, Tree, tree_reduce
from dmelm.engine.dispatch import Dispatch
from dmelm.engine.pools import CENSUS_SECONDS, Pool, pool_of
from dmelm.engine.rows import Rows, map_with_starts
from dmelm.engine.running import Progress, Runner, task, task_name
from dmelm.engine.runs import Cutter
from dmelm.storage.records import digest
from dmelm.storage.work import Checkpoints, Stage, Work, WorkStore

# The partial results that a thread may hold while they wait to be added, and their bytes.
MOST_HELD, FEWEST_HELD = 16, 2
WAITING_BYTES = 2**27


def total(first: Any, *others: Any) -> Any:
    """Return the parts added from left to right."""
    return sum(others, start=first)


def results_held(result_bytes: int) -> int:
    """Return how many results of this size a thread may hold in a reduction."""
    return max(min(WAITING_BYTES // max(result_bytes, 1), MOST_HELD), FEWEST_HELD)


def tree_blocks(n_blocks: int, result_bytes: int = 0) -> int:
    """Return the blocks in one tree. Trees are added in turn, and a checkpoint follows a whole one.

    The root of their number keeps both that chain and the work between checkpoints short.
    """
    return 1 << min(math.ceil(math.log2(max(n_blocks, 1)) / 2), results_held(result_bytes) - 1)


class Pass:
    """``function(first_row_position, block, *others)`` on each block, as in `map_with_starts`."""

    def __init__(
        self, function: Callable[..., Any], array: da.Array, *others: Any, name: str | None = None
    ) -> None:
        self._function, self._array, self._others = function, array, others
        self._name = name or task_name(function)

    def tasks(self) -> list[Delayed]:
        """Return all tasks at once, for data that is small enough to hold."""
        return list(self._mapped(self._array).to_delayed())

    def each(self, runner: Runner, stage: str, only: Sequence[int] | None = None) -> list[Any]:
        """Return the blocks' results. Blocks that are not among `only` count as reused."""
        n_blocks = self._array.numblocks[0]
        places = range(n_blocks) if only is None else only
        progress = Progress(stage, n_blocks, n_blocks - len(places), n_blocks - len(places))
        runs, awaited, fetched_at = list[Any](), list[Any](), time.monotonic()
        with pool_of(runner) as pool:
            most = tree_blocks(n_blocks)
            for _, future in self._dispatch(pool, self._array, places, most, list, progress):
                awaited.append(future)
                # Each fetch is a round trip, and what is not fetched is lost with its worker.
                if time.monotonic() - fetched_at > CENSUS_SECONDS:
                    done = list(takewhile(lambda own: own.done(), awaited))
                    runs += pool.fetch(done)
                    awaited, fetched_at = awaited[len(done) :], time.monotonic()
            runs += pool.fetch(awaited)
        progress.finish()
        return [result for run in runs for result in run]

    def reduce(
        self,
        runner: Runner,
        stage: str,
        combine: Combine = total,
        checkpoints: Checkpoints | None = None,
        result_bytes: int = 0,
    ) -> Delayed:
        """Return the blocks' results combined in order, finished and left on the workers."""
        n_done = checkpoints.latest() if checkpoints else 0
        # An earlier run may have cut its blocks elsewhere.
        edges = sorted({0, n_done, *accumulate(self._array.chunks[0])})
        array = self._array.rechunk({0: tuple(np.diff(edges).tolist())})
        first, n_blocks = edges.index(n_done), len(edges) - 1
        places, most = range(first, n_blocks), tree_blocks(n_blocks, result_bytes)
        progress, finish = Progress(stage, n_blocks, first, first), partial(tree_reduce, combine)
        with pool_of(runner) as pool:
            adder = Adder(pool, f"add-{self._name}", combine, result_bytes)
            tree, chain = Tree(adder), Chain(pool, adder, checkpoints, n_done)
            runs = self._dispatch(pool, array, places, most, finish, progress, result_bytes)
            for span, future in runs:
                tree.add(Partial((future,)), len(span))
                if span.stop % most == 0 or span.stop == len(places):
                    chain.add(tree.take(), edges[first + span.stop])
                chain.advance()
            result = chain.result()
        progress.finish()
        return result

    def stored(
        self,
        rows: Rows,
        store: WorkStore,
        stage: Stage,
        settings: Any,
        combine: Combine = total,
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
        return runner.persist_pass(title, work)

    def _mapped(self, array: da.Array) -> da.Array:
        like = np.empty(0, object)
        return map_with_starts(self._function, array, *self._others, like=like, name=self._name)

    def _dispatch(
        self,
        pool: Pool,
        array: da.Array,
        places: Sequence[int],
        most: int,
        finish: Callable[[Any], Any],
        progress: Progress,
        result_bytes: int = 0,
    ) -> Iterable[tuple[range, Any]]:
        if not len(places):
            return ()
        cutter = Cutter(self._mapped(array), places, pool)
        return Dispatch(pool, cutter, len(places), most, self._name, finish, progress, result_bytes)
