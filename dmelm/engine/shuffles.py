"""One row order for the results of a dask dataframe's shuffle on disk.

Without a Client, dask runs `merge`, `shuffle`, `set_index` and their like by appending each input
partition's rows to files, as the threads happen to finish. So two computations give two orders.
Its other shuffles keep the order of the input partitions, and here the appends are made to.
"""

from collections import Counter
from collections.abc import Iterator

import dask.array as da
from dask.array.utils import meta_from_array
from dask.system import CPU_COUNT
from dask.task_spec import Alias

from dmelm.engine.fusion import Graph, after, culled, fused, tasks_of

# How the names of the appending tasks begin, as the dashboard shows them.
APPEND = "shuffle-partition-"
INPUT = "input-of-"


def in_fixed_order(array: da.Array) -> da.Array:
    """Return the same array, with the same order of rows every time that it is computed."""
    names = Counter(task_names(array))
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
    graph = culled(graph, [key for key in graph if key[0] == array.name])
    return da.Array(graph, array.name, array.chunks, meta=meta_from_array(array))


def task_names(array: da.Array) -> Iterator[str]:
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
