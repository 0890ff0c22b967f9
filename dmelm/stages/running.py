"""Running a stage's tasks on the current cluster or on threads, and reporting their progress."""

import math
import sys
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import dask
import psutil
from dask.delayed import Delayed, delayed
from threadpoolctl import ThreadpoolController

from dmelm.storage.work import Work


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


def task(function: Callable[..., Any], *inputs: Any, **settings: Any) -> Delayed:
    """A call of `function` on lazy `inputs`. dask does not look inside `settings`."""
    call = partial(function, **settings)
    key = f"{task_name(call)}-{uuid.uuid4().hex}"
    lazy: Delayed = delayed(call, name=key, traverse=False)(*inputs, dask_key_name=key)
    return lazy


def task_name(function: Callable[..., Any]) -> str:
    """What the dashboard calls the function's tasks."""
    return str(getattr(function, "func", function).__name__).strip("_")


def shared(value: Any) -> Delayed:
    """One copy of `value` in a graph, however many tasks use it."""
    return task(_given, value=value)


def _given(value: Any) -> Any:
    return value


class _OneBlasThread:
    """Limits BLAS to one thread while any caller is inside, since tasks fill the cores.

    The limit is process-wide, so callers are counted: the last one out restores it.
    """

    def __init__(self) -> None:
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
    """The dask Client that computations go to, if there is one."""
    if "distributed" not in sys.modules:
        return None
    scheduler = dask.base.get_scheduler()
    owner = getattr(scheduler, "__self__", None)
    return owner if isinstance(owner, sys.modules["distributed"].Client) else None


@dataclass(frozen=True)
class Runner:
    """Runs stages on the current Client, or on threads if there is none or `in_process` is set."""

    in_process: bool = False
    one_thread_each: bool = True

    def on_all_cores(self) -> "Runner":
        """For a stage that is one large solve, which BLAS should spread over the cores."""
        return replace(self, one_thread_each=False)

    def finish(self, stage: str, work: Sequence[Work], steps: Sequence[Delayed] = ()) -> list[Work]:
        """Compute the work and leave the results where they are, for later stages to use."""
        reused = sum(item.reused for item in work)
        values = self._persist(stage, [item.value for item in work], steps, reused)
        return [replace(item, value=value) for item, value in zip(work, values, strict=True)]

    def compute(
        self, stage: str, tasks: Sequence[Delayed], steps: Sequence[Delayed] = ()
    ) -> list[Any]:
        """The tasks' results. Progress counts `steps`, which lead to them, or else the tasks."""
        return self.fetch(*self._persist(stage, tasks, steps, reused=0))

    def task_memory(self) -> float:
        """The bytes that one task can count on: the least worker's limit, or this machine's."""
        client = None if self.in_process else current_client()
        if client is None:
            return float(psutil.virtual_memory().total)
        workers = client.scheduler_info(n_workers=-1)["workers"].values()
        return float(min((own["memory_limit"] or math.inf for own in workers), default=math.inf))

    def fetch(self, *tasks: Delayed) -> list[Any]:
        """The results of quick tasks that are no stage of their own."""
        with one_blas_thread:
            return list(dask.compute(*tasks, scheduler=self._scheduler))

    @property
    def _scheduler(self) -> str | None:
        return "threads" if self.in_process else None

    def _persist(
        self, stage: str, tasks: Sequence[Delayed], steps: Sequence[Delayed], reused: int
    ) -> list[Delayed]:
        started = time.perf_counter()
        watchers = _watchers.get()
        counted = {item.key for item in (*steps, *tasks)}
        done = 0

        def report(advance: int = 1, finished: bool = False) -> None:
            nonlocal done
            done += advance
            seconds = time.perf_counter() - started
            for watcher in watchers:
                watcher(StageProgress(stage, done, len(counted), reused, seconds, finished))

        report(0)
        client = None if self.in_process else current_client()
        with one_blas_thread if self.one_thread_each else nullcontext():
            if client is None:
                results = self._persist_locally(tasks, lambda key: report(key in counted))
            else:
                results = _persist_on_cluster(client, tasks, steps, report)
        report(len(counted) - done, finished=True)
        return results

    def _persist_locally(
        self, tasks: Sequence[Delayed], after_task: Callable[[Any], None]
    ) -> list[Delayed]:
        # Callbacks that are passed, unlike registered ones, do not leak into other threads' runs.
        callbacks = [(None, None, None, lambda key, *_: after_task(key), None)]
        return list(dask.persist(*tasks, scheduler=self._scheduler, callbacks=callbacks))


def _persist_on_cluster(
    client: Any, tasks: Sequence[Delayed], steps: Sequence[Delayed], advance: Callable[[], None]
) -> list[Delayed]:
    from distributed import as_completed, futures_of

    # Holding a step's own future would pin its result in memory; a marker of it is free.
    persisted = client.persist([*tasks, *(task(_mark, step) for step in steps)])
    futures = futures_of(persisted)
    try:
        for future in as_completed(futures, loop=client.loop):
            if future.status != "finished":
                future.result()
            advance()
    except Exception:
        client.cancel(futures)
        raise
    return list(persisted[: len(tasks)])


def _mark(_: object) -> None:
    return None
