"""Probabilities from least-squares scores, fitted on out-of-sample scores."""

import logging
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

from dmelm.kernels.arrays import Array
from dmelm.kernels.examples import Examples

logger = logging.getLogger(__name__)

# Enough to fit three parameters; more would only cost time.
MAX_SCORES = 100_000


@dataclass(frozen=True)
class Link:
    """Scores to probabilities: ``p ~ softplus(sharpness * (score - floor)) ** power``.

    Where classes overlap the scores are nearly probabilities, and where they do not a softmax
    suits them. This curve spans both, and never changes which class is likeliest.
    """

    sharpness: float = 20.0
    floor: float = 0.0
    power: float = 1.0

    def log_probabilities(self, scores: Array) -> Array:
        z = self.sharpness * (scores - self.floor)
        logs = np.where(z < -30, z, np.log(np.logaddexp(0, np.maximum(z, -30))))
        return np.asarray(log_softmax(self.power * logs, axis=1))


def softmax_error(scores: Array, truth: Examples, class_counts: tuple[int, ...]) -> float:
    """Return the least Brier score of a few softmaxes, a quick stand-in for calibrating."""
    cuts = np.cumsum(class_counts)[:-1]
    total = 0.0
    for block, targets in zip(np.hsplit(scores, cuts), np.hsplit(truth.targets, cuts), strict=True):
        misses = (softmax(factor * block, axis=1) - targets for factor in (2, 3, 5, 8, 12, 20))
        total += min(np.average((miss**2).sum(axis=1), weights=truth.weights) for miss in misses)
    return total


def fit_link(scores: Array, indicators: Array, weights: Array) -> Link:
    """Return the link of least log loss, shrunk towards the default where rows are few."""
    if scores.shape[1] == 1:
        return Link()
    kept = slice(None, None, max(scores.size // MAX_SCORES, 1))
    scores, shares = scores[kept], indicators[kept] * (weights[kept] / weights[kept].sum())[:, None]
    start = np.array([np.log(Link.sharpness), Link.floor, np.log(Link.power)])

    def link_at(point: Array) -> Link:
        return Link(float(np.exp(point[0])), float(point[1]), float(np.exp(point[2])))

    def loss(point: Array) -> float:
        misfit = -(shares * link_at(point).log_probabilities(scores)).sum()
        return float(misfit + 0.5 * ((point - start) ** 2).sum() / len(scores))

    bounds = [(0, 6), (-1, 1), (-3, 3)]
    tight = {"ftol": 1e-13, "gtol": 1e-8}
    result = minimize(loss, start, jac="3-point", bounds=bounds, options=tight)
    # At these tolerances the line search may give up at the minimum, so the gradient decides.
    descent = np.clip(result.x - result.jac, *np.transpose(bounds)) - result.x
    if not result.success and not np.abs(descent).max() < 1e-4:
        logger.warning("the calibration of probabilities did not converge: %s", result.message)
    return link_at(result.x)
