import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import normalize

from dmelm import ELMClassifier, ELMRegressor, Preprocessor, load, save
from dmelm.errors import InputError

from helpers import assert_same, ragged


@pytest.fixture
def frame(rng):
    return pd.DataFrame(
        {
            "row": np.arange(200),
            "userId": rng.integers(0, 50, 200),
            "when": pd.date_range("2021-01-01", periods=200),
            "size": pd.array([None, *rng.integers(1, 9, 199)], "Int64"),
            "as text": [f"{value:.2f}" for value in rng.random(200)],
            "grade": pd.Categorical(rng.integers(1, 3, 200)),
            "flag": rng.random(200) < 0.5,
            "note": [f"note {number}" for number in range(200)],
            "nothing": np.nan,
        }
    )


def test_each_kind_of_column_gets_its_rule(frame):
    prepare = Preprocessor().fit(frame)
    assert list(prepare.left_out_) == ["row", "userId", "when", "note", "nothing"]
    found = prepare.set_output(transform="pandas").transform(frame)
    assert list(found) == ["size", "as text", "grade=1", "grade=2", "flag=false", "flag=true"]
    np.testing.assert_array_equal(found["as text"], frame["as text"].astype(float))
    np.testing.assert_array_equal(found["flag=true"], frame["flag"])
    assert 1 <= found["size"][0] <= 8


def test_named_columns_are_used_even_if_they_look_like_ids(frame):
    prepare = Preprocessor(["row", "size"], categorical="size").fit(frame)
    assert list(prepare.get_feature_names_out()) == ["row", *(f"size={n}" for n in range(1, 9))]


def test_a_dask_dataframe_gives_the_same_lazily(frame, client):
    lazy = dd.from_pandas(frame, npartitions=5)
    lazy = lazy[(lazy["row"] < 40) | (lazy["row"] >= 80)]
    found = Preprocessor().fit_transform(lazy)
    assert isinstance(found, da.Array)
    assert_same(Preprocessor().fit_transform(lazy.compute()), found)


def test_a_stray_word_is_an_error_and_not_a_category(frame):
    frame.loc[150, "as text"] = "high"
    with pytest.raises(InputError, match=r"'as text'.*row 151 .*'high'"):
        Preprocessor().fit_transform(frame)


def test_a_gap_is_filled_as_a_regression_on_the_other_columns_would(rng):
    rows = rng.standard_normal((3000, 5)) @ rng.standard_normal((5, 5))
    gappy = rows[:100].copy()
    gappy[:, 2] = np.nan
    others = np.delete(rows, 2, axis=1)
    expected = LinearRegression().fit(others, rows[:, 2]).predict(others[:100])
    assert_same(expected, Preprocessor().fit(rows).transform(gappy)[:, 2], 1e-3)


def test_normalising_follows_its_definitions_on_sparse_and_ragged_rows(rng):
    counts = rng.poisson(0.5, (100, 6)).astype(float)
    for rows in (sparse.csr_array(counts), ragged(counts)):
        assert_same(normalize(counts), Preprocessor(normalize="l2").fit_transform(rows))
        expected = np.log1p(1e4 * normalize(counts, "l1"))
        assert_same(expected, Preprocessor(normalize="log1p").fit_transform(rows))


@pytest.mark.parametrize("wrap", [np.asarray, ragged])
def test_rows_that_are_mostly_gaps_are_left_out_of_a_fit_and_give_nan(rng, wrap):
    rows = rng.standard_normal((200, 4))
    y, is_lost = np.sin(rows[:, 0]), np.arange(200) < 29
    gappy = np.where(is_lost[:, None], [-1, -1, -1, 3], rows)
    model = make_pipeline(Preprocessor(missing=-1), ELMRegressor(20, random_state=0))
    found = np.asarray(model.fit(wrap(gappy), np.where(is_lost, 99, y)).predict(wrap(gappy)))
    assert np.isnan(found[is_lost]).all()
    expected = ELMRegressor(20, random_state=0).fit(rows[~is_lost], y[~is_lost])
    assert_same(expected.predict(rows[~is_lost]), found[~is_lost])


def test_a_pipeline_is_saved_with_its_rules(frame, tmp_path):
    model = make_pipeline(Preprocessor(drop=frame.columns[4:5]), ELMClassifier(20, random_state=0))
    save(model.fit(frame, frame["flag"]), tmp_path / "model.zarr")
    np.testing.assert_array_equal(load(tmp_path / "model.zarr").predict(frame), frame["flag"])


def test_labels_compare_in_any_unicode_form():
    composed, decomposed = (pd.DataFrame({"town": [t, "Lyon"]}) for t in ("\xe9", "e\u0301"))
    for fitted, applied in [(composed, decomposed), (decomposed, composed)]:
        assert Preprocessor().fit(fitted).transform(applied).tolist() == [[0, 1], [1, 0]]


def test_prices_and_shares_are_numbers_and_a_spreadsheets_errors_are_gaps():
    prices, shares = ["$4959.11", "-$2", "($1,000.50)"], ["12.5%", "#DIV/0!", "12.5 %"]
    found = Preprocessor(decimal=".").fit_transform(pd.DataFrame({"p": prices, "s": shares}))
    np.testing.assert_allclose(found.T, [[4959.11, -2, -1000.5], [0.125] * 3])
