"""Fits one output's heights to rows in memory, and sets its priors' variances by the evidence.

MacKay's update multiplies a variance by the energy that its component has in the fit, over the
energy that it would have if the prior were true. The latter is a trace of the inverse Hessian. It
is measured here by probes: targets drawn from the prior and the noise, and fitted beside the real
ones. So no matrix over all units is ever formed.
"""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from dmelm.kernels.arrays import Array
from dmelm.kernels.randomness import generator
from dmelm.kernels.tables.additive.newton import (
    Curvature,
    Preconditioner,
    conjugate_gradients,
    times,
)
from dmelm.kernels.tables.additive.priors import Prior, independent, prior_of
from dmelm.kernels.tables.additive.units import Term, unit_spans
from dmelm.kernels.tables.losses import Logistic, Loss, Softmax, Squared, consecutive

# The real targets are one draw themselves, so three more add little to an update's noise.
N_PROBES = 3
# MacKay's update creeps where components overlap. Powers from 2 up would make it oscillate.
UPDATE_POWER = 1.4
MAX_UPDATE = 100.0
# Classes that a column separates would raise its variance without end.
MAX_LOGIT_VARIANCE = 400.0
# A component with fewer degrees of freedom than this stops shrinking, so more rows can revive it.
IDLE_FREEDOM = 0.02
# The intercept's prior variance, in units of the scores' variance.
INTERCEPT_VARIANCE = 100.0
# The least noise, as a share of the target's variance, that leaves the equations well conditioned.
MIN_DISPERSION = 1e-8
# Residuals are cut off at this many times the size that all but a few rows stay within.
FREAK_FACTOR, FREAK_SHARE, MIN_FREAKS = 3.0, 0.003, 2


@dataclass(frozen=True)
class Solution:
    """One output's terms and heights, with all that is needed to go on fitting them.

    The arrays over units end with the constant unit. Scores are ``offset + H @ heights``.
    `variances` has the components of all terms' priors in order, and `freedoms` each term's degrees
    of freedom. The log likelihood is divided by `dispersion`. `scale` is the scores' variance
    before any fit. Residuals beyond `limit` are cut off; None leaves them whole.

    `shares` are the units' mean values in the rows that the priors were made for. A finished fit
    also has those in the rows that it `observed`, and the heights' posterior `uncertainties`.
    """

    loss: Loss
    terms: tuple[Term, ...]
    shares: Array
    offset: Array
    heights: Array
    duals: Array
    variances: Array
    freedoms: Array
    dispersion: float
    scale: float
    limit: float | None
    observed: Array = field(default_factory=lambda: np.empty(0))
    uncertainties: Array = field(default_factory=lambda: np.empty((0, 0)))

    def priors(self) -> list[Prior]:
        """Return the prior of each term, and then the intercept's."""
        spans = zip(self.terms, unit_spans(self.terms), strict=True)
        return [*(prior_of(term, self.shares[span]) for term, span in spans), independent(1)]

    def derivatives(self, scores: Array, targets: Array, weights: Array) -> tuple[Array, Array]:
        """Return the log likelihood's gradient in each row's scores, and its curvature."""
        gradient, curvature = self.loss.derivatives(scores, targets)
        if self.limit is not None:
            gradient = np.clip(gradient, -self.limit, self.limit)
        precisions = weights[:, None] / self.dispersion
        return precisions * gradient, precisions * curvature


def empty_solution(loss: Loss, targets: Array, weights: Array, is_robust: bool) -> Solution:
    """Return the fit of a constant. With `is_robust`, it and later fits cut off freak residuals."""
    shares = weights / weights.sum()
    if isinstance(loss, Logistic | Softmax):
        mean = (len(targets) * shares @ targets + 0.5) / (len(targets) + loss.n_targets / 2)
        # Unequal weights count as Kish's effective number of rows.
        offset, scale, limit, dispersion = loss.link(mean[None])[0], 4.0, None, weights @ shares
    else:
        if is_robust:
            median = np.median(targets)
            reach = _freak_limit(targets - median)
            targets = np.clip(targets, median - reach, median + reach)
        mean = shares @ targets
        offset = mean if isinstance(loss, Squared) else loss.link(mean)
        gradient, curvature = loss.derivatives(np.tile(offset, (len(targets), 1)), targets)
        dispersion = _dispersion(gradient, curvature, weights) or weights @ shares
        scale = dispersion / (weights @ shares) if isinstance(loss, Squared) else 1.0
        limit = np.inf if is_robust else None
    zeros, variances = np.zeros((1, loss.n_scores)), np.array([INTERCEPT_VARIANCE * scale])
    return Solution(
        loss, (), np.ones(1), offset, zeros, zeros, variances, np.ones(1), dispersion, scale, limit
    )


