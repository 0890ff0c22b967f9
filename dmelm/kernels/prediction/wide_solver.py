"""Penalised linear fits to sparse rows, by preconditioned conjugate gradients.

Each step takes two products with the rows, so its cost follows their non-zeros.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from dmelm.kernels.arrays import Array, spans
from dmelm.kernels.sparse_rows import with_values

# A fit ends when a step lowers its objective by less than this share: held-out errors have
# settled well before that.
TOLERANCE = 2e-4
# Labels settle long before the margins of rows that can all be told apart do.
MAX_STEPS, MAX_MARGIN_STEPS = 200, 40
# Targets are fitted this many at a time, which bounds memory however many labels there are.
TARGETS_AT_ONCE = 32
# Margins need few digits, and the products wait on memory. Values may be fitted to many digits.
MARGIN_DTYPE = np.float32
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
        dtype = MARGIN_DTYPE if self.has_margins else np.float64
        is_used, solved = weights > 0, np.empty(start.shape)
        # The weights and the preconditioner go into the matrix, whose values are then all near 1.
        usual_weight = weights.max() or 1.0
        roots = np.sqrt(weights[is_used] / usual_weight)[:, None]
        diagonal = (penalties + DIAGONAL_SHARE * self.curvatures(weights)) / usual_weight
        scales = np.sqrt(diagonal)[:, None]
        rows = self.rows[is_used]
        left = self.targets[is_used] - rows @ self.prior
        values = rows.data * np.repeat(roots, np.diff(rows.indptr)) / scales[rows.indices, 0]
        matrix = with_values(rows, values.astype(dtype))
        # A product runs along one side and jumps about the other, which should fit in cache.
        matrix = matrix.tocsc() if rows.shape[1] > rows.shape[0] else matrix
        shrinkage = (penalties / usual_weight / diagonal).astype(dtype)[:, None]
        for span in spans(start.shape[1], TARGETS_AT_ONCE):
            signs = self.targets[is_used, span].astype(dtype) if self.has_margins else None
            change = ((start[:, span] - self.prior[:, span]) * scales).astype(dtype)
            _descend(matrix, (roots * left[:, span]).astype(dtype), signs, shrinkage, change)
            solved[:, span] = self.prior[:, span] + change / scales
        return solved


def _descend(
    matrix: sparse.sparray, targets: Array, signs: Array | None, shrinkage: Array, point: Array
) -> None:
    """Move the coefficients at `point` to the minimum, along Polak and Ribière's directions."""

    def where_pulling(values: Array, residuals: Array) -> Array:
        return values if signs is None else values * (residuals * signs > 0)

    residuals = targets - matrix @ point
    direction, earlier, scratch = np.zeros((3, *point.shape), point.dtype)
    earlier_size = np.zeros(point.shape[1], point.dtype)
    for _ in range(MAX_STEPS if signs is None else MAX_MARGIN_STEPS):
        pulls = where_pulling(residuals, residuals)
        downhill = matrix.T @ pulls
        downhill -= np.multiply(shrinkage, point, out=scratch)
        objective = _dots(pulls, pulls).sum() + _dots(scratch, point).sum()
        size = _dots(downhill, downhill)
        direction *= np.maximum(_ratio(size - _dots(downhill, earlier), earlier_size), 0)
        direction += downhill
        moves, slope = matrix @ direction, _dots(downhill, direction)
        stiffness = _dots(np.multiply(shrinkage, direction, out=scratch), direction)
        step = _ratio(slope, _dots(where_pulling(moves, residuals), moves) + stiffness)
        if signs is not None:
            # Rows cross their margins along the way, so the step is corrected from where it ends.
            moved = residuals - step * moves
            pushes = where_pulling(moves, moved)
            left = slope + _dots(pushes, moved) - _dots(pulls, moves) - step * stiffness
            step += _ratio(left, _dots(pushes, moves) + stiffness)
        residuals -= step * moves
        point += np.multiply(direction, step, out=scratch)
        if np.abs(step * slope).sum() <= TOLERANCE * objective:
            return
        earlier, earlier_size = downhill, size


def _dots(first: Array, second: Array) -> Array:
    return np.asarray(np.einsum("ij,ij->j", first, second))


def _ratio(above: Array, below: Array) -> Array:
    return np.asarray(above / np.where(below > 0, below, np.inf))
