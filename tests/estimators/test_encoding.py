"""`Preprocessor(encoding="auto")`: labels and dates by their targets."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.metrics import r2_score
from sklearn.pipeline import make_pipeline

from dmelm import ELMClassifier, Preprocessor, load, save
from dmelm.errors import InputError
from dmelm.kernels.preprocessing import label_sums
from dmelm.kernels.preprocessing.task import are_codes

from helpers import assert_same


def auto(**parameters):
    return Preprocessor(encoding="auto", **parameters)


def shops(rng, n_rows=6000, n_labels=400):
    """A table, a target of its number and its label's effect, and that effect."""
    shop, x = rng.integers(n_labels, size=n_rows), rng.standard_normal(n_rows)
    effect = rng.standard_normal(n_labels)[shop]
    table = pd.DataFrame({"x": x, "shop": [f"shop {code}" for code in shop]})
    return table, 10 * x + effect + 0.5 * rng.standard_normal(n_rows), effect


def test_means_are_those_of_a_plain_loop_over_the_other_kept_folds(rng):
    keys, folds = rng.integers(30, size=600).astype(np.uint64), rng.integers(5, size=600)
    y = rng.standard_normal((30, 2))[keys] + rng.standard_normal((600, 2))
    weights = rng.uniform(0.5, 2, 600)
    parts = [
        label_sums.label_sums(
            keys[rows], label_sums.Residuals(y[rows], folds[rows], weights[rows]), keys[:0], 1, 100
        )
        for rows in np.split(np.arange(600), [0, 1, 250])
    ]
    totals = label_sums.join_sums(*parts).totals
    seen = weights * ((keys[:, None] == keys) & (folds[:, None] != folds) & (folds != 4))
    tried = [seen @ y / (seen.sum(axis=1, keepdims=True) + m) for m in label_sums.PRIOR_ROWS]
    best = min(tried, key=lambda means: (weights @ (y - means) ** 2).sum())
    np.testing.assert_allclose(label_sums.means_by_term([totals])[1][keys, folds], best)


def test_a_labels_effect_is_found_beneath_a_stronger_column_and_an_unseen_label_has_none(rng):
    table, y, effect = shops(rng)
    model = auto().fit(table, y)
    assert list(model.get_feature_names_out()) == ["x", "mean(shop)"]
    assert np.corrcoef(model.transform(table)[:, 1], effect)[0, 1] > 0.98
    assert model.transform(pd.DataFrame({"x": [1.0], "shop": ["new"]})).tolist() == [[1, 0]]


def test_no_training_row_sees_its_own_target(rng):
    table, y, effect = shops(rng, n_labels=1500)
    noise, model = y - 10 * table["x"] - effect, auto()
    trained, stored = model.fit_transform(table, y)[:, 1], model.transform(table)[:, 1]
    assert abs(np.corrcoef(trained, noise)[0, 1]) < 0.04
    assert np.corrcoef(stored, noise)[0, 1] > 0.08
    assert trained.min() <= stored.min() < stored.max() <= trained.max()


def test_a_pair_is_found_where_neither_of_its_columns_says_anything(rng):
    codes = rng.integers([4, 90, 90], size=(8000, 3))
    table = pd.DataFrame(codes, columns=["kind", "shop", "dull"]).map("#{}".format)
    effects = rng.standard_normal((4, 90))
    effects -= effects.mean(axis=0)
    y = (effects - effects.mean(axis=1, keepdims=True))[codes[:, 0], codes[:, 1]]
    model = make_pipeline(auto(), LinearRegression()).fit(table[:6000], y[:6000])
    assert "mean(kind & shop)" in model[0].get_feature_names_out()
    assert model.score(table[6000:], y[6000:]) > 0.97
    assert list(model[0].left_out_) == ["dull"]


def test_folds_follow_time_and_groups(rng):
    day = np.arange(6000) // 40
    table = pd.DataFrame({"when": pd.Timestamp("2020-01-01") + pd.to_timedelta(day, "D")})
    y = rng.standard_normal(150)[day] + day % 7 + rng.standard_normal(6000)
    shuffled = auto().fit(table, y)
    place = list(shuffled.get_feature_names_out()).index("mean(when:day)")
    assert not shuffled.transform(table + pd.Timedelta(days=150))[:, place].any()
    for model in (auto(split="time").fit(table, y), auto().fit(table, y, groups=day)):
        means = [name for name in model.get_feature_names_out() if name.startswith("mean")]
        assert "mean(when:weekday)" in means
        assert "mean(when:day)" not in means


