"""What all rows show overrules the sample: rare values, targets and labels that it misses."""

import logging

import dask.array as da
import numpy as np
import pytest

import dmelm
from dmelm import (
    ELMClassifier,
    ELMRegressor,
    EnsembleRegressor,
    HFSRRegressor,
    LLMRegressor,
    RandomLayer,
)
from dmelm.estimators.base import fitted_record
from dmelm.kernels.randomness import sample_positions

from helpers import assert_same, counting, ragged

N = 60_000
SMALL = {"n_hidden": 40, "scale": 1.0, "random_state": 0}
seeded = np.random.default_rng(0)
SAMPLED = sample_positions(N, 16_384, 0)
UNSAMPLED = np.setdiff1d(np.arange(N), SAMPLED)
RARE = seeded.choice(UNSAMPLED, 12, replace=False)
FLAG = np.isin(np.arange(N), RARE)
X = np.c_[seeded.random((N, 2)), FLAG]
NOISE = 0.1 * seeded.standard_normal(N)
PLAIN, FLAGGED = (np.c_[seeded.random((50, 2)), np.full(50, flag)] for flag in (0, 1))


def planted(rows):
    return np.sin(5 * rows[:, 0]) + rows[:, 1] + 50 * rows[:, 2]


Y = planted(X) + NOISE


def assert_near(model, rows, truth, tolerance=0.3):
    np.testing.assert_allclose(model.predict(rows), truth, atol=tolerance)


@pytest.mark.slow
def test_twelve_flags_among_200_000_rows_at_the_defaults(rng):
    rows = np.c_[rng.random((200_000, 2)), np.zeros(200_000)]
    rows[rng.choice(200_000, 12), 2] = 1
    model = HFSRRegressor(random_state=0).fit(rows, planted(rows) + rng.normal(0, 0.1, 200_000))
    assert_near(model, FLAGGED, planted(FLAGGED))
    # The flag has a variance of 0.15, and the other two columns 0.55 together.
    assert model.feature_importances_[2] == pytest.approx(0.21, abs=0.04)


@pytest.mark.parametrize(
    "model",
    [
        ELMRegressor(40, random_state=0),
        ELMRegressor(direct_links=False, dtype="float32", **SMALL),
        ELMRegressor(alpha=0, **SMALL),
        ELMRegressor(center=False, split="time", **SMALL),
        HFSRRegressor(40, random_state=0),
        LLMRegressor([RandomLayer(20), RandomLayer(40, scale=1.0)], random_state=0),
        EnsembleRegressor(ELMRegressor(**SMALL), n_members=2, random_state=0),
    ],
    ids=str,
)
def test_every_regressor_learns_a_flag_that_the_sample_lacks(model, tmp_path):
    dmelm.save(model.fit(X, Y), tmp_path / "m")
    for rows in (PLAIN, FLAGGED):
        assert_near(dmelm.load(tmp_path / "m"), rows, planted(rows))
    assert not fitted_record(model).outside(FLAGGED).any()


def test_it_takes_no_further_pass_and_no_blocks_change_it():
    lazy, reads = counting(X, 7000)
    expected = ELMRegressor(**SMALL).fit(lazy, Y).predict(FLAGGED)
    assert len(reads) == 2 * N
    assert_same(expected, ELMRegressor(**SMALL).fit(ragged(X), Y).predict(FLAGGED))


@pytest.mark.parametrize(
    ("usual", "rare", "n_sampled"),
    [(1e-6, 1, 0), (1e-6, -1, 2), (1, 9999, 1), (0, 1e-9, 1)],
    ids=["nearly constant", "below and sampled", "a code for missing", "small units"],
)
def test_a_column_whose_usual_range_is_narrow(rng, usual, rare, n_sampled):
    is_rare = FLAG | np.isin(np.arange(N), SAMPLED[:n_sampled])
    rows = np.c_[X[:, :2], np.where(is_rare, rare, usual * rng.random(N))]
    model = ELMRegressor(40, random_state=0).fit(rows, planted(np.c_[X[:, :2], is_rare]) + NOISE)
    assert_near(model, FLAGGED * [1, 1, rare], planted(FLAGGED))
    assert_near(model, PLAIN, planted(PLAIN), 0.1)


def test_rare_values_of_several_sizes_may_have_any_effects():
    rows, effects = X.copy(), np.array([0, 30, -20, 0, 50])
    rows[RARE, 2] = 1 + np.arange(12) % 4
    model = ELMRegressor(**SMALL).fit(rows, effects[rows[:, 2].astype(int)] + NOISE)
    assert_near(model, np.c_[PLAIN[:5, :2], np.arange(5)], effects)


