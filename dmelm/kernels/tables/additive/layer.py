"""The fitted additive layer: its scores, and the effects that add up to them."""

from dataclasses import dataclass

import numpy as np

from dmelm.kernels.arrays import Array, spans
from dmelm.kernels.tables.additive.units import NumberUnits, Term, active_units, unit_spans
from dmelm.kernels.tables.losses import Loss, score_columns, target_columns

# Rows are taken this many at a time, so that their active units stay in cache.
TILE_ROWS = 8192


@dataclass(frozen=True)
class Effect:
    """One variable's centred effect on the link's scale, at each of its units.

    A number's `points` are its sorted knots, between which the effect is linear, then its repeated
    values, and then NaN if it has gaps. `is_knot` marks the knots. The points of labels and words
    are their codes. `heights` has the shape (n_points, n_scores). `shares` is the share of the
    training weight at each point.
    """

    points: Array
    is_knot: Array
    heights: Array
    shares: Array


@dataclass(frozen=True)
class Additive:
    """A sum of terms: one for each variable in order, and then pairs.

    `heights` and `shares` have a row for each unit of each term. A term's effect is the sum of its
    active units' heights, less its row of `centres`. Scores are `baseline` plus all effects.
    """

    losses: tuple[Loss, ...]
    terms: tuple[Term, ...]
    heights: Array
    centres: Array
    baseline: Array
    shares: Array

    @property
    def n_variables(self) -> int:
        return sum(term.second is None for term in self.terms)

    @property
    def pairs(self) -> list[tuple[int, ...]]:
        """The two variables of each pair."""
        return [term.variables for term in self.terms[self.n_variables :]]

    def scores(self, rows: Array) -> Array:
        """Return the scores on the link's scale, of shape (n_rows, n_scores)."""
        return np.asarray(self.baseline + self._summed(rows, [0] * len(self.terms))[:, 0])

    def means(self, scores: Array) -> Array:
        """Return each output's mean or its classes' probabilities, side by side."""
        outputs = zip(self.losses, score_columns(self.losses), strict=True)
        return np.hstack([loss.mean(scores[:, columns]) for loss, columns in outputs])

    def deviances(self, scores: Array, targets: Array) -> Array:
        """Return each row's deviance in each output."""
        losses = self.losses
        outputs = zip(losses, score_columns(losses), target_columns(losses), strict=True)
        return np.column_stack(
            [loss.deviance(scores[:, s], targets[:, t]) for loss, s, t in outputs]
        )

    def effects(self, rows: Array) -> Array:
        """Return effects as (n_rows, n_variables + 1, n_scores). The last is that of all pairs."""
        n_variables = self.n_variables
        places = [min(at, n_variables) for at in range(len(self.terms))]
        return self._summed(rows, places, n_variables + 1)

    def term_effects(self, rows: Array) -> Array:
        """Return each term's effect, of shape (n_rows, n_terms, n_scores)."""
        return self._summed(rows, list(range(len(self.terms))), len(self.terms))

    def effect_of(self, variable: int) -> Effect:
        """Return the curve of the variable at this position."""
        units, span = self.terms[variable].first, unit_spans(self.terms)[variable]
        heights, places = self.heights[span] - self.centres[variable], np.arange(units.size)
        if not isinstance(units, NumberUnits):
            return Effect(places, np.zeros(units.size, bool), heights, self.shares[span])
        points = np.r_[units.knots, units.repeats, [np.nan] * units.has_gap]
        return Effect(points, places < len(units.knots), heights, self.shares[span])

    def _summed(self, rows: Array, groups: list[int], n_groups: int = 1) -> Array:
        """Return the terms' effects, added up within the group that each belongs to."""
        sums = np.zeros((n_groups, len(rows), len(self.baseline)))
        tables = [self.heights[span] for span in unit_spans(self.terms)]
        for tile in spans(len(rows), TILE_ROWS):
            found = active_units(self.terms, rows[tile])
            for group, table, centre, active in zip(
                groups, tables, self.centres, found, strict=True
            ):
                total = sums[group, tile]
                total -= centre
                for units, values in zip(*active, strict=True):
                    total += table.take(units, axis=0) * values[:, None]
        return sums.transpose(1, 0, 2)
