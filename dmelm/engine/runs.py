"""Cutting the graph of a pass into runs: tasks that read and use several blocks by themselves."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import dask
import dask.array as da
from dask.sizeof import sizeof
from dask.typing import Key

from dmelm.engine.pools import Pool

# A block whose tasks are larger than this has its rows in the graph.
MAX_RECIPE_BYTES = 2**20


@dataclass(frozen=True)
class Run:
    """The tasks of some `blocks`, each after those that it needs, and the keys of their inputs."""

    tasks: dict[Key, Any]
    inputs: tuple[Key, ...]
    blocks: Sequence[Key]

    def results(self, *inputs: Any) -> Iterator[Any]:
        """Yield each block's result, and hold no value longer than a later task needs it."""
        values, tasks = dict(zip(self.inputs, inputs, strict=True)), iter(self.tasks.items())
        uses = Counter(key for task in self.tasks.values() for key in task.dependencies)
        for block in self.blocks:
            while block not in values:
                key, task = next(tasks)
                values[key] = task(values)
                for used in task.dependencies:
                    uses[used] -= 1
                    if not uses[used]:
                        del values[used]
            yield values.pop(block)


class Cutter:
    """Cuts runs from a one-dimensional array's blocks at `places`, from the first to the last.

    A task goes into a run if no other run needs it. The rest, such as a model, or a stored chunk
    that straddles two runs, are computed once by `pool`, and held until their last use.
    """

    def __init__(self, array: da.Array, places: Sequence[int], pool: Pool) -> None:
        self._blocks, self._pool = [(array.name, place) for place in places], pool
        # Fusing also gives every task the form that a run can call.
        with dask.config.set({"optimization.fuse.active": True}):
            self._graph = dict(array.__dask_optimize__(array.dask, self._blocks))
        self._held = dict[Key, Any]()
        self._users = self._find_users()
        # The tasks of a shuffle talk to the scheduler under their own keys.
        if any(str(key).startswith("shuffle-barrier") for key in self._graph):
            self._held = pool.compute(self._graph, self._blocks, {})

    @property
    def holds_rows(self) -> bool:
        """Whether rows are in the graph or on workers, so that a long run would move many."""
        tasks, inputs = self._needs(self._blocks[:1], lambda key: self._users[key] == (0, 0))
        has_own_input = any(self._users[key] == (0, 0) for key in inputs)
        return has_own_input or sum(map(sizeof, tasks.values())) > MAX_RECIPE_BYTES

    def cut(self, span: range) -> tuple[Run, list[Any]]:
        """Return the run of these blocks, and the futures of its inputs."""
        blocks = self._blocks[span.start : span.stop]
        tasks, inputs = self._needs(
            blocks, lambda key: span.start <= self._users[key][0] <= self._users[key][1] < span.stop
        )
        self._hold([key for key in inputs if key in self._graph and key not in self._held])
        futures = list(map(self._future, inputs))
        self._held = {k: own for k, own in self._held.items() if self._users[k][1] >= span.stop}
        return Run(tasks, inputs, blocks), futures

    def _hold(self, keys: list[Key]) -> None:
        """Compute the keys, and keep with them whatever they need that later blocks need too."""
        if not keys:
            return
        tasks, inputs = self._needs(keys, lambda _: True)
        lasting = (
            used
            for key, task in tasks.items()
            for used in task.dependencies
            if used in tasks and self._users[used][1] > self._users[key][1]
        )
        known = {key: self._future(key) for key in inputs}
        self._held |= self._pool.compute(tasks, list({*keys, *lasting}), known)

    def _future(self, key: Key) -> Any:
        return self._held[key] if key in self._held else self._pool.persisted(key)

    def _needs(
        self, keys: Iterable[Key], is_own: Callable[[Key], bool]
    ) -> tuple[dict[Key, Any], tuple[Key, ...]]:
        """Return the tasks that lead to `keys`, in order, and the keys at which they stop."""
        tasks, inputs = dict[Key, Any](), dict[Key, None]()
        stack = [(key, False) for key in keys][::-1]
        while stack:
            key, is_ready = stack.pop()
            if is_ready:
                tasks[key] = self._graph[key]
            elif key in self._held or key not in self._graph or not is_own(key):
                inputs[key] = None
            elif key not in tasks:
                stack += [(key, True), *((used, False) for used in self._graph[key].dependencies)]
        return tasks, tuple(inputs)

    def _find_users(self) -> dict[Key, tuple[int, int]]:
        """Return the first and the last block that need each key.

        Use by all blocks counts only where there is no other. So the rows of ``X - X.mean()`` are
        read twice, and are not all held from the mean until their own turn.
        """
        users: dict[Key, tuple[int, int]] = {key: (at, at) for at, key in enumerate(self._blocks)}
        everyone = (0, len(self._blocks) - 1)
        for key, task in reversed(self._needs(self._blocks, lambda _: True)[0].items()):
            first, last = own = users.get(key, everyone)
            for used in task.dependencies if own != everyone else ():
                known = users.get(used, own)
                users[used] = (min(known[0], first), max(known[1], last))
        return defaultdict(lambda: everyone, users)
