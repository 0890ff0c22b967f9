"""Local experts: what they gain, when they are left out, and that nothing else changes them."""

import shutil

import numpy as np
import pytest
from scipy.spatial.distance import cdist

import dmelm
from dmelm import EnsembleRegressor, HFSRClassifier, HFSRRegressor
from dmelm.engine.running import watching
from dmelm.errors import InputError
from dmelm.estimators.base import fitted_record
from dmelm.kernels.examples import Examples
from dmelm.kernels.prediction import metric
from dmelm.kernels.prediction.experts import LOCAL_KERNELS, Partition
from dmelm.kernels.prediction.region_ridge import Problem, solve_regions

from helpers import LOCAL, assert_same, interrupted, ragged, summary_of

seeded = np.random.default_rng(0)
X, FRESH = seeded.random((5000, 3)), seeded.random((3000, 3))
QUICK = {"kernel": "gaussian", "scale": 1.0, "random_state": 0}


def ripples(rows):
    """Too fine for a narrow network, in two of three columns."""
    return np.sin(25 * rows[:, 0]) * np.cos(20 * rows[:, 1]) + rows[:, 2]


Y = ripples(X) + 0.05 * seeded.standard_normal(5000)


def error_of(model):
    return np.sqrt(np.mean((model.predict(FRESH) - ripples(FRESH)) ** 2))


@pytest.fixture(scope="module")
def model():
    return HFSRRegressor(**QUICK).fit(X, Y)


def test_experts_fit_detail_below_the_noise_and_survive_saving(model, tmp_path):
    assert model.n_cells_ == 20
    assert error_of(model) < 0.035 < 0.2 < error_of(HFSRRegressor(128, **QUICK).fit(X, Y))
    dmelm.save(model, tmp_path / "m")
    np.testing.assert_array_equal(dmelm.load(tmp_path / "m").predict(FRESH), model.predict(FRESH))


def test_intervals_know_of_the_experts(model, rng):
    lower, upper = model.predict_interval(FRESH).T
    targets = ripples(FRESH) + 0.05 * rng.standard_normal(len(FRESH))
    assert ((lower <= targets) & (targets <= upper)).mean() == pytest.approx(0.9, abs=0.025)


def test_a_row_is_predicted_alike_alone_and_with_no_step_between_regions(model):
    assert_same(
        model.predict(FRESH[:20]), [model.predict(row[None])[0] for row in FRESH[:20]], 1e-8
    )
    line = np.linspace([0, 0, 0], [1, 1, 1], 20_000)
    assert np.abs(np.diff(model.predict(line), 2)).max() < 1e-4


KERNEL_FORMULAS = {
    "laplace": lambda r: np.exp(-r),
    "matern_3/2": lambda r: (1 + r) * np.exp(-r),
    "matern_5/2": lambda r: (1 + r + r**2 / 3) * np.exp(-r),
    "gaussian": lambda r: np.exp(-(r**2)),
}


@pytest.mark.parametrize("kernel", LOCAL_KERNELS)
def test_a_region_is_the_weighted_kernel_ridge_with_and_without_its_held_out_rows(rng, kernel):
    points, targets, weights = X[:30], rng.random((30, 2)), rng.random(30) + 0.5
    units, ends, lengths = np.arange(30), np.array([0, 30]), np.array([0.7])
    partition = Partition(np.eye(3), points[:1], points, units, ends, lengths, kernel)
    problem = Problem(partition, np.ones(30), targets, weights, units >= 24, ridge=0.1)
    gram = KERNEL_FORMULAS[kernel](cdist(points, points) / 0.7)

    def ridge(used, column):
        coefficients, system = np.zeros(30), (gram + np.diag(0.1 / weights))[used][:, used]
        coefficients[used] = np.linalg.solve(system, targets[used, column])
        return coefficients

    solved = solve_regions(problem, range(1))
    assert_same(np.c_[ridge(units < 24, 0), ridge(units, 1)], solved.coefficients, 1e-4)
    held_out = gram[24:] @ ridge(units < 24, 0)
    left_out = [gram[row] @ ridge(units != row, 0) for row in units[24:]]
    errors = np.abs([held_out, left_out] - targets[24:, 0]) @ weights[24:]
    np.testing.assert_allclose(solved.errors[:, 0], errors, rtol=1e-4)


def test_the_metric_follows_the_gradient_of_the_leave_one_out_error(rng):
    rows, targets, weights = X[:15], rng.random((15, 2)), rng.random(15) + 0.5

    def log_error(values):
        points, (scale, ridge) = rows @ values[:9].reshape(3, 3), np.exp(values[9:])
        r = scale * cdist(points, points) / np.sqrt(points.var(axis=0).sum())
        gram, misses = (1 + r) * np.exp(-r) + np.diag(ridge / weights), []
        for row, rest in enumerate(~np.eye(15, dtype=bool)):
            guess = gram[row, rest] @ np.linalg.solve(gram[rest][:, rest], targets[rest])
            misses.append(np.sum((guess - targets[row]) ** 2))
        return np.log(weights @ misses)

    at = np.r_[rng.random(9), 0.3, -2]
    expected = [(log_error(at + step) - log_error(at - step)) / 2e-5 for step in 1e-5 * np.eye(11)]
    near = Examples(rows, targets, weights, np.zeros(15, bool))[None]
    _, by_metric, by_kernel = metric._error(near, at[:9].reshape(3, 3), *np.exp(at[9:]))
    assert_same(expected, np.r_[by_metric.ravel(), by_kernel], 1e-4)


