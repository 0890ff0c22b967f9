"""The members of a table's model: what each gains, when it is left out, and what never counts."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss

import dmelm
from dmelm import Classifier, HFSRRegressor, Regressor
from dmelm.engine.running import watching
from dmelm.estimators.base import fitted_record
from dmelm.kernels.tables.likelihood import learn_kernel

from helpers import LOCAL, assert_same, interrupted, ragged, summary_of

pytestmark = pytest.mark.filterwarnings("ignore::dmelm.notices.Notice")


def boxes(n_rows, seed):
    """A table, and a mean that steps where three columns meet: no pair of columns shows it."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.uniform(-1, 1, (n_rows, 3)), columns=["a", "b", "noise"])
    table["kind"] = rng.choice(list("pqrs"), n_rows)
    signs = np.where(table["kind"].isin(["p", "r"]), 1, -1)
    return table, (np.sign(table["a"] * table["b"]) * signs + table["a"]).to_numpy()


def rmse(model, X, truth):
    return np.sqrt(np.mean((model.predict(X) - truth) ** 2))


def weights_of(model):
    return fitted_record(model).member_weights


(X, MEAN), (FRESH, TRUTH) = boxes(1500, 0), boxes(2000, 1)
Y = MEAN + np.random.default_rng(2).normal(0, 0.3, len(MEAN))


@pytest.fixture(scope="module")
def model():
    return Regressor(random_state=0).fit(X, Y)


def test_experts_find_what_no_pair_of_columns_shows_and_survive_saving(model, tmp_path):
    assert weights_of(model)["experts"] > 0.3
    assert rmse(model, FRESH, TRUTH) < 0.35
    assert rmse(Regressor(additive=True, random_state=0).fit(X, Y), FRESH, TRUTH) > 0.9
    dmelm.save(model, tmp_path / "m")
    np.testing.assert_array_equal(dmelm.load(tmp_path / "m").predict(FRESH), model.predict(FRESH))


def test_intervals_importances_and_explanations_cover_all_members(model, rng):
    lower, upper = model.predict_interval(FRESH).T
    targets = TRUTH + rng.normal(0, 0.3, len(TRUTH))
    assert ((lower <= targets) & (targets <= upper)).mean() == pytest.approx(0.9, abs=0.04)
    assert model.feature_importances_[2] < 0.01 < 0.2 < model.feature_importances_[[0, 1, 3]].min()
    parts = model.explain(FRESH)
    assert_same(parts.sum(axis=1), model.predict(FRESH), 1e-9)
    assert np.corrcoef(parts["interactions"], TRUTH - FRESH["a"])[0, 1] > 0.9


def test_a_row_is_predicted_alike_alone(model):
    alone = [model.predict(FRESH[at : at + 1])[0] for at in range(10)]
    assert_same(model.predict(FRESH[:10]), alone, 1e-8)


def test_three_classes_get_probabilities_near_the_true_ones(rng):
    def drawn(mean):
        chances = np.exp(np.outer(mean, [-1.5, 0, 1.5]))
        chances /= chances.sum(axis=1, keepdims=True)
        return chances, rng.multinomial(1, chances).argmax(axis=1)

    fitted = Classifier(random_state=0).fit(X, drawn(MEAN)[1])
    chances, labels = drawn(TRUTH)
    assert log_loss(labels, fitted.predict_proba(FRESH)) < log_loss(labels, chances) + 0.12


def test_the_network_takes_over_a_smooth_oblique_target(rng):
    rows = rng.normal(size=(900, 5))
    y = np.sin(rows @ [1, -0.7, 0.5, 0.9, 0.3])
    fitted, alone = (
        kind(random_state=0).fit(rows[:500], y[:500]) for kind in (Regressor, HFSRRegressor)
    )
    assert weights_of(fitted)["network"] > 0.9
    assert rmse(fitted, rows[500:], y[500:]) < 1.2 * rmse(alone, rows[500:], y[500:])


def test_an_additive_target_costs_no_network_and_keeps_its_trend(rng):
    rows, stages = rng.random((5000, 3)), set()
    y = 3 * rows[:, 0] - (rows[:, 1] > 0.5) + rng.normal(0, 0.3, 5000)
    with watching(lambda progress: stages.add(progress.stage)):
        fitted = Regressor(random_state=0).fit(rows, y)
    assert "axis regions" in stages
    assert "tuning" not in stages
    beyond = np.array([[1.5, 0.9, 0.5], [9, 0.9, 0.5]])
    np.testing.assert_allclose(fitted.predict(beyond), [3.5, 5], atol=0.3)
    np.testing.assert_allclose(fitted.explain(beyond)["interactions"], 0, atol=0.1)
    assert fitted_record(fitted).trust(beyond).tolist() == [0, 0]


