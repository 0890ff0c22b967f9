"""Guessing whether a target holds classes or quantities."""

import numpy as np

from dmelm.kernels.arrays import Array

MAX_GUESSED_CLASSES = 30
MIN_SCALE_STEPS = 4
# A scale's rarer end has under this share of the rows of its commonest value.
THIN_END = 0.2


def holds_classes(values: Array) -> bool:
    """Return whether a sample of a target is text, or a few whole numbers that are no scale."""
    if values.dtype.kind not in "iuf":
        return True
    if n_whole_values(values) > MAX_GUESSED_CLASSES:
        return False
    return not _is_scale(*np.unique(values[np.isfinite(values)], return_counts=True))


def n_whole_values(values: Array) -> float:
    """Return how many distinct numbers there are, or infinity unless all are whole."""
    distinct = np.unique(values[np.isfinite(values)].astype(np.float64))
    return np.inf if (distinct % 1).any() else len(distinct)


def _is_scale(distinct: Array, counts: Array) -> bool:
    """Return whether whole numbers with these counts look like grades or counts.

    Codes of classes start at 0 or 1, and their frequencies have no order. A scale has close
    values, and either starts elsewhere or thins out steadily from one peak.
    """
    if len(distinct) < MIN_SCALE_STEPS or (np.diff(distinct)[: len(distinct) // 2] > 2).any():
        return False
    if distinct[0] not in (0, 1) and np.ptp(distinct) == len(distinct) - 1:
        return True
    # The roots of counts have a deviation of a half.
    steps, peak = np.diff(np.sqrt(counts)), counts.argmax()
    has_one_peak = (steps[:peak] > -2).all() and (steps[peak:] < 2).all()
    is_thin = min(counts[0], counts[-1]) < THIN_END * counts[peak]
    is_gradual = (np.abs(steps) > 2).sum() >= MIN_SCALE_STEPS - 1
    return bool(len(distinct) > MIN_SCALE_STEPS and has_one_peak and is_thin and is_gradual)
