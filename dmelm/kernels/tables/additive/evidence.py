"""Fits one output's heights to rows in memory, and sets its priors' variances by the evidence.

MacKay's update multiplies a variance by the energy that its component has in the fit, over the
energy that it would have if the prior were true. The latter is a trace of the inverse Hessian. It
is measured here by probes: targets drawn from the prior and the noise, and fitted beside the real
ones. So no matrix over all units is ever formed. A component's energy is the squared size of its
part of the heights, over its variance.
"""

from dataclasses import dataclass, replace

import numpy as np

from dmelm.kernels.arrays import Array
from dmelm.kernels.tables.additive.covariances import Prior
from dmelm.kernels.tables.additive.matrix import UnitMatrix
from dmelm.kernels.tables.additive.newton import (
    Curvature,
    TermPreconditioner,
    conjugate_gradients,
)
from dmelm.kernels.tables.additive.priors import prior_of
from dmelm.kernels.tables.additive.probes import Probes
from dmelm.kernels.tables.additive.solution import (
    AdditiveSolution,
    constant_solution,
    dispersion_of,
    freak_limit,
)
from dmelm.kernels.tables.additive.units import Term, unit_spans
from dmelm.kernels.tables.losses import Logistic, Loss, Softmax, consecutive

# Rounds of the evidence for the variables' own terms. Twice as many gain nothing on real tables.
MAIN_ROUNDS = 6
# Steps of conjugate gradients in a round, which goes on from the last, and in a solve.
ROUND_STEPS, SOLVE_STEPS = 6, 16
# MacKay's update creeps where components overlap. Powers from 2 up would make it oscillate.
UPDATE_POWER = 1.4
# The first rounds start far from the optimum, where a ratio says little beyond its direction.
MAX_UPDATE = 100.0
# Classes that a column separates would raise its variance without end.
MAX_LOGIT_VARIANCE = 400.0
# The most that `Fitter.final_solution` multiplies the variances by.
MAX_WIDENING = 4.0
# A kind with fewer degrees of freedom than this stops shrinking, so more rows can revive it.
IDLE_FREEDOM = 0.02
# The other components of its kind count for this many degrees of freedom in a variance.
POOLED_FREEDOM = 1.0
# The least noise, as a share of the target's variance, that leaves the equations well conditioned.
MIN_DISPERSION = 1e-8
# A step under a log link can overshoot by orders of magnitude.
MAX_HALVINGS = 20
# The evidence is read only after a step that changed the total curvature by less than this share.
# Where classes nearly separate, a stale curvature would make the variances oscillate.
MAX_CURVATURE_CHANGE, MAX_STEPS_PER_ROUND = 0.15, 4


@dataclass(frozen=True)
class AdditiveProblem:
    """One output's rows in memory. The matrix's threads share the work of the terms too."""

    matrix: UnitMatrix
    targets: Array
    weights: Array

    @property
    def shares(self) -> Array:
        """Each unit's mean value over the rows."""
        return np.asarray(self.matrix.unit_sums(self.weights) / self.weights.sum())


