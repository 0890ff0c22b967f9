"""Merging the tasks that serve one output into one task, so that its rows never leave a worker."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import dask
import dask.array as da
from dask.core import toposort
from dask.sizeof import sizeof
from dask.task_spec import DataNode, Task, TaskRef
from dask.typing import Key

Graph = dict[Key, Any]

# A task that is larger than this carries its rows with it, instead of reading them.
MAX_READER_BYTES = 2**22
# A fused task holds all its inputs at once. One that needs more chunks than this follows a shuffle.
MAX_INPUT_CHUNKS = 8
# An output that takes more tasks than this sums up a large computation, which workers should share.
MAX_FUSED_TASKS = 128


def tasks_of(array: da.Array, keys: Sequence[Any]) -> Graph:
    """Return the optimised graph of these blocks of the array, as `dask.task_spec` objects."""
    with dask.config.set({"optimization.fuse.active": True}):
        return dict(da.optimize(array.dask, list(keys)))


def after(task: Any, key: Key) -> Task:
    """Return the task, made to wait for `key` as well."""
    return Task(task.key, _first, task, TaskRef(key))


def _first(result: Any, _awaited: Any) -> Any:
    return result


def fused(graph: Graph, outputs: Sequence[Key]) -> Graph:
    """Return the graph with one task for each output, which does all that only that output needs.

    What several outputs need, such as a model, stays a task of its own. Rows that lie on workers or
    in the graph are best used where they are, so a graph with such rows is not fused.
    """
    members, result = _exclusive_keys(graph, outputs), dict(graph)
    for output, keys in members.items():
        if len(keys) > MAX_FUSED_TASKS or any(_is_tied_to_a_place(graph, key) for key in keys):
            return graph
        result[output] = task = _as_one_task(graph, output, keys)
        if sum(isinstance(key, tuple) for key in task.dependencies) > MAX_INPUT_CHUNKS:
            return graph
    return result


def _exclusive_keys(graph: Graph, outputs: Sequence[Key]) -> dict[Key, list[Key]]:
    """Return for each output the keys that no other output uses, except through a shared key.

    So in ``X - X.mean()`` each block reads its rows again, and the mean does not hold them all.
    """
    inputs = {key: graph.keys() & task.dependencies for key, task in graph.items()}
    # None stands for several outputs.
    users: dict[Key, Key | None] = {key: key for key in outputs}
    for key in reversed(toposort(graph, inputs)):
        if (output := users.get(key)) is not None:
            for used in graph[key].dependencies:
                users[used] = output if users.get(used, output) == output else None
    members = defaultdict[Key, list[Key]](list)
    for key, output in users.items():
        if output is not None:
            members[output].append(key)
    return members


def _is_tied_to_a_place(graph: Graph, key: Key) -> bool:
    """Return whether the key's rows are persisted, lie in the graph, or end a P2P shuffle."""
    if key not in graph:
        return isinstance(key, tuple)
    task = graph[key]
    if not task.dependencies:
        return isinstance(key, tuple) and sizeof(task) > MAX_READER_BYTES
    return any(graph[used].block_fusion for used in task.dependencies if used in graph)


def _as_one_task(graph: Graph, output: Key, keys: Sequence[Key]) -> Any:
    tasks = {key: graph[key].substitute({}, key=key) for key in keys if key in graph}
    # dask queues a task that contains data for the next free worker. It would send any other task
    # to a worker that has its inputs, and so all of a pass to the one that has the model.
    data = DataNode(f"queued-{output}", None)
    tasks[output] = after(tasks[output], data.key)
    return Task.fuse(data, *tasks.values(), key=output)


def culled(graph: Graph, keys: Sequence[Key]) -> Graph:
    """Return the tasks that `keys` need. `dask.optimization.cull` fails on persisted inputs."""
    needed, pending = Graph(), list(keys)
    while pending:
        if (key := pending.pop()) in graph and key not in needed:
            needed[key] = graph[key]
            pending += graph[key].dependencies
    return needed
