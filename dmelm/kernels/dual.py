"""The ridge path for fewer rows than units, from the Gram matrix of the rows."""

from dataclasses import dataclass

import numpy as np

from dmelm.kernels.arrays import Array
from dmelm.kernels.readout import Readout


@dataclass(frozen=True)
class DualPath:
    """``beta = A'(AA' + alpha I)^-1 b``, with A and b the centred rows times their root weights."""

    design: Array
    roots: Array
    hidden_mean: Array
    target_mean: Array
    eigenvalues: Array
    eigenvectors: Array
    rotated_targets: Array

    @classmethod
    def solve(cls, features: Array, targets: Array, weights: Array, center: bool) -> "DualPath":
        roots = np.sqrt(weights)[:, None]
        shares = weights / weights.sum() if center else np.zeros(len(weights))
        hidden_mean, target_mean = shares @ features, shares @ targets
        design = features - hidden_mean
        design *= roots
        gram = design @ design.T
        if center:
            # The intercept fits this direction exactly, so push it to the bottom and drop it.
            gram -= (gram.diagonal().mean() or 1.0) / weights.sum() * (roots @ roots.T)
        values, vectors = np.linalg.eigh(gram)
        values, vectors = np.maximum(values[int(center) :], 0), vectors[:, int(center) :]
        rotated = vectors.T @ (roots * (targets - target_mean))
        return cls(design, roots, hidden_mean, target_mean, values, vectors, rotated)

    def readout(self, alpha: float) -> Readout:
        coefficients = self.design.T @ self._duals(np.array([alpha]))[:, 0]
        return Readout(coefficients, self.target_mean - self.hidden_mean @ coefficients)

    def predictions(self, features: Array, alphas: Array) -> Array:
        """Return outputs for other rows, of shape (n_rows, n_alphas, n_targets)."""
        products = (features - self.hidden_mean) @ self.design.T
        return np.asarray(np.tensordot(products, self._duals(alphas), 1) + self.target_mean)

    def leave_one_out(self, alphas: Array) -> Array:
        """Return exact residuals, (n_rows, n_alphas, n_targets), stable however small alpha is."""
        diagonal = self.eigenvectors**2 @ (1 / np.add.outer(self.eigenvalues, alphas))
        divisors = np.maximum(self.roots * diagonal, 1e-300)
        return np.asarray(self._duals(alphas) / divisors[..., None])

    def _duals(self, alphas: Array) -> Array:
        shrunk = self.rotated_targets[:, None] / np.add.outer(self.eigenvalues, alphas)[..., None]
        return np.tensordot(self.eigenvectors, shrunk, 1)
