"""Tiny jobs on a disk or a bucket, with short waits."""

import pytest

from storages import Disk, served_bucket
from trials import Job, quickly


@pytest.fixture(autouse=True, scope="module")
def _quickly():
    with quickly():
        yield


@pytest.fixture
def disk(tmp_path):
    return Disk(tmp_path)


@pytest.fixture(scope="module")
def bucket():
    with served_bucket() as storage:
        yield storage


@pytest.fixture(params=["disk", pytest.param("bucket", marks=pytest.mark.slow)])
def storage(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def fit(disk):
    """A finished fit, of its variant 1."""
    return Job(disk, "fit")


@pytest.fixture
def applied(disk):
    return Job(disk, "apply.zarr")
