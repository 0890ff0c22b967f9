"""One value has one meaning in a `Preprocessor`, in whatever type it was saved."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline

from dmelm import Preprocessor
from dmelm.errors import InputError
from dmelm.kernels.preprocessing.factors import Factor, hashes_of
from dmelm.kernels.preprocessing.labels import label_hashes, text_hashes
from dmelm.kernels.preprocessing.names import places_of
from dmelm.kernels.preprocessing.values import Spelling
from dmelm.model.preprocessing import Categories

WHOLE = [
    [2, 100_000, 10**11],
    [2.0, 1e5, 1e11],
    ["2", "100000", "100000000000"],
    ["2.0", "1e+05", "100000000000.00"],
    pd.Categorical([2.0, 1e5, 1e11]),
    pd.array([2, 100_000, 10**11], "Int64"),
    np.array([2, "100000.0", 1e11], object),
]
TRUE_FALSE = [[True, False], ["TRUE", "FALSE"], ["true", "False"], [1, 0], [1.0, 0.0], ["1", "0"]]


def column(values):
    return pd.DataFrame({"c": values})


@pytest.mark.parametrize("spellings", [WHOLE, TRUE_FALSE])
def test_every_spelling_of_a_label_gets_the_same_one_hot_feature(spellings):
    for fitted in spellings:
        model = Preprocessor(categorical="c").fit(column(fitted))
        expected = model.transform(column(fitted))
        assert (expected @ expected.T == np.eye(len(fitted))).all()
        for applied in spellings:
            np.testing.assert_array_equal(model.transform(column(applied)), expected)


def test_spellings_within_one_column_are_one_label_or_group_and_codes_stay_apart():
    words = ["2", "2.0", "007", "7", "1.1", "1.10", "12E3", "12000", "\xe9", "e\u0301"]
    model = Preprocessor(categorical="c").fit(column(words))
    assert model.categories_["c"] == ("007", "1.1", "1.10", "12000", "12E3", "2", "7", "\xe9")
    assert len(set(label_hashes(np.array(words, object)))) == 8
    assert len({tuple(label_hashes(np.asarray(spelling))) for spelling in WHOLE}) == 1
    flags = Preprocessor(categorical="c").fit_transform(column([True, "TRUE", 1, 0, "false"]))
    assert flags[:, 1].tolist() == [1, 1, 1, 0, 0]


def test_a_code_that_was_read_as_a_number_finds_its_only_spelling():
    model = Preprocessor(categorical="c").fit(column(["007", "1.50", "2.1", "2.10", "x"]))
    assert model.transform(column([7, 1.5, 2.1])).argmax(axis=1).tolist() == [0, 1, 2]
    assert not model.transform(column(["7", "1.5"])).any()


def test_flags_that_were_numbers_may_become_true_and_false():
    model = Preprocessor().fit(column([0, 1, 1]))
    for applied in TRUE_FALSE:
        assert model.transform(column(applied)).tolist() == [[1], [0]]
    with pytest.raises(InputError, match="'TRUE'"):
        model.transform(column(["2.5", "TRUE"]))


def test_target_means_and_pairs_know_every_spelling(rng):
    code, flag = rng.integers(950, 1050, size=3000), rng.random(3000) < 0.5
    table = pd.DataFrame({"zip": [f"{one:05}" for one in code], "flag": flag})
    y = rng.standard_normal((1050, 2))[code, flag.astype(int)]
    model = Preprocessor(encoding="auto").fit(table, y)
    assert "mean(flag & zip)" in model.get_feature_names_out()
    resaved = pd.DataFrame({"zip": code.astype(float), "flag": flag.astype(int)})
    np.testing.assert_array_equal(model.transform(resaved), model.transform(table))


def test_an_older_model_keeps_its_answers_and_learns_new_spellings():
    rule = Categories("c", ("1e+11", "2", "2.0", "3.0", "TRUE", "True"))
    cells = pa.array(["2", "2.0", "True", "TRUE", "1e+11", "3", "100000000000"])
    assert rule.read(cells, Spelling()).argmax(axis=1).tolist() == [1, 2, 5, 4, 0, 3, 0]
    table, factor = pa.table({"c": ["1e+05"]}), Factor("c", labels=None)
    assert hashes_of([factor], table, Spelling(), 1)[0] == text_hashes(table[0])
    assert hashes_of([replace(factor, labels=())], table, Spelling(), 1)[0] != text_hashes(table[0])


def test_names_match_in_either_unicode_form():
    composed, decomposed = "Gr\xf6\xdfe", "Gro\u0308\xdfe"
    model = Preprocessor().fit(pd.DataFrame({composed: [1.0, 2.0]}))
    assert model.transform(pd.DataFrame({decomposed: [3.0]})).tolist() == [[3]]
    assert places_of([composed, "GR\xd6SSE"], [decomposed.lower(), decomposed]) == [1, None]


@pytest.mark.parametrize("write", [lambda row: str(row.tolist()), str])
def test_vectors_as_text_are_vectors(rng, write):
    rows = rng.random((40, 30)).round(4)
    typed, text = column([*rows, None]), column([*map(write, rows), None])
    for fitted in (typed, text):
        for applied in (typed, text):
            found = Preprocessor().fit(fitted).transform(applied)
            np.testing.assert_allclose(found[:-1], rows)
            assert found.mask[-1].all()


def test_columns_that_arrow_has_no_plain_type_for():
    table = pd.DataFrame(
        {
            "sparse": pd.arrays.SparseArray([0.0, 0, 1, 0]),
            "bins": pd.cut([1, 2, 8, np.nan], [0, 5, 10]),
            "mixed": [1, "a", b"b", 2.5],
            "huge": [2**70, 1, 1, 2**70],
            "month": pd.period_range("2020-01", periods=4, freq="M"),
        }
    )
    model = Preprocessor(encoding="auto", categorical=["mixed"])
    found = pd.DataFrame(model.fit_transform(table), columns=model.get_feature_names_out())
    assert found["sparse"].tolist() == [0, 0, 1, 0]
    assert found["bins=(0, 5]"].tolist() == [1, 1, 0, 0]
    assert found["mixed=2.5"].tolist() == [0, 0, 0, 1]
    assert found[f"huge={2**70}"].tolist() == [1, 0, 0, 1]
    assert np.diff(found["month:trend"]).tolist() == [31, 29, 31]


def test_another_transformer_gets_filled_values_for_rows_that_are_mostly_gaps(rng):
    rows = rng.standard_normal((50, 4))
    rows[3, 1:] = np.nan
    assert np.isfinite(make_pipeline(Preprocessor(), PCA(2)).fit_transform(rows)).all()
