"""The shift of a batch that lies too far from the others to share any centre with them.

The types of rows form a pattern, which a shift does not change. So each difference between a mean
of the batch and a mean of the others is tried as the shift, and the best must fit most of the rest.
"""

import numpy as np
from scipy.spatial.distance import cdist

from dmelm.kernels.arrays import Array, squared_norms
from dmelm.kernels.regions import k_means

N_MEANS, MIN_ROWS_PER_MEAN = 16, 10
# This share of the batch's rows must fit. The rest may be of types that the others lack.
MATCHED_SHARE = 0.6
# A fit counts if its error is this many times less than the spread of the matched means, and than
# the error with no shift. One round cloud fits any other about as well as it is wide.
CLEARLY = 2.0


def group_means(points: Array) -> tuple[Array, Array]:
    """Return a few k-means centres of the points, and the share of the points at each."""
    count = int(np.clip(len(points) // MIN_ROWS_PER_MEAN, 1, N_MEANS))
    means = k_means(points, points[:: len(points) // count][:count])
    owners = cdist(points, means, "sqeuclidean").argmin(axis=1)
    return means, np.bincount(owners, minlength=len(means)) / len(points)


def matching_shift(points: Array, targets: Array) -> Array:
    """Return what to take from the points to lay their pattern on that of `targets`, or zeros."""
    means, shares = group_means(points)
    differences = (means[:, None] - targets).reshape(-1, points.shape[1])
    shifts = np.vstack([np.zeros(points.shape[1]), differences])
    # For each shift and mean, the squared distance to the nearest target.
    squares = squared_norms(shifts)[:, None] + squared_norms(differences)
    squares -= 2 * shifts @ differences.T
    squares = squares.reshape(len(shifts), len(means), -1).min(axis=2).clip(0)
    order = np.argsort(squares, axis=1, kind="stable")
    filled = np.minimum(shares[order].cumsum(axis=1) / MATCHED_SHARE, 1)
    weights = np.diff(filled, axis=1, prepend=0)
    errors = (weights * np.take_along_axis(squares, order, 1)).sum(axis=1)
    best = errors.argmin()
    matched = means[order[best]]
    spread = weights[best] @ squared_norms(matched - weights[best] @ matched)
    # The mean that gave the shift fits by construction, and is no evidence.
    error = errors[best] / max(1 - weights[best, 0], 1e-9)
    is_clear = weights[best, 0] < 1 and CLEARLY**2 * error < min(spread, errors[0])
    return np.asarray(shifts[best if is_clear else 0])
