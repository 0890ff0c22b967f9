"""Probes: made-up targets that follow the prior, and show what a fit of such targets looks like."""

import numpy as np

from dmelm.kernels.arrays import Array
from dmelm.kernels.randomness import generator
from dmelm.kernels.tables.additive.covariances import Prior
from dmelm.kernels.tables.additive.matrix import UnitMatrix
from dmelm.kernels.tables.additive.newton import Curvature, TermPreconditioner

# The real targets are one draw themselves, so three more add little to an update's noise.
N_PROBES = 3


class Probes:
    """Heights drawn from the prior, noise for each row, and the fit that recovers the heights."""

    def __init__(self, priors: list[Prior], scores_shape: tuple[int, ...], seed: int) -> None:
        (n_rows, n_scores), random = scores_shape, generator(seed, "probes")
        self._shape = (-(-N_PROBES // n_scores), n_scores)
        width = self._shape[0] * n_scores
        # Signs have the variance of a normal draw, and add no noise of their own to an energy.
        self._signs = [2.0 * random.integers(2, size=(p.n_sources, width)) - 1 for p in priors]
        self._white = random.standard_normal((n_rows, *self._shape), np.float32)
        n_units = sum(prior.size for prior in priors)
        self._truths, self.heights = np.zeros((2, n_units, *self._shape))

    def redraw(self, priors: list[tuple[Prior, Array]], precondition: TermPreconditioner) -> None:
        """Scale the draws to the priors' present variances, and move the fit along with them."""
        parts = zip(priors, self._signs, strict=True)
        draws = [prior.heights(variances, signs) for (prior, variances), signs in parts]
        truths = np.vstack(draws).reshape(self._truths.shape)
        # The intercept's variance only says that it is free.
        truths[-1] = 0
        self.heights += precondition(precondition.masses[:, None] * (truths - self._truths))[0]
        self._truths = truths

    def gradients(self, matrix: UnitMatrix, curvature: Curvature) -> Array:
        """Return each probe's gradient in the rows' scores."""
        misfit = curvature.times(matrix.times(self._truths - self.heights))
        return np.asarray(misfit + curvature.noise(self._white))