def test_a_flag_that_the_fold_lacks_is_not_shrunk_with_the_noise(rng):
    kept = UNSAMPLED[:5]
    rows = np.c_[X[:, :2], np.isin(np.arange(N), kept)]
    model = ELMRegressor(split="time", **SMALL).fit(rows, 50 * rows[:, 2] + rng.standard_normal(N))
    assert_near(model, FLAGGED, 50, 1.5)


def test_a_flag_among_many_columns_of_one_range(rng):
    rows = np.c_[X, rng.random((N, 40))]
    model = ELMRegressor(**SMALL).fit(rows, X[:, 1] + 50 * FLAG + NOISE)
    assert_near(model, np.c_[FLAGGED, rng.random((50, 40))], FLAGGED[:, 1] + 50)


def test_more_rare_columns_than_ramps_all_count(rng):
    rows = np.zeros((N, 141), np.float32)
    rows[:, 0], effects = X[:, 0], rng.normal(0, 20, 140)
    rows[UNSAMPLED[: 12 * 140], 1 + np.arange(12 * 140) % 140] = 1
    model = ELMRegressor(**SMALL).fit(rows, rows[:, 1:] @ effects + NOISE)
    assert_near(model, np.c_[np.full(140, 0.5), np.eye(140)], effects, 1)


@pytest.mark.parametrize("size", [50, -50, 1e-9])
def test_a_target_that_is_zero_in_the_sample_keeps_its_range_and_sign(size):
    model = HFSRRegressor(scale=1.0, max_units=3000, random_state=0).fit(X, size * FLAG)
    np.testing.assert_allclose(model.predict(FLAGGED), size, rtol=0.01)
    assert_near(model, PLAIN, 0, abs(size) / 100)


def test_a_class_that_the_sample_lacks_is_predicted_where_its_flag_is():
    labels = np.where(FLAG, "rare", np.where(X[:, 0] > 0.5, "high", "low"))
    model = ELMClassifier(**SMALL).fit(da.from_array(X, (25_000, 3)), labels)
    assert (model.predict(FLAGGED) == "rare").all()
    assert model.predict_proba(FLAGGED)[:, 2].mean() > 0.9 > 0.01 > model.predict_proba(X)[0, 2]
    alone = ELMClassifier(**SMALL).fit(X, FLAG)
    assert alone.predict(FLAGGED).all()
    assert not alone.predict(PLAIN).any()


def test_a_rare_class_or_a_large_target_just_beyond_the_other_rows(rng):
    rows, beyond = X.copy(), 1.5 + 0.1 * rng.random((32, 3))
    beyond[:, 2] = 0
    rows[RARE], fresh = beyond[:12], beyond[12:]
    classifier = ELMClassifier(40, random_state=0).fit(rows, np.where(FLAG, 2, rows[:, 0] > 0.5))
    assert (classifier.predict(fresh) == 2).all()
    regressor = ELMRegressor(40, random_state=0).fit(rows, np.where(FLAG, 1000, Y))
    assert_near(regressor, fresh, 1000, 50)
    assert_near(regressor, PLAIN, planted(PLAIN))


def test_a_sketch_takes_every_rare_row_and_needs_one_gradient_pass(caplog, rng):
    rows = np.c_[rng.standard_normal((N, 2)), FLAG]
    model = ELMRegressor(400, activation="tanh", scale=0.5, relevance=0, random_state=0)
    with caplog.at_level(logging.INFO, "dmelm"):
        model.fit(rows, rows[:, 0] * rows[:, 1] + 50 * FLAG + NOISE)
    assert caplog.text.count("gradient pass") == 1
    assert_near(model, FLAGGED, FLAGGED[:, 0] * FLAGGED[:, 1] + 50)


def test_a_later_batch_keeps_the_effect():
    model = ELMRegressor(**SMALL).fit(X, Y).partial_fit(PLAIN, planted(PLAIN))
    assert_near(model, FLAGGED, planted(FLAGGED))


@pytest.mark.parametrize("kind", [ELMRegressor, HFSRRegressor])
def test_a_column_that_was_constant_in_the_first_batch_counts_once_it_varies(kind):
    first, second = np.flatnonzero(~FLAG)[:1000], np.r_[RARE, np.arange(N - 1000, N)]
    model = kind(**SMALL).partial_fit(X[first], Y[first]).partial_fit(X[second], Y[second])
    assert_near(model, FLAGGED, planted(FLAGGED), 3)
    assert_near(model, PLAIN, planted(PLAIN))


def test_an_ordinary_long_tail_gets_no_ramps(rng):
    rows = np.c_[rng.lognormal(size=N), rng.standard_normal(N)]
    assert ELMRegressor(**SMALL).fit(rows, rows[:, 1] + NOISE).hidden(rows[:1]).shape == (1, 42)
