"""Telling whether one column alone gives the target away."""

import numpy as np
from scipy.optimize import isotonic_regression

from dmelm.kernels.arrays import Array

# What a column may leave of the variance of a number's ranks, and of the rows outside the
# commonest class. Strong honest columns leave ten times as much, or more.
MAX_VARIANCE_LEFT, MAX_MISTAKES_LEFT = 0.005, 0.02
# With fewer rows outside the commonest target, a perfect column may be luck.
MIN_UNCOMMON_ROWS = 20


class LeakTest:
    """Tests columns against one output's `truth`: numbers, or the positions of classes."""

    def __init__(self, truth: Array, has_labels: bool) -> None:
        _, self._codes, counts = np.unique(truth, return_inverse=True, return_counts=True)
        self._has_labels, self._n_uncommon = has_labels, len(truth) - counts.max()
        self._ranks = (np.cumsum(counts) - counts / 2)[self._codes]

    def is_leak(self, values: Array, is_label: bool) -> bool:
        """Return whether the target follows from each value, or rises or falls with a number.

        A gap is NaN, and counts as a value of its own.
        """
        if self._n_uncommon < MIN_UNCOMMON_ROWS:
            return False
        distinct, owners, counts = np.unique(values, return_inverse=True, return_counts=True)
        # Where few rows share each value, any target would seem to follow from it.
        if len(distinct) <= len(values) / 4 and self._follows(owners, counts):
            return True
        n_numbers = int(np.count_nonzero(~np.isnan(distinct)))
        if is_label or n_numbers < 2:
            return False
        levels = self._monotone_levels(owners, counts, n_numbers)
        # Rows that the best monotone curve cannot tell apart share a level.
        _, owners, counts = np.unique(levels[owners], return_inverse=True, return_counts=True)
        return self._follows(owners, counts, is_curve=True)

    def _monotone_levels(self, owners: Array, counts: Array, n_numbers: int) -> Array:
        """Return the monotone curve through each value's mean target. The gaps' level is -1."""
        heights = self._ranks
        if self._has_labels:
            # Classes take the order of their mean positions along the column.
            heights = (np.bincount(self._codes, owners) / np.bincount(self._codes))[self._codes]
        means, weights = (np.bincount(owners, heights) / counts)[:n_numbers], counts[:n_numbers]
        slope = np.cov(np.arange(n_numbers), means, fweights=weights)[0, 1]
        curve = isotonic_regression(means, weights=weights, increasing=bool(slope >= 0)).x
        return np.append(curve, np.full(len(counts) - n_numbers, -1.0))

    def _follows(self, owners: Array, counts: Array, is_curve: bool = False) -> bool:
        """Return whether the rows of each group have nearly one target."""
        # A group's own rows choose its target, which hides some of their errors. A monotone curve
        # has no such freedom.
        optimism = 1.0 if is_curve else len(owners) / (len(owners) - len(counts))
        if not self._has_labels:
            left = self._ranks - (np.bincount(owners, self._ranks) / counts)[owners]
            return bool(optimism * np.mean(left**2) <= MAX_VARIANCE_LEFT * self._ranks.var())
        n_classes = self._codes.max() + 1
        cells, sizes = np.unique(owners * n_classes + self._codes, return_counts=True)
        n_right = np.zeros(len(counts), np.intp)
        np.maximum.at(n_right, cells // n_classes, sizes)
        n_wrong = len(owners) - n_right.sum()
        return bool(optimism * n_wrong <= MAX_MISTAKES_LEFT * self._n_uncommon)
