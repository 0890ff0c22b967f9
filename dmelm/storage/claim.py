"""Keeping a second run out of a folder, without letting a dead run block the next."""

import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress

from filelock import FileLock, Timeout
from upath import UPath

from dmelm.errors import InputError
from dmelm.storage.paths import CLAIM_NAME, is_url, make_folder

BEAT_SECONDS = 2.0
# A lease that stands still for this many beats is a dead run's.
PATIENCE = 8


def claiming(folder: UPath) -> AbstractContextManager[None]:
    make_folder(folder)
    return (_leasing if is_url(folder) else _locking)(folder / CLAIM_NAME)


def _in_use(claim: UPath) -> InputError:
    return InputError(f"another run is using {claim.parent}; wait for it, or write elsewhere")


@contextmanager
def _locking(claim: UPath) -> Iterator[None]:
    """Hold a file lock, which the system drops when its process ends, however it ends."""
    try:
        lock = FileLock(claim.path).acquire(blocking=False)
    except Timeout:
        raise _in_use(claim) from None
    with lock:
        yield


@contextmanager
def _leasing(claim: UPath) -> Iterator[None]:
    """Hold a lease by rewriting a small object, since an object store has no locks."""
    with suppress(FileNotFoundError):
        first = claim.fs.cat_file(claim.path)
        for _ in range(PATIENCE):
            time.sleep(BEAT_SECONDS)
            if claim.fs.cat_file(claim.path) != first:
                raise _in_use(claim)
        claim.unlink()
    try:
        claim.fs.pipe_file(claim.path, uuid.uuid4().bytes, mode="create")
    except FileExistsError:
        raise _in_use(claim) from None
    done = threading.Event()

    def beat() -> None:
        while not done.wait(BEAT_SECONDS):
            with suppress(OSError):
                claim.fs.pipe_file(claim.path, uuid.uuid4().bytes)

    heartbeat = threading.Thread(target=beat, daemon=True)
    heartbeat.start()
    try:
        yield
    finally:
        done.set()
        heartbeat.join()
        claim.unlink(missing_ok=True)
