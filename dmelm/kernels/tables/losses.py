"""Links and losses: how one output's scores become its mean, and how well that mean fits.

Scores have the shape (n_rows, n_scores). Targets and means have the shape (n_rows, n_targets): one
column for a number, or a column for each class. `derivatives` returns the gradient of the log
likelihood in the scores and its expected curvature, both for a row of weight 1.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

import numpy as np
from scipy import special

from dmelm.kernels.arrays import Array

# The square of exp(score) still fits in a float.
MAX_LOG = 340.0
# Keeps the link of a mean of 0 finite.
TINY = 1e-140


@dataclass(frozen=True)
class Squared:
    """Squared error, with the identity as its link.

    With a `floor`, the mean of a lower score decays towards 0, so it is never negative.
    """

    floor: float | None = None

    name = "squared"
    link_name = "identity"
    n_scores = n_targets = 1

    def mean(self, scores: Array) -> Array:
        if self.floor is None:
            return scores
        if self.floor == 0:
            return np.asarray(np.maximum(scores, 0))
        decayed = self.floor / (2 - np.minimum(scores, self.floor) / self.floor)
        return np.where(scores < self.floor, decayed, scores)

    def link(self, means: Array) -> Array:
        if not self.floor:
            return means
        raised = self.floor * (2 - self.floor / np.maximum(means, TINY * self.floor))
        return np.where(means < self.floor, raised, means)

    def derivatives(self, scores: Array, targets: Array) -> tuple[Array, Array]:
        return targets - scores, np.ones_like(scores)

    def deviance(self, scores: Array, targets: Array) -> Array:
        return np.asarray((targets - scores)[:, 0] ** 2)


@dataclass(frozen=True)
class LogLink:
    """A log link, for a target whose variance is its mean to this `power`, from 1 to 2."""

    power: float

    link_name = "log"
    n_scores = n_targets = 1

    @property
    def name(self) -> str:
        return {1.0: "poisson", 2.0: "gamma"}.get(self.power, "tweedie")

    def mean(self, scores: Array) -> Array:
        return np.asarray(np.exp(np.clip(scores, -MAX_LOG, MAX_LOG)))

    def link(self, means: Array) -> Array:
        return np.asarray(np.log(np.maximum(means, TINY)))

    def derivatives(self, scores: Array, targets: Array) -> tuple[Array, Array]:
        means = self.mean(scores)
        factors = means ** (1 - self.power)
        return (targets - means) * factors, means * factors

    def deviance(self, scores: Array, targets: Array) -> Array:
        mu, y, p = self.mean(scores)[:, 0], targets[:, 0], self.power
        if p == 1:
            return np.asarray(2 * special.kl_div(y, mu))
        if p == 2:
            return np.asarray(2 * (y / mu - 1 - np.log(np.maximum(y / mu, TINY))))
        saturated = y ** (2 - p) / ((1 - p) * (2 - p))
        return np.asarray(2 * (saturated - y * mu ** (1 - p) / (1 - p) + mu ** (2 - p) / (2 - p)))


@dataclass(frozen=True)
class Logistic:
    """Log loss for two classes. The one score is the log odds of the second class."""

    n_targets: int = 2

    name = "logistic"
    link_name = "logit"
    n_scores = 1

    def mean(self, scores: Array) -> Array:
        return np.asarray(special.expit(np.hstack([-scores, scores])))

    def link(self, means: Array) -> Array:
        return np.diff(np.log(np.maximum(means, TINY)), axis=1)

    def derivatives(self, scores: Array, targets: Array) -> tuple[Array, Array]:
        means = special.expit(scores)
        return targets[:, 1:] - means, means * (1 - means)

    def deviance(self, scores: Array, targets: Array) -> Array:
        return np.asarray(2 * (np.logaddexp(0, scores[:, 0]) - targets[:, 1] * scores[:, 0]))


@dataclass(frozen=True)
class Softmax:
    """Log loss with a score for each class. `derivatives` gives the curvature's diagonal."""

    n_targets: int

    name = "softmax"
    link_name = "log"

    @property
    def n_scores(self) -> int:
        return self.n_targets

    def mean(self, scores: Array) -> Array:
        return np.asarray(special.softmax(scores, axis=1))

    def link(self, means: Array) -> Array:
        logs = np.log(np.maximum(means, TINY))
        return np.asarray(logs - logs.mean(axis=1, keepdims=True))

    def derivatives(self, scores: Array, targets: Array) -> tuple[Array, Array]:
        means = self.mean(scores)
        return targets - means, means * (1 - means)

    def deviance(self, scores: Array, targets: Array) -> Array:
        return np.asarray(-2 * np.sum(targets * special.log_softmax(scores, axis=1), axis=1))


Loss = Squared | LogLink | Logistic | Softmax


def class_loss(n_classes: int) -> Logistic | Softmax:
    """Return the loss of an output with this many classes."""
    return Logistic() if n_classes == 2 else Softmax(n_classes)


def score_columns(losses: Sequence[Loss]) -> list[slice]:
    """Return each output's columns among the scores of all outputs."""
    return consecutive([loss.n_scores for loss in losses])


def target_columns(losses: Sequence[Loss]) -> list[slice]:
    """Return each output's columns among the targets, or the means, of all outputs."""
    return consecutive([loss.n_targets for loss in losses])


def consecutive(sizes: Sequence[int]) -> list[slice]:
    """Return slices of these sizes, each starting where the last one stops."""
    return [slice(*ends) for ends in pairwise(accumulate(sizes, initial=0))]
