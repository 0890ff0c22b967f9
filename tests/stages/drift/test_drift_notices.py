"""Which changes in new rows get a notice, and what a model stores to find them."""

import warnings
from dataclasses import asdict

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats

import dmelm
from dmelm import ELMRegressor, Preprocessor
from dmelm.errors import InputError
from dmelm.estimators.base import fitted_record
from dmelm.kernels.drift.edges import count_below, find_edges
from dmelm.kernels.drift.shares import Shares, surprise
from dmelm.notices import Notice, collecting_notices

from helpers import counting, ragged

WORDS = ["red", "green", "old", "new", "large", "small", "car", "house", "boat", "lamp", "chair"]


def customers(n_rows, seed):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "age": rng.normal(40, 10, n_rows),
            "balance": rng.standard_normal(n_rows),
            "claims": np.where(rng.random(n_rows) < 0.03, rng.lognormal(7, 1, n_rows), 0),
            "is_member": rng.integers(2, size=n_rows),
            "rate": np.full(n_rows, 0.1),
            "income": np.where(rng.random(n_rows) < 0.15, np.nan, rng.lognormal(10, 1, n_rows)),
            "region": rng.choice(["north", "south", "west"], n_rows),
            "shop": [f"shop{number}" for number in rng.zipf(1.4, n_rows)],
            "day": pd.Timestamp("2020-01-01")
            + pd.to_timedelta(rng.integers(400, size=n_rows), "D"),
            "title": [" ".join(words) for words in rng.choice(WORDS, (n_rows, 4))],
        }
    )


@pytest.fixture(scope="module")
def model():
    with collecting_notices([]):
        return Preprocessor(encoding="layers").fit(customers(3000, 0))


@pytest.fixture(scope="module")
def new():
    return customers(1500, 1)


def found(model, rows):
    return [(change["column"], change["kind"]) for change in dmelm.drift(model, rows)]


def test_rows_like_the_training_rows_get_no_notice(model):
    for seed, n_rows in enumerate([1, 1, 5, 20, 60, 200, 1000, 12_000], start=1):
        assert found(model, customers(n_rows, seed)) == []


@pytest.mark.parametrize("name", ["age", "balance", "claims", "is_member", "rate", "income"])
@pytest.mark.parametrize("factor", [0.01, 100])
def test_a_number_in_other_units_has_moved(model, new, name, factor):
    assert found(model, new.assign(**{name: new[name] * factor})) == [(name, "moved")]


@pytest.mark.parametrize("name", ["age", "income", "region", "shop", "day", "title"])
def test_a_column_of_any_kind_is_emptied(model, new, name):
    assert found(model, new.assign(**{name: None})) == [(name, "emptied")]


def test_the_shares_in_a_notice_are_the_true_ones(model, new):
    rows = new.assign(income=new["income"].mask(np.arange(len(new)) % 2 == 0))
    [change] = dmelm.drift(model, rows)
    assert change["share"] == pytest.approx(rows["income"].isna().mean())
    assert change["training_share"] == pytest.approx(customers(3000, 0)["income"].isna().mean())
    assert f"'income' is empty in {change['share']:.0%} of the rows" in change["text"]


def test_a_slight_shift_or_float32_is_no_drift_however_many_rows_show_it(model):
    rows = customers(12_000, 2).astype({"rate": "float32", "balance": "float32"})
    assert found(model, rows.assign(age=rows["age"] + 2)) == []
    assert found(model, rows.assign(age=rows["age"] + 8)) == [("age", "moved")]


def test_later_dates_are_expected_and_far_earlier_ones_are_not(model, new):
    assert found(model, new.assign(day=new["day"] + pd.Timedelta(days=3000))) == []
    assert found(model, new.assign(day=pd.Timestamp("1970-01-01"))) == [("day", "moved")]


def test_new_labels_count_only_beyond_what_rare_labels_predict(model, new):
    assert (~new["shop"].isin(customers(3000, 0)["shop"])).sum() > 50
    assert found(model, new) == []
    assert found(model, new.assign(shop=new["shop"] + "b")) == [("shop", "new_labels")]
    [change] = dmelm.drift(model, new[:1].assign(region="east"))
    assert change["text"] == "'region' has unseen labels in 1 row, such as 'east'"


def test_labels_in_other_shares_have_moved_but_not_in_another_letter_case(model, new):
    assert found(model, new.assign(region="west")) == [("region", "moved")]
    assert found(model, new.assign(region=new["region"].str.upper())) == []


