"""Passes over all row blocks, whose results are added in a fixed order, with checkpoints."""

import math
import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import accumulate
from typing import Any, cast

import dask.array as da
import numpy as np
from dask.delayed import Delayed

from dmelm.engine.dispatch import Dispatch
from dmelm.engine.pools import Pool, pool_of
from dmelm.engine.rows import Rows, map_with_starts
from dmelm.engine.running import Progress, Runner, task, task_name
from dmelm.engine.runs import Cutter
from dmelm.storage.records import digest
from dmelm.storage.work import Checkpoints, Stage, Work, WorkStore

# The partial results that a thread may hold while they wait to be added, and their bytes.
MOST_HELD, FEWEST_HELD = 16, 2
WAITING_BYTES = 2**27
CHECKPOINT_SECONDS = 10.0

Combine = Callable[..., Any]


def total(first: Any, *others: Any) -> Any:
    """Return the parts added from left to right."""
    return sum(others, start=first)


class Tree:
    """Combines consecutive parts in a binary tree over their positions, as they come.

    So sums round alike, whichever whole subtrees were added up beforehand.
    """

    def __init__(self, combine: Combine) -> None:
        self._combine, self._subtrees = combine, list[tuple[int, Any]]()

    def add(self, part: Any, n_leaves: int = 1) -> None:
        while self._subtrees and self._subtrees[-1][0] == n_leaves:
            part, n_leaves = self._combine(self._subtrees.pop()[1], part), 2 * n_leaves
        self._subtrees.append((n_leaves, part))

    def take(self) -> Any:
        """Return all that was added, combined, and start afresh."""
        result = self._subtrees.pop()[1]
        while self._subtrees:
            result = self._combine(self._subtrees.pop()[1], result)
        return result


def tree_reduce(combine: Combine, parts: Iterable[Any]) -> Any:
    tree = Tree(combine)
    deque(map(tree.add, parts), maxlen=0)
    return tree.take()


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
        results, awaited = [], deque[Any]()
        with pool_of(runner) as pool:
            most = tree_blocks(n_blocks)
            for _, future in self._dispatch(pool, self._array, places, most, list, progress):
                awaited.append(future)
                while awaited and awaited[0].done():
                    results += awaited.popleft().result()
            results += [result for future in awaited for result in future.result()]
        progress.finish()
        return results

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
            adding = partial(pool.start, f"add-{self._name}", combine)
            tree, chain = Tree(adding), _Chain(pool, adding, checkpoints, n_done)
            for span, future in self._dispatch(pool, array, places, most, finish, progress):
                tree.add(future, len(span))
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
        return runner.settle(title, work)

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
    ) -> Iterable[tuple[range, Any]]:
        if not len(places):
            return ()
        cutter = Cutter(self._mapped(array), places, pool)
        return Dispatch(pool, cutter, len(places), most, self._name, finish, progress)


class _Chain:
    """The total of the trees so far, which is stored now and then while the runs go on.

    Later trees are added to the stored copy, so that the scheduler can forget earlier tasks.
    """

    def __init__(
        self, pool: Pool, adding: Combine, checkpoints: Checkpoints | None, n_done: int
    ) -> None:
        self._pool, self._adding, self._checkpoints = pool, adding, checkpoints
        self._n_rows, self._trees = n_done, deque[tuple[Any, int]]()
        self._total = self._loading() if n_done else None
        self._links, self._storing = deque[Any](), cast(Any, None)
        self._stored_at = time.monotonic()

    def add(self, tree: Any, n_rows: int) -> None:
        """Take the tree that ends after this many rows."""
        self._trees.append((tree, n_rows))

    def advance(self, is_last: bool = False) -> None:
        """Start what can be added or stored. Trees take memory, so wait if too many do."""
        most = 2 * sum(self._pool.threads().values())
        while self._links and (len(self._links) > most or self._links[0].done()):
            self._pool.settled(self._links.popleft())
        if self._storing is not None:
            is_urgent = is_last or len(self._trees) > most
            if not (is_urgent or self._storing.done()):
                return
            self._storing.result()
            assert self._checkpoints is not None
            self._checkpoints.drop(but=self._n_rows)
            self._total, self._storing, self._stored_at = self._loading(), None, time.monotonic()
        is_due = bool(self._trees) and time.monotonic() - self._stored_at >= CHECKPOINT_SECONDS
        while self._trees:
            tree, self._n_rows = self._trees.popleft()
            self._total = tree if self._total is None else self._adding(self._total, tree)
            self._links.append(self._total)
        if self._checkpoints and is_due and not is_last:
            storing = partial(self._checkpoints.write, self._n_rows)
            self._storing = self._pool.start("checkpoint", storing, self._total)

    def result(self) -> Delayed:
        self.advance(is_last=True)
        return self._pool.settled(self._total)

    def _loading(self) -> Any:
        assert self._checkpoints is not None
        return self._pool.start("load", partial(self._checkpoints.read, self._n_rows))
