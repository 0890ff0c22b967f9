"""Running a stage's tasks on the current cluster or on threads, and reporting their progress."""

import os
import sys
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import dask
from dask import threaded
from dask.delayed import Delayed, delayed
from dask.system import CPU_COUNT
from threadpoolctl import ThreadpoolController

from dmelm.engine.host import memory_limit
from dmelm.storage.work import Work

TASK_THREADS = "dmelm.task-threads"


@dataclass(frozen=True)
class StageProgress:
    """How far a stage has come. `reused` counts results found in the store."""

    stage: str
    done: int
    total: int
    reused: int
    seconds: float
    finished: bool = False


Watcher = Callable[[StageProgress], None]
_watchers: ContextVar[tuple[Watcher, ...]] = ContextVar("watchers", default=())


@contextmanager
def watching(watcher: Watcher) -> Iterator[None]:
    """Tell `watcher` of the progress of every stage that runs within the block."""
    token = _watchers.set((*_watchers.get(), watcher))
    try:
        yield
    finally:
        _watchers.reset(token)


class Progress:
    """Counts a stage's tasks, and tells the watchers."""

    def __init__(self, stage: str, total: int, reused: int = 0, done: int = 0) -> None:
        self._state = StageProgress(stage, done, total, reused, 0.0)
        self._started, self._watchers = time.perf_counter(), _watchers.get()
        self.advance(0)

    def advance(self, count: int = 1) -> None:
        seconds = time.perf_counter() - self._started
        self._state = replace(self._state, done=self._state.done + count, seconds=seconds)
        for watcher in self._watchers:
            watcher(self._state)

    def finish(self) -> None:
        self._state = replace(self._state, finished=True)
        self.advance(self._state.total - self._state.done)


def task(function: Callable[..., Any], *inputs: Any, **settings: Any) -> Delayed:
    """Return a call of `function` on lazy `inputs`. dask does not look inside `settings`."""
    call = partial(function, **settings)
    key = f"{task_name(call)}-{uuid.uuid4().hex}"
    lazy: Delayed = delayed(call, name=key, traverse=False)(*inputs, dask_key_name=key)
    return lazy


def task_name(function: Callable[..., Any]) -> str:
    """Return the name of the function's tasks on the dashboard."""
    return str(getattr(function, "func", function).__name__).strip("_")


def shared(value: Any) -> Delayed:
    """Return one copy of `value` in a graph, however many tasks use it."""
    return task(_given, value=value)


def _given(value: Any) -> Any:
    return value


class _OneBlasThread:
    """Limits BLAS to one thread while any caller is inside, since tasks fill the cores.

    The limit is process-wide, so callers are counted: the last one out restores it.
    """

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._lock = threading.Lock()
        self._callers = 0
        self._limit = ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if self._callers == 0:
                self._limit.enter_context(_thread_pools().limit(limits=1, user_api="blas"))
            self._callers += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._callers -= 1
            if self._callers == 0:
                self._limit.close()


@cache
def _thread_pools() -> Any:
    import scipy.linalg  # noqa: F401  The controller finds only the libraries loaded by now.

    return ThreadpoolController()


one_blas_thread = _OneBlasThread()


def current_client() -> Any:
    """Return the dask Client that computations go to, if there is one."""
    if "distributed" not in sys.modules:
        return None
    scheduler = dask.base.get_scheduler()
    owner = getattr(scheduler, "__self__", None)
    return owner if isinstance(owner, sys.modules["distributed"].Client) else None


def _reset_after_fork() -> None:
    """Forget the parent's thread pools and Client, whose threads a forked child does not have."""
    threaded.default_pool, threaded.pools_lock = None, threading.Lock()
    threaded.pools.clear()
    one_blas_thread.reset()
    if current_client() is not None:
        dask.config.set({"scheduler": "threads", "dataframe.shuffle.method": "disk"})


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_after_fork)


@dataclass(frozen=True)
class Capacity:
    """The smallest worker's bytes of memory and its threads, and the threads of all workers."""

    memory: float
    threads: int = 1
    all_threads: int = 1


