"""Starting single tasks on threads or on a cluster, through one small interface."""

import math
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from functools import partial
from operator import itemgetter
from typing import Any, Protocol
from weakref import WeakValueDictionary

from dask.delayed import Delayed
from dask.task_spec import DataNode
from dask.typing import Key

from dmelm.engine.running import Runner, one_blas_thread

# How soon a worker that joins is given work.
CENSUS_SECONDS = 2.0
# What a task costs on a thread and on a cluster, and how fast a result moves between workers.
THREAD_SECONDS, TASK_SECONDS, BYTES_PER_SECOND = 0.0005, 0.01, 250e6
TOPIC = "dmelm-runs"


class Pace:
    """The seconds that a block takes, as the workers time it.

    The driver's own clock would count a busy scheduler's delays, and answer them with more tasks.
    """

    def __init__(self) -> None:
        self.block_seconds, self._seconds, self._n_blocks = math.inf, 0.0, 0

    def note(self, n_blocks: int, seconds: float) -> None:
        self._seconds, self._n_blocks = self._seconds + seconds, self._n_blocks + n_blocks
        # Compiling and filling caches inflate the mean, so a quicker latest run overrides it.
        self.block_seconds = max(min(self._seconds / self._n_blocks, seconds / n_blocks), 1e-6)


# A client has one handler for a topic, and may run several passes at once.
_paces = WeakValueDictionary[str, Pace]()


class Pool(Protocol):
    """Its futures have `done`, `result` and `add_done_callback`, and may be inputs of tasks."""

    is_remote: bool
    pace: Pace

    @property
    def note(self) -> Callable[[int, float], None]:
        """A function for tasks to tell `pace` of their blocks and seconds."""

    @property
    def heed(self) -> Callable[[], None]:
        """A function for long tasks to call now and then. It ends one that is no longer wanted."""

    def threads(self) -> Mapping[str | None, int]:
        """Return each worker's number of threads."""

    def overhead(self, result_bytes: int = 0) -> float:
        """Return the seconds that it costs to start a task, and to move its result."""

    def start(
        self, name: str, function: Callable[..., Any], *inputs: Any, worker: str | None = None
    ) -> Any:
        """Return the future of `function` on the results of `inputs`, best run on `worker`."""

    def compute(self, graph: dict[Key, Any], keys: list[Any], known: dict[Key, Any]) -> Any:
        """Return the futures of `keys`, by key. `known` has those that the graph starts from."""

    def persisted(self, key: Key) -> Any:
        """Return the future of a result that the workers hold already."""

    def check(self, future: Any) -> None:
        """Raise the error of a future that is done, if it has one."""

    def fetch(self, futures: list[Any]) -> list[Any]:
        """Return the results, in this process."""

    def settled(self, future: Any) -> Delayed:
        """Wait for the result, and return it as it lies."""


@contextmanager
def pool_of(runner: Runner) -> Iterator[Pool]:
    """Yield the runner's pool. Tasks that are unfinished when the block ends are stopped."""
    client = runner.client
    pool = _Threads(runner) if client is None else _Cluster(client)
    with one_blas_thread if runner.one_thread_each else nullcontext():
        try:
            yield pool
        except BaseException as error:
            pool.stop(waiting=isinstance(error, Exception))
            raise
    pool.stop(waiting=True)


