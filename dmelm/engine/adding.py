"""Adding a pass's results in a fixed order, in few tasks, with checkpoints."""

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, cast

from dask.delayed import Delayed

from dmelm.engine.pools import Pool
from dmelm.storage.work import Checkpoints

CHECKPOINT_SECONDS = 10.0
# A task is started once this many results wait to be added, or this many bytes of them.
BATCH, BATCH_BYTES = 8, 2**23

Combine = Callable[..., Any]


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


@dataclass(frozen=True)
class Partial:
    """A sum that is yet to be taken. `shape` nests pairs, with None for each future in turn."""

    futures: tuple[Any, ...]
    shape: Any = None


class Adder:
    """Adds partial sums. Small results wait for more, since a task costs more than an addition."""

    def __init__(self, pool: Pool, name: str, combine: Combine, result_bytes: int) -> None:
        self._pool, self._name, self._combine = pool, name, combine
        self._batch = min(BATCH_BYTES // max(result_bytes, 1), BATCH) if pool.is_remote else 2

    def __call__(self, left: Partial, right: Partial) -> Partial:
        both = Partial(left.futures + right.futures, (left.shape, right.shape))
        return both if len(both.futures) < self._batch else self.started(both)

    def started(self, waiting: Partial) -> Partial:
        """Return the same sum as one future."""
        if waiting.shape is None:
            return waiting
        adding = partial(_added, self._combine, waiting.shape)
        return Partial((self._pool.start(self._name, adding, *waiting.futures),))


def _added(combine: Combine, shape: Any, *results: Any) -> Any:
    return _nested(combine, shape, iter(results))


def _nested(combine: Combine, shape: Any, results: Iterator[Any]) -> Any:
    if shape is None:
        return next(results)
    return combine(*(_nested(combine, own, results) for own in shape))


class Chain:
    """The total of the trees so far, which is stored now and then while the runs go on.

    Later trees are added to the stored copy, so that the scheduler can forget earlier tasks.
    """

    def __init__(
        self, pool: Pool, adder: Adder, checkpoints: Checkpoints | None, n_done: int
    ) -> None:
        self._pool, self._adder, self._checkpoints = pool, adder, checkpoints
        self._n_rows, self._trees = n_done, deque[tuple[Partial, int]]()
        self._total = self._loading() if n_done else None
        self._links, self._storing = deque[Any](), cast(Any, None)
        self._stored_at = time.monotonic()

    def add(self, tree: Partial, n_rows: int) -> None:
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
            self._total = tree if self._total is None else self._adder(self._total, tree)
            if self._total.shape is None:
                self._links += self._total.futures
        if self._checkpoints and is_due and not is_last:
            storing = partial(self._checkpoints.write, self._n_rows)
            self._storing = self._pool.start("checkpoint", storing, self._started())

    def result(self) -> Delayed:
        self.advance(is_last=True)
        return self._pool.settled(self._started())

    def _started(self) -> Any:
        assert self._total is not None
        self._total = self._adder.started(self._total)
        return self._total.futures[0]

    def _loading(self) -> Partial:
        assert self._checkpoints is not None
        reading = partial(self._checkpoints.read, self._n_rows)
        return Partial((self._pool.start("load", reading),))