@pytest.mark.parametrize(
    ("shares", "are_tried"), [((0.5, 0.5), False), ((0.95, 0.05), True), ((0.3, 0.3, 0.4), True)]
)
def test_only_a_reliable_pilot_rules_members_out(shares, are_tried, monkeypatch, rng):
    def learn_with_no_gain(*arguments):
        return replace(learn_kernel(*arguments), gain=0.0)

    monkeypatch.setattr("dmelm.kernels.tables.experts.learn_kernel", learn_with_no_gain)
    rows, stages = rng.random((1600, 2)), set()
    with watching(lambda progress: stages.add(progress.stage)):
        Classifier(random_state=0).fit(rows, rng.choice(len(shares), 1600, p=shares))
    assert [stage in stages for stage in ("axis experts", "tuning")] == [are_tried] * 2


def test_a_label_with_many_levels_gives_no_targets_away(rng):
    shops = rng.integers(150, size=2500)
    table = pd.DataFrame({"shop": [f"s{code}" for code in shops], "x": rng.random(2500)})
    y = rng.normal(size=150)[shops] + rng.normal(size=2500)
    fitted, additive = (
        Regressor(additive=alone, random_state=0).fit(table[:500], y[:500])
        for alone in (False, True)
    )
    assert rmse(fitted, table[500:], y[500:]) < 1.03 * rmse(additive, table[500:], y[500:]) < 1.25


def test_a_copy_of_a_training_row_gets_its_target_only_in_a_table_with_copies(rng):
    rows, y = rng.random((300, 3)), rng.normal(size=300)
    drawn = np.r_[:300, :100]
    assert Regressor(random_state=0).fit(rows[drawn], y[drawn]).score(rows[100:], y[100:]) > 0.95
    assert Regressor(random_state=0).fit(rows, y).score(rows[100:], y[100:]) < 0.5


def test_near_copies_whose_large_effects_cancel_get_no_importance(rng):
    a, b, wobble = rng.normal(size=(3, 400))
    y = a + 0.1 * wobble + 0.01 * rng.normal(size=400)
    fitted = Regressor(random_state=0).fit(np.c_[a, b, b + 0.05 * wobble], y)
    assert fitted.feature_importances_[0] > 0.95


def test_few_rows_get_finite_intervals(rng):
    rows = rng.random((30, 2))
    fitted = Regressor(random_state=0).fit(rows, rows[:, 0] + rng.normal(0, 0.1, 30))
    assert 0.15 < np.diff(fitted.predict_interval(rows)).mean() < 0.8


def numbers_of(table):
    return table.assign(kind=table["kind"].map(dict(zip("prqs", range(4), strict=True)))).to_numpy()


@pytest.mark.slow
def test_rows_past_the_units_still_count_whatever_the_blocks_and_workers(client, monkeypatch, rng):
    monkeypatch.setattr("dmelm.stages.prediction.plan.MAX_EXPERT_UNITS", 4096)
    monkeypatch.setattr("dmelm.stages.tables.fit.network_may_help", lambda *_: False)
    table, mean = boxes(20_000, 3)
    rows, y, fresh = numbers_of(table), mean + rng.normal(size=20_000), numbers_of(FRESH)
    few, many, lazy = (
        Regressor(random_state=0).fit(*data)
        for data in ((rows[:1400], y[:1400]), (rows, y), (ragged(rows), y))
    )
    assert len(fitted_record(many).experts.experts.coefficients) <= 4096
    assert rmse(many, fresh, TRUTH) < 0.8 * rmse(few, fresh, TRUTH)
    assert_same(many.predict(fresh), lazy.predict(ragged(fresh)))


@pytest.mark.slow
def test_a_stopped_command_goes_on_from_its_finished_members(model, tmp_path):
    X.assign(y=Y).to_parquet(data := tmp_path / "rows.parquet")
    arguments = ("fit", data, "--target", "y", "--out", tmp_path / "run", *LOCAL)
    interrupted("tuning", 0, *arguments)
    timings = summary_of(*arguments)["timings"]
    assert [timings[stage]["reused"] for stage in ("additive", "axis regions", "axis experts")] == [
        1
    ] * 3
    assert_same(model.predict(FRESH), dmelm.load(tmp_path / "run").predict(FRESH))


def test_a_row_that_is_extreme_in_every_column_stays_near_the_targets_seen(rng):
    rows, extreme = rng.normal(size=(400, 6)), np.full((1, 6), 2.2)
    y = np.exp(0.3 * rows.sum(axis=1) + rng.normal(0, 0.1, 400))
    assert Regressor(additive=True, random_state=0).fit(rows, y).predict(extreme) > 2.5 * y.max()
    assert Regressor(random_state=0).fit(rows, y).predict(extreme) < 1.5 * y.max()
