"""The sketched solve against the exact one."""

import logging

import dask.array as da
import numpy as np
import pytest

from dmelm import ELMClassifier, ELMRegressor, load
from dmelm.engine import adding
from dmelm.errors import InputError
from dmelm.kernels.prediction.costs import Costs
from dmelm.stages.prediction.plan import widest_affordable

from helpers import LOCAL, assert_same, counting, interrupted, summary_of

RNG = np.random.default_rng(0)
X, FRESH = RNG.standard_normal((60_000, 4)), RNG.standard_normal((20_000, 4))
LAYER = {"n_hidden": 400, "activation": "tanh", "scale": 2.0, "random_state": 0}


def truth(rows):
    return np.sin(2 * rows[:, 0]) + rows[:, 1] * rows[:, 2]


Y = truth(X) + 0.3 * RNG.standard_normal(len(X))


def residual_of(model):
    return model._last_fit.solutions[0].residual


def squared_error(model, rows, targets, weights=None):
    return np.average((model.predict(rows) - targets) ** 2, 0, weights).sum()


@pytest.mark.parametrize(
    "settings",
    [{}, {"dtype": "float32"}, {"center": False}, {"alpha": 0.5}, {"split": "time"}],
    ids=str,
)
def test_the_error_is_the_exact_solves_and_the_residual_is_what_it_says(settings):
    weights, targets = 1 + np.arange(len(X)) % 3, np.c_[Y, 100 + Y[::-1]]
    model = ELMRegressor(**LAYER, **settings).fit(X, targets, weights)
    exact = ELMRegressor(**LAYER, **settings | {"alpha": model.alpha_, "solver": "exact"})
    exact.fit(X, targets, weights)
    apart = np.average((model.predict(X) - exact.predict(X)) ** 2, 0, weights)
    share = np.mean(apart / np.average((exact.predict(X) - targets) ** 2, 0, weights))
    assert residual_of(exact) is None
    assert share / 10 < residual_of(model) <= 0.005
    assert residual_of(model) < 10 * share


def test_the_tuned_ridge_and_the_fresh_error_are_near_the_exact_ones():
    auto, exact = (ELMRegressor(**LAYER, solver=solver).fit(X, Y) for solver in ("auto", "exact"))
    fresh = truth(FRESH) + 0.3 * np.random.default_rng(1).standard_normal(len(FRESH))
    assert 0.09 < auto.alpha_ / exact.alpha_ < 11
    assert squared_error(auto, FRESH, fresh) < 1.005 * squared_error(exact, FRESH, fresh)


def test_classes_are_as_accurate():
    labels, fresh = np.digitize(Y, [-1, 0, 1]), np.digitize(truth(FRESH), [-1, 0, 1])
    auto, exact = (
        ELMClassifier(**LAYER, solver=solver).fit(X, labels) for solver in ("auto", "exact")
    )
    assert residual_of(auto) is not None
    assert auto.score(FRESH, fresh) > exact.score(FRESH, fresh) - 0.005


def test_heavy_rows_that_an_even_sketch_misses_are_drawn_by_leverage(caplog):
    weights = np.ones(len(X))
    weights[::2500] = 10_000
    with caplog.at_level(logging.INFO, "dmelm"):
        auto = ELMRegressor(**LAYER, alpha=1.0).fit(X, Y, weights)
    assert "by leverage" in caplog.text
    assert residual_of(auto) is not None
    exact = ELMRegressor(**LAYER, alpha=1.0, solver="exact").fit(X, Y, weights)
    assert squared_error(auto, X, Y, weights) < 1.01 * squared_error(exact, X, Y, weights)


def test_a_sketch_that_is_too_small_gives_way_to_the_exact_solve(caplog, monkeypatch):
    monkeypatch.setattr(Costs, "share", 0.04)
    monkeypatch.setattr(Costs, "tolerance", 1e-12)
    with caplog.at_level(logging.INFO, "dmelm"):
        auto = ELMRegressor(**LAYER).fit(X, Y)
    assert "the exact Gram matrix is formed" in caplog.text
    exact = ELMRegressor(**LAYER, solver="exact").fit(X, Y)
    np.testing.assert_array_equal(auto.predict(FRESH), exact.predict(FRESH))


def test_blocks_and_workers_change_nothing(client):
    expected = ELMRegressor(**LAYER).fit(X, Y).predict(FRESH)
    model = ELMRegressor(**LAYER).fit(da.from_array(X, (7001, 4)), da.from_array(Y, 20_000))
    assert_same(expected, model.predict(FRESH))


def test_rows_that_are_dear_to_read_are_not_read_again():
    rows, reads = counting(np.tile(X[:30_000], 60), 10_000)
    assert residual_of(ELMRegressor(**LAYER, direct_links=False).fit(rows, Y[:30_000])) is None
    assert len(reads) == 2 * 30_000


def test_partial_fit_goes_on_from_a_sketched_fit():
    more = (FRESH, truth(FRESH))
    auto, exact = (ELMRegressor(**LAYER, solver=solver).fit(X, Y) for solver in ("auto", "exact"))
    errors = [squared_error(model.partial_fit(*more), X, Y) for model in (auto, exact)]
    assert errors[0] < 1.01 * errors[1]


def test_a_stopped_gradient_pass_goes_on_and_the_run_reports_its_residual(tmp_path, monkeypatch):
    monkeypatch.setattr("dmelm.storage.inputs.source.MAX_BLOCK_ROWS", 1000)
    monkeypatch.setattr("dmelm.engine.running.CPU_COUNT", 1)
    monkeypatch.setattr(adding, "CHECKPOINT_SECONDS", 0)
    np.savez(tmp_path / "rows.npz", X=X, y=Y)
    flags = [f"--set={key}={LAYER[key]}" for key in ("n_hidden", "activation", "scale")]
    arguments = ("fit", tmp_path / "rows.npz", "--target", "y", "--model", "elm", *flags, *LOCAL)
    interrupted("gradient", 0.8, *arguments, "--out", tmp_path / "run")
    run = summary_of(*arguments, "--out", tmp_path / "run")
    assert run["timings"]["sketch"]["reused"] == 1
    assert run["timings"]["gradient"]["reused"] > 0
    model = ELMRegressor(**LAYER).fit(X, Y)
    assert run["solver_residual"] == pytest.approx(residual_of(model), rel=1e-3)
    assert_same(model.predict(FRESH), load(tmp_path / "run").predict(FRESH))


def test_the_gain_buys_width_only_where_it_costs_no_more():
    assert (widest_affordable(10**8), widest_affordable(10**8, 32)) == (1024, 2048)
    assert Costs(10**8, 32, 2048).sketched < Costs(10**8, 32, 1024).exact
    assert widest_affordable(10**8, 2000) == 1024


def test_an_unknown_solver_is_refused():
    with pytest.raises(InputError, match="solver='cg'"):
        ELMRegressor(solver="cg").fit(X, Y)