def test_noise_gets_no_experts_and_nor_do_the_global_forms(rng):
    assert HFSRRegressor(**QUICK).fit(X, rng.standard_normal(5000)).n_cells_ == 0
    assert HFSRRegressor(30, **QUICK).fit(X, Y).n_cells_ == 0
    assert HFSRRegressor(n_cells=0, **QUICK).fit(X[:, :1], X[:, 0]).n_cells_ == 0
    with pytest.raises(InputError, match="max_units=5 must be"):
        HFSRRegressor(max_units=5).fit(X, Y)


def test_a_time_split_gives_no_credit_for_recalling_neighbouring_readings(rng):
    time = np.linspace(0, 1, 5000)[:, None]
    wiggles = np.convolve(rng.standard_normal(5009), np.ones(10), "valid")
    models = (HFSRRegressor(30, n_cells=40, split=split, **QUICK) for split in ("time", "random"))
    by_time, at_random = (fitted_record(model.fit(time, wiggles)).noise[0] for model in models)
    assert at_random < 0.4 < 0.85 < by_time


def test_experts_take_classes_a_later_batch_several_targets_and_weights(rng):
    labels = np.digitize(ripples(X), [0.2, 0.8])
    classifier = HFSRClassifier(30, n_cells=40, **QUICK).fit(X, labels)
    assert classifier.score(FRESH, np.digitize(ripples(FRESH), [0.2, 0.8])) > 0.88
    classifier.partial_fit(FRESH[:100], np.r_[-1, np.digitize(ripples(FRESH[1:100]), [0.2, 0.8])])
    assert classifier.score(FRESH, np.digitize(ripples(FRESH), [0.2, 0.8])) > 0.88
    is_spoilt = rng.random(5000) < 0.3
    targets = np.c_[Y + 5 * is_spoilt, 100 * ripples(X)]
    model = HFSRRegressor(30, n_cells=40, **QUICK).fit(X, targets, np.where(is_spoilt, 1e-6, 1))
    assert model.score(FRESH, np.outer(ripples(FRESH), [1, 100])) > 0.98


def test_rows_past_max_units_still_count_whatever_the_blocks_and_workers(client, rng):
    rows = rng.random((20_000, 3))
    targets = ripples(rows) + 0.3 * rng.standard_normal(20_000)
    few, many, lazy = (
        HFSRRegressor(30, n_cells=20, max_units=6000, **QUICK).fit(*data)
        for data in ((rows[:2000], targets[:2000]), (rows, targets), (ragged(rows), targets))
    )
    assert few.n_units_ == many.n_units_ == 6000
    assert error_of(many) < 0.6 * error_of(few)
    assert_same(many.predict(FRESH), lazy.predict(ragged(FRESH)))


def test_a_stopped_fit_solves_only_the_regions_that_are_missing(tmp_path):
    member, seen = HFSRRegressor(30, n_cells=48, **QUICK), {}
    model = EnsembleRegressor(member, n_members=2, store=tmp_path, random_state=0)
    expected = model.fit(X[:2000], Y[:2000]).predict(FRESH)
    shutil.rmtree(next(tmp_path.glob("experts-*")))
    with watching(lambda progress: seen.update({progress.stage: progress})):
        model.fit(X[:2000], Y[:2000])
    assert (seen["experts"].reused, seen["experts"].total, seen["regions"].reused) == (2, 3, 1)
    np.testing.assert_array_equal(model.predict(FRESH), expected)


def test_a_command_stopped_among_the_regions_goes_on_to_the_same_predictions(tmp_path):
    np.savez(data := tmp_path / "rows.npz", X=X[:3000], y=Y[:3000])
    flags = ("--hidden", 30, "--set", "n_cells=64", "--set", "max_units=3000", *LOCAL)
    arguments = ("fit", data, "--target", "y", "--out", tmp_path / "run", *flags)
    interrupted("experts on all rows", 0.5, *arguments)
    timings = summary_of(*arguments)["timings"]
    assert (timings["experts"]["reused"], timings["pooling"]["reused"]) == (4, 1)
    assert timings["experts on all rows"]["reused"] >= 2
    expected = HFSRRegressor(30, n_cells=64, max_units=3000, random_state=0).fit(X[:3000], Y[:3000])
    assert_same(expected.predict(FRESH), dmelm.load(tmp_path / "run").predict(FRESH))


def test_wide_rows_and_rows_with_few_distinct_values_get_experts(rng):
    mixing = np.linalg.qr(rng.standard_normal((100, 2)))[0].T
    wide = HFSRRegressor(30, n_cells=20, **QUICK).fit(X[:3000, :2] @ mixing, Y[:3000] - X[:3000, 2])
    assert wide.score(FRESH[:, :2] @ mixing, ripples(FRESH) - FRESH[:, 2]) > 0.99
    rows, table = rng.integers(12, size=(8000, 2)), rng.standard_normal((12, 12))
    model = HFSRRegressor(**QUICK).fit(rows, table[*rows.T] + 0.3 * rng.standard_normal(8000))
    assert model.n_units_ < 1000
    assert model.score(rows, table[*rows.T]) > 0.99