def test_texts_in_another_language_or_cut_short_are_named(model, new):
    assert found(model, new.assign(title="une vieille voiture")) == [("title", "new_labels")]
    assert found(model, new.assign(title=new["title"].str.split().str[0])) == [("title", "moved")]


def test_a_few_rows_raise_no_alarm_even_if_they_are_the_extreme_ones(model, new):
    assert found(model, new.nlargest(30, "age")) == []
    assert found(model, new[:3].assign(age=None)) == []


def test_python_warns_once_and_alike_for_a_dask_frame_and_after_loading(model, new, tmp_path):
    rows = new.assign(age=new["age"] / 100)
    dmelm.save(model, tmp_path / "model.zarr")
    texts = []
    lazy = dd.from_pandas(rows, npartitions=7)
    for fitted, table in (
        (model, rows),
        (model, lazy),
        (dmelm.load(tmp_path / "model.zarr"), rows),
    ):
        with pytest.warns(Notice) as caught:
            fitted.transform(table)
        texts += [str(warning.message) for warning in caught]
    assert texts == [dmelm.drift(model, rows)[0]["text"]] * 3


def test_the_summary_holds_no_single_rows_value():
    table = customers(501, 3)
    table.loc[7, ["age", "rate", "region"]] = [123456.789, 9876.5, "secret village"]
    with collecting_notices([]):
        profile = fitted_record(Preprocessor(encoding="layers").fit(table)).profile
    assert "secret" not in str(asdict(profile))
    for name, edges in zip(profile.numbers, profile.edges, strict=True):
        assert not np.isin(edges, table[name]).any()
        assert np.abs(edges[np.isfinite(edges)]).max() < 1000 or name in ("claims", "income")
    shops = next(column for column in profile.others if column.name == "shop")
    assert table["shop"].value_counts()[list(shops.labels)].min() >= 10


@pytest.fixture(scope="module")
def network():
    X = np.random.default_rng(0).standard_normal((1000, 4))
    return ELMRegressor(20, scale=1, random_state=0).fit(X, X[:, 0])


def test_an_arrays_columns_are_watched_however_it_is_held(network, rng):
    X = rng.standard_normal((500, 4))
    assert found(network, X) == []
    X[:, 2] /= 100
    for rows in (X, sparse.csr_array(X)):
        with pytest.warns(Notice, match="column '2' has moved") as caught:
            network.predict(rows)
        assert len(caught) == 1
    assert dmelm.drift(network, ragged(X)) == dmelm.drift(network, X)


def test_a_lazy_array_is_read_only_when_asked(network, rng):
    lazy, reads = counting(rng.standard_normal((500, 4)) + np.array([0, 5, 0, 0]), 100)
    network.predict(lazy)
    assert not reads
    assert found(network, lazy) == [("1", "moved")]
    assert len(reads) == 500


def test_repeated_rows_and_weights_do_not_distort_an_arrays_summary(rng):
    X = (rng.random((4000, 3)) < 0.05).astype(float)
    network = ELMRegressor(10, scale=1).fit(X[:2000], X[:2000, 0], 1 + 50 * X[:2000, 1])
    assert found(network, X[2000:]) == []


def test_a_stream_has_no_summary(rng):
    X = rng.standard_normal((400, 2))
    network = ELMRegressor(10, scale=1)
    with warnings.catch_warnings():
        warnings.simplefilter("error", Notice)
        network.partial_fit(X, X[:, 0]).partial_fit(X + 9, X[:, 0]).predict(X + 9)
    with pytest.raises(InputError, match="no summary of its columns"):
        dmelm.drift(network, X)


def test_surprise_is_half_of_scipys_g_statistic():
    table = [[30, 970], [45, 455]]
    expected = stats.chi2_contingency(table, correction=False, lambda_="log-likelihood").statistic
    old, new = Shares(np.array(30), np.array(1000)), Shares(np.array(45), np.array(500))
    assert surprise(old, new) == pytest.approx(expected / 2)


def test_edges_cope_with_empty_short_and_huge_columns(rng):
    values = np.full((100, 4), np.nan)
    values[:3, 1], values[:, 2], values[:, 3] = 1, 1e308 * rng.uniform(-1, 1, 100), np.arange(100)
    edges = find_edges(values)
    assert np.isinf(edges[:2]).all()
    assert not np.isnan(edges).any()
    assert sorted(count_below(values, edges)[3]) == pytest.approx(
        [0, 5, 20, 35, 50, 51, 65, 80, 95, 100], abs=1
    )
