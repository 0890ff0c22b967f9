"""Passes over all row blocks, each as one dask graph."""

import math
import uuid
from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate, chain
from typing import Any

import dask.array as da
import numpy as np
from dask.delayed import Delayed
from dask.task_spec import Alias, Task, TaskRef
from dask.typing import Key

from dmelm.engine.adding import Combine, add_tree, batches, checkpoint_blocks, sections, storing
from dmelm.engine.fusion import Graph, culled, fused, tasks_of
from dmelm.engine.rows import Rows, map_with_starts
from dmelm.engine.running import Progress, Runner, task, task_name
from dmelm.engine.scheduling import fetch_runs, persist_total
from dmelm.storage.records import digest
from dmelm.storage.work import Checkpoints, Stage, Work, WorkStore

# A run cannot be stopped midway, and shows no progress until it ends.
MAX_RUN_BLOCKS = 8
# Starting a task on a cluster takes about 10 ms, and a quick block this many times as long.
BLOCK_COST_IN_TASKS = 8
# One task adds this many small results, since a task costs more than their addition.
FAN_IN = 8
# The memory of one thread for results that wait to be added.
WAITING_BYTES = 2**27


def total(first: Any, *others: Any) -> Any:
    """Return the parts added from left to right."""
    return sum(others, start=first)


def results_held(result_bytes: int) -> int:
    """Return how many results of this size a thread may hold in a reduction."""
    return min(max(WAITING_BYTES // max(result_bytes, 1), 2), 2 * FAN_IN)


def run_blocks(n_blocks: int, n_threads: int, result_bytes: int = 0) -> int:
    """Return how many neighbouring blocks one task reads and reduces, as a power of two.

    Short runs cost more tasks, and long ones leave workers idle at the end. The square root
    balances the two. A run of 2^k blocks holds up to k + 1 results.
    """
    balanced = math.isqrt(n_blocks // BLOCK_COST_IN_TASKS)
    limits = (MAX_RUN_BLOCKS, n_blocks // n_threads, 2 ** (results_held(result_bytes) - 1))
    return 1 << (max(min(balanced, *limits), 1).bit_length() - 1)


class Pass:
    """A call of ``function(first_row_position, block, *others)`` for each block of rows.

    `others` are as in `map_with_starts`.
    """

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
        n_reused = n_blocks - len(places)
        progress = Progress(stage, n_blocks, n_reused, n_reused)
        results = []
        if len(places):
            graph, blocks = self._block_tasks(self._array, places)
            name, runs = f"{self._name}-{uuid.uuid4().hex}", dict[Key, int]()
            for inputs in batches(blocks, run_blocks(len(places), runner.n_threads())):
                key = (name, len(runs))
                graph[key], runs[key] = Task(key, _listed, *map(TaskRef, inputs)), len(inputs)
            results = fetch_runs(runner, fused(graph, list(runs)), runs, progress)
        progress.finish()
        return list(chain.from_iterable(results))

    def reduce(
        self,
        runner: Runner,
        stage: str,
        combine: Combine = total,
        checkpoints: Checkpoints | None = None,
        result_bytes: int = 0,
    ) -> Delayed:
        """Return the blocks' results combined in order, finished and left on the workers."""
        stored = checkpoints.finished() if checkpoints else {}
        # An earlier attempt may have cut its blocks elsewhere.
        edges = sorted({0, *stored, *stored.values(), *accumulate(self._array.chunks[0])})
        array = self._array.rechunk({0: tuple(np.diff(edges).tolist())})
        n_blocks = len(edges) - 1
        size = checkpoint_blocks(n_blocks, result_bytes) if checkpoints else n_blocks
        parts = sections(edges, stored, size)
        places = [place for part in parts if edges[part.start] not in stored for place in part]
        n_reused = n_blocks - len(places)
        progress = Progress(stage, n_blocks, n_reused, n_reused)

        graph, blocks = self._block_tasks(array, places)
        block_at = dict(zip(places, blocks, strict=True))
        name = f"{self._name}-{uuid.uuid4().hex}"
        length = run_blocks(n_blocks, runner.n_threads(), result_bytes)
        fan_in = FAN_IN if results_held(result_bytes) >= 2 * FAN_IN else 2
        runs, sums = dict[Key, int](), list[Key]()
        for part in parts:
            start, stop = edges[part.start], edges[part.stop]
            if checkpoints and start in stored:
                key: Key = (f"load-{name}", start)
                graph[key] = Task(key, partial(checkpoints.read, start, stop))
            else:
                keys = []
                for inputs in batches([block_at[place] for place in part], length):
                    keys.append(add_tree(graph, name, combine, inputs, fan_in=2))
                    runs[keys[-1]] = len(inputs)
                key = add_tree(graph, f"add-{name}", combine, keys, fan_in)
                if checkpoints and len(parts) > 1:
                    graph[key] = storing(graph[key], checkpoints, start, stop)
            sums.append(key)
        last = f"total-{name}"
        graph[last] = Alias(last, add_tree(graph, f"add-{name}", combine, sums, fan_in))

        result = persist_total(runner, fused(graph, list(runs)), runs, last, progress)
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

        A file's fingerprint lets a stored result stand in for the pass. An array has no
        fingerprint, so it is read again, and the key is a digest of the result.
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

    def _block_tasks(self, array: da.Array, places: Sequence[int]) -> tuple[Graph, list[Key]]:
        """Return a graph with one task for each block at `places`, and those tasks' keys."""
        mapped = self._mapped(array)
        keys: list[Key] = [(mapped.name, int(place)) for place in places]
        return culled(fused(tasks_of(mapped, keys), keys), keys), keys


def _listed(*results: Any) -> list[Any]:
    return list(results)
