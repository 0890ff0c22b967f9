"""Newton's equations ``(H.T C H + inverse(K)) step = residual``, by conjugate gradients.

K is the prior covariance, and is never inverted: every array of heights travels with its duals,
``inverse(K) @ heights``. Arrays over units have the shape (n_units, n_systems, n_scores), so
several systems share each product with H.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dmelm.kernels.arrays import Array
from dmelm.kernels.tables.additive.matrix import UnitMatrix
from dmelm.kernels.threads import Threads

# The solve stops when twice the log posterior that is still to be gained is about this small.
CONVERGED = 1e-3


@dataclass(frozen=True)
class Curvature:
    """C, the curvature of each row's loss in its scores.

    It is the `diagonal` alone, or for a softmax ``weights * (diag(p) - outer(p, p))``.
    """

    diagonal: Array
    weights: Array
    probabilities: Array | None

    def times(self, scores: Array, span: slice = slice(None)) -> Array:
        """Return C times the scores of this span of the rows."""
        if self.probabilities is None:
            return np.asarray(scores * self.diagonal[span, None])
        p = self.probabilities[span]
        centred = scores - np.einsum("nsk,nk->ns", scores, p)[..., None]
        centred *= (self.weights[span, None] * p)[:, None]
        return np.asarray(centred)

    def noise(self, white: Array) -> Array:
        """Return noise with this covariance, from noise of unit variance."""
        if (p := self.probabilities) is None:
            return np.asarray(white * np.sqrt(self.diagonal)[:, None])
        scaled = white * np.sqrt(self.weights[:, None] * p)[:, None]
        return np.asarray(scaled - p[:, None] * scaled.sum(axis=2, keepdims=True))


class TermPreconditioner:
    """The exact solve for each term alone, with ``H.T C H`` lumped onto its diagonal `masses`."""

    def __init__(
        self, spans: Sequence[slice], covariances: Sequence[Array], masses: Array, threads: Threads
    ) -> None:
        self.masses, self._spans = masses.copy(), spans
        self.variances = np.zeros_like(masses)

        def invert(term: tuple[slice, Array]) -> tuple[slice, Array] | None:
            span, covariance = term
            if covariance.ndim == 1:
                self.variances[span] = 1 / (1 / covariance[:, None] + masses[span])
                return None
            # The scores share one inverse, or many classes would need too much time and memory.
            self.masses[span] = shared = masses[span].mean(axis=1, keepdims=True)
            scaled = covariance * shared.reshape(-1, 1, len(covariance))
            inverse = np.linalg.solve(np.eye(len(covariance)) + scaled, covariance[None])
            self.variances[span] = np.diagonal(inverse, axis1=1, axis2=2).reshape(-1, 1)
            return span, inverse

        # The largest come first, so that no thread is left with one at the end.
        terms = sorted(zip(spans, covariances, strict=True), key=lambda term: -term[1].size)
        self._blocks = [block for block in threads.map(invert, terms) if block]
        positive = np.maximum(self.variances, 1e-300)
        self._shares = positive / positive.sum(axis=1, keepdims=True)

    def freedoms(self) -> Array:
        """Return the degrees of freedom that each term would have alone."""
        leverages = np.sum(self.variances * self.masses, axis=1)
        return np.add.reduceat(leverages, [span.start for span in self._spans])

    def __call__(self, residuals: Array) -> tuple[Array, Array]:
        """Return the heights that solve each term's equations, and their duals."""
        if residuals.shape[2] > 1:
            # A softmax ignores what all its scores share, so the heights are held to a sum of 0.
            residuals = residuals - np.einsum("usk,uk->us", residuals, self._shares)[..., None]
        heights = residuals * self.variances[:, None]
        for span, inverse in self._blocks:
            shape = (*inverse.shape[:2], -1)
            np.matmul(inverse, residuals[span].reshape(shape), out=heights[span].reshape(shape))
        duals = residuals - self.masses[:, None] * heights
        return heights, duals


def conjugate_gradients(
    matrix: UnitMatrix,
    curvature: Curvature,
    precondition: TermPreconditioner,
    residuals: Array,
    n_steps: int,
    extra: Array | None = None,
) -> tuple[Array, Array]:
    """Return the step in the heights and in their duals. `extra` adds to the diagonal."""
    heights, duals = np.zeros_like(residuals), np.zeros_like(residuals)
    direction, dual_direction, last = heights.copy(), duals.copy(), np.zeros((1, 1))
    residuals = residuals.copy()
    for _ in range(n_steps):
        guess, dual_guess = precondition(residuals)
        size = _dots(residuals, guess)
        if size.max() < CONVERGED:
            break
        carried = _ratios(size, last)
        direction = guess + carried * direction
        dual_direction = dual_guess + carried * dual_direction
        product = matrix.round_trip(direction, curvature.times) + dual_direction
        if extra is not None:
            product += extra[:, None] * direction
        length, last = _ratios(size, _dots(direction, product)), size
        heights += length * direction
        duals += length * dual_direction
        residuals -= length * product
    return heights, duals


def _dots(first: Array, second: Array) -> Array:
    return np.asarray(np.einsum("usk,usk->s", first, second)[:, None])


def _ratios(top: Array, bottom: Array) -> Array:
    return np.asarray(top / np.where(bottom > 0, bottom, np.inf))
