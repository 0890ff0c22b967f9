"""One seed gives one result, whatever holds the rows and whatever runs the tasks."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import zarr
from distributed import LocalCluster

from dmelm import ManifoldELM, datasets
from dmelm.engine.running import watching

from helpers import assert_same, counting, ragged


def fresh_model(**parameters):
    """With a sample that is a strict part of the rows."""
    return ManifoldELM(sample_size=3000, random_state=0, **parameters)


@pytest.fixture(scope="module")
def expected(roll):
    return fresh_model().fit_transform(roll[0])


def with_unknown_sizes(X):
    lazy = da.from_array(X, chunks=(900, 3))
    return lazy[lazy[:, 0] < np.inf]


HOLDERS = {
    "ragged": ragged,
    "unknown sizes": with_unknown_sizes,
    "zarr": lambda X: zarr.array(X, chunks=(700, 2)),
    "dataframe": lambda X: dd.from_pandas(pd.DataFrame(X).astype({1: "Float64"}), npartitions=3),
}


@pytest.mark.parametrize("holder", HOLDERS)
def test_lazy_rows_on_threads(roll, expected, holder):
    embedding = fresh_model().fit_transform(HOLDERS[holder](roll[0]))
    assert isinstance(embedding, da.Array)
    assert_same(expected, embedding)


def test_even_and_ragged_chunks_on_two_workers(roll, expected, client):
    for X in (da.from_array(roll[0], chunks=(1000, 3)), ragged(roll[0])):
        assert_same(expected, fresh_model().fit_transform(X))


def test_one_worker(roll, expected):
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=1, threads_per_worker=1, **options) as one, one.get_client():
        assert_same(expected, fresh_model().fit_transform(ragged(roll[0])))


def test_numpy_rows_stay_in_the_process_beside_a_client(roll, client):
    before = client.run(lambda dask_worker: dask_worker.state.executed_count)
    assert isinstance(fresh_model().fit_transform(datasets.plane(300)[0]), np.ndarray)
    assert client.run(lambda dask_worker: dask_worker.state.executed_count) == before


def test_fit_reads_each_row_once_and_transform_none_until_asked(roll):
    lazy, reads = counting(roll[0], 500)
    embedding = fresh_model().fit_transform(lazy)
    assert len(reads) == 4000
    embedding.compute()
    assert len(reads) == 8000


def reused_in_fit(model, X):
    seen = []
    with watching(seen.append):
        model.fit(X)
    return {progress.stage: progress.reused for progress in seen}


def test_a_store_serves_only_fits_with_the_same_rows_and_settings(tmp_path):
    X, _ = datasets.s_curve(300)
    first = fresh_model(store=tmp_path, n_members=2).fit(X)
    assert len(list(tmp_path.glob("member-*/zarr.json"))) == 2
    again = fresh_model(store=tmp_path, n_members=2)
    assert reused_in_fit(again, X)["members"] == 2
    np.testing.assert_array_equal(again.transform(X), first.transform(X))
    assert reused_in_fit(fresh_model(store=tmp_path, n_members=3), X)["members"] == 2
    wider = reused_in_fit(fresh_model(store=tmp_path, n_hidden=50), X)
    assert (wider["projection"], wider["members"]) == (1, 0)
    X[17, 1] += 1e-6
    assert not any(reused_in_fit(again, X).values())
