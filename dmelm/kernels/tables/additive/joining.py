"""Joins the outputs' solutions into one layer, and gives training rows' leave-one-out effects."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from dmelm.kernels.arrays import Array
from dmelm.kernels.tables.additive.covariances import Prior
from dmelm.kernels.tables.additive.layer import Additive
from dmelm.kernels.tables.additive.solution import AdditiveSolution
from dmelm.kernels.tables.additive.units import Term, unit_spans
from dmelm.kernels.tables.losses import Loss, score_columns, target_columns

# The approximate leverage can pass 1, where the leave-one-out formula has its pole.
MAX_LEVERAGE = 0.8
# The formula is linear. It is trusted for this many deviations of the score that it corrects.
MAX_SHIFT = 4.0


@dataclass(frozen=True)
class FittedLayer:
    """Each output's solution. Only `model` is needed to predict."""

    solutions: tuple[AdditiveSolution, ...]

    @property
    def losses(self) -> tuple[Loss, ...]:
        return tuple(solution.loss for solution in self.solutions)

    @cached_property
    def model(self) -> Additive:
        return joined(self.solutions)

    @cached_property
    def priors(self) -> list[list[Prior]]:
        """Each output's priors, which are large and slow to make, and which refits share."""
        return [solution.priors() for solution in self.solutions]

    def derivatives(self, scores: Array, targets: Array, weights: Array) -> tuple[Array, Array]:
        """Return the gradient and the curvature of all outputs' log likelihoods in the scores."""
        losses = self.losses
        outputs = zip(self.solutions, score_columns(losses), target_columns(losses), strict=True)
        parts = [each.derivatives(scores[:, s], targets[:, t], weights) for each, s, t in outputs]
        return np.hstack([part[0] for part in parts]), np.hstack([part[1] for part in parts])

    def left_out_scores(self, rows: Array, targets: Array, weights: Array) -> Array:
        """Return about the scores that training rows would have had without themselves.

        A row that the fit did not see is given a weight of 0, and keeps its scores.
        """
        scores, variances = self.model.scores(rows), self._uncertainty.scores(rows)
        return np.asarray(scores - variances * self._pulls(scores, variances, targets, weights))

    def left_out_effects(self, rows: Array, targets: Array, weights: Array) -> Array:
        """Return the effects that add up with the baseline to `left_out_scores`."""
        effects, variances = self.model.effects(rows), self._uncertainty.effects(rows)
        scores = self.model.baseline + effects.sum(axis=1)
        pulls = self._pulls(scores, variances.sum(axis=1), targets, weights)
        return np.asarray(effects - variances * pulls[:, None])

    def _pulls(self, scores: Array, variances: Array, targets: Array, weights: Array) -> Array:
        return left_out_pulls(*self.derivatives(scores, targets, weights), variances)

    @cached_property
    def _uncertainty(self) -> Additive:
        """The layer whose effects are the posterior variances of the model's."""
        model = self.model
        heights = side_by_side(self.solutions, [each.uncertainties for each in self.solutions])
        return replace(
            model, heights=heights[:-1], centres=0 * model.centres, baseline=0 * model.baseline
        )


def left_out_pulls(gradient: Array, curvature: Array, variances: Array) -> Array:
    """Return how far each row has moved its own score, for each unit of the score's variance."""
    leverages = variances * curvature
    remainders = np.maximum(leverages / MAX_LEVERAGE, 1) - leverages
    limits = MAX_SHIFT / np.sqrt(np.maximum(variances * remainders, 1e-300))
    return np.asarray(np.clip(gradient / remainders, -limits, limits))


def all_terms(solutions: Sequence[AdditiveSolution]) -> tuple[list[Term], list[Array]]:
    """Return the terms of any output, and the places of each output's units among theirs."""
    terms = list(dict.fromkeys(term for solution in solutions for term in solution.terms))
    spans = dict(zip(terms, unit_spans(terms), strict=True))
    constant = sum(term.size for term in terms)
    return terms, [np.r_[*(spans[term] for term in each.terms), constant] for each in solutions]


def side_by_side(solutions: Sequence[AdditiveSolution], tables: Sequence[Array]) -> Array:
    """Return each output's table over its own units, as columns of one table over all units."""
    _, places = all_terms(solutions)
    columns = score_columns([solution.loss for solution in solutions])
    table = np.zeros((places[0][-1] + 1, columns[-1].stop))
    for units, scores, part in zip(places, columns, tables, strict=True):
        table[units, scores] = part
    return table


def joined(solutions: Sequence[AdditiveSolution]) -> Additive:
    """Return the layer that gives all outputs' scores, with each effect centred."""
    terms, places = all_terms(solutions)
    heights = side_by_side(solutions, [solution.heights for solution in solutions])
    shares = np.zeros(len(heights))
    for units, solution in zip(places, solutions, strict=True):
        shares[units] = solution.shares
    centres = np.zeros((len(terms), heights.shape[1]))
    for centre, span in zip(centres, unit_spans(terms), strict=True):
        centre[:] = shares[span] @ heights[span]
    offsets = np.concatenate([solution.offset for solution in solutions])
    baseline = offsets + heights[-1] + centres.sum(axis=0)
    # Exact shares would tell where between two knots a lone row lies.
    fractions, exponents = np.frexp(shares[:-1])
    rounded = np.ldexp(np.round(32 * fractions) / 32, exponents)
    losses = tuple(solution.loss for solution in solutions)
    return Additive(losses, tuple(terms), heights[:-1], centres, baseline, rounded)
