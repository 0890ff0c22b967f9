import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize
from scipy.special import expit

from dmelm.engine.passes import total
from dmelm.kernels import activations
from dmelm.kernels.ensembles import member_weights
from dmelm.kernels.layers import NormalizedGaussians, draw_units, hidden
from dmelm.kernels.moments import accumulate
from dmelm.kernels.randomness import held_out, sample_positions
from dmelm.kernels.readout import RidgePath, solve_readout

import twins

rng = np.random.default_rng(0)
X = rng.standard_normal((5000, 4))
Y = np.column_stack([np.sin(X[:, 0]), X[:, 1] * X[:, 2]]) + 0.1 * rng.standard_normal((5000, 2))
WEIGHTS = rng.integers(0, 3, 5000).astype(float)
UNITS = draw_units(X, 30, scale=1, seed=0)
H = hidden(UNITS, X)

FORMULAS = {
    "tanh": np.tanh,
    "sigmoid": expit,
    "relu": lambda z: z * (z > 0),
    "sine": np.sin,
    "hardlim": lambda z: z >= 0,
    "gaussian": lambda z: np.exp(-(z**2)),
    "multiquadric": lambda z: np.hypot(1, z),
}


@pytest.mark.parametrize("activation", FORMULAS)
def test_units_follow_their_formula(activation):
    units = draw_units(X[:100], 9, scale=2, seed=1, activation=activation)
    expected = FORMULAS[activation](X[100:] @ units.weights[:-1] + units.weights[-1])
    np.testing.assert_allclose(hidden(units, X[100:]), expected, atol=1e-12)


def test_tanh_by_way_of_exp_is_exact_to_rounding_at_any_size(monkeypatch):
    monkeypatch.setattr(activations, "TANH_IS_SLOW", True)
    values = np.outer([-1, 0, 1], np.geomspace(1e-300, 1e300, 6001))
    with np.errstate(all="raise"):
        activations.ACTIVATIONS["tanh"](tile := values.copy())
    np.testing.assert_allclose(tile, np.tanh(values), rtol=0, atol=5e-16)


@pytest.mark.parametrize("weights", ["random", "pairs"])
def test_a_wider_layer_begins_with_the_narrower_one(weights):
    narrow, wide = (draw_units(X, n, scale=1, seed=3, weights=weights) for n in (5, 50))
    np.testing.assert_array_equal(narrow.weights, wide.weights[:, :5])


def test_normalized_gaussians_follow_their_formula_and_stay_finite_far_away():
    units = NormalizedGaussians(X[:7], np.linspace(1, 2, 7))
    bumps = np.exp(-((X[:50, None] - X[:7]) ** 2).sum(axis=2) / (2 * units.deviations**2))
    np.testing.assert_allclose(hidden(units, X[:50]), bumps / bumps.sum(1)[:, None], atol=1e-12)
    np.testing.assert_allclose(hidden(units, 1e6 * X[:5]).sum(axis=1), 1)


@given(st.lists(st.integers(0, 5000), max_size=6))
def test_moments_of_any_cutting_merge_to_the_weighted_covariance(cuts):
    parts = zip(*(np.split(array, sorted(cuts)) for array in (X, Y, WEIGHTS)), strict=True)
    moments = total(*(accumulate(UNITS, *part) for part in parts))
    both = np.hstack([H, Y])
    np.testing.assert_allclose(moments.mean, np.average(both, 0, WEIGHTS), atol=1e-12)
    expected = np.cov(both.T, aweights=WEIGHTS, ddof=0)
    np.testing.assert_allclose(moments.cross / moments.weight, expected, atol=1e-12)


def test_float32_tiles_keep_the_digits_of_targets_far_from_zero():
    exact, rough = (accumulate(UNITS, X, Y + 1e6, dtype=name) for name in ("float64", "float32"))
    np.testing.assert_allclose(rough.cross, exact.cross, atol=1e-5 * exact.cross.max())


@pytest.mark.parametrize("alpha", [1e-4, 1.0, 100.0])
def test_path_and_single_solve_equal_the_dense_ridge(alpha):
    moments, penalty = accumulate(UNITS, X, Y), np.cov(H[:40].T)
    beta, intercept = twins.ridge(H, Y, alpha, penalty)
    for readout in (
        RidgePath.solve(moments, penalty).readout(alpha),
        solve_readout(moments, alpha, penalty),
    ):
        np.testing.assert_allclose(readout.predict(UNITS, X), H @ beta + intercept, atol=1e-8)


def test_held_out_errors_from_moments_equal_those_from_rows():
    path = RidgePath.solve(accumulate(UNITS, X[:300], Y[:300]))
    alphas = path.alphas()[::4]
    fits = [twins.ridge(H[:300], Y[:300], alpha) for alpha in alphas]
    expected = [((H[300:] @ beta + b - Y[300:]) ** 2).sum(axis=1).mean() for beta, b in fits]
    errors = path.held_out_errors(accumulate(UNITS, X[300:], Y[300:]), alphas)
    np.testing.assert_allclose(errors, expected, rtol=1e-8)


@pytest.mark.parametrize("n_rows", [20, 80])
def test_leave_one_out_equals_brute_force(n_rows):
    path = RidgePath.solve(accumulate(UNITS, X[:n_rows], Y[:n_rows]))
    residuals = path.leave_one_out(H[:n_rows], Y[:n_rows], np.array([0.01]))[:, 0]
    expected = twins.leave_one_out(H[:n_rows], Y[:n_rows], 0.01)
    np.testing.assert_allclose(residuals, expected, atol=1e-8)


def test_member_weights_minimise_the_error_on_the_simplex():
    residuals = np.random.default_rng(1).standard_normal((4, 500)) * [[1], [2], [1], [0.1]]
    residuals[3] += 3 * residuals[0]
    expected = minimize(
        lambda w: np.mean((w @ residuals) ** 2),
        np.full(4, 0.25),
        bounds=[(0, 1)] * 4,
        constraints={"type": "eq", "fun": lambda w: w.sum() - 1},
        tol=1e-12,
    ).x
    weights = member_weights(list(residuals))
    np.testing.assert_allclose(weights, expected, atol=1e-5)
    assert weights[3] == 0


def test_the_fold_depends_on_position_alone():
    whole = held_out(np.arange(100_000), 0.2, seed=5)
    assert whole.mean() == pytest.approx(0.2, abs=0.005)
    np.testing.assert_array_equal(held_out(np.arange(777, 999), 0.2, seed=5), whole[777:999])


def test_a_sample_of_a_trillion_rows_is_distinct_and_even():
    positions = sample_positions(10**12, 10_000, seed=0)
    assert (np.diff(positions) > 0).all()
    assert np.bincount(positions // 10**11).min() > 900
