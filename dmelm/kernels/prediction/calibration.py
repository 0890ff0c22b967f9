"""Probabilities from least-squares scores, fitted on out-of-sample scores."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

from dmelm.kernels.arrays import Array
from dmelm.kernels.examples import Examples

MAX_SCORES = 100_000


@dataclass(frozen=True)
class Link:
    """``p ~ softplus(sharpness * (score - floor)) ** power``, the same for every class.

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
    """The Brier score under the best of a few softmaxes: a quick stand-in for calibrating."""
    cuts = np.cumsum(class_counts)[:-1]
    total = 0.0
    for own, targets in zip(np.hsplit(scores, cuts), np.hsplit(truth.targets, cuts), strict=True):
        misses = (softmax(sharpness * own, axis=1) - targets for sharpness in (2, 3, 5, 8, 12, 20))
        total += min(np.average((miss**2).sum(axis=1), weights=truth.weights) for miss in misses)
    return total


def fit_link(scores: Array, indicators: Array, weights: Array) -> Link:
    """The link of least log loss, drawn a little towards the default where rows are few."""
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
    return link_at(minimize(loss, start, jac="3-point", bounds=bounds, options=tight).x)
