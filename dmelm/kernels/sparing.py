"""Features that few rows have, which the ridge that suits all the others would erase.

The ridge is tuned on the held-out fold, which may have none of those rows. So each such feature
gets a smaller ridge of its own, as far as its effect is clear.
"""

import numpy as np

from dmelm.kernels.arrays import Array
from dmelm.kernels.moments import Moments
from dmelm.kernels.readout import Readout, solve_readout

# A feature whose effect has this squared t-statistic keeps about half of it, whatever the ridge.
HALF_KEPT_EVIDENCE = 4.0


def spared_readout(moments: Moments, alpha: float, spared: slice) -> Readout:
    """Return the readout in which a spared feature's ridge follows its noise over its effect.

    That is MacKay's update, made once from a fit in which those features are nearly free.
    """
    n_hidden = moments.n_hidden
    gram, products = np.hsplit(moments.cross[:n_hidden], [n_hidden])
    # Spared features may be copies of each other, or all zero, so some ridge must stay.
    least = np.minimum(1e-4 * gram.diagonal()[spared] + 1e-6 * alpha, alpha)

    def solved(ridges: Array) -> Readout:
        changes = np.zeros(n_hidden)
        changes[spared] = ridges - alpha
        return solve_readout(moments, alpha, np.diag(changes))

    free = solved(least).coefficients
    explained = np.sum(free * (2 * products - gram @ free))
    noise = max(np.trace(moments.cross[n_hidden:, n_hidden:]) - explained, 0) / moments.weight
    squares = np.sum(free[spared] ** 2, axis=1) + 1e-300
    ridges = np.minimum(HALF_KEPT_EVIDENCE * noise, alpha * squares) / squares
    return solved(np.maximum(ridges, least))


def spared_variances(moments: Moments, readout: Readout, spared: slice) -> Array:
    """Return each spared feature's part of the variance that they add to the outputs together."""
    effects = readout.coefficients[spared]
    return np.asarray(
        np.sum(effects * (moments.cross[spared, spared] @ effects), 1) / moments.weight
    )
