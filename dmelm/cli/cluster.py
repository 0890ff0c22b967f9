"""Starting a LocalCluster, or joining a running one."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dmelm.errors import InputError

CONNECT_SECONDS = 15
# What a worker takes for its libraries alone, with a little room to work.
MIN_WORKER_BYTES = 300_000_000
USUAL_WORKER_BYTES = 1_000_000_000
LOOPBACK = "127.0.0.1"


@dataclass(frozen=True)
class ClusterSettings:
    workers: int | None = None
    memory_limit: str | None = None
    scheduler: str | None = None
    scheduler_file: Path | None = None

    def __post_init__(self) -> None:
        if self.scheduler and self.scheduler_file:
            raise InputError("give --scheduler or --scheduler-file, not both")
        if self.is_remote and (self.workers is not None or self.memory_limit):
            raise InputError("--workers and --memory-limit size a local cluster, not a running one")
        if self.workers == 0 and self.memory_limit:
            raise InputError("--memory-limit needs workers, and --workers 0 starts none")
        if self.scheduler_file and not self.scheduler_file.is_file():
            raise InputError(f"the scheduler file {self.scheduler_file} does not exist")

    @property
    def is_remote(self) -> bool:
        return bool(self.scheduler or self.scheduler_file)


@contextmanager
def connected(settings: ClusterSettings) -> Iterator[Any]:
    """Make the cluster that `settings` ask for the current one. With no workers, yield None."""
    if settings.workers == 0:
        yield None
    elif settings.is_remote:
        with _joined(settings) as client:
            yield client
    else:
        with _local_cluster(settings) as cluster, cluster.get_client() as client:
            yield client


@contextmanager
def explaining_lost_workers() -> Iterator[None]:
    from distributed import KilledWorker

    try:
        with warnings.catch_warnings():
            # A model goes to the workers once, in the graph, which dask remarks on past 10 MB.
            warnings.filterwarnings("ignore", "Sending large graph")
            yield
    except KilledWorker as error:
        raise MemoryError(
            f"task {error.task} killed every worker that ran it, most likely for lack of memory; "
            "give the workers more, and the same command again resumes"
        ) from error


def _joined(settings: ClusterSettings) -> Any:
    from distributed import Client

    try:
        return Client(
            settings.scheduler, scheduler_file=settings.scheduler_file, timeout=CONNECT_SECONDS
        )
    except (OSError, ValueError) as error:
        place = settings.scheduler or settings.scheduler_file
        raise InputError(f"cannot reach the scheduler at {place}: {error}") from error


def _local_cluster(settings: ClusterSettings) -> Any:
    import dask
    from dask.system import CPU_COUNT
    from distributed import LocalCluster
    from distributed.system import MEMORY_LIMIT

    limit = _worker_bytes(settings.memory_limit) if settings.memory_limit else None
    fitting = max(MEMORY_LIMIT // (limit or USUAL_WORKER_BYTES), 1)
    workers = settings.workers or min(CPU_COUNT, fitting)
    with dask.config.set({"distributed.nanny.pre-spawn-environ": _worker_environment()}):
        return LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            memory_limit=limit or MEMORY_LIMIT // workers,
            host=LOOPBACK,
            # Without this the dashboard listens on every interface, whatever the host is.
            dashboard_address=f"{LOOPBACK}:0",
            silence_logs=logging.CRITICAL,
        )


def _worker_environment() -> dict[str, Any]:
    """dask has glibc return every freed array to the system; tile-sized ones are worth keeping."""
    import dask

    usual: dict[str, Any] = dask.config.get("distributed.nanny.pre-spawn-environ")
    return usual | {"MALLOC_TRIM_THRESHOLD_": 2**26, "MALLOC_MMAP_THRESHOLD_": 2**24}


def _worker_bytes(text: str) -> int:
    from dask.utils import parse_bytes

    try:
        limit = parse_bytes(text)
    except ValueError:
        raise InputError(f"--memory-limit {text} is no size; write one such as 1GB") from None
    if limit < MIN_WORKER_BYTES:
        raise InputError(f"--memory-limit {text} is too little for a worker; use at least 300MB")
    return limit
