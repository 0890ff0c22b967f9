"""Penalised linear fits to sparse rows, by preconditioned conjugate gradients.

Each step takes two products with the rows, so its cost follows their non-zeros.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from dmelm.kernels.arrays import Array, spans

# A fit ends when a step lowers its objective by less than this share: held-out errors have
# settled well before that.
TOLERANCE = 2e-4
MAX_STEPS = 200
# Targets are fitted this many at a time, which bounds memory however many labels there are.
TARGETS_AT_ONCE = 16
# The rows' share in the preconditioner. With more columns than rows, most eigenvalues equal the
# penalty, and the whole diagonal would spread them apart.
DIAGONAL_SHARE = 0.01


@dataclass(frozen=True)
class LinearProblem:
    """Minimise ``sum_i weight_i loss_i + sum_j penalty_j (coefficient_j - prior_j)^2``.

    The loss is the squared error. With `has_margins` the targets are -1 and 1, and a score beyond
    its target costs nothing: that is the squared hinge of a linear support vector machine.
    """

    rows: sparse.csr_array
    targets: Array
    has_margins: bool
    prior: Array

    def curvatures(self, weights: Array) -> Array:
        """Return each column's weighted sum of squares."""
        return np.asarray(self.rows.power(2).T @ weights)

    def misses(self, scores: Array) -> Array:
        """Return by how much the rows' scores fall short of their targets."""
        left = self.targets - scores
        return np.asarray(left * (left * self.targets > 0) if self.has_margins else left)

    def precisions(self, coefficients: Array, weights: Array, penalties: Array) -> Array:
        """Return the penalty on moving each coefficient that stands in for these rows later on."""
        if self.has_margins:
            # A score beyond its margin holds no coefficient in place.
            weights = weights * np.mean(self.misses(self.rows @ coefficients) != 0, axis=1)
        # A row tells little about one coefficient while its other coefficients are uncertain.
        doubts = self.rows.power(2) @ (1 / (penalties + self.curvatures(weights)))
        return penalties + self.curvatures(weights / (1 + weights * doubts))

    def solve(self, weights: Array, penalties: Array, start: Array) -> Array:
        """Return the coefficients, of shape (n_columns, n_targets)."""
        is_used, solved = weights > 0, np.empty(start.shape)
        rows, targets = self.rows[is_used], self.targets[is_used]
        inverse = 1 / (penalties + DIAGONAL_SHARE * self.curvatures(weights))
        for span in spans(start.shape[1], TARGETS_AT_ONCE):
            left = targets[:, span] - rows @ self.prior[:, span]
            signs = np.ascontiguousarray(targets[:, span]) if self.has_margins else None
            change = start[:, span] - self.prior[:, span]
            _descend(rows, left, signs, weights[is_used], penalties, inverse, change)
            solved[:, span] = self.prior[:, span] + change
        return solved


def _descend(
    rows: sparse.csr_array,
    targets: Array,
    signs: Array | None,
    weights: Array,
    penalties: Array,
    inverse: Array,
    coefficients: Array,
) -> None:
    """Move `coefficients` to the minimum in place, with Polak and Ribière's directions."""
    weights, penalties, inverse = weights[:, None], penalties[:, None], inverse[:, None]

    def weights_at(residuals: Array) -> Array:
        return weights if signs is None else weights * (residuals * signs > 0)

    residuals = targets - rows @ coefficients
    direction, earlier = np.zeros((2, *coefficients.shape))
    earlier_size, earlier_objective = np.full(targets.shape[1], np.inf), np.inf
    for _ in range(MAX_STEPS):
        active = weights_at(residuals)
        pulls, shrinking = active * residuals, penalties * coefficients
        objective = _dots(pulls, residuals).sum() + _dots(shrinking, coefficients).sum()
        if abs(earlier_objective - objective) <= TOLERANCE * objective:
            return
        downhill = rows.T @ pulls
        downhill -= shrinking
        scaled = inverse * downhill
        size = _dots(scaled, downhill)
        direction *= np.maximum(_ratio(size - _dots(scaled, earlier), earlier_size), 0)
        direction += scaled
        moves, stiffness = rows @ direction, _dots(penalties * direction, direction)
        step = _ratio(_dots(downhill, direction), _dots(active * moves, moves) + stiffness)
        if signs is not None:
            # Rows cross their margins along the way, so the step is corrected from where it ends.
            moved = residuals - step * moves
            pushes = weights_at(moved) * moves
            slope = _dots(pushes, moved) - _dots(shrinking, direction) - step * stiffness
            step += _ratio(slope, _dots(pushes, moves) + stiffness)
        moves *= step
        residuals -= moves
        coefficients += np.multiply(direction, step, out=scaled)
        earlier, earlier_size, earlier_objective = downhill, size, objective


def _dots(first: Array, second: Array) -> Array:
    return np.asarray(np.einsum("ij,ij->j", first, second))


def _ratio(above: Array, below: Array) -> Array:
    return np.asarray(above / np.where(below > 0, below, np.inf))