def with_terms(solution: Solution, terms: list[Term], shares: Array, starts: Array) -> Solution:
    """Return the solution with further terms at a height of 0, and their priors at `starts`."""
    spans = zip(terms, unit_spans(terms), strict=True)
    counts = [len(prior_of(term, shares[span]).factors) for term, span in spans]
    zeros = np.zeros((len(shares), solution.loss.n_scores))

    def extended(old: Array, new: Array) -> Array:
        return np.concatenate([old[:-1], new, old[-1:]])

    return replace(
        solution,
        terms=(*solution.terms, *terms),
        shares=extended(solution.shares, shares),
        heights=extended(solution.heights, zeros),
        duals=extended(solution.duals, zeros),
        variances=extended(solution.variances, np.repeat(starts, counts)),
        freedoms=extended(solution.freedoms, np.zeros(len(terms))),
    )


class Fitter:
    """Improves a `solution` on the rows whose units are `matrix`."""

    def __init__(self, solution: Solution, matrix: Any, targets: Array, weights: Array) -> None:
        self.solution, self.matrix, self.targets, self.weights = solution, matrix, targets, weights
        self.priors = solution.priors()
        self.spans = consecutive([prior.n_blocks * prior.block_size for prior in self.priors])
        self.components = consecutive([len(prior.factors) for prior in self.priors])

    def scores(self) -> Array:
        return np.asarray(self.solution.offset + self.matrix @ self.solution.heights)

    def roots(self) -> list[Array]:
        parts = zip(self.priors, self.components, strict=True)
        return [prior.root(self.solution.variances[part]) for prior, part in parts]

    def linearised(self, scores: Array) -> tuple[Array, Curvature]:
        """Return the log likelihood's gradient and curvature in the rows' scores."""
        solution = self.solution
        gradient, diagonal = solution.derivatives(scores, self.targets, self.weights)
        p = solution.loss.mean(scores) if isinstance(solution.loss, Softmax) else None
        return gradient, Curvature(diagonal, self.weights / solution.dispersion, p)

    def preconditioner(self, curvature: Curvature) -> Preconditioner:
        return Preconditioner(self.priors, self.roots(), self.matrix.T @ curvature.diagonal)

    def solve(self, n_rounds: int, n_steps: int) -> None:
        """Take Newton steps in the heights, with the priors as they are."""
        for _ in range(n_rounds):
            scores = self.scores()
            gradient, curvature = self.linearised(scores)
            residuals = (self.matrix.T @ gradient - self.solution.duals)[:, None]
            precondition = self.preconditioner(curvature)
            step = conjugate_gradients(self.matrix, curvature, precondition, residuals, n_steps)
            self._advance(scores, step[0][:, 0], step[1][:, 0])

    def tune(self, n_rounds: int, n_steps: int, seed: int) -> None:
        """Alternate Newton steps in the heights with MacKay's updates of the variances."""
        n_scores, random = self.solution.loss.n_scores, generator(seed, "probes")
        shape = (-(-N_PROBES // n_scores), n_scores)
        signs = [
            random.choice([-1.0, 1.0], (prior.n_blocks, len(prior.components), shape[0] * n_scores))
            for prior in self.priors
        ]
        white = random.standard_normal((len(self.targets), *shape), np.float32)
        truths, heights, duals = np.zeros((3, self.matrix.shape[1], *shape))
        scores = self.scores()
        self._update_noise(scores)
        precondition = self.preconditioner(self.linearised(scores)[1])
        for _ in range(n_rounds):
            draws = [root @ sign for root, sign in zip(self.roots(), signs, strict=True)]
            drawn = np.concatenate([draw.reshape(-1, *shape) for draw in draws])
            drawn[-1] = 0
            masses = precondition.masses[:, None]
            heights, duals = precondition(masses * (heights + drawn - truths) + duals)
            truths = drawn

            gradient, curvature = self.linearised(scores)
            misfit = curvature.times(times(self.matrix, truths - heights)) + curvature.noise(white)
            residuals = times(self.matrix.T, np.hstack([gradient[:, None], misfit]))
            residuals -= np.hstack([self.solution.duals[:, None], duals])
            step = conjugate_gradients(self.matrix, curvature, precondition, residuals, n_steps)
            heights, duals = heights + step[0][:, 1:], duals + step[1][:, 1:]
            scores = self._advance(scores, step[0][:, 0], step[1][:, 0])

            self._update_variances(duals)
            self._update_noise(scores)
            precondition = self.preconditioner(self.linearised(scores)[1])
            self._adopt_priors()
        misfit = curvature.times(times(self.matrix, truths - heights)) + curvature.noise(white)
        self.null_gradient = misfit[:, 0]

    def settled(self) -> Solution:
        """Return the solution with its units' shares of these rows, and their uncertainties."""
        precondition = self.preconditioner(self.linearised(self.scores())[1])
        observed = self.weights @ self.matrix / self.weights.sum()
        return finished(self.solution, precondition, observed)

    def _advance(self, scores: Array, step: Array, dual_step: Array) -> Array:
        """Move along a Newton step as far as the posterior rises, and return the new scores."""
        solution, change, length = self.solution, self.matrix @ step, 1.0
        start = np.sum(solution.derivatives(scores, self.targets, self.weights)[0] * change)
        start -= np.sum(solution.duals * step)
        for _ in range(20):
            gradient = solution.derivatives(scores + length * change, self.targets, self.weights)[0]
            slope = np.sum(gradient * change) - np.sum((solution.duals + length * dual_step) * step)
            if slope >= -abs(start) / 2:
                break
            length /= 2
        heights, duals = solution.heights + length * step, solution.duals + length * dual_step
        self.solution = replace(solution, heights=heights, duals=duals)
        return np.asarray(scores + length * change)

    def _update_variances(self, probes: Array) -> None:
        solution = self.solution
        duals = np.hstack([solution.duals, probes.reshape(len(probes), -1)])
        parts = zip(self.priors, self.spans, strict=True)
        energies = np.vstack([prior.energies(duals[span]) for prior, span in parts])
        energies *= solution.variances[:, None]
        n_scores = solution.loss.n_scores
        found = energies[:, :n_scores].sum(axis=1)
        expected = energies[:, n_scores:].sum(axis=1) / probes.shape[1]
        ratios = ((found + IDLE_FREEDOM) / (expected + IDLE_FREEDOM)) ** UPDATE_POWER
        variances = solution.variances * np.clip(ratios, 1 / MAX_UPDATE, MAX_UPDATE)
        freedoms = np.add.reduceat(expected, [part.start for part in self.components])
        if isinstance(solution.loss, Logistic | Softmax):
            variances = np.minimum(variances, MAX_LOGIT_VARIANCE)
        variances[-1], freedoms[-1] = solution.variances[-1], 1
        self.solution = replace(solution, variances=variances, freedoms=freedoms)

    def _update_noise(self, scores: Array) -> None:
        solution = self.solution
        if isinstance(solution.loss, Logistic | Softmax):
            return
        gradient, curvature = solution.loss.derivatives(scores, self.targets)
        limit = None if solution.limit is None else _freak_limit(gradient)
        if limit is not None:
            gradient = np.clip(gradient, -limit, limit)
        unused = max(1 - solution.freedoms.sum() / len(scores), 0.1)
        least = MIN_DISPERSION * solution.scale * np.mean(self.weights * curvature[:, 0])
        dispersion = max(_dispersion(gradient, curvature, self.weights) / unused, least)
        self.solution = replace(solution, dispersion=float(dispersion), limit=limit)

    def _adopt_priors(self) -> None:
        """Give the heights the duals that they have under the changed priors."""
        heights, duals = self.solution.heights.copy(), np.empty_like(self.solution.duals)
        for prior, root, span in zip(self.priors, self.roots(), self.spans, strict=True):
            # One right-hand side for each block and score.
            blocks = heights[span].reshape(prior.n_blocks, prior.block_size, -1).swapaxes(0, 1)
            covariance = root @ root.T
            # A centred covariance is singular, and a smooth one nearly so.
            ridge = (1e-12 * np.trace(covariance) or 1.0) * np.eye(prior.block_size)
            solved = np.linalg.solve(covariance + ridge, blocks.reshape(prior.block_size, -1))
            for array, values in ((duals, solved), (heights, covariance @ solved)):
                array[span] = (
                    values.reshape(blocks.shape).swapaxes(0, 1).reshape(-1, array.shape[1])
                )
        self.solution = replace(self.solution, heights=heights, duals=duals)


def finished(solution: Solution, precondition: Preconditioner, observed: Array) -> Solution:
    """Return the solution with its heights' posterior variances, and the `observed` shares."""
    # Each term alone would claim the degrees of freedom that it shares with others.
    sizes = [*(term.size for term in solution.terms), 1]
    leverages = np.sum(precondition.variances * precondition.masses, axis=1)
    alone = np.add.reduceat(leverages, np.cumsum([0, *sizes[:-1]]))
    factors = np.minimum(solution.freedoms / np.maximum(alone, 1e-12), 1)
    uncertainties = precondition.variances * np.repeat(factors, sizes)[:, None]
    return replace(solution, observed=observed, uncertainties=uncertainties)


def _dispersion(gradient: Array, curvature: Array, weights: Array) -> float:
    """Return the gradient's variance over its curvature, which suits any kind of weights."""
    return float(np.sum((weights * gradient[:, 0]) ** 2) / (weights @ curvature[:, 0]))


def _freak_limit(residuals: Array) -> float:
    sizes = np.abs(residuals[:, 0])
    place = max(len(sizes) - 1 - max(int(FREAK_SHARE * len(sizes)), MIN_FREAKS), len(sizes) // 2)
    return float(FREAK_FACTOR * np.partition(sizes, place)[place]) or np.inf
