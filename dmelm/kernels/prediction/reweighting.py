"""Weights that make a small held-out fold resemble all rows, so that its scores vary less."""

import numpy as np

from dmelm.kernels.arrays import Array
from dmelm.kernels.examples import Examples

# No row's weight moves by more than this factor, however unusual the fold is.
MAX_FACTOR = 3.0
# Greater squares are cut to this quantile, or one freak row would decide the weights.
USUAL_SHARE = 0.99


def balancing_factors(sample: Examples, estimates: Array) -> Array:
    """Return a factor for the weight of each held-out row, whose targets are numbers.

    `estimates` are a simple model's leave-one-out predictions for all rows. With these factors the
    fold has the same squared error under that model as all rows have, and the same variance of its
    targets. This is the regression estimator of survey sampling. It removes the luck of drawing
    easy or hard rows, as far as the simple model can tell them apart.
    """
    targets, shares = sample.targets, sample.weights / sample.weights.sum()
    centred = (targets - estimates, targets - shares @ targets)
    squares = np.column_stack([np.sum(values**2, axis=1) for values in centred])
    squares = np.minimum(squares, np.quantile(squares, USUAL_SHARE, axis=0))
    held_out = squares[sample.is_validation]
    fold_mean = np.average(held_out, 0, shares[sample.is_validation])
    covariance = np.cov(held_out.T, aweights=shares[sample.is_validation], ddof=0)
    slopes = np.linalg.lstsq(covariance, shares @ squares - fold_mean, rcond=1e-9)[0]
    return np.asarray(np.clip(1 + (held_out - fold_mean) @ slopes, 1 / MAX_FACTOR, MAX_FACTOR))
