"""The centred ridge readout, and its whole path from one eigendecomposition."""

from dataclasses import dataclass

import numpy as np

from dmelm.kernels.arrays import Array, spans, tile_height
from dmelm.kernels.layers import FeatureMap
from dmelm.kernels.moments import Moments

# The least ridge, as a share of the largest eigenvalue. A smaller one magnifies tile rounding.
RIDGE_FLOOR = {"float64": 1e-12, "float32": 1e-7}
# The error is flat near its minimum, so a finer grid gains nothing.
RIDGES_PER_DECADE = 2


@dataclass(frozen=True)
class Readout:
    """The linear output layer, ``H @ coefficients + intercept``."""

    coefficients: Array
    intercept: Array

    def beside(self, other: "Readout") -> "Readout":
        """Return the readout that gives its own outputs and then the other's, from one H."""
        coefficients = np.hstack([self.coefficients, other.coefficients])
        return Readout(coefficients, np.r_[self.intercept, other.intercept])

    def predict(self, features: FeatureMap, rows: Array, dtype: str = "float64") -> Array:
        """Return outputs of shape (n_rows, n_targets), from one cache-sized tile of H at a time."""
        coefficients = self.coefficients.astype(dtype, copy=False)
        outputs = np.empty((len(rows), len(self.intercept)))
        height = tile_height(features.width, min_rows=min(128, 2**22 // features.width))
        # One buffer for all tiles: on a dask worker, allocating again is slow.
        buffer = np.empty((min(height, len(rows)), features.width), dtype)
        for span in spans(len(rows), height):
            tile = buffer[: span.stop - span.start]
            features.fill(rows[span], tile)
            outputs[span] = tile @ coefficients
        outputs += self.intercept
        return outputs


def ridge_grid(eigenvalues: Array, dtype: str) -> Array:
    """Return the ridges worth trying, largest first, down to where the tiles' precision ends."""
    floor = RIDGE_FLOOR[dtype]
    count = round(-np.log10(floor) * RIDGES_PER_DECADE) + 1
    return (float(eigenvalues.max(initial=0)) or 1.0) * np.geomspace(1, floor, count)


def solve_readout(moments: Moments, alpha: float, penalty: Array | None = None) -> Readout:
    """Return the readout for one positive ridge, at a tenth of the cost of the whole path."""
    n_hidden = moments.n_hidden
    gram = moments.cross[:n_hidden, :n_hidden] + (0 if penalty is None else penalty)
    gram[np.diag_indices(n_hidden)] += alpha
    return _with_intercept(moments, np.linalg.solve(gram, moments.cross[:n_hidden, n_hidden:]))


def _with_intercept(moments: Moments, coefficients: Array) -> Readout:
    hidden_mean, target_mean = np.split(moments.mean, [moments.n_hidden])
    return Readout(coefficients, target_mean - hidden_mean @ coefficients)


@dataclass(frozen=True)
class RidgePath:
    """``beta = (Hc'Hc + penalty + alpha I)^-1 Hc'Yc`` for every alpha, with a free intercept."""

    moments: Moments
    eigenvalues: Array
    eigenvectors: Array
    rotated_targets: Array

    @classmethod
    def solve(cls, moments: Moments, penalty: Array | None = None) -> "RidgePath":
        n_hidden = moments.n_hidden
        gram = moments.cross[:n_hidden, :n_hidden]
        # NumPy's eigh, unlike scipy's, lets other tasks run meanwhile.
        values, vectors = np.linalg.eigh(gram if penalty is None else gram + penalty)
        rotated = vectors.T @ moments.cross[:n_hidden, n_hidden:]
        return cls(moments, np.maximum(values, 0), vectors, rotated)

    def rescaled(self, moments: Moments) -> "RidgePath":
        """Return the path of moments whose Gram matrix is this one's, times a ratio of weights."""
        n_hidden, ratio = moments.n_hidden, moments.weight / self.moments.weight
        rotated = self.eigenvectors.T @ moments.cross[:n_hidden, n_hidden:]
        return RidgePath(moments, ratio * self.eigenvalues, self.eigenvectors, rotated)

    def alphas(self, dtype: str = "float64") -> Array:
        return ridge_grid(self.eigenvalues, dtype)

    def readout(self, alpha: float) -> Readout:
        coefficients = self.eigenvectors @ self._shrunk(np.array([alpha]))[:, 0]
        return _with_intercept(self.moments, coefficients)

    def held_out_errors(self, fold: Moments, alphas: Array) -> Array:
        """Return the mean squared error of each ridge on a fold known only by its moments."""
        n_hidden = fold.n_hidden
        betas = np.tensordot(self.eigenvectors, self._shrunk(alphas), 1)
        explained = np.tensordot(fold.cross[:n_hidden, :n_hidden], betas, 1)
        explained -= 2 * fold.cross[:n_hidden, None, n_hidden:]
        scatter = np.einsum("hat,hat->a", betas, explained)
        scatter += np.trace(fold.cross[n_hidden:, n_hidden:])
        drift = fold.mean - self.moments.mean
        bias = drift[n_hidden:] - np.tensordot(drift[:n_hidden], betas, 1)
        return np.asarray(np.maximum(scatter, 0) / fold.weight + (bias**2).sum(axis=1))

    def leave_one_out(
        self,
        features: Array,
        targets: Array,
        alphas: Array,
        weights: Array | None = None,
        center: bool = True,
    ) -> Array:
        """Return exact residuals, (n_rows, n_alphas, n_targets), of rows that were fitted.

        They are infinite where a row's leverage is too near one to divide by what is left.
        """
        hidden_mean, target_mean = np.split(self.moments.mean, [self.moments.n_hidden])
        rotated = (features - hidden_mean) @ self.eigenvectors
        fitted = np.tensordot(rotated, self._shrunk(alphas), 1)
        leverage = rotated**2 @ (1 / np.add.outer(self.eigenvalues, alphas))
        if center:
            leverage += 1 / self.moments.weight
        slack = 1 - (leverage if weights is None else leverage * weights[:, None])[:, :, None]
        residuals = (targets - target_mean)[:, None] - fitted
        return np.where(slack > 1e-7, residuals / np.maximum(slack, 1e-7), np.inf)

    def _shrunk(self, alphas: Array) -> Array:
        """Return coefficients in the eigenbasis, of shape (n_hidden, n_alphas, n_targets)."""
        divisors = np.add.outer(self.eigenvalues, alphas)
        return np.asarray(self.rotated_targets[:, None] / divisors[:, :, None])
