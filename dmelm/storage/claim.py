"""Keeping a second run out of a folder, without letting a dead run block the next."""

import errno
import os
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout
from upath import UPath

from dmelm.errors import ClaimError, StorageError
from dmelm.storage.paths import CLAIM_NAME, exists, facts_of, is_url, make_folder, read_bytes
from dmelm.storage.retries import retried

BEAT_SECONDS = 2.0
# A lease that stands still for this many beats is a dead run's.
PATIENCE = 8


class Claim:
    """The right to write in the folder of `path`, for the sake of the result `subject`."""

    def __init__(self, path: UPath, subject: UPath) -> None:
        self.path, self._subject = path, subject
        self._confirmed_at = time.monotonic()

    def confirm(self) -> None:
        """Raise unless the claim is still held."""
        asked_at = time.monotonic()
        if not retried(self.path, self._is_held):
            if not is_url(self.path) and not exists(self.path.parent):
                raise StorageError(errno.ENOENT, "its folder is gone", str(self._subject))
            raise ClaimError(
                f"another run has taken over {self._subject}, so this one has stopped; "
                "wait for it, or write elsewhere"
            )
        self._confirmed_at = asked_at

    def keep(self) -> None:
        """Confirm the claim, unless that was done too lately for it to have lapsed."""
        if time.monotonic() - self._confirmed_at > BEAT_SECONDS * PATIENCE / 2:
            self.confirm()

    def _is_held(self) -> bool:
        raise NotImplementedError

    def _in_use(self) -> ClaimError:
        return ClaimError(f"another run is using {self._subject}; wait for it, or write elsewhere")


def wait_for_holder(is_done: Callable[[], bool]) -> None:
    """Give the run that holds a claim as long as a lease lasts to do something."""
    for _ in range(PATIENCE):
        if is_done():
            return
        time.sleep(BEAT_SECONDS)


def claiming(folder: UPath, subject: UPath | None = None) -> AbstractContextManager[Claim]:
    """Hold a folder's claim. Afterwards the claim is gone, and so is the folder if it is empty."""
    return (_Lease if is_url(folder) else _Lock)(folder / CLAIM_NAME, subject or folder).held()


class _Lock(Claim):
    """A file lock, which the system drops when its process ends, however it ends."""

    @contextmanager
    def held(self) -> Iterator[Claim]:
        with retried(self.path, self._take):
            try:
                yield self
            finally:
                with suppress(OSError):
                    if self._is_held():
                        self.path.unlink()
                        Path(self.path.path).parent.rmdir()

    def _take(self) -> ExitStack:
        # A run that is ending removes the file and then the folder, each perhaps in mid-try.
        for _ in range(3):
            with suppress(FileExistsError):
                make_folder(self.path.parent)
            with ExitStack() as stack, suppress(Timeout, FileNotFoundError, FileExistsError):
                self._file = stack.enter_context(Path(self.path.path).open("ab"))
                stack.enter_context(FileLock(self.path.path).acquire(blocking=False))
                # A lock on a file that has been removed keeps nobody out.
                if self._is_held():
                    return stack.pop_all()
        raise self._in_use()

    def _is_held(self) -> bool:
        try:
            return os.path.samestat(os.fstat(self._file.fileno()), Path(self.path.path).stat())
        except FileNotFoundError:
            return False


class _Lease(Claim):
    """A small object that its holder rewrites at each beat, since an object store has no locks."""

    @contextmanager
    def held(self) -> Iterator[Claim]:
        self._holder, self._renewing = uuid.uuid4().bytes, threading.Lock()
        self._take()
        done = threading.Event()
        heartbeat = threading.Thread(target=self._beat, args=(done,), daemon=True)
        heartbeat.start()
        try:
            yield self
        finally:
            done.set()
            heartbeat.join()
            # A lease that cannot be given back lapses.
            with suppress(OSError, ClaimError):
                self.confirm()
                retried(self.path, self.path.fs.rm_file, self.path.path)

    def _take(self) -> None:
        found = read_bytes(self.path)
        for _ in range(PATIENCE if found is not None else 0):
            time.sleep(BEAT_SECONDS)
            if (now := read_bytes(self.path)) != found:
                if now is not None:
                    raise self._in_use()
                found = None
                break
        if not retried(self.path, self._write, found):
            raise self._in_use()
        self._confirmed_at = time.monotonic()

    def _beat(self, done: threading.Event) -> None:
        with suppress(ClaimError):
            while not done.wait(BEAT_SECONDS):
                with suppress(OSError):
                    self.confirm()

    def _is_held(self) -> bool:
        with self._renewing:
            return self._write(self._holder)

    def _write(self, expected: bytes | None) -> bool:
        """Write the lease if it is this run's or is `expected`, and return whether it was."""
        tag, found = facts_of(self.path).get("ETag"), read_bytes(self.path)
        if found != expected and not (found or b"").startswith(self._holder):
            return False
        # S3 makes the comparison and the write one step.
        is_s3 = tag and self.path.protocol in ("s3", "s3a")
        condition = {"mode": "create"} if found is None else {"IfMatch": tag} if is_s3 else {}
        try:
            self.path.fs.pipe_file(self.path.path, self._holder + uuid.uuid4().bytes, **condition)
        except OSError as error:
            # The condition failed, perhaps because a write whose answer was lost went through.
            if (now := read_bytes(self.path)) == found:
                raise error
            return (now or b"").startswith(self._holder)
        return True
