"""Inputs on which a fit once gave wrong numbers, and what a predictor says beside its answer."""

import tracemalloc

import dask.array as da
import numpy as np
import pytest

import dmelm
from dmelm import ELMClassifier, ELMRegressor, HFSRRegressor
from dmelm.engine.memory import IDLE_BYTES
from dmelm.errors import InputError
from dmelm.estimators.base import fitted_record

from helpers import LOCAL, summary_of

SMALL = {"n_hidden": 40, "scale": 1.0, "random_state": 0}
seeded = np.random.default_rng(0)
X, FRESH = seeded.random((700, 3)), seeded.random((3000, 3))


def planted(rows):
    return 3 * rows[:, 0] + np.sin(6 * rows[:, 1]) - 2


Y = planted(X) + 0.05 * seeded.standard_normal(700)


def with_useless(rows):
    """The rows, a column that is 0.3 in two precisions, and one that barely moves."""
    rng = np.random.default_rng(len(rows))
    twins = rng.choice([0.3, float(np.float32(0.3))], len(rows))
    return np.c_[rows, twins, rng.normal(20, 0.001, len(rows))]


@pytest.fixture(scope="module")
def model():
    return HFSRRegressor(random_state=0).fit(with_useless(X), Y)


@pytest.mark.parametrize(("column", "value"), [(3, 0.31), (4, 21), (2, 9999), (2, -1e300)])
def test_an_outlier_in_a_useless_column_barely_moves_the_answer_and_is_flagged(
    model, column, value
):
    usual = with_useless(FRESH[:200])
    outlying = usual.copy()
    outlying[:, column] = value
    assert np.abs(model.predict(outlying) - model.predict(usual)).max() < 0.1
    predictor = fitted_record(model)
    assert predictor.outside(outlying).all()
    assert not predictor.trust(outlying).any()
    assert not predictor.outside(usual).any()
    assert 0.4 < predictor.trust(usual).mean() < 0.6


def test_a_linear_trend_goes_on_for_a_while_and_a_wave_does_not(model):
    rows = with_useless(FRESH[:200])
    rows[:, 0] = 1.6
    assert np.abs(model.predict(rows) - planted(rows)).mean() < 0.2
    rows[:, :2] = 9999
    assert np.abs(model.predict(rows)).max() < 6


def test_trust_is_low_in_a_hole_among_the_rows():
    angles = 2 * np.pi * X[:, 0]
    ring = np.c_[np.cos(angles), np.sin(angles)]
    trust = fitted_record(ELMRegressor(**SMALL).fit(ring, Y)).trust
    assert trust(np.zeros((1, 2)))[0] == 0 < 0.4 < trust(ring).mean()


@pytest.mark.parametrize("n_useless", [0, 300], ids=["permuted", "linearised"])
def test_importances_are_the_columns_shares_of_the_variance(rng, n_useless):
    rows = np.c_[X, rng.random((700, n_useless))]
    model = ELMRegressor(**SMALL).fit(rows, 2 * X[:, 0] + X[:, 1])
    np.testing.assert_allclose(model.feature_importances_[:3], [0.8, 0.2, 0], atol=0.04)


def test_intervals_cover_the_quiet_and_the_noisy_third_alike(rng, tmp_path):
    rows = rng.random((13_000, 3))
    noise = 0.05 * 10 ** rows[:, 2] * rng.standard_normal(13_000)
    y = np.c_[planted(rows) + noise, 100 * rows[:, 0] + rng.laplace(size=13_000)]
    dmelm.save(ELMRegressor(**SMALL).fit(rows[:4000], y[:4000]), tmp_path / "m")
    ends = dmelm.load(tmp_path / "m").predict_interval(da.from_array(rows, (5000, 3))).compute()
    is_held = ((ends[..., 0] <= y) & (y <= ends[..., 1]))[4000:]
    np.testing.assert_allclose(is_held.mean(axis=0), 0.9, atol=0.02)
    for third in np.array_split(np.argsort(rows[4000:, 2]), 3):
        assert 0.85 < is_held[third, 0].mean() < 0.95


def test_an_interval_from_too_few_rows_is_infinite_and_a_percentage_is_refused():
    model = ELMRegressor(**SMALL).fit(X[:30], Y[:30])
    assert np.isfinite(model.predict_interval(X, 0.9)).all()
    assert np.isinf(model.predict_interval(X, 0.99)).all()
    with pytest.raises(InputError, match="between 0 and 1"):
        model.predict_interval(X, 90)