class Fitter:
    """Improves a `solution` on a problem. `priors` are the solution's."""

    def __init__(
        self, solution: AdditiveSolution, priors: list[Prior], problem: AdditiveProblem
    ) -> None:
        self.solution, self.priors, self.problem = solution, priors, problem
        self._spans = consecutive([prior.size for prior in priors])
        self._components = consecutive([len(prior.kinds) for prior in priors])
        kinds = [kind for prior in priors for kind in prior.kinds]
        self._kinds = np.unique(kinds, return_inverse=True)[1]

    def with_terms(self, terms: list[Term], starts: Array, problem: AdditiveProblem) -> "Fitter":
        """Return a fitter with further terms, on a problem whose matrix has their units too."""
        shares = problem.shares[len(self.solution.heights) - 1 : -1]
        spans = zip(terms, unit_spans(terms), strict=True)
        priors = [prior_of(term, shares[span]) for term, span in spans]
        solution = self.solution.with_terms(terms, priors, shares, starts)
        return Fitter(solution, [*self.priors[:-1], *priors, self.priors[-1]], problem)

    def scores(self) -> Array:
        return np.asarray(self.solution.offset + self.problem.matrix.times(self.solution.heights))

    def linearised(self, scores: Array) -> tuple[Array, Curvature]:
        """Return the log likelihood's gradient and curvature in the rows' scores."""
        solution, weights = self.solution, self.problem.weights
        gradient, diagonal = solution.derivatives(scores, self.problem.targets, weights)
        p = solution.loss.mean(scores) if isinstance(solution.loss, Softmax) else None
        return gradient, Curvature(diagonal, weights / solution.dispersion, p)

    def preconditioner(self, masses: Array) -> TermPreconditioner:
        """Return the solver of each term alone, given ``H.T`` times the rows' curvatures."""
        threads = self.problem.matrix.threads
        covariances = threads.map(lambda term: term[0].covariance(term[1]), self._variances())
        return TermPreconditioner(self._spans, covariances, masses, threads)

    def solve(self, n_rounds: int = 2, from_zero: bool = False) -> AdditiveSolution:
        """Take Newton steps with the priors as they are, and return the solution."""
        matrix, scores = self.problem.matrix, self.scores()
        precondition = self.preconditioner(matrix.unit_sums(self.linearised(scores)[1].diagonal))
        if from_zero:
            zeros = np.zeros_like(self.solution.heights)
            self.solution = replace(self.solution, heights=zeros, duals=zeros)
            scores = self.scores()
        for _ in range(n_rounds):
            gradient, curvature = self.linearised(scores)
            residuals = (matrix.unit_sums(gradient) - self.solution.duals)[:, None]
            step = conjugate_gradients(matrix, curvature, precondition, residuals, SOLVE_STEPS)
            scores = self._advance(scores, step[0][:, 0], step[1][:, 0])
        self.solution = self.solution.with_uncertainties(precondition, self.problem.shares)
        return self.solution

    def tune(self, n_rounds: int, seed: int) -> Array:
        """Alternate Newton steps in the heights with MacKay's updates of the variances.

        Returns the gradient that the fit leaves of the first probe.
        """
        scores = self.scores()
        probes = Probes(self.priors, scores.shape, seed)
        self._update_noise(scores)
        for _ in range(n_rounds):
            for _ in range(MAX_STEPS_PER_ROUND):
                last = self.linearised(scores)[1].diagonal.sum()
                scores, expected = self._step_with(probes, scores)
                curvature = self.linearised(scores)[1]
                if abs(curvature.diagonal.sum() - last) <= MAX_CURVATURE_CHANGE * last:
                    break
            self._update_variances(expected)
            self._update_noise(scores)
        self.solution = replace(self.solution, duals=self._duals(self.solution.heights))
        return np.asarray(probes.gradients(self.problem.matrix, curvature)[:, 0])

    def final_solution(self, seed: int) -> AdditiveSolution:
        """Return the solution to predict with, and leave this fitter as it is.

        For classes, Laplace's approximation makes the variances too small, and the more so the
        less certain a row's score is. So they grow by the scores' mean posterior variance.
        """
        solution, fitter = self.solution, Fitter(self.solution, self.priors, self.problem)
        if not isinstance(solution.loss, Logistic | Softmax):
            return fitter.solve()
        information = self.linearised(self.scores())[1].diagonal.sum()
        factor = min(1 + solution.freedoms.sum() / max(information, 1e-12), MAX_WIDENING)
        variances, duals = factor * solution.variances, solution.duals / factor
        fitter.solution = replace(solution, variances=variances, duals=duals)
        fitter.solve(1)
        # The terms overlap more under wider priors, so probes measure that again.
        scores = fitter.scores()
        fitter._step_with(Probes(self.priors, scores.shape, seed), scores)
        return fitter.solve(1)

    def _step_with(self, probes: Probes, scores: Array) -> tuple[Array, Array]:
        """Take one Newton step for the real targets and the probes, and count degrees of freedom.

        Returns the new scores, and the energy that the probes give each component.
        """
        matrix = self.problem.matrix
        gradient, curvature = self.linearised(scores)
        precondition = self.preconditioner(matrix.unit_sums(curvature.diagonal))
        probes.redraw(self._variances(), precondition)
        duals = self._duals(np.hstack([self.solution.heights[:, None], probes.heights]))
        self.solution = replace(self.solution, duals=duals[:, 0])
        gradients = np.hstack([gradient[:, None], probes.gradients(matrix, curvature)])
        residuals = matrix.unit_sums(gradients) - duals
        step, dual_step = conjugate_gradients(
            matrix, curvature, precondition, residuals, ROUND_STEPS
        )
        probes.heights += step[:, 1:]
        scores = self._advance(scores, step[:, 0], dual_step[:, 0])
        expected = self._energies((duals + dual_step)[:, 1:])
        freedoms = np.add.reduceat(expected, [part.start for part in self._components])
        freedoms[-1] = 1
        overlaps = np.minimum(freedoms / np.maximum(precondition.freedoms(), 1e-12), 1)
        self.solution = replace(self.solution, freedoms=freedoms, overlaps=overlaps)
        return scores, expected

    def _variances(self) -> list[tuple[Prior, Array]]:
        parts = zip(self.priors, self._components, strict=True)
        return [(prior, self.solution.variances[part]) for prior, part in parts]

    def _advance(self, scores: Array, step: Array, dual_step: Array) -> Array:
        """Move along a Newton step, halved while it overshoots, and return the new scores."""
        solution, problem = self.solution, self.problem
        change = problem.matrix.times(step)

        def slope(length: float) -> float:
            moved = scores + length * change
            gradient, _ = solution.derivatives(moved, problem.targets, problem.weights)
            duals = solution.duals + length * dual_step
            return float(np.sum(gradient * change) - np.sum(duals * step))

        least, length = -abs(slope(0)) / 2, 1.0
        for _ in range(MAX_HALVINGS):
            if slope(length) >= least:
                break
            length /= 2
        self.solution = solution.moved(step, dual_step, length)
        return np.asarray(scores + length * change)

    def _energies(self, duals: Array) -> Array:
        """Return each component's squared size over its variance, averaged over the systems."""
        columns = duals.reshape(len(duals), -1)
        parts = zip(self.priors, self._spans, strict=True)
        sums = np.concatenate([prior.energies(columns[span]) for prior, span in parts])
        return np.asarray(sums * self.solution.variances / duals.shape[1])

    def _update_variances(self, expected: Array) -> None:
        solution, found = self.solution, self._energies(self.solution.duals[:, None])
        ratios = _ratios(found, expected, solution.variances, self._kinds) ** UPDATE_POWER
        variances = solution.variances * np.clip(ratios, 1 / MAX_UPDATE, MAX_UPDATE)
        if isinstance(solution.loss, Logistic | Softmax):
            variances = np.minimum(variances, MAX_LOGIT_VARIANCE)
        variances[-1] = solution.variances[-1]
        self.solution = replace(solution, variances=variances)

    def _duals(self, heights: Array) -> Array:
        """Return the duals that heights have under the present priors."""
        columns = heights.reshape(len(heights), -1)

        def of_term(term: tuple[tuple[Prior, Array], slice]) -> Array:
            (prior, variances), span = term
            return prior.duals(variances, columns[span])

        terms = list(zip(self._variances(), self._spans, strict=True))
        return np.vstack(self.problem.matrix.threads.map(of_term, terms)).reshape(heights.shape)

    def _update_noise(self, scores: Array) -> None:
        solution, weights = self.solution, self.problem.weights
        if isinstance(solution.loss, Logistic | Softmax):
            return
        gradient, curvature = solution.loss.derivatives(scores, self.problem.targets)
        limit = None if solution.limit is None else freak_limit(gradient[:, 0])
        if limit is not None:
            gradient = np.clip(gradient, -limit, limit)
        unused = max(1 - solution.freedoms.sum() / len(scores), 0.1)
        least = MIN_DISPERSION * solution.scale * np.mean(weights * curvature[:, 0])
        dispersion = max(dispersion_of(gradient, curvature, weights) / unused, least)
        self.solution = replace(solution, dispersion=float(dispersion), limit=limit)


