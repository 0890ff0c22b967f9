"""A predictor's fit logs what it tried, what won, and what it could not validate."""

import logging
from functools import partial

import numpy as np
import pytest

from dmelm import ELMClassifier, ELMRegressor, EnsembleRegressor
from dmelm.kernels.prediction import calibration

X = np.random.default_rng(0).standard_normal((1200, 4))
Y = np.sin(2 * X[:, 0]) + X[:, 1] ** 2


@pytest.fixture(autouse=True)
def _at_info(caplog):
    caplog.set_level(logging.INFO, "dmelm")


def warnings_in(caplog):
    return [record.getMessage() for record in caplog.records if record.levelno >= logging.WARNING]


def test_a_fit_logs_its_pilots_and_the_winner(caplog):
    model = ELMRegressor(random_state=0).fit(X, Y)
    for tried in ("scales, tanh", "scales, relu", "relevance round 1", "widths"):
        assert f"tried {tried}" in caplog.text
    chosen = caplog.messages[-1]
    assert f"{model.n_hidden_} units at scale {model.scale_:.3g}" in chosen
    assert f"{model.relevance_} relevance rounds; ridge {model.alpha_:.3g}" in chosen
    assert "leave-one-out" in chosen
    assert len(caplog.messages) <= 24
    assert not warnings_in(caplog)


@pytest.mark.parametrize(
    ("settings", "words"), [({"alpha": 0.5}, "0.5, as given"), ({"split": "time"}, "held-out fold")]
)
def test_the_log_says_how_the_ridge_was_chosen(caplog, settings, words):
    ELMRegressor(20, scale=1, random_state=0, **settings).fit(X, Y)
    assert words in caplog.messages[-1]


def test_reused_members_log_the_same_trials_and_weights(caplog, tmp_path):
    def fit():
        caplog.clear()
        model = EnsembleRegressor(ELMRegressor(20), n_members=2, store=tmp_path, random_state=0)
        return model.fit(X[:200], Y[:200]), caplog.messages

    model, first = fit()
    assert "tried scales" in first[0]
    for number, weight in enumerate(model.weights_, 1):
        assert f"member {number}, weight {weight:.3f}" in caplog.text
    assert fit()[1] == first


def test_a_ridge_that_no_row_validates_is_a_warning(caplog):
    weights = np.r_[1.0, np.full(29, 1e-12)]
    ELMRegressor(3, scale=1, random_state=0).fit(X[:30], Y[:30], sample_weight=weights)
    [warning] = warnings_in(caplog)
    assert "fell back on ridge" in warning


def test_a_calibration_that_stops_early_is_a_warning(caplog, monkeypatch):
    fit = partial(ELMClassifier(20, scale=1, random_state=0).fit, X, Y > 1)
    fit()
    assert not warnings_in(caplog)
    minimize = calibration.minimize

    def one_step(*arguments, **settings):
        return minimize(*arguments, **settings | {"options": {"maxiter": 1}})

    monkeypatch.setattr(calibration, "minimize", one_step)
    fit()
    [warning] = warnings_in(caplog)
    assert "did not converge" in warning
