"""One row order for arrays that come from a shuffled dask dataframe.

Without a Client, dask runs `merge`, `shuffle`, `set_index` and their like by appending each input
partition's rows to files, as the threads happen to finish. So two computations give two orders.
Its other shuffles keep the order of the input partitions, and `in_fixed_order` adds that here.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import dask.array as da
from dask.array.utils import meta_from_array
from dask.system import CPU_COUNT
from dask.task_spec import Alias

from dmelm.engine.fusion import Graph, after, fused, tasks_of
from dmelm.errors import InputError

# How the names of the appending tasks begin, as the dashboard shows them.
APPEND = "shuffle-partition-"
INPUT = "input-of-"
# The same for each way of shuffling or joining: there is one such task for each input partition.
REORDERING = (
    APPEND,
    "group-taskshuffle",
    "shuffle-transfer",
    "hash-join-transfer",
    "broadcastjoin",
)
READING = "read_"
# The tasks of `dmelm.engine.partitions`, which gives all columns of a dataframe one plan.
PARTITIONS = "dataframe-partitions"


def in_fixed_order(array: da.Array) -> da.Array:
    """Return the same array, with the same order of rows every time that it is computed."""
    names = Counter(_task_names(array))
    shuffles = {
        name: count
        for name, count in names.items()
        if name.startswith(APPEND) and count > 1 and INPUT + name not in names
    }
    if not shuffles:
        return array
    # Asking for every key keeps each task under its name, so that X and y can share their tasks.
    graph = tasks_of(array, list(array.dask))
    for name, count in shuffles.items():
        _append_in_turn(graph, name, count)
    for name, count in shuffles.items():
        graph = _reading_little_ahead(graph, name, count)
    return da.Array(graph, array.name, array.chunks, meta=meta_from_array(array))


def check_same_order(arrays: Sequence[da.Array]) -> None:
    """Raise if the arrays come from a dataframe that dask may have shuffled differently for each.

    `to_dask_array` and `values` fix a plan that depends on the columns, and that cannot be undone.
    """
    if len(arrays) < 2:
        return
    plans = [plan for plan in map(_Plan.of, arrays) if plan.shuffles]
    if len({plan.shuffles for plan in plans}) < 2 or not any(plan.is_optimised for plan in plans):
        return
    # For files, the columns that are read decide the partitions and where a sort divides them.
    if (
        any(plan.reads_files for plan in plans)
        or len({plan.partition_counts for plan in plans}) > 1
        or len({plan.heights for plan in plans} - {None}) > 1
    ):
        raise InputError(
            "the inputs' rows must be in one order, but dask shuffles a dataframe anew "
            "for each array made from it; pass the dataframe's columns themselves, as in "
            "fit(frame[features], frame[target]), without to_dask_array() or .values"
        )


@dataclass(frozen=True)
class _Plan:
    """What an array's tasks show of how its rows were ordered. A rechunk hides the `heights`."""

    shuffles: frozenset[str]
    partition_counts: frozenset[int]
    heights: tuple[int, ...] | None
    reads_files: bool
    is_optimised: bool

    @classmethod
    def of(cls, array: da.Array) -> "_Plan":
        names = Counter(_task_names(array))
        shuffles = frozenset(name for name in names if name.startswith(REORDERING))
        return cls(
            shuffles,
            frozenset(names[name] for name in shuffles),
            None if any(name.startswith("rechunk") for name in names) else array.chunks[0],
            reads_files=any(READING in name for name in names),
            is_optimised=not any(name.startswith(PARTITIONS) for name in names),
        )


def _task_names(array: da.Array) -> Iterator[str]:
    """Yield the name of each task in the layers that list theirs, as a dataframe's do."""
    for layer in array.dask.layers.values():
        if layer.is_materialized():
            yield from (str(key[0] if isinstance(key, tuple) else key) for key in layer)


def _append_in_turn(graph: Graph, name: str, count: int) -> None:
    for place in range(count):
        append, key = graph[name, place], (INPUT + name, place)
        # The other input is the set of files, whose key has no partition number.
        [partition] = [used for used in append.dependencies if used[1:]]
        graph[key] = Alias(key, partition)
        append = append.substitute({partition: key})
        graph[name, place] = after(append, (name, place - 1)) if place else append


def _reading_little_ahead(graph: Graph, name: str, count: int) -> Graph:
    """Return the graph, such that at most a partition for each core waits to be appended."""
    graph = fused(graph, [(INPUT + name, place) for place in range(count)])
    for place in range(CPU_COUNT, count):
        graph[INPUT + name, place] = after(graph[INPUT + name, place], (name, place - CPU_COUNT))
    return graph
