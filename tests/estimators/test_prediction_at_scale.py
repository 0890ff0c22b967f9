"""More rows than the sample: in blocks, on workers and in batches."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import dmelm
from dmelm import ELMClassifier, ELMRegressor, EnsembleRegressor, HFSRClassifier, HFSRRegressor
from dmelm.engine.running import Capacity, Runner
from dmelm.errors import InputError

import twins
from helpers import assert_same, counting, ragged

seeded = np.random.default_rng(0)
X = seeded.standard_normal((20_000, 3))
Y = np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2] + 0.1 * seeded.standard_normal(20_000)
LABELS = np.array(["low", "middle", "high"])[np.digitize(Y, [-0.5, 0.5])]
WEIGHTS = seeded.random(20_000)
SMALL = {"n_hidden": 50, "scale": 1.0, "random_state": 0}


@pytest.mark.parametrize("kind", [ELMRegressor, HFSRRegressor])
def test_ragged_blocks_on_workers_give_what_numpy_does(client, kind):
    expected = kind(50, random_state=0).fit(X, Y, WEIGHTS).predict(X)
    model = kind(50, random_state=0).fit(ragged(X), da.from_array(Y, chunks=7001), WEIGHTS)
    assert_same(expected, model.predict(ragged(X)))


def test_text_labels_in_a_dask_dataframe_give_what_numpy_does():
    frame = dd.from_pandas(pd.DataFrame(X).assign(label=LABELS), npartitions=3)
    expected = HFSRClassifier(**SMALL).fit(X, LABELS)
    model = HFSRClassifier(**SMALL).fit(frame[[0, 1, 2]], frame["label"])
    assert_same(expected.predict_proba(X), model.predict_proba(frame[[0, 1, 2]]))
    assert model.score(frame[[0, 1, 2]], frame["label"]) == pytest.approx(expected.score(X, LABELS))


def test_the_held_out_fold_is_merged_back_after_two_passes():
    lazy, reads = counting(X, 3000)
    model = ELMRegressor(50, random_state=0).fit(lazy, Y)
    beta, intercept = twins.ridge(model.hidden(X), Y, model.alpha_)
    assert len(reads) == 2 * len(X)
    assert_same(model.hidden(X) @ beta + intercept, model.predict(X))


def test_exemplars_come_from_all_of_sorted_rows():
    model = HFSRRegressor(**SMALL).fit(ragged(np.sort(X, axis=0)), Y)
    exemplars = model._design.stack.layers[0].exemplars[:, 0]
    assert 0.3 < (exemplars > 0).mean() < 0.7


def test_stored_members_are_reused_until_any_row_changes(client, tmp_path):
    def fit(targets):
        model = EnsembleRegressor(
            ELMRegressor(**SMALL), n_members=2, store=tmp_path, random_state=0
        )
        model.fit(ragged(X), targets)
        return len(list(tmp_path.glob("member-*")))

    changed = Y + (np.arange(len(Y)) == 12_345)
    assert [fit(Y), fit(Y), fit(changed)] == [2, 2, 4]


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ({"y": np.where(np.arange(20_000) == 17_000, np.nan, Y)}, "target holds NaN in row 17,000"),
        ({"y": Y[1:]}, "an entry for each of the 20,000 rows"),
        ({"y": LABELS}, "target must be numbers"),
        ({"y": Y, "sample_weight": -WEIGHTS}, "negative in row"),
        ({"y": Y, "groups": np.zeros(20_000)}, "at least two groups"),
    ],
)
def test_bad_targets_weights_and_groups_are_named(bad, message):
    with pytest.raises(InputError, match=message):
        ELMRegressor(**SMALL).fit(ragged(X), **bad)


def test_a_solve_too_large_for_a_worker_is_refused_before_any_pass(monkeypatch):
    monkeypatch.setattr(Runner, "capacity", lambda _: Capacity(1e9))
    lazy, reads = counting(X, 3000)
    with pytest.raises(InputError, match="n_hidden to at most 1,024"):
        ELMRegressor(5000, scale=1.0).fit(lazy, Y)
    assert not reads


def in_batches(model, y, n_batches, first=1000):
    model.partial_fit(X[:first], y[:first])
    for rows in np.array_split(np.arange(first, len(X)), n_batches - 1):
        model.partial_fit(X[rows], y[rows])
    return model


@pytest.mark.parametrize("alpha", [0, 0.01, "auto"])
def test_two_batches_give_what_fifty_do(alpha):
    few, many = (in_batches(ELMRegressor(alpha=alpha, **SMALL), Y, count) for count in (2, 50))
    assert_same(few.predict(X), many.predict(X))


def test_a_tiny_first_batch_that_lacks_classes_gives_one_fit_on_the_same_layers(tmp_path):
    first = np.flatnonzero(LABELS == "low")[:10]
    rest = np.setdiff1d(np.arange(len(X)), first)
    model = ELMClassifier(alpha=0.1, **SMALL).partial_fit(X[first], LABELS[first])
    dmelm.save(model, tmp_path / "m")
    model = dmelm.load(tmp_path / "m").partial_fit(X[rest], LABELS[rest])
    beta, intercept = twins.ridge(model.hidden(X), 1.0 * (LABELS[:, None] == model.classes_), 0.1)
    expected = model.classes_[(model.hidden(X) @ beta + intercept).argmax(axis=1)]
    np.testing.assert_array_equal(model.predict(X), expected)


def test_classes_may_be_announced():
    model = ELMClassifier(**SMALL).partial_fit(X[:9], ["b"] * 9, classes=["c", "b", "a"])
    assert list(model.classes_) == ["a", "b", "c"]
    assert (model.predict_proba(X[:5]).argmax(axis=1) == 1).all()


def test_partial_fit_goes_on_from_fit_but_a_saved_fit_has_no_moments(tmp_path):
    model = ELMRegressor(alpha=0.1, **SMALL).fit(X[:18_000], Y[:18_000])
    dmelm.save(model, tmp_path / "m")
    model.partial_fit(X[18_000:], Y[18_000:])
    beta, intercept = twins.ridge(model.hidden(X), Y, 0.1)
    assert_same(model.hidden(X) @ beta + intercept, model.predict(X))
    with pytest.raises(InputError, match="has not kept its moments"):
        dmelm.load(tmp_path / "m").partial_fit(X, Y)