def _ratios(found: Array, expected: Array, variances: Array, kinds: Array) -> Array:
    """Return the factor by which the evidence would change each component's variance.

    The variances of one kind, such as all trends, share an inverse gamma prior. Without it, some of
    many weak columns would each claim a large variance by chance.
    """
    all_found, all_expected = np.bincount(kinds, found), np.bincount(kinds, expected)
    pooled = (all_found + IDLE_FREEDOM) / (all_expected + IDLE_FREEDOM)
    precisions = variances.min() / variances
    typical = precisions / (np.bincount(kinds, precisions) / np.bincount(kinds))[kinds]
    pulls = POOLED_FREEDOM * typical * pooled[kinds]
    return np.asarray((found + pulls) / (expected + POOLED_FREEDOM))


def fit_main_effects(
    loss: Loss, terms: list[Term], problem: AdditiveProblem, is_robust: bool, seed: int
) -> tuple[Fitter, Array]:
    """Return the fit of a term for each variable, and the gradient that it leaves of a probe."""
    constant = constant_solution(loss, problem.targets, problem.weights, is_robust)
    starts = np.full(len(terms), constant.scale / (2 * len(terms) + 2))
    fitter = Fitter(constant, constant.priors(), problem).with_terms(terms, starts, problem)
    fitter.solve(1)
    return fitter, fitter.tune(MAIN_ROUNDS, seed)
