"""The columns of a dask dataframe stay paired, whatever made it. DMELM_SEEDS sets how many."""

import os

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.pipeline import make_pipeline

from dmelm import ELMRegressor, Preprocessor
from dmelm.engine import partitions
from dmelm.engine.frames import frame_blocks
from dmelm.engine.rows import as_blocks
from dmelm.errors import InputError

from helpers import assert_same

SEEDS = range(int(os.environ.get("DMELM_SEEDS", "3")))
FEATURES = ["a", "b"]


def table(rng, n_rows=600):
    """Rows whose y follows from a and b. Keys repeat, so joins add rows and sorts have ties."""
    a, b, *unused = rng.standard_normal((8, n_rows))
    keys = {name: rng.integers(0, 40, n_rows) for name in ("key", "rank")}
    columns = {"a": a, "b": b, "y": np.sin(a) + 2 * b, "weight": 1 + np.abs(a), **keys}
    return pd.DataFrame(columns | {f"unused{at}": values for at, values in enumerate(unused)})


def merge(frame, rng):
    name = f"joined{len(frame.columns)}"
    other = pd.DataFrame({"key": rng.integers(0, 40, 50), name: rng.random(50)})
    lazy = dd.from_pandas(other, npartitions=int(rng.integers(1, 5)))
    return frame.merge(other if isinstance(frame, pd.DataFrame) else lazy, on="key")


def shuffle(frame, rng):
    column = str(rng.choice(["key", "rank"]))
    if isinstance(frame, pd.DataFrame):
        return frame
    # Otherwise dask computes an earlier sort's divisions in a way that can hang beside a Client.
    with dask.config.set({"optimization.tune.active": False}):
        partitions._count_partitions(frame.expr, set())
    return frame.shuffle(column)


def set_index(frame, _rng):
    return frame.assign(index=frame["rank"]).set_index("index").reset_index(drop=True)


def filter_rows(frame, rng):
    return frame[frame.a > (frame.a.mean() - 1 if rng.random() < 0.5 else -1)]


def repartition(frame, rng):
    count = int(rng.integers(1, 9))
    return frame if isinstance(frame, pd.DataFrame) else frame.repartition(npartitions=count)


def random_pipeline(seed, folder=None):
    """The seed's steps in dask, or with no folder in pandas."""
    rng = np.random.default_rng(seed)
    frame, n_partitions = table(rng), int(rng.integers(3, 9))
    if folder:
        frame = dd.from_pandas(frame, npartitions=n_partitions)
    if folder and seed % 2:
        frame.to_parquet(folder, write_index=False)
        frame = dd.read_parquet(folder)
    shuffles = [merge, shuffle, set_index]
    steps = [shuffles[seed % 3], *rng.choice([*shuffles, filter_rows, repartition], 2)]
    for step in rng.permutation(steps):
        frame = step(frame, rng)
    return frame


def model():
    return ELMRegressor(20, scale=0.5, alpha=1e-3, random_state=0)


@pytest.fixture(params=["threads", pytest.param("client", marks=pytest.mark.slow)])
def scheduler(request):
    if request.param == "client":
        request.getfixturevalue("client")
    with dask.config.set(num_workers=4):
        yield


@pytest.mark.usefixtures("scheduler")
@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_pipeline_gives_the_model_of_the_same_rows_in_pandas(seed, tmp_path):
    frame = random_pipeline(seed, tmp_path)
    found = model().fit(frame[FEATURES], frame.y, sample_weight=frame.weight)
    # dask's own `compute` is no reference: it can move a filter by a mean to before a merge.
    rows = random_pipeline(seed)
    expected = model().fit(rows[FEATURES], rows.y, sample_weight=rows.weight)
    assert_same(expected.predict(rows[FEATURES]), found.predict(rows[FEATURES]))


@pytest.fixture
def files(tmp_path):
    rng = np.random.default_rng(0)
    dd.from_pandas(table(rng), npartitions=9).to_parquet(tmp_path, write_index=False)
    return dd.read_parquet(tmp_path)


def test_all_columns_but_one_of_parquet_files_pair_with_that_one(files):
    rows = files.compute()
    expected = model().fit(rows.drop(columns="y"), rows.y).predict(rows.drop(columns="y"))
    found = model().fit(files.drop(columns="y"), files.y).predict(files.drop(columns="y"))
    assert_same(expected, found)


