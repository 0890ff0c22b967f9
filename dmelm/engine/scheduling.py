"""Handing the graph of a pass to dask, on a cluster or on threads, and following its progress."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

from dask import threaded
from dask.delayed import Delayed
from dask.task_spec import DataNode
from dask.typing import Key

from dmelm.engine.fusion import Graph, culled
from dmelm.engine.running import Progress, Runner


def fetch_runs(
    runner: Runner, graph: Graph, runs: Mapping[Key, int], progress: Progress
) -> list[Any]:
    """Return the result of each run, in this process. `runs` gives each one's number of blocks."""
    if (client := runner.client) is None:
        return _on_threads(runner, graph, list(runs), runs, progress)
    results: dict[Key, Any] = {}
    with _submitted(client, graph, list(runs)) as futures:
        for finished in _as_finished(client, futures, runs, progress):
            keys = [future.key for future in finished]
            results.update(zip(keys, client.gather(finished), strict=True))
    return [results[key] for key in runs]


def persist_total(
    runner: Runner, graph: Graph, runs: Mapping[Key, int], total: Key, progress: Progress
) -> Delayed:
    """Compute the key `total`, and return it as a finished value that stays where it is."""
    if (client := runner.client) is None:
        [result] = _on_threads(runner, graph, [total], runs, progress)
        return Delayed(total, {total: DataNode(total, result)})
    from distributed import Future

    with _submitted(client, graph, [*runs, total]) as futures:
        for _ in _as_finished(client, futures[:-1], runs, progress):
            pass
        futures[-1].exception()
        _raise_if_failed(futures[-1])
        return Delayed(total, {total: Future(total, client)})


def _on_threads(
    runner: Runner, graph: Graph, keys: list[Key], runs: Mapping[Key, int], progress: Progress
) -> list[Any]:
    def count(key: Key, *_: Any) -> None:
        if key in runs:
            progress.advance(runs[key])

    graph = culled(graph, keys)
    for key in {used for task in graph.values() for used in task.dependencies} - graph.keys():
        raise ValueError(f"the input's {key} lies on a cluster; make its Client the current one")
    # dask's own pool cannot be waited for, and a failed pass must not write on behind its caller.
    pool = ThreadPoolExecutor(runner.n_threads(), "dmelm")
    with runner.blas_limit():
        try:
            hooks = [(None, None, None, count, None)]
            return list(threaded.get(graph, keys, pool=pool, callbacks=hooks))
        except Exception:
            pool.shutdown(wait=True)
            raise
        finally:
            pool.shutdown(wait=False)


@contextmanager
def _submitted(client: Any, graph: Graph, keys: list[Key]) -> Iterator[list[Any]]:
    """Yield the keys' futures. Releasing them at the end cancels whatever is unfinished."""
    futures = client.get(culled(graph, keys), keys, sync=False)
    try:
        yield futures
    finally:
        for future in futures:
            future.release()


def _as_finished(
    client: Any, futures: Sequence[Any], runs: Mapping[Key, int], progress: Progress
) -> Iterator[list[Any]]:
    """Yield the runs' futures as they finish, and then let dask free their results."""
    from distributed import as_completed

    for finished in as_completed(futures, loop=client.loop).batches():
        for future in finished:
            _raise_if_failed(future)
        yield finished
        for future in finished:
            future.release()
            progress.advance(runs[future.key])


def _raise_if_failed(future: Any) -> None:
    # A result that was lost with its worker is no failure: dask makes it again.
    if future.status in ("error", "cancelled"):
        future.result()
