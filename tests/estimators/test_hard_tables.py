"""Tables on which a prediction once went wrong, each with the right result."""

import os
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.metrics import r2_score, roc_auc_score
from sklearn.pipeline import make_pipeline

from dmelm import Classifier, HFSRClassifier, Preprocessor, Regressor
from dmelm.errors import InputError
from dmelm.notices import Notice

pytestmark = pytest.mark.filterwarnings("ignore::dmelm.notices.Notice")


def raw_table(name, separator=","):
    if "DMELM_DATA" not in os.environ:
        pytest.skip("DMELM_DATA is not set")
    return pd.read_csv(Path(os.environ["DMELM_DATA"]) / "raw" / name, sep=separator)


def held_out(X, y, n_train=2000):
    """The true and the predicted targets of the rows after the first `n_train`."""
    model = Regressor(random_state=0).fit(X[:n_train], y[:n_train])
    return np.asarray(y[n_train:]), model.predict(X[n_train:])


@pytest.mark.slow
@pytest.mark.parametrize(
    "model",
    [Classifier(random_state=0), make_pipeline(Preprocessor(), HFSRClassifier(random_state=0))],
    ids=["Classifier", "HFSRClassifier"],
)
def test_one_more_row_makes_no_step_in_quality(model):
    table = raw_table("hmeq.csv").sample(frac=1, random_state=0)
    y = table.pop("BAD")
    fewer, more = (
        roc_auc_score(y[4097:], model.fit(table[:n], y[:n]).predict_proba(table[4097:])[:, 1])
        for n in (4096, 4097)
    )
    assert min(fewer, more) > 0.96
    # One more row changes the random draws of the search, which moves the AUC by about 0.01.
    assert abs(more - fewer) < 0.02


@pytest.mark.parametrize("form", [np.asarray, pd.DataFrame], ids=["array", "frame"])
def test_a_gap_that_tells_is_learnt(rng, form):
    X, is_gap = rng.standard_normal((3000, 4)), rng.random(3000) < 0.2
    y = X[:, 0] + np.sin(2 * X[:, 1]) + 3 * is_gap + rng.normal(0, 0.3, 3000)
    X[is_gap, 2] = np.nan
    assert r2_score(*held_out(form(X), y)) > 0.96


def test_long_tails_hide_no_smooth_target(rng):
    z = rng.standard_normal((3000, 5))
    y = np.sin(z[:, 0]) + z[:, 1] + 0.5 * z[:, 2] * z[:, 3] + np.tanh(z[:, 4])
    assert r2_score(*held_out(np.exp(2.5 * z), y + rng.normal(0, 0.1, 3000))) > 0.97


def test_a_positive_target_gets_positive_predictions(rng):
    X = rng.standard_normal((3000, 5))
    truth, predicted = held_out(X, np.exp(X @ [1.5, 1, 0.5, 0.5, 0] + rng.normal(0, 0.45, 3000)))
    assert predicted.min() > 0
    assert np.median(np.abs(predicted / truth - 1)) < 0.35


@pytest.mark.parametrize("n_words", [5, 60], ids=["titles repeat", "titles are unique"])
def test_the_words_of_a_title_decide(rng, n_words):
    drawn = rng.integers(n_words, size=(3000, 4)) + n_words * np.arange(4)
    table = pd.DataFrame({"title": [" ".join(f"w{word}" for word in row) for row in drawn]})
    y = rng.standard_normal(4 * n_words)[drawn].sum(axis=1) + rng.normal(0, 0.1, 3000)
    assert r2_score(*held_out(table.assign(x=rng.random(3000)), y)) > 0.98


def test_near_copies_that_hardly_matter_get_hardly_any_importance(rng):
    table = pd.DataFrame(rng.standard_normal((1500, 3)), columns=["a", "b", "jitter"])
    table["thrice"] = (3 * table["jitter"] + rng.normal(0, 0.002, 1500)).round(3)
    y = table["a"] + np.sin(2 * table["b"]) + 0.05 * table["jitter"] + rng.normal(0, 0.3, 1500)
    assert Regressor(random_state=0).fit(table, y).feature_importances_[2:].sum() < 0.02


@pytest.mark.slow
def test_the_near_copies_among_voice_measures_get_hardly_any_importance():
    table = raw_table("parkinsons_updrs.data", "\t").drop(columns="motor_UPDRS")
    y = table.pop("total_UPDRS")
    shares = pd.Series(Regressor(random_state=0).fit(table, y).feature_importances_, table.columns)
    assert shares[["Shimmer:APQ3", "Shimmer:DDA", "Jitter:RAP", "Jitter:DDP"]].sum() < 0.03


@pytest.mark.slow
def test_freak_sales_of_huge_houses_do_not_spoil_the_prices():
    table = raw_table("ames.csv.gz")
    table = table.iloc[np.random.default_rng(0).permutation(len(table))]
    prices = table.pop("SalePrice")
    assert r2_score(*held_out(table, prices, 2 * len(table) // 3)) > 0.87


def test_a_row_counter_is_left_out_with_a_notice(rng):
    table = pd.DataFrame({"rownames": rng.permutation(900)[:300], "x": rng.random(300)})
    with pytest.warns(Notice, match="left out of the features as an id: 'rownames'"):
        model = Regressor(additive=True).fit(table, table["x"])
    assert model.feature_importances_.tolist() == [0, 1]


@pytest.mark.parametrize(
    "form",
    [
        lambda table: table,
        lambda table: table.astype({"kind": object}),
        lambda table: table.astype({"kind": "category"}),
        lambda table: dd.from_pandas(table, npartitions=2),
        pa.table,
    ],
    ids=["text", "objects", "category", "dask", "Arrow"],
)
def test_a_network_that_is_given_text_names_the_classifier_for_tables(form):
    table = pd.DataFrame({"x": np.arange(20.0), "kind": ["a", "b"] * 10})
    with pytest.raises(InputError, match=r"'kind' holds text; dmelm\.Classifier takes"):
        HFSRClassifier().fit(form(table), [0, 1] * 10)


def test_a_preprocessor_says_that_it_leaves_a_date_out():
    table = pd.DataFrame({"x": np.arange(20.0) / 3, "day": pd.date_range("2020", periods=20)})
    with pytest.warns(Notice, match="left out of the features as a date or time: 'day'"):
        Preprocessor().fit(table)
