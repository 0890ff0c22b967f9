"""Keeping a second run out of a folder, without letting a dead run block the next.

A claim is a file lock where the file system has locks, and a lease everywhere else.
"""

import errno
import os
import sys
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO

from upath import UPath

from dmelm.errors import ClaimError, StorageError
from dmelm.storage.paths import (
    CLAIM_NAME,
    exists,
    facts_of,
    is_url,
    make_folder,
    read_bytes,
    remove_if_empty,
)
from dmelm.storage.retries import retried

# A lease is renewed at each beat.
BEAT_SECONDS = 2.0
# A lease that is unchanged for this many beats belongs to a dead run.
PATIENCE = 8
# How Lustre, NFS and FUSE mounts say that they have no locks. 524 is the kernel's ENOTSUPP.
_NO_LOCKS = {errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOTSUP, errno.EINVAL, 524}


class Claim:
    """The right to write in the folder of the claim file `path`. Messages name `subject`."""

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
        """Confirm the claim, unless that was done so recently that it cannot have expired."""
        if time.monotonic() - self._confirmed_at > BEAT_SECONDS * PATIENCE / 2:
            self.confirm()

    def _is_held(self) -> bool:
        raise NotImplementedError

    def _in_use(self) -> ClaimError:
        return ClaimError(f"another run is using {self._subject}; wait for it, or write elsewhere")


def wait_for_holder(is_done: Callable[[], bool]) -> None:
    """Wait until `is_done`, but no longer than a lease lasts."""
    for _ in range(PATIENCE):
        if is_done():
            return
        time.sleep(BEAT_SECONDS)


@contextmanager
def claiming(folder: UPath, subject: UPath | None = None) -> Iterator[Claim]:
    """Hold a folder's claim. Afterwards the claim is gone, and so is the folder if it is empty."""
    path, subject = folder / CLAIM_NAME, subject or folder
    lock, lease = _Lock(path, subject), _Lease(path, subject)
    is_locked = not is_url(folder) and retried(path, lock.take)
    if not is_locked:
        lease.take()
    claim = lock if is_locked else lease
    try:
        yield claim
    finally:
        # A claim that cannot be given back expires by itself.
        with suppress(OSError, ClaimError):
            claim.release()
            remove_if_empty(folder)


class _Lock(Claim):
    """A file lock, which the system drops when its process ends, however it ends."""

    def take(self) -> bool:
        """Lock the claim file, or return False if a lease is needed here."""
        path = Path(self.path.path)
        # A run that is ending removes the file and then the folder, perhaps during an attempt.
        for _ in range(3):
            with suppress(FileExistsError):
                make_folder(self.path.parent)
            with ExitStack() as stack, suppress(BlockingIOError, FileNotFoundError):
                try:
                    self._file, is_new = stack.enter_context(path.open("xb")), True
                except FileExistsError:
                    self._file, is_new = stack.enter_context(path.open("ab")), False
                # Only a lease has content. It may come from a host that has no locks.
                if self._file.tell():
                    return False
                if not _lock(self._file):
                    stack.close()
                    if is_new:
                        path.unlink()
                    return False
                # A lock on a file that has been removed keeps nobody out.
                if self._is_held():
                    stack.pop_all()
                    return True
        raise self._in_use()

    def release(self) -> None:
        with self._file, suppress(PermissionError):
            # The file goes before the lock does, or it might be the next run's by then.
            if self._is_held():
                self.path.unlink()
            return
        # Windows removes no open file, which also protects one that the next run has opened.
        self.path.unlink()

    def _is_held(self) -> bool:
        try:
            named = Path(self.path.path).stat()
        except FileNotFoundError:
            return False
        return os.path.samestat(os.fstat(self._file.fileno()), named) and not named.st_size


def _lock(file: IO[bytes]) -> bool:
    """Lock a file, or return False if its file system cannot. Raise BlockingIOError if taken."""
    try:
        if sys.platform == "win32":
            import msvcrt

            msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
        else:
            import fcntl

            fcntl.flock(file.fileno(), fcntl.LOCK_EX | fcntl.LOCK_NB)
    # This is how Windows and SMB report a lock that another process holds.
    except PermissionError as error:
        raise BlockingIOError from error
    except OSError as error:
        if error.errno in _NO_LOCKS:
            return False
        raise
    return True


class _Lease(Claim):
    """A small file that its holder rewrites at each beat, with its own mark and a random part."""

    def take(self) -> None:
        self._holder, self._renewing = uuid.uuid4().bytes, threading.Lock()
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
        if found is not None and not is_url(self.path):
            # A disk has no conditional write. If two runs took over at once, the later one wins.
            time.sleep(BEAT_SECONDS)
            self.confirm()
        self._confirmed_at, self._released = time.monotonic(), threading.Event()
        self._heartbeat = threading.Thread(target=self._beat, daemon=True)
        self._heartbeat.start()

    def release(self) -> None:
        self._released.set()
        self._heartbeat.join()
        self.confirm()
        retried(self.path, self.path.fs.rm_file, self.path.path)

    def _beat(self) -> None:
        with suppress(ClaimError):
            while not self._released.wait(BEAT_SECONDS):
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
        try:
            self._put(self._holder + uuid.uuid4().bytes, is_new=found is None, tag=tag)
        except OSError as error:
            # The condition failed, perhaps because a write whose answer was lost went through.
            if (now := read_bytes(self.path)) == found:
                raise error
            if now == b"" and not isinstance(error, FileExistsError):
                # This run made the file and could not fill it, as on a full disk.
                self.path.unlink()
                raise error
            return (now or b"").startswith(self._holder)
        return True

    def _put(self, content: bytes, is_new: bool, tag: str | None) -> None:
        if not is_url(self.path):
            make_folder(self.path.parent)
            # Truncating would show other runs an empty lease for a moment.
            with Path(self.path.path).open("xb" if is_new else "r+b") as file:
                file.write(content)
        elif is_new:
            self.path.fs.pipe_file(self.path.path, content, mode="create")
        elif tag and self.path.protocol in ("s3", "s3a"):
            # S3 makes the comparison and the write one step.
            self.path.fs.pipe_file(self.path.path, content, IfMatch=tag)
        else:
            self.path.fs.pipe_file(self.path.path, content)
