"""Ending a run whose cluster has no worker and will get none. dask alone would wait for ever."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, Protocol

from dmelm.errors import WorkerError

POLL_SECONDS = 1.0


class JobQueue(Protocol):
    """A batch system that starts the workers."""

    def note_worker(self) -> None:
        """Take note that a worker is connected now."""

    def expects_worker(self) -> bool:
        """Return whether a job is queued or starting. Raise `WorkerError` if they have failed."""


@contextmanager
def watching_for_workers(
    client: Any, seconds: float, advice: str, queue: JobQueue | None = None
) -> Iterator[None]:
    """Raise `WorkerError` from the block once no worker was present or expected for `seconds`."""
    watchdog = _Watchdog(client, seconds, advice, queue)
    threading.Thread(target=watchdog.watch, name="watchdog", daemon=True).start()
    try:
        yield
    except Exception as error:
        if watchdog.failure:
            raise watchdog.failure from error
        raise
    finally:
        watchdog.ended.set()


class _Watchdog:
    def __init__(self, client: Any, seconds: float, advice: str, queue: JobQueue | None) -> None:
        self._client, self._seconds, self._queue = client, seconds, queue
        self._message = (
            f"the scheduler at {client.scheduler.address} has had no worker for {seconds:g} "
            f"seconds; {advice}, or allow more time with --worker-wait"
        )
        self._deadline = time.monotonic() + seconds
        self.ended = threading.Event()
        self.failure: WorkerError | None = None

    def watch(self) -> None:
        from distributed import Future

        while not self.ended.wait(POLL_SECONDS):
            # A closing client fails in many ways. The run itself reports a lost scheduler.
            with suppress(Exception):
                self.failure = self.failure or self._find_failure()
                if self.failure:
                    # Whatever the run waits for, now or next, is one of these futures.
                    keys = list(self._client.futures)
                    self._client.cancel([Future(key, self._client) for key in keys])

    def _find_failure(self) -> WorkerError | None:
        has_worker = bool(self._client.nthreads())
        if has_worker and self._queue:
            self._queue.note_worker()
        try:
            if has_worker or (self._queue and self._queue.expects_worker()):
                self._deadline = time.monotonic() + self._seconds
        except WorkerError as error:
            return error
        return WorkerError(self._message) if time.monotonic() > self._deadline else None
