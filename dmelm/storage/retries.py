"""Telling a fault of the disk or the network from a bad file, and retrying after a fault."""

import errno
import os
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, TypeVar

from dmelm.errors import InputError, StorageError

T = TypeVar("T")

# The waits double, and add up to about 16 seconds.
ATTEMPTS, FIRST_WAIT_SECONDS = 7, 0.25
# What a wrong path gives, or a seek in a file that is cut short.
_NOT_FAULTS = {
    errno.ENOENT,
    errno.ENOTDIR,
    errno.EISDIR,
    errno.EEXIST,
    errno.ENOTEMPTY,
    errno.EINVAL,
}
_NOT_FAULTS |= {errno.EACCES, errno.EPERM, errno.ENAMETOOLONG, errno.ELOOP}
# A full or read-only disk stays so, and is not worth a retry.
_LASTING = {errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EFBIG}
# Matched by name: botocore and aiohttp are optional, and their errors are not OSErrors.
_NETWORK_ERRORS = {"ConnectionError", "TimeoutError", "HTTPClientError", "IncompleteReadError"}
_NETWORK_ERRORS |= {"ClientConnectionError", "ClientPayloadError"}


def is_fault(error: BaseException) -> bool:
    """Return whether the disk or the network failed, so that the file itself may be intact."""
    return any(map(_is_fault, _causes(error)))


def retried(path: object, call: Callable[..., T], *arguments: Any, **options: Any) -> T:
    """Return the result of a call that may be repeated, or raise a `StorageError` about `path`."""
    return _retried(path, partial(call, *arguments, **options), is_fault)


def reread(path: object, call: Callable[..., T], *arguments: Any) -> T:
    """Like `retried`, for a file that was there before, so that its absence is a fault too."""

    def is_unreachable(error: BaseException) -> bool:
        gone = (isinstance(cause, FileNotFoundError | PermissionError) for cause in _causes(error))
        return is_fault(error) or any(gone)

    return _retried(path, partial(call, *arguments), is_unreachable)


def with_file_name(path: object, error: BaseException, kind: type[OSError] = OSError) -> OSError:
    """Return a fault as an OSError about `path`, or about the file that it names already."""
    cause = next((inner for inner in _causes(error) if isinstance(inner, OSError)), error)
    reason = getattr(cause, "strerror", None) or str(cause) or type(cause).__name__
    code = getattr(cause, "errno", None)
    place = getattr(error, "filename", None) or path
    return kind(code if code and code not in _NOT_FAULTS else errno.EIO, reason, str(place))


def _retried(path: object, call: Callable[[], T], applies: Callable[[BaseException], bool]) -> T:
    # Not tenacity: each call of it leaves a `threading.local` to the garbage collector, and on
    # Python 3.11 freeing one inside dask's profiler hangs the worker (CPython issue 106883).
    n_failed = 0
    while True:
        try:
            return call()
        except Exception as error:
            if isinstance(error, StorageError) or not applies(error):
                raise
            n_failed += 1
            if n_failed >= ATTEMPTS or getattr(error, "errno", None) in _LASTING:
                raise with_file_name(path, error, StorageError) from error
        time.sleep(FIRST_WAIT_SECONDS * 2 ** (n_failed - 1))


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        # zipfile and others answer a failed read with an error of their own, and name no cause.
        names_its_cause = isinstance(error, OSError | InputError)
        error = error.__cause__ or (None if names_its_cause else error.__context__)


def _is_fault(error: BaseException) -> bool:
    status = getattr(error, "status", None)
    if isinstance(status, int) and (status >= 500 or status == 429):
        return True
    if any(kind.__name__ in _NETWORK_ERRORS for kind in type(error).__mro__):
        return True
    # `mkdir(exist_ok=True)` raises this for an existing folder, if its `stat` of that fails.
    if isinstance(error, FileExistsError) and error.filename:
        return not os.path.isfile(error.filename)  # noqa: PTH113  It never raises.
    # The formats' libraries raise an OSError with no errno for a damaged file.
    return isinstance(error, OSError) and bool(error.errno) and error.errno not in _NOT_FAULTS
