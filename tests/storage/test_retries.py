import errno
import gc
import weakref

import numpy as np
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


def test_a_read_leaves_nothing_to_the_garbage_collector():
    """Such garbage would hold each block in memory, and can hang a worker on Python 3.11."""
    gc.disable()
    try:
        block = weakref.ref(retries.reread("rows.zarr", np.zeros, 3))
        assert block() is None
    finally:
        gc.enable()
