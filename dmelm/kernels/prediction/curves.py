"""An additive model: one piecewise-linear curve for each column, fitted by backfitting."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from dmelm.kernels.arrays import Array

# Backfitting passes over the columns. The curves only guide other fits, so a few suffice.
SWEEPS = 3
# Penalties on a curve's steps, for weights that sum to one. The first leaves no curve at all.
PENALTIES = np.r_[1e12, np.geomspace(10, 1e-4, 11)]
# A degree of freedom must explain this many times what it would explain of pure noise.
EVIDENCE = 3.0


@dataclass(frozen=True)
class Curves:
    """The sum over columns of `heights` interpolated between `knots`, and flat beyond them."""

    knots: Array
    heights: Array

    def __call__(self, columns: Array) -> Array:
        pairs = zip(columns.T, self.knots, self.heights, strict=True)
        return np.asarray(sum(_hats(column, knots) @ heights for column, knots, heights in pairs))

    def steepness(self) -> Array:
        """Return each curve's RMS slope over the rows, which its knots cut into equal shares."""
        rises, runs = np.diff(self.heights, axis=1), np.diff(self.knots)
        # Between two nearly equal knots, any rise would give a huge slope.
        least = np.ptp(self.knots, axis=1, keepdims=True) / (4 * runs.shape[1])
        slopes = np.linalg.norm(rises, axis=2) / np.where(runs > 0, np.maximum(runs, least), np.inf)
        return np.asarray(np.sqrt(np.mean(slopes**2, axis=1)))


def quantile_knots(columns: Array, count: int) -> Array:
    """Return `count` knots for each column, with equal shares of the rows between them."""
    places = np.linspace(0, len(columns) - 1, count).round().astype(np.intp)
    return np.sort(columns, axis=0)[places].T.astype(np.float64)


def fit_curves(knots: Array, columns: Array, targets: Array, weights: Array) -> Curves:
    """Return the curves that fit `targets`, each as smooth as Mallows's Cp asks, or flat."""
    shares = (weights / weights.sum())[:, None]
    mean, n_effective = shares.T @ targets, 1 / np.sum(shares**2)
    smoothers = [_Smoother(*pair, shares) for pair in zip(columns.T, knots, strict=True)]
    heights, residuals = np.zeros((*knots.shape, targets.shape[1])), targets - mean
    for _ in range(SWEEPS):
        for smoother, curve in zip(smoothers, heights, strict=True):
            cost = EVIDENCE * np.sum(shares * residuals**2) / n_effective
            residuals += smoother.hats @ curve
            curve[:] = smoother.heights(residuals, cost)
            residuals -= smoother.hats @ curve
    return Curves(knots, heights + mean / len(knots))


class _Smoother:
    """One column's penalised fit, in the basis that makes every penalty diagonal."""

    def __init__(self, column: Array, knots: Array, shares: Array) -> None:
        self.hats = _hats(column, knots)
        entries = (self.hats.data * np.repeat(shares, 2), self.hats.indices, self.hats.indptr)
        self._weighted = sparse.csc_array(entries, self.hats.shape[::-1])
        gram = self._weighted @ self.hats.toarray()
        # Repeated knots are tied together, so that a run of equal values has one height.
        steps = np.diff(np.eye(len(knots)), axis=0) * np.where(np.diff(knots) > 0, 1, 30)[:, None]
        whitening = np.linalg.inv(np.linalg.cholesky(gram + steps.T @ steps))
        seen, axes = np.linalg.eigh(whitening @ gram @ whitening.T)
        self._seen, self._basis = np.clip(seen, 0, 1), whitening.T @ axes

    def heights(self, targets: Array, cost: float) -> Array:
        """Return the heights of least squared error plus `cost` for each degree of freedom."""
        products = self._basis.T @ (self._weighted @ targets)
        factors = 1 / (self._seen + np.outer(PENALTIES, 1 - self._seen))
        explained = (factors * (2 - factors * self._seen)) @ np.sum(products**2, axis=1)
        best = np.argmin(cost * (factors @ self._seen) - explained)
        return np.asarray(self._basis @ (factors[best, :, None] * products))


def _hats(column: Array, knots: Array) -> sparse.csr_array:
    """Return the matrix that interpolates heights at the knots."""
    below = np.clip(np.searchsorted(knots, column, "right") - 1, 0, len(knots) - 2)
    runs = np.diff(knots)[below]
    along = (np.clip(column, knots[0], knots[-1]) - knots[below]) / np.where(runs > 0, runs, np.inf)
    entries = (np.stack(pair, 1).ravel() for pair in ((1 - along, along), (below, below + 1)))
    return sparse.csr_array((*entries, 2 * np.arange(len(column) + 1)), (len(column), len(knots)))
