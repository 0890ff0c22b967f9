import os
from pathlib import Path

import numpy as np
import pytest
from distributed import LocalCluster
from hypothesis import settings

from dmelm import ManifoldELM, datasets

settings.register_profile("quick", derandomize=True, max_examples=20, deadline=None, database=None)
settings.load_profile("quick")


def pytest_configure(config):
    # The xdist workers fill the cores already. They start after this and inherit the limits.
    if config.getoption("numprocesses"):
        for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
            os.environ.setdefault(name, "1")


@pytest.fixture(autouse=True)
def seeded_estimators():
    """An estimator with no `random_state` draws its seed from NumPy's global generator."""
    np.random.seed(0)  # noqa: NPY002


@pytest.fixture
def rng():
    return np.random.default_rng(1)


@pytest.fixture(scope="session")
def public_data():
    folder = os.environ.get("DMELM_DATA")
    if not folder:
        pytest.skip("set DMELM_DATA to the folder of public data sets")
    return lambda name: np.load(Path(folder) / f"{name}.npz")


@pytest.fixture(scope="session")
def cluster():
    """Two real worker processes."""
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as running:
        yield running


@pytest.fixture
def client(cluster):
    with cluster.get_client() as connected:
        yield connected


@pytest.fixture(scope="session")
def roll():
    return datasets.swiss_roll(4000, noise=0.05, random_state=0)


@pytest.fixture(scope="session")
def roll_model(roll):
    return ManifoldELM(random_state=0).fit(roll[0])
