import errno
import gc
import threading

import pytest

from dmelm.errors import StorageError
from dmelm.storage import retries


@pytest.mark.parametrize(
    ("code", "waits"), [(errno.EIO, [0.25, 0.5, 1, 2, 4, 8]), (errno.ENOSPC, [])]
)
def test_waits_double_unless_the_fault_is_one_that_lasts(code, waits, monkeypatch):
    def fail():
        raise OSError(code, "broken")

    monkeypatch.setattr(retries, "FIRST_WAIT_SECONDS", 0.25)
    monkeypatch.setattr(retries.time, "sleep", (waited := []).append)
    with pytest.raises(StorageError, match=r"rows\.zarr"):
        retries.retried("rows.zarr", fail)
    assert waited == waits


def test_a_read_makes_no_thread_local_state():
    """Freeing it inside dask's profiler hangs a worker on Python 3.11."""

    def count():
        return sum(type(own) is threading.local for own in gc.get_objects())

    gc.collect()
    before = count()
    assert retries.reread("rows.zarr", count) <= before