@dataclass(frozen=True)
class Runner:
    """Runs stages on the current Client, or on threads if there is none or `in_process` is set.

    `planned` is the capacity that a fit was planned for. It sizes the model, never the scheduling.
    """

    in_process: bool = False
    one_thread_each: bool = True
    planned: Capacity | None = None

    def on_all_cores(self) -> "Runner":
        """Return a runner that lets BLAS use every core, for a stage that is one large solve."""
        return replace(self, one_thread_each=False)

    def persist_stage(self, stage: str, work: Sequence[Work]) -> list[Work]:
        """Compute the work as a stage with progress, and leave the results where they are."""
        n_reused = sum(item.reused for item in work)
        values = self._stage(stage, [item.value for item in work], n_reused)
        return [replace(item, value=value) for item, value in zip(work, values, strict=True)]

    def persist_pass(self, stage: str, work: Work) -> Work:
        """Persist the result of a pass. Only a reused one reports progress here."""
        if work.reused:
            return self.persist_stage(stage, [work])[0]
        return replace(work, value=self.persist(work.value))

    def persist(self, value: Delayed) -> Delayed:
        """Compute a task without reporting progress, and leave its result where it is."""
        return self._persist([value], lambda: None)[0]

    def compute(self, stage: str, tasks: Sequence[Delayed]) -> list[Any]:
        """Compute the tasks as a stage with progress, and return their results."""
        return self.fetch(*self._stage(stage, tasks, reused=0))

    @property
    def client(self) -> Any:
        return None if self.in_process else current_client()

    def n_threads(self) -> int:
        """Return how many tasks can run at once, or 1 while a cluster has no worker."""
        if (client := self.client) is not None:
            return max(int(sum(client.nthreads().values())), 1)
        if not self.in_process and dask.base.get_scheduler() is dask.get:
            return 1
        return int(dask.config.get("num_workers", None) or CPU_COUNT)

    def blas_limit(self) -> AbstractContextManager[None]:
        """Return the context in which this runner's tasks run in this process."""
        return one_blas_thread if self.one_thread_each else nullcontext()

    def capacity(self) -> Capacity:
        """Return the planned capacity, or else that of the workers."""
        return self.planned or self.measured_capacity()

    def measured_capacity(self) -> Capacity:
        """Return the capacity of the workers, once there is one."""
        if (client := self.client) is None:
            return Capacity(memory_limit(), self.n_threads(), self.n_threads())
        while not (workers := client.scheduler_info(n_workers=-1)["workers"]):
            # An adaptive cluster starts workers for tasks, and none for a client that only waits.
            client.submit(int, pure=False).result()
        sizes = [
            (worker["memory_limit"] or _host_memory(client, address), worker["nthreads"])
            for address, worker in workers.items()
        ]
        memory, threads = min(sizes, key=lambda size: size[0] / size[1])
        return Capacity(memory, threads, sum(count for _, count in sizes))

    def fetch(self, *tasks: Delayed) -> list[Any]:
        """Return the results of quick tasks, without reporting progress."""
        with one_blas_thread:
            return list(dask.compute(*tasks, scheduler=self._scheduler))

    @property
    def _scheduler(self) -> Callable[..., Any] | None:
        # Given a scheduler's name, dask would import distributed to look for a client.
        return threaded.get if self.in_process else None

    def _persist(self, tasks: Sequence[Delayed], advance: Callable[[], None]) -> list[Delayed]:
        with self.blas_limit():
            if (client := self.client) is not None:
                return _persist_on_cluster(client, tasks, advance)
            counted = {item.key for item in tasks}
            # Passed callbacks, unlike registered ones, do not leak into other threads' runs.
            hook = (None, None, None, lambda key, *_: advance() if key in counted else None, None)
            return list(dask.persist(*tasks, scheduler=self._scheduler, callbacks=[hook]))

    def _stage(self, stage: str, tasks: Sequence[Delayed], reused: int) -> list[Delayed]:
        progress = Progress(stage, len(tasks), reused)
        results = self._persist(tasks, progress.advance)
        progress.finish()
        return results


def task_threads() -> int:
    """Return how many threads one long task may use, when called from within that task.

    On a cluster that is its worker's threads, unless dask's configuration sets `TASK_THREADS`.
    """
    if configured := dask.config.get(TASK_THREADS, None):
        return int(configured)
    if "distributed" in sys.modules:
        with suppress(ValueError):
            return int(sys.modules["distributed"].get_worker().state.nthreads)
    return Runner(in_process=current_client() is not None).n_threads()


def _host_memory(client: Any, worker: str) -> float:
    """Return the memory of the host or container of a worker that has no memory limit."""
    from distributed.system import memory_limit as ask

    answer = client.run(ask, workers=[worker], on_error="ignore")
    return float(answer.get(worker, "inf"))


def _persist_on_cluster(
    client: Any, tasks: Sequence[Delayed], advance: Callable[[], None]
) -> list[Delayed]:
    from distributed import as_completed, futures_of

    persisted = client.persist(list(tasks))
    futures = futures_of(persisted)
    try:
        for future in as_completed(futures, loop=client.loop):
            if future.status != "finished":
                future.result()
            advance()
    except BaseException:
        # A traceback would keep the futures, and so keep their tasks running.
        for future in futures:
            future.release()
        raise
    return list(persisted)
