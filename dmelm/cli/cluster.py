"""Starting a LocalCluster or SLURM jobs, or joining a running cluster."""

import logging
import warnings
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import dask
import psutil
from dask import threaded
from dask.system import CPU_COUNT
from dask.utils import parse_bytes

from dmelm.cli.messages import say
from dmelm.cli.stopping import spawning
from dmelm.cli.watchdog import watching_for_workers
from dmelm.engine.host import memory_limit
from dmelm.engine.running import TASK_THREADS, Capacity, Runner
from dmelm.errors import InputError, WorkerError, optional_library
from dmelm.jobs.settings import Cluster

CONNECT_SECONDS = 15
# By default, a machine gets no more workers than can have this much memory each.
USUAL_WORKER_BYTES = 1_000_000_000
LOOPBACK = "127.0.0.1"
# Without this the dashboard listens on every interface, whatever the host is.
DASHBOARD = f"{LOOPBACK}:0"
# dask makes glibc return every freed array to the system, and small ones are cheaper to keep.
ALLOCATOR = {
    "MALLOC_TRIM_THRESHOLD_": 2**26,
    "MALLOC_MMAP_THRESHOLD_": 2**24,
    "MALLOC_ARENA_MAX": 2,
}
# dask watches itself many times a second, which takes a twentieth of a core in each process.
LESS_MONITORING = {
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.system-monitor.interval": "5s",
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.client.scheduler-info-interval": "10s",
    "distributed.deploy.cluster-repr-interval": "10s",
    "distributed.scheduler.active-memory-manager.interval": "10s",
    "distributed.worker.memory.monitor-interval": "500ms",
    "distributed.worker.profile.enabled": False,
}
# Up to these many values, starting worker processes takes longer than they save over threads.
# Parsing and encoding a table often hold the GIL, and arithmetic on arrays seldom does.
MAX_SMALL_TABLE_VALUES, MAX_SMALL_ARRAY_VALUES = 2**24, 2**28
LOCAL_ADVICE = "check the memory limit and dask's configuration, or use threads with --workers 0"


def sized_for(cluster: Cluster, table_values: int, array_values: int) -> Cluster:
    """Return the settings, with no workers if they ask for no cluster and the inputs are small."""
    is_default = cluster.model_dump() == Cluster(worker_wait=cluster.worker_wait).model_dump()
    is_small = table_values <= MAX_SMALL_TABLE_VALUES and array_values <= MAX_SMALL_ARRAY_VALUES
    return cluster.changed(workers=0) if is_default and is_small else cluster


