"""Finding features that only rise with time, and whether a time split should keep them."""

from itertools import pairwise

import numpy as np

from dmelm.kernels.arrays import Array

# In smaller folds, an ordinary feature may rise from each to the next by chance.
MIN_FOLD_ROWS = 10


def find_clocks(features: Array, folds: Array) -> Array:
    """Return which features rise from each fold to the next, so that later rows lie beyond them.

    It takes two steps up, so a flag that is set once does not count.
    """
    used, counts = np.unique(folds, return_counts=True)
    if len(used) < 3 or counts.min() < MIN_FOLD_ROWS:
        return np.zeros(features.shape[1], bool)
    ranges = [np.quantile(features[folds == fold], [0.01, 0.99], axis=0) for fold in used]
    is_rising = np.all([early[1] <= late[0] for early, late in pairwise(ranges)], axis=0)
    n_steps = (np.diff(np.vstack(ranges), axis=0) > 0).sum(axis=0)
    return np.asarray(is_rising & (n_steps >= 2))


def drift_persists(residuals: Array, folds: Array) -> bool:
    """Return whether each fold's mean is nearer to the last fold's than to that of all before it.

    That holds for a trend or a random walk. Otherwise the latest level is noise, which a model
    with a feature for time would wrongly carry into the future.
    """
    levels = np.array([residuals[folds == fold].mean(axis=0) for fold in np.unique(folds)])
    means = np.cumsum(levels, axis=0) / np.arange(1, len(levels) + 1)[:, None]
    return bool(np.sum(np.diff(levels, axis=0) ** 2) < np.sum((levels[1:] - means[:-1]) ** 2))