def test_a_date_gives_a_trend_and_the_cycles_that_come_round():
    when = pd.date_range("2019-01-01", periods=4000, freq="7h")
    days = np.arange(4000) * 7 / 24
    y = 0.01 * days + np.sin(2 * np.pi * days + 1) + np.cos(2 * np.pi * days / 365.2425 + 2)
    table = pd.DataFrame({"when": when})
    model = make_pipeline(auto(), LinearRegression()).fit(table[:3000], y[:3000])
    assert r2_score(y[3000:], model.predict(table[3000:])) > 0.999
    assert list(auto().fit(table[:20]).get_feature_names_out()) == [
        "when:trend",
        "when:sin day",
        "when:cos day",
    ]


@pytest.mark.parametrize(
    "layout",
    ["%Y-%m-%dT%H:%M:%S+00:00", "%d/%m/%Y %H:%M", "%m/%d/%Y %I:%M %p", "%d.%m.%Y %H:%M:%S"],
)
def test_dates_as_text_give_the_features_of_typed_ones(layout):
    typed = pd.DataFrame({"when": pd.date_range("2021-03-01", periods=300, freq="5h")})
    typed.loc[7, "when"] = pd.NaT
    text = typed.assign(when=typed["when"].dt.strftime(layout))
    model, expected = auto().fit(text), auto().fit_transform(typed)
    np.testing.assert_allclose(model.transform(text), expected)
    np.testing.assert_allclose(model.transform(typed.astype("datetime64[s]")), expected)
    text.loc[41, "when"] = "soon"
    with pytest.raises(InputError, match=r"'when' holds dates .* row 42 .*'soon'"):
        model.transform(text)


def test_ids_that_repeat_are_labels_however_they_are_spelt_and_unique_ones_stay_out(rng):
    user = 10**11 + rng.integers(300, size=3000)
    table = pd.DataFrame({"user_id": user, "order_id": rng.permutation(3000)})
    model = auto().fit(table, np.sin(user) + rng.standard_normal(3000))
    assert model.left_out_ == {"order_id": "an id"}
    expected = model.transform(table)
    assert expected.all()
    for spelt in (user.astype(float), user.astype(str), [f"{one}.0" for one in user]):
        np.testing.assert_array_equal(model.transform(pd.DataFrame({"user_id": spelt})), expected)


def test_many_classes_share_a_few_features_and_the_model_is_stored_whole(rng, tmp_path):
    shop = rng.integers(200, size=3000)
    table, y = pd.DataFrame({"shop": [f"s{one}" for one in shop]}), (shop % 20).astype(str)
    model = make_pipeline(auto(), ELMClassifier(100, scale=1, random_state=0))
    model.fit(table[:2500], y[:2500])
    assert len(model[0].get_feature_names_out()) == 8
    assert model.score(table[2500:], y[2500:]) > 0.97
    save(model, tmp_path / "model.zarr")
    np.testing.assert_array_equal(
        load(tmp_path / "model.zarr").predict(table), model.predict(table)
    )


@pytest.mark.parametrize("room", [None, 900])
def test_chunks_change_nothing_and_a_cap_drops_the_rarest_labels(rng, monkeypatch, room):
    if room:
        monkeypatch.setattr(label_sums, "MAX_VALUES", 10 * room)
    table, y, _ = shops(rng, 3000, 1200)
    y = pd.Series(y).mask(rng.random(3000) < 0.1)
    whole, lazy = auto(), dd.from_pandas(table.assign(y=y), npartitions=7)
    expected = whole.fit_transform(table, y)
    assert_same(expected, auto().fit_transform(lazy[["x", "shop"]], lazy["y"]).compute())
    is_known = whole.transform(table)[:, 1] != 0
    counts = table["shop"].map(table["shop"][y.notna()].value_counts())
    assert is_known[counts > 1].all()
    assert table["shop"][is_known].nunique() == (room or table["shop"][y.notna()].nunique())


@pytest.mark.parametrize(
    ("first", "counts", "is_classes"),
    [
        (3, [10, 53, 681, 638, 199, 18], False),
        (3, [100] * 6, False),
        (0, [370, 365, 185, 60, 15, 5], False),
        (0, [900, 100], True),
        (0, [800, 150, 50], True),
        (0, [98, 113, 103, 101, 98, 89, 95, 102, 97, 100], True),
        (1, [2118, 2833, 357, 27, 95, 173, 205], True),
    ],
)
def test_grades_and_counts_are_told_from_codes_of_classes(first, counts, is_classes):
    assert are_codes(first + np.arange(len(counts)), np.array(counts)) is is_classes