def test_counts_are_never_predicted_below_zero(rng):
    counts = rng.poisson(30 * np.maximum(X[:300, 0] - 0.6, 0))
    model = HFSRRegressor(random_state=0).fit(X[:300], counts)
    assert model.predict(3 * FRESH - 1).min() == model.predict_interval(FRESH).min() == 0


@pytest.mark.parametrize("alpha", [0, 1e-16])
def test_noise_with_no_ridge_gets_no_held_out_score_above_zero(rng, tmp_path, alpha):
    table = tmp_path / "noise.csv"
    np.savetxt(table, rng.random((300, 6)), delimiter=",", header="a,b,c,d,e,y", comments="")
    flags = ("--target", "y", "--set", f"alpha={alpha}", "--out", tmp_path / "run", *LOCAL)
    assert summary_of("fit", table, *flags)["scores"]["r2"] <= 0


def test_class_weights_may_name_labels_as_text_but_not_labels_that_are_absent():
    labels = (Y > 0).astype(int)
    by_label, by_text, plain = (
        ELMClassifier(class_weight=weights, **SMALL).fit(X, labels).predict_proba(FRESH)
        for weights in ({1: 5}, {"1": 5}, None)
    )
    np.testing.assert_array_equal(by_text, by_label)
    assert by_text[:, 1].mean() > plain[:, 1].mean()
    with pytest.raises(InputError, match="names a label that the target lacks"):
        ELMClassifier(class_weight={"nonsense": 5}, **SMALL).fit(X, labels)


def test_a_small_column_beside_many_labels_is_not_taken_for_a_pixel(rng):
    u, v, labels = 0.01 * rng.random(1200), rng.random(1200), rng.integers(40, size=1200)
    y = np.sin(600 * u) + 2 * v + rng.standard_normal(40)[labels] + rng.normal(0, 0.1, 1200)
    rows = np.c_[u, v, np.eye(40)[labels]]
    assert HFSRRegressor(random_state=0).fit(rows[:800], y[:800]).score(rows[800:], y[800:]) > 0.97


@pytest.mark.parametrize("unit", [1e-300, 1e300])
def test_a_column_in_extreme_units_still_counts_and_such_a_target_is_refused(unit):
    model, units = ELMRegressor(scale=1.0, random_state=0), np.array([unit, 1, 1])
    assert model.fit(X * units, Y).score(FRESH * units, planted(FRESH)) > 0.99
    with pytest.raises(InputError, match="give it in other units"):
        model.fit(X, Y * unit)


def test_one_row_is_refused():
    with pytest.raises(InputError, match="at least 2 rows"):
        HFSRRegressor().fit(X[:1], Y[:1])


def test_one_fast_column_among_twelve_is_found(rng):
    rows = rng.random((4000, 12))
    y = np.sin(25 * rows[:, 0]) + rows[:, 1] + rng.normal(0, 0.1, 4000)
    model = HFSRRegressor(256, random_state=0).fit(rows[:3000], y[:3000])
    assert model.score(rows[3000:], y[3000:]) > 0.97


def test_the_seed_hardly_matters_where_the_target_turns_sharply_with_the_hour(rng):
    rows = np.c_[rng.integers(24, size=2000), rng.standard_normal((2000, 12))]
    peaks = 3 * np.exp(-((rows[:, 0] - 8) ** 2)) + 4 * np.exp(-((rows[:, 0] - 17.5) ** 2) / 2)
    y = peaks + 0.3 * rows[:, 1] + rng.normal(0, 0.3, 2000)
    for seed in range(4):
        model = HFSRRegressor(128, random_state=seed).fit(rows[:1000], y[:1000])
        assert model.score(rows[1000:], y[1000:]) > 0.9


def test_a_given_number_of_relevance_rounds_is_obeyed_though_they_gain_nothing(rng):
    assert HFSRRegressor(40, relevance=2, random_state=0).fit(X, rng.random(700)).relevance_ == 2


@pytest.mark.slow
def test_a_fit_of_a_thousand_classes_keeps_to_its_memory_plan(rng, tmp_path):
    labels = np.arange(4000) % 1000
    rows = rng.standard_normal((1000, 10))[labels] + rng.normal(0, 0.1, (4000, 10))
    np.savez(data := tmp_path / "rows.npz", X=rows, y=labels)
    flags = ("--target", "y", "--task", "classification", "--model", "hfsr", *LOCAL)
    tracemalloc.start()
    plan = summary_of("fit", data, *flags, "--out", tmp_path / "run")["plan"]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert IDLE_BYTES + peak < plan["peak_bytes"] < 1.2e9