def known_capacity(cluster: Cluster) -> Capacity | None:
    """Return the workers' memory and threads, or None if only a running scheduler can say."""
    if cluster.is_remote:
        return None
    if cluster.slurm:
        return Capacity(_bytes("memory", cluster.slurm.memory), cluster.slurm.cores)
    if cluster.workers == 0:
        return Runner(in_process=True).capacity()
    memory = memory_limit()
    limit = _bytes("--memory-limit", cluster.memory_limit) if cluster.memory_limit else None
    workers = cluster.workers or min(CPU_COUNT, max(memory // (limit or USUAL_WORKER_BYTES), 1))
    return Capacity(limit or memory // workers, 1, workers)


@contextmanager
def connected(cluster: Cluster) -> Iterator[Any]:
    """Make the cluster that the settings ask for the current one. With no workers, yield None."""
    if cluster.workers == 0:
        # With no scheduler set, dask would import distributed only to look for a client.
        with dask.config.set(scheduler=dask.config.get("scheduler", None) or threaded.get):
            yield None
        return
    with ExitStack() as stack:
        stack.enter_context(_quietly())
        stack.enter_context(dask.config.set(LESS_MONITORING))
        queue = None
        if cluster.is_remote:
            client = stack.enter_context(_joined(cluster))
            advice = "start workers for it"
        elif cluster.slurm:
            optional_library("dask_jobqueue", "slurm", "a slurm section")
            from dmelm.cli.slurm import slurm_cluster

            started, queue = stack.enter_context(slurm_cluster(cluster.slurm, DASHBOARD))
            client = stack.enter_context(started.get_client())
            advice = "no worker job is known to be queued; see squeue and the files slurm-*.out"
        else:
            client = stack.enter_context(stack.enter_context(_local(cluster)).get_client())
            advice = f"the local workers keep dying; {LOCAL_ADVICE}"
        stack.enter_context(_explaining_losses(client))
        stack.enter_context(watching_for_workers(client, cluster.worker_wait, advice, queue))
        stack.enter_context(_reporting_lost_workers(client))
        if not client.nthreads():
            say("waiting for a worker")
        yield client


@contextmanager
def _quietly() -> Iterator[None]:
    """Mute every log but dmelm's: dask logs each mishap that it recovers from, with a traceback."""
    import distributed  # noqa: F401  (It installs its handlers on import.)

    with ExitStack() as stack, warnings.catch_warnings():
        # With no handler at all, Python would print a library's warnings itself.
        logging.root.addHandler(sink := logging.NullHandler())
        stack.callback(logging.root.removeHandler, sink)
        only_dmelm = logging.Filter("dmelm")
        for logger in [logging.root, *logging.root.manager.loggerDict.values()]:
            for handler in getattr(logger, "handlers", ()):
                handler.addFilter(only_dmelm)
                stack.callback(handler.removeFilter, only_dmelm)
        # A model goes to the workers in the graph, which dask remarks on past 10 MB.
        warnings.filterwarnings("ignore", "Sending large graph")
        yield


@contextmanager
def _explaining_losses(client: Any) -> Iterator[None]:
    """Turn dask's errors for a lost scheduler or a fatal task into ones that name the cause."""
    from distributed import KilledWorker
    from distributed.comm import CommClosedError

    address = client.scheduler.address
    try:
        yield
    # The scheduler may drop a client that cancels its futures, as the watchdog does.
    except WorkerError:
        raise
    except KilledWorker as error:
        raise MemoryError(
            f"task {error.task} killed every worker that ran it, most likely for lack of memory"
        ) from error
    except Exception as error:
        is_running, reason = client.status == "running", getattr(error, "reason", None)
        if is_running and not isinstance(error, CommClosedError | CancelledError):
            raise
        if is_running and reason not in (None, "scheduler-connection-lost"):
            raise ConnectionError(
                f"the scheduler at {address} cancelled a task: {reason}"
            ) from error
        raise ConnectionError(f"the scheduler at {address} was lost") from error


@contextmanager
def _reporting_lost_workers(client: Any) -> Iterator[None]:
    """Report each lost worker, since waiting for a new one would look like a hang."""

    def tell(event: tuple[float, dict[str, Any]]) -> None:
        news = event[1]
        if news.get("action") == "remove-worker" and not news["expected"]:
            say(f"worker {news['worker']} was lost; its tasks wait for another")

    client.subscribe_topic("all", tell)
    try:
        yield
    finally:
        if client.status == "running":
            client.unsubscribe_topic("all")


def _joined(cluster: Cluster) -> Any:
    from distributed import Client

    from dmelm.cli.tls import TolerantSecurity

    for path in (cluster.scheduler_file, cluster.tls_ca, cluster.tls_cert, cluster.tls_key):
        if path and not Path(path).is_file():
            raise InputError(f"{path} does not exist")
    try:
        security = cluster.tls_ca and TolerantSecurity(
            require_encryption=True,
            tls_ca_file=cluster.tls_ca,
            tls_client_cert=cluster.tls_cert,
            tls_client_key=cluster.tls_key,
        )
        return Client(
            cluster.scheduler,
            scheduler_file=cluster.scheduler_file,
            security=security,
            timeout=CONNECT_SECONDS,
        )
    except (OSError, ValueError, RuntimeError, TypeError) as error:
        place = cluster.scheduler or cluster.scheduler_file
        raise InputError(
            f"cannot join the scheduler at {place} ({error}); check that it runs, and for a "
            "tls:// address that --tls-ca, --tls-cert and --tls-key are those of its cluster"
        ) from error


@contextmanager
def _local(cluster: Cluster) -> Iterator[Any]:
    from distributed import LocalCluster

    capacity = known_capacity(cluster)
    assert capacity is not None
    environment = dask.config.get("distributed.nanny.pre-spawn-environ") | ALLOCATOR
    settings = {
        "distributed.nanny.pre-spawn-environ": environment,
        # Otherwise a worker that is restarting 15 s after a death is given up for good.
        "distributed.deploy.lost-worker-timeout": "1d",
        # The workers share this machine, and while one lays out a map the others mostly wait.
        TASK_THREADS: min(capacity.all_threads, CPU_COUNT),
    }
    with dask.config.set(settings), ExitStack() as stack:
        with spawning():
            try:
                running = LocalCluster(
                    n_workers=capacity.all_threads,
                    threads_per_worker=1,
                    memory_limit=capacity.memory,
                    host=LOOPBACK,
                    dashboard_address=DASHBOARD,
                    silence_logs=logging.CRITICAL,
                    death_timeout=cluster.worker_wait,
                )
            # dask fails an assertion when it ends a worker that hangs while starting.
            except (RuntimeError, TimeoutError, AssertionError) as error:
                raise WorkerError(
                    f"the local workers did not start ({_first_cause(error)}); if they are only "
                    f"slow, raise --worker-wait; otherwise {LOCAL_ADVICE}"
                ) from error
            stack.enter_context(running)
            stack.push(lambda failure, *_: _end_workers(running) if failure else None)
        yield running


def _first_cause(error: BaseException) -> str:
    while (earlier := error.__cause__ or error.__context__) and str(earlier):
        error = earlier
    return f"{type(error).__name__}: {error}"


def _end_workers(running: Any) -> None:
    """Kill the workers, so as not to wait for busy ones. Unfinished work is never stored."""
    for nanny in running.workers.values():
        # Otherwise the nanny would start another worker.
        nanny.close_gracefully()
        if nanny.pid:
            with suppress(psutil.NoSuchProcess):
                psutil.Process(nanny.pid).kill()


def _bytes(name: str, text: str) -> int:
    try:
        return parse_bytes(text)
    except ValueError:
        raise InputError(f"{name} {text!r} is not a valid size; write one such as 1GB") from None
