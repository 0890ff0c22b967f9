"""Telling from the counts of a target's values whether it holds classes or quantities."""

import numpy as np

from dmelm.kernels.arrays import Array

# More distinct whole numbers than this are quantities, however often each occurs.
MAX_GUESSED_CLASSES = 30
# The square root of a count has a deviation of a half, so a step of this size is not chance.
CLEAR_STEP = 2.0
# The rarer end of a scale has under this share of the rows of its commonest value.
THIN_END = 0.2
# Three or four falling frequencies may be unbalanced classes, so counts must fall further.
THIN_END_OF_COUNTS = 0.05
# Beside a majority of zeros, values with under this share of the rows are amounts.
RARE_AMOUNT = 0.01


def are_codes(distinct: Array, counts: Array) -> bool:
    """Return whether sorted whole numbers, with these counts of rows, are codes of classes.

    Codes are few, and their frequencies have no order. Any two values are codes.
    """
    if not 2 < len(distinct) <= MAX_GUESSED_CLASSES:
        return len(distinct) <= 2
    distinct = distinct.astype(np.float64)
    if (np.diff(distinct)[: len(distinct) // 2] > 2).any():
        return not _are_rare_amounts(distinct, counts)
    return not (_are_grades(distinct) or _is_scale(counts) or _are_counts(distinct, counts))


def _are_rare_amounts(distinct: Array, counts: Array) -> bool:
    """Return whether most rows are 0 and several other values are rare, as with claims paid."""
    shares, is_zero = counts / counts.sum(), distinct == 0
    is_mostly_zero = shares[is_zero].sum() > 0.5
    return bool(len(distinct) > 3 and is_mostly_zero and np.median(shares[~is_zero]) < RARE_AMOUNT)


def _are_grades(distinct: Array) -> bool:
    """Return whether four or more values are consecutive. Codes would start at 0 or 1."""
    is_consecutive = np.ptp(distinct) == len(distinct) - 1
    return bool(len(distinct) >= 4 and is_consecutive and distinct[0] not in (0, 1))


def _is_scale(counts: Array) -> bool:
    """Return whether five or more frequencies fall from one peak, in at least three steps."""
    is_thin = min(counts[0], counts[-1]) < THIN_END * counts.max()
    n_steps = (np.abs(np.diff(np.sqrt(counts))) > CLEAR_STEP).sum()
    return bool(len(counts) >= 5 and _has_one_peak(counts) and is_thin and n_steps >= 3)


def _are_counts(distinct: Array, counts: Array) -> bool:
    """Return whether the values start at 0 and 1, and go on thinning out beyond their peak."""
    tail = counts[counts.argmax() + 1 :]
    if distinct[0] != 0 or distinct[1] != 1 or len(tail) < 2:
        return False
    is_thin = tail[-1] < THIN_END_OF_COUNTS * counts.max() and 2 * tail[-1] <= tail[0]
    return bool(is_thin and _has_one_peak(counts))


def _has_one_peak(counts: Array) -> bool:
    steps, peak = np.diff(np.sqrt(counts)), counts.argmax()
    return bool((steps[:peak] > -CLEAR_STEP).all() and (steps[peak:] < CLEAR_STEP).all())