def test_columns_pair_through_a_pipeline_and_its_score(files):
    frame = merge(files, np.random.default_rng(0))
    with dask.config.set(num_workers=4):
        fitted = make_pipeline(Preprocessor(), model()).fit(frame[FEATURES], frame.y)
        assert fitted.score(frame[FEATURES], frame.y) > 0.99


@pytest.mark.usefixtures("scheduler")
def test_arrays_that_the_user_made_of_one_plan_are_paired():
    rng = np.random.default_rng(0)
    frame = merge(dd.from_pandas(table(rng), npartitions=6), rng)
    X, y = frame[FEATURES].to_dask_array(lengths=True), frame.y.values
    assert model().fit(X.rechunk({0: 200}), y).score(X, frame.y) > 0.99


def test_arrays_that_dask_shuffled_differently_are_refused(files):
    frame = files.merge(dd.from_dict({"key": range(40)}, npartitions=4), on="key")
    with pytest.raises(InputError, match="pass the dataframe's columns themselves"):
        model().fit(frame[FEATURES].values, frame.y.values)
    together = frame[[*FEATURES, "y"]].to_dask_array()
    X, y = together[:, :2], together[:, 2]
    assert model().fit(X, y).score(X, y) > 0.99


def test_every_computation_of_a_shuffle_on_disk_has_the_order_of_its_input():
    numbered = pd.DataFrame({"position": np.arange(4000), "key": 0})
    frame = dd.from_pandas(numbered, npartitions=20).shuffle("key", shuffle_method="disk")
    with dask.config.set(num_workers=4):
        for positions in (frame.position, frame.position.values):
            np.testing.assert_array_equal(as_blocks(positions), np.arange(4000))


def test_a_shuffle_on_disk_holds_few_partitions_at_once(monkeypatch):
    monkeypatch.setattr("dmelm.engine.shuffles.CPU_COUNT", 3)
    events = []

    def partition(number):
        events.append(1)
        return pd.DataFrame({"key": np.arange(10) + number})

    def note_append(key, *_):
        events.append(-str(key[0]).startswith("shuffle-partition"))

    frame = dd.from_map(partition, range(30), meta={"key": int}).shuffle("key")
    with dask.config.set(num_workers=8), dask.callbacks.Callback(posttask=note_append):
        assert len(as_blocks(frame)) == 300
    assert sum(events) == 0
    assert np.cumsum(events).max() <= 4


def test_only_the_selected_columns_are_read_where_nothing_is_shuffled():
    asked = set()

    def partition(_number, columns=None):
        asked.add(None if columns is None else tuple(columns))
        return pd.DataFrame(1.0, range(5), columns or ["a", "b", "c"])

    frame = dd.from_map(partition, range(3), meta=dict.fromkeys("abc", float))
    assert as_blocks(frame[["a", "c"]]).compute().shape == (15, 2)
    assert asked == {("a", "c")}


def test_nullable_and_categorical_labels_never_pass_through_floats():
    big = 2**60 + 1
    labels = pd.DataFrame(
        {"id": pd.array([big, None, 3], "Int64"), "kind": pd.Categorical([big] * 3)}
    )
    frame = dd.from_pandas(labels, npartitions=2)
    assert as_blocks(frame.id, frame_dtype=None).compute()[0] == big
    assert as_blocks(frame.kind, frame_dtype=None).compute().tolist() == [big] * 3


@pytest.mark.parametrize("holder", ["big-endian", "arrow", "polars", "dask"])
def test_any_table_gives_the_same_arrow_blocks(holder):
    rows = pd.DataFrame({"a": [1.5, 2.5], "b": [1, 2], "c": [3.0, 4.0]})
    frame = {
        "big-endian": lambda: rows.astype({"a": ">f8"}),
        "arrow": lambda: pa.table(rows),
        "polars": lambda: pytest.importorskip("polars").from_pandas(rows),
        "dask": lambda: dd.from_pandas(rows, npartitions=1),
    }[holder]()
    [block] = frame_blocks(frame, [2, 0], 2).to_delayed()
    assert list(block.compute().to_pydict().items()) == [("c", [3.0, 4.0]), ("a", [1.5, 2.5])]
