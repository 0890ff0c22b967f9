"""A forked child has none of its parent's threads, and must not wait for them."""

import multiprocessing
import os

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import zarr
from sklearn.pipeline import make_pipeline

from dmelm import ELMRegressor, Preprocessor, load, save
from dmelm.kernels.embedding.tsne import conditional_affinities, joint_affinities
from dmelm.kernels.embedding.tsne_descent import optimise
from dmelm.kernels.embedding.tsne_schedule import Step
from dmelm.kernels.neighbors import neighborhoods

pytestmark = [
    pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork"),
    pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning"),
]

X = np.random.default_rng(0).standard_normal((5000, 3))


def in_forked_child(work):
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=lambda: sender.send(work()))
    child.start()
    sender.close()
    try:
        assert receiver.poll(120), "the child hangs"
        return receiver.recv()
    finally:
        child.kill()
        child.join()


def fitted(rows):
    network = ELMRegressor(10, scale=0.5, alpha=1e-3, random_state=0)
    return make_pipeline(Preprocessor(), network).fit(rows, X[:, 0])


@pytest.mark.parametrize("holder", ["pandas", "zarr"])
def test_a_child_fits_stores_and_predicts_after_its_parent_has(holder, tmp_path):
    rows = pd.DataFrame(X)
    if holder == "zarr":
        rows = zarr.create_array(tmp_path / "rows.zarr", data=X, chunks=(1000, 3))

    def work():
        save(fitted(rows), path := tmp_path / f"model-{os.getpid()}.zarr")
        return np.asarray(load(path).predict(rows))

    expected = work()
    np.testing.assert_allclose(in_forked_child(work), expected)


@pytest.mark.usefixtures("client")
def test_a_child_leaves_its_parents_client_alone():
    def work():
        rows = da.from_array(X, chunks=(2500, 3))
        return fitted(rows).predict(rows).compute()

    np.testing.assert_allclose(in_forked_child(work), work())


def test_a_child_shares_a_descent_among_threads_after_its_parent_has():
    found = neighborhoods(X, 10)
    pairs = joint_affinities(found.positions, conditional_affinities(found, 5))

    def work():
        return optimise(pairs, X[:, :2], [Step(1.0, 0.8)] * 3, n_threads=2)

    expected = work()
    np.testing.assert_array_equal(in_forked_child(work), expected)