class _Threads:
    is_remote = False

    def __init__(self, runner: Runner) -> None:
        self._get, self._count = runner.local_scheduler(), runner.measured_capacity().all_threads
        self._executor, self._stopped = ThreadPoolExecutor(self._count, "dmelm"), threading.Event()
        self.pace = Pace()
        self.note = self.pace.note

    def heed(self) -> None:
        if self._stopped.is_set():
            raise CancelledError

    def threads(self) -> Mapping[str | None, int]:
        return {None: self._count}

    def overhead(self, result_bytes: int = 0) -> float:
        return THREAD_SECONDS

    def start(
        self, name: str, function: Callable[..., Any], *inputs: Any, worker: str | None = None
    ) -> Any:
        future, awaited = Future[Any](), list(inputs)

        def run() -> None:
            try:
                self.heed()
                future.set_result(function(*(own.result() for own in awaited)))
            except BaseException as error:
                future.set_exception(error)
            # The inputs refer to this function, and a cycle would keep their results in memory.
            awaited.clear()

        _when_done(awaited, lambda: self._stopped.is_set() or self._executor.submit(run))
        return future

    def compute(self, graph: dict[Key, Any], keys: list[Any], known: dict[Key, Any]) -> Any:
        def get(*values: Any) -> Any:
            data = {key: DataNode(key, own) for key, own in zip(known, values, strict=True)}
            return self._get(graph | data, keys)

        results = self.start("get", get, *known.values())
        return {key: self.start("pick", itemgetter(at), results) for at, key in enumerate(keys)}

    def persisted(self, key: Key) -> Any:
        raise ValueError(f"the input's {key} lies on a cluster; make its Client the current one")

    def check(self, future: Any) -> None:
        future.result()

    def fetch(self, futures: list[Any]) -> list[Any]:
        return [future.result() for future in futures]

    def settled(self, future: Any) -> Delayed:
        key = f"total-{uuid.uuid4().hex}"
        return Delayed(key, {key: DataNode(key, future.result())})

    def stop(self, waiting: bool) -> None:
        self._stopped.set()
        self._executor.shutdown(waiting)


def _when_done(futures: list[Any], action: Callable[[], object], _latest: object = None) -> None:
    """Call `action` once all are done. A thread that waited for them would idle meanwhile."""
    if pending := [future for future in futures if not future.done()]:
        pending[0].add_done_callback(partial(_when_done, pending[1:], action))
    else:
        action()


class _Cluster:
    is_remote = True

    def __init__(self, client: Any) -> None:
        self._client, self._started = client, set[Any]()
        self._threads, self._counted_at = dict[str | None, int](), -CENSUS_SECONDS
        name = uuid.uuid4().hex
        self.pace = _paces[name] = Pace()
        self.note = partial(_send_timing, name)
        client.subscribe_topic(TOPIC, _receive_timing)

    @property
    def heed(self) -> Callable[[], None]:
        return _end_if_cancelled

    def threads(self) -> Mapping[str | None, int]:
        if not self._threads or time.monotonic() - self._counted_at > CENSUS_SECONDS:
            self._threads, self._counted_at = self._client.nthreads(), time.monotonic()
        # An adaptive cluster starts workers only for tasks that wait.
        return self._threads or {None: 1}

    def overhead(self, result_bytes: int = 0) -> float:
        return TASK_SECONDS + result_bytes / BYTES_PER_SECOND

    def start(
        self, name: str, function: Callable[..., Any], *inputs: Any, worker: str | None = None
    ) -> Any:
        # Left to itself, dask would queue all runs on the worker that has the shared values.
        place = {"workers": [worker], "allow_other_workers": True} if worker else {"priority": 1}
        future = self._client.submit(function, *inputs, key=f"{name}-{uuid.uuid4().hex}", **place)
        self._started.add(future)
        future.add_done_callback(self._started.discard)
        return future

    def compute(self, graph: dict[Key, Any], keys: list[Any], known: dict[Key, Any]) -> Any:
        return dict(zip(keys, self._client.get(graph, keys, sync=False), strict=True))

    def persisted(self, key: Key) -> Any:
        from distributed import Future

        return Future(key, self._client)

    def check(self, future: Any) -> None:
        # A lost result is being made again.
        if future.status in ("error", "cancelled"):
            future.result()

    def fetch(self, futures: list[Any]) -> list[Any]:
        return list(self._client.gather(futures))

    def settled(self, future: Any) -> Delayed:
        future.exception()
        self.check(future)
        return Delayed(future.key, {future.key: future})

    def stop(self, waiting: bool) -> None:
        pending = [future for future in list(self._started) if not future.done()]
        if waiting and pending and self._client.status == "running":
            self._client.cancel(pending)


def _send_timing(*timing: object) -> None:
    from distributed import get_worker

    get_worker().log_event(TOPIC, timing)


def _receive_timing(event: tuple[float, tuple[str, int, float]]) -> None:
    name, n_blocks, seconds = event[1]
    if pace := _paces.get(name):
        pace.note(n_blocks, seconds)


def _end_if_cancelled() -> None:
    from distributed import Reschedule, get_worker

    worker = get_worker()
    if worker.state.tasks[worker.get_current_task()].state == "cancelled":
        # Should the task be wanted again after all, it starts anew.
        raise Reschedule
