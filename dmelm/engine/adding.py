"""The tasks that add up a pass's results, in a binary tree over the blocks' positions.

Floating-point sums depend on their order. Every task here adds a whole subtree, so the total has
the same bits however the tree is cut into tasks, and whichever subtrees come from checkpoints.
"""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar

from dask.task_spec import Task, TaskRef
from dask.typing import Key

from dmelm.engine.fusion import Graph
from dmelm.storage.work import Checkpoints

T = TypeVar("T")
Combine = Callable[..., Any]

# Work that ends this soon after its pass began is quicker to redo than to store.
CHECKPOINT_SECONDS = 10.0
# The checkpoints of one pass stay on disk together, so large results get fewer of them.
CHECKPOINT_BYTES = 2**32


def batches(items: Sequence[T], size: int) -> list[Sequence[T]]:
    """Return consecutive slices of `size` items. The last may be shorter."""
    return [items[start : start + size] for start in range(0, len(items), size)]


def tree_reduce(combine: Combine, parts: Sequence[Any]) -> Any:
    """Return the parts combined in neighbouring pairs, level by level."""
    while len(parts) > 1:
        parts = [combine(*pair) if len(pair) == 2 else pair[0] for pair in batches(parts, 2)]
    return parts[0]


def add_tree(graph: Graph, name: str, combine: Combine, keys: Sequence[Key], fan_in: int) -> Key:
    """Put the tasks of `tree_reduce` over `keys` into the graph, and return the total's key.

    Each task adds `fan_in` results, which is a power of two.
    """

    def adding(inputs: Sequence[Key]) -> Key:
        if len(inputs) == 1:
            return inputs[0]
        key = (name, len(graph))
        graph[key] = Task(key, partial(_added, combine), *map(TaskRef, inputs))
        return key

    while len(keys) > 1:
        keys = [adding(inputs) for inputs in batches(keys, fan_in)]
    return keys[0]


def _added(combine: Combine, *parts: Any) -> Any:
    return tree_reduce(combine, parts)


def checkpoint_blocks(n_blocks: int, result_bytes: int) -> int:
    """Return how many blocks one checkpoint covers, as a power of two.

    The square root keeps both the number of checkpoints and the work that a stop loses small.
    """
    wanted = max(math.sqrt(n_blocks), n_blocks * result_bytes / CHECKPOINT_BYTES, 1)
    return 1 << math.ceil(math.log2(wanted))


def sections(edges: Sequence[int], stored: Mapping[int, int], size: int) -> list[range]:
    """Return the blocks in consecutive ranges: one for each checkpoint, and the rest by `size`.

    Block i has the rows from ``edges[i]``. `stored` maps a checkpoint's first row to its end.
    """
    found, first, n_blocks = [], 0, len(edges) - 1
    while first < n_blocks:
        if edges[first] in stored:
            end = edges.index(stored[edges[first]], first)
        else:
            limit = min(first + size, n_blocks)
            end = next((at for at in range(first, limit) if edges[at] in stored), limit)
        found.append(range(first, end))
        first = end
    return found


def storing(task: Any, checkpoints: Checkpoints, start: int, stop: int) -> Task:
    """Return the task, made to store its result as the checkpoint of these rows."""
    store = partial(_store, checkpoints, start, stop, time.time() + CHECKPOINT_SECONDS)
    return Task(task.key, store, task)


def _store(checkpoints: Checkpoints, start: int, stop: int, not_before: float, result: T) -> T:
    if time.time() >= not_before:
        checkpoints.write(start, stop, result)
    return result
