"""Gaussian priors on heights, as sums of components whose variances the fit sets."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dmelm.kernels.arrays import Array


@dataclass(frozen=True)
class BlockPrior:
    """Heights in `n_blocks` independent blocks, each of covariance ``sum(variance * F @ F.T)``.

    `factors` has each component's F, of shape (block size, rank), by the component's kind.
    """

    n_blocks: int
    factors: dict[str, Array]

    @property
    def kinds(self) -> list[str]:
        return list(self.factors)

    @property
    def size(self) -> int:
        return self.n_blocks * len(self._stacked)

    @property
    def n_sources(self) -> int:
        """The number of independent values that `heights` turns into a draw."""
        return self.n_blocks * len(self._components)

    def heights(self, variances: Array, sources: Array) -> Array:
        """Return a draw from the prior for each column of `sources`, which have a variance of 1."""
        blocks = sources.reshape(self.n_blocks, len(self._components), -1)
        drawn = self._stacked @ (np.sqrt(variances)[self._components, None] * blocks)
        return np.asarray(drawn.reshape(self.size, -1))

    def covariance(self, variances: Array) -> Array:
        """Return a block's covariance."""
        return np.asarray((variances @ self._covariances).reshape(len(self._stacked), -1))

    def duals(self, variances: Array, heights: Array) -> Array:
        """Return the prior's precision times heights that it can produce."""
        covariance = self.covariance(variances)
        width = len(covariance)
        # A centred covariance is singular, and a smooth one nearly so.
        covariance.flat[:: width + 1] += 1e-12 * np.trace(covariance) or 1.0
        blocks = heights.reshape(self.n_blocks, width, -1).swapaxes(0, 1)
        solved = np.linalg.solve(covariance, blocks.reshape(width, -1))
        return np.asarray(solved.reshape(blocks.shape).swapaxes(0, 1).reshape(heights.shape))

    def energies(self, duals: Array) -> Array:
        """Return ``|F.T @ duals|²`` of each component, summed over the columns of `duals`."""
        blocks = duals.reshape(self.n_blocks, len(self._stacked), -1)
        squares = np.sum((self._stacked.T @ blocks) ** 2, axis=(0, 2))
        return np.bincount(self._components, squares)

    @cached_property
    def _stacked(self) -> Array:
        return np.hstack(list(self.factors.values()))

    @cached_property
    def _components(self) -> Array:
        """The component of each column of the stacked factors."""
        ranks = [factor.shape[1] for factor in self.factors.values()]
        return np.repeat(np.arange(len(ranks)), ranks)

    @cached_property
    def _covariances(self) -> Array:
        return np.array([(factor @ factor.T).ravel() for factor in self.factors.values()])


@dataclass(frozen=True)
class DiagonalPrior:
    """Independent heights, whose variances are one component's times `scales`.

    Its methods are those of `BlockPrior`, but `covariance` returns only the diagonal.
    """

    kind: str
    scales: Array

    @property
    def kinds(self) -> list[str]:
        return [self.kind]

    @property
    def size(self) -> int:
        return len(self.scales)

    @property
    def n_sources(self) -> int:
        return len(self.scales)

    def heights(self, variances: Array, sources: Array) -> Array:
        return np.asarray(np.sqrt(self.covariance(variances))[:, None] * sources)

    def covariance(self, variances: Array) -> Array:
        return np.asarray(variances * self.scales)

    def duals(self, variances: Array, heights: Array) -> Array:
        return np.asarray(heights / self.covariance(variances)[:, None])

    def energies(self, duals: Array) -> Array:
        return np.asarray(self.scales[None] @ np.sum(duals**2, axis=1))


Prior = BlockPrior | DiagonalPrior
