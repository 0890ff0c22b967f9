"""Links and losses against scikit-learn's measures, and the choice between them."""

import numpy as np
import pytest
from sklearn.metrics import log_loss, mean_tweedie_deviance, r2_score

from dmelm.errors import InputError
from dmelm.kernels.examples import Examples
from dmelm.kernels.tables.additive.fit import fit_additive
from dmelm.kernels.tables.losses import Logistic, LogLink, Softmax, Squared
from dmelm.kernels.tables.variables import NUMBER, Variable

N_ROWS = 1500
VARIABLES = [Variable(name, name, NUMBER, (at,)) for at, name in enumerate("abc")]


@pytest.mark.parametrize(
    "loss", [Squared(), LogLink(1.0), LogLink(1.5), LogLink(2.0), Logistic(), Softmax(4)], ids=repr
)
def test_deviance_gradient_and_link_agree_with_their_definitions(rng, loss):
    scores = rng.normal(size=(50, loss.n_scores))
    means = loss.mean(scores)
    if loss.n_targets > 1:
        targets = np.eye(loss.n_targets)[np.arange(50) % loss.n_targets]
        expected = 2 * log_loss(targets, means)
    else:
        targets = rng.exponential(size=(50, 1))
        expected = mean_tweedie_deviance(targets, means, power=getattr(loss, "power", 0))
    assert loss.deviance(scores, targets).mean() == pytest.approx(expected)
    step = 1e-6 * np.eye(loss.n_scores)[0]
    slopes = (loss.deviance(scores - step, targets) - loss.deviance(scores + step, targets)) / 4e-6
    np.testing.assert_allclose(loss.derivatives(scores, targets)[0][:, 0], slopes, atol=1e-6)
    np.testing.assert_allclose(loss.mean(loss.link(means)), means)


def test_a_floor_keeps_means_positive_and_leaves_higher_ones_alone():
    scores = np.array([[-1e9], [0.0], [1.9], [2.0], [7.0]])
    means = Squared(2.0).mean(scores)
    assert (np.diff(means[:, 0], prepend=0) > 0).all()
    np.testing.assert_array_equal(means[3:], scores[3:])
    np.testing.assert_allclose(Squared(2.0).link(means), scores, atol=1e-6)


def fitted(rows, y, weights, loss="auto"):
    table = Examples(rows, y[:, None], weights, np.arange(len(y)) % 5 == 0)
    return fit_additive(table, VARIABLES, loss=loss).final.model


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("counts", "poisson"),
        ("rates", "poisson"),
        ("amounts", "tweedie"),
        ("growth", "gamma"),
        ("positive", "squared"),
        ("signed", "squared"),
    ],
)
def test_auto_chooses_the_loss_that_made_the_target(rng, kind, expected):
    rows = rng.uniform(-2, 2, (N_ROWS, 3))
    linear, noise, weights = rows @ [0.6, -0.5, 0], rng.normal(size=N_ROWS), np.ones(N_ROWS)
    mean = np.exp(linear)
    if kind == "counts":
        y = rng.poisson(mean)
    elif kind == "rates":
        weights = rng.uniform(0.05, 2, N_ROWS)
        y = rng.poisson(weights * mean) / weights
    elif kind == "amounts":
        y = rng.gamma(2 * rng.poisson(mean), 0.5)
    elif kind == "growth":
        y = mean * np.exp(0.5 * noise - 0.125)
    else:
        mean = linear + (3.2 if kind == "positive" else 0)
        y = mean + 0.25 * noise
    # The fit is given targets in units of their spread, so counts are not whole.
    model = fitted(rows, y / 3.7, weights)
    assert model.losses[0].name == expected
    assert r2_score(mean, 3.7 * model.means(model.scores(rows))) > 0.97
    assert kind == "signed" or (model.means(model.scores(100 * rows)) > 0).all()


@pytest.mark.parametrize("loss", ["poisson", "tweedie"])
def test_a_log_link_refuses_a_negative_target(rng, loss):
    rows = rng.normal(size=(30, 3))
    with pytest.raises(InputError, match="needs a target of at least 0"):
        fitted(rows, rows[:, 0], np.ones(30), loss)
