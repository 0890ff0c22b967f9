"""`Regressor` and `Classifier`: the forms of their input, and their explanations."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy.special import expit, softmax

import dmelm
from dmelm import Classifier, Regressor
from dmelm.errors import InputError

from helpers import assert_same

pytestmark = pytest.mark.filterwarnings("ignore::dmelm.notices.Notice")
KINDS = {"a": -20.0, "b": 0.0, "c": 20.0}


def planted(n_rows, seed):
    """A mixed table, and the effect of each of its columns."""
    rng = np.random.default_rng(seed)
    x = rng.uniform(-3, 3, n_rows)
    table = pd.DataFrame(
        {
            "order_id": np.arange(n_rows),
            "kind": rng.choice(list(KINDS), n_rows),
            "x": x,
            "day": pd.Timestamp("2023-01-02") + pd.to_timedelta(rng.integers(70, size=n_rows), "D"),
            "noise": np.where(rng.random(n_rows) < 0.1, np.nan, rng.random(n_rows)),
        }
    )
    effects = {
        "kind": table["kind"].map(KINDS),
        "x": 10 * np.sin(2 * x),
        "day": 14.0 * (table["day"].dt.dayofweek == 5) - 2,
    }
    return table.set_axis(table.index + 100), pd.DataFrame(effects).set_axis(table.index + 100)


TABLE, EFFECTS = planted(900, 0)
NEW, NEW_EFFECTS = planted(200, 1)
Y = EFFECTS.sum(axis=1) + np.random.default_rng(2).standard_normal(900)


@pytest.fixture(scope="module", params=[False, True], ids=["auto", "additive"])
def model(request):
    return Regressor(additive=request.param, random_state=0).fit(TABLE, Y)


def test_an_explanation_adds_up_and_finds_the_planted_effects(model):
    parts = model.explain(NEW)
    assert list(parts) == ["baseline", *TABLE, "interactions"]
    assert parts.index.equals(NEW.index)
    np.testing.assert_allclose(parts.sum(axis=1), model.predict(NEW), atol=1e-8)
    assert (parts[list(EFFECTS)] - NEW_EFFECTS).std().max() < 0.6
    assert parts[["order_id", "noise", "interactions"]].std().max() < 0.6


def test_the_curves_are_the_planted_ones(model):
    effects = model.effects_
    # The outermost knots lie beyond the rows, so that they give no row's value away.
    curve = effects["x"].query("-3 < value < 3")
    np.testing.assert_allclose(curve["effect"], 10 * np.sin(2 * curve["value"]), atol=1.5)
    kinds = effects["kind"].set_index("value")["effect"]
    np.testing.assert_allclose(kinds[list(KINDS)] - kinds["b"], list(KINDS.values()), atol=0.4)
    assert effects["day:weekday"].set_index("value")["effect"].idxmax() == "Saturday"
    assert TABLE["day"].min() < effects["day"]["value"].median() < TABLE["day"].max()
    variances = EFFECTS.var().reindex(TABLE.columns, fill_value=0)
    np.testing.assert_allclose(model.feature_importances_, variances / variances.sum(), atol=0.03)


def test_a_lazy_table_gets_a_lazy_explanation(model):
    parts = model.explain(dd.from_pandas(NEW, npartitions=3))
    assert isinstance(parts, dd.DataFrame)
    np.testing.assert_allclose(parts.compute(), model.explain(NEW), atol=1e-8)


def test_a_saved_model_gives_the_same_answers(model, tmp_path):
    dmelm.save(model, tmp_path / "model.zarr")
    loaded = dmelm.load(tmp_path / "model.zarr")
    pd.testing.assert_frame_equal(loaded.explain(NEW), model.explain(NEW))
    np.testing.assert_array_equal(loaded.predict_interval(NEW), model.predict_interval(NEW))


def test_other_chunks_give_the_same_predictions(model):
    lazy = dd.from_pandas(TABLE.assign(y=Y), npartitions=5)
    other = Regressor(**model.get_params()).fit(lazy[list(TABLE)], lazy["y"])
    assert_same(model.predict(NEW), other.predict(NEW), 1e-4)


def test_arrow_and_polars_give_the_model_of_pandas():
    polars, model = pytest.importorskip("polars"), Regressor(additive=True, random_state=0)
    expected = model.fit(TABLE, Y).predict(NEW)
    for form in (
        lambda table: pa.Table.from_pandas(table, preserve_index=False),
        polars.from_pandas,
    ):
        assert_same(expected, model.fit(form(TABLE), Y).predict(form(NEW)))


def test_a_lazy_array_with_gaps_is_explained_by_its_columns():
    X = TABLE[["x", "noise"]].to_numpy()
    model = Regressor(additive=True).fit(da.from_array(X, (250, 2)), EFFECTS["x"])
    parts = model.explain(np.array([[np.pi / 4, np.nan], [np.nan, np.nan]]))
    assert list(parts) == ["baseline", "0", "1", "interactions"]
    assert parts["0"][0] == pytest.approx(10, abs=0.7)
    assert np.isfinite(parts).all(axis=None)


def test_the_options_for_reading_reach_the_columns():
    table = TABLE.assign(
        kind=TABLE["kind"].map({"a": 7, "b": 1, "c": 3}),
        day=TABLE["day"].dt.strftime("%Y.%j"),
        noise=TABLE["noise"].fillna(-999),
    )
    options = {"categorical": ["kind"], "date_format": "%Y.%j", "missing": -999, "drop": ["x"]}
    effects = Regressor(additive=True, **options).fit(table, Y).effects_
    assert set(effects) == {"kind", "day", "day:weekday", "noise"}
    assert set(effects["kind"]["value"]) == {"1", "3", "7"}
    assert effects["noise"]["value"].min() > -1


def test_two_classes_are_explained_in_log_odds():
    model = Classifier(random_state=0).fit(
        TABLE, np.where(Y + 30 * TABLE["noise"].fillna(0) > 9, "yes", "no")
    )
    for label, place in ((None, 1), ("no", 0)):
        found = expit(model.explain(NEW, label=label).sum(axis=1))
        np.testing.assert_allclose(found, model.predict_proba(NEW)[:, place], atol=1e-6)
    with pytest.raises(InputError, match="label='maybe' is not a class; there are: no, yes"):
        model.explain(NEW, label="maybe")


def test_of_several_classes_the_predicted_one_is_explained():
    model = Classifier(additive=True, random_state=0).fit(TABLE, np.digitize(Y, [-8, 8]))
    scores = np.column_stack([model.explain(NEW, label=one).sum(axis=1) for one in range(3)])
    np.testing.assert_allclose(softmax(scores, axis=1), model.predict_proba(NEW), atol=1e-6)
    np.testing.assert_allclose(model.explain(NEW).sum(axis=1), scores.max(axis=1))
    assert list(model.effects_["kind"]) == ["value", "effect_0", "effect_1", "effect_2", "share"]


def test_each_output_is_explained_on_the_scale_of_its_own_link():
    model = Regressor(additive=True).fit(TABLE, np.c_[Y, np.exp(Y / 10)])
    assert model.link_ == ["identity", "log"]
    first, second = (model.explain(NEW, output).sum(axis=1) for output in range(2))
    np.testing.assert_allclose(np.c_[first, np.exp(second)], model.predict(NEW), rtol=1e-6)


def test_rows_of_no_weight_change_nothing_though_their_rates_are_infinite(rng):
    years = rng.choice([0, 0.1, 3], 900)
    rate = np.exp(EFFECTS["kind"] / 20)
    rates = np.where(years > 0, rng.poisson(years * rate) / np.maximum(years, 0.1), np.inf)
    model = Regressor(additive=True, loss="poisson", random_state=0)
    model.fit(TABLE, rates, sample_weight=years)
    np.testing.assert_allclose(model.predict(TABLE), rate, rtol=0.3)


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (Regressor(loss="huber"), "loss='huber' must be one of 'auto', 'squared'"),
        (Classifier(loss="poisson"), "loss='poisson' must be one of 'auto'"),
        (Regressor(additive="yes"), "additive='yes' must be True or False"),
        (Regressor(loss="poisson"), "poisson"),
    ],
)
def test_a_wrong_parameter_is_refused(estimator, message):
    with pytest.raises(InputError, match=message):
        estimator.fit(TABLE, Y.round())


def test_texts_may_come_as_a_list_or_a_series_and_labels_in_an_array(rng):
    words = rng.choice(["good", "bad", *"abcdefgh"], (300, 3))
    texts, y = list(map(" ".join, words)), (words == "good").any(axis=1)
    model = Classifier(additive=True).fit(pd.Series(texts, name="review"), y)
    assert model.predict(["a good one", "a b c"]).tolist() == [True, False]
    mixed = TABLE[["kind", "x"]].to_numpy()
    assert Regressor(additive=True).fit(mixed, Y).score(mixed, Y) > 0.9


def test_the_columns_beside_a_vector_count_and_stand_in_where_it_is_absent(rng):
    vectors = rng.standard_normal((900, 4))
    table = pd.DataFrame({"vector": [None, *vectors[1:]], "x": TABLE["x"].to_numpy()})
    y = 5 * vectors[:, 2] + EFFECTS["x"].to_numpy()
    assert Regressor(additive=True).fit(table, y).score(table, y) > 0.98
