"""Telling whether a column names subjects, such as patients or stores, that each have many rows."""

import re

import numpy as np

from dmelm.kernels.arrays import Array, squared_norms
from dmelm.kernels.regions import sums_by_region

_KINDS = (
    "subject|subj|patient|participant|person|individual|user|customer|client|account|household|"
    "student|player|speaker|writer|animal|store|shop|site|station|device|sensor|machine"
)
SUBJECT_NAME = re.compile(
    rf"(?i:^({_KINDS})[\W_]*(id|no|nr|num|number|code|name|key)?[\W_]*$|(^|[\W_])(id|uuid|guid)$"
    r"|^id[\W_])|[a-z]I[dD]$"
)
# With fewer values a column is a category, of which new rows bring no new kinds.
MIN_NAMED_SUBJECTS, MIN_SUBJECTS = 5, 20
# A column is no subject if one of its values has more of the rows than this.
MAX_SHARE_OF_ROWS = 0.3
# Enough rows that repeat an earlier row's subject, unless they are a quarter of all.
MIN_REPEATS = 500
# The share of the target's variance that a column must explain, unless its name says what it is.
MIN_EXPLAINED = 0.1
# A number whose values repeat less often than this is a rounded measurement.
MIN_ROWS_PER_NUMBER = 3


def subject_strength(name: str, values: Array, is_label: bool, targets: Array) -> float:
    """Return 0 if these values are no subjects, and else a number by which to rank such columns.

    It grows with the share of the coded `targets`' variance that lies between subjects, up to 1.
    A name such as ``patient`` or ``shop_id`` adds 1. A gap is NaN.
    """
    is_named = bool(SUBJECT_NAME.search(name))
    targets, values = targets[~np.isnan(values)], values[~np.isnan(values)]
    _, owners, counts = np.unique(values, return_inverse=True, return_counts=True)
    n_rows, n_repeats = len(values), len(values) - len(counts)
    if (
        np.count_nonzero(counts > 1) < (MIN_NAMED_SUBJECTS if is_named else MIN_SUBJECTS)
        or n_repeats < min(MIN_REPEATS, n_rows / 4)
        or counts.max() > MAX_SHARE_OF_ROWS * n_rows
        or not (is_named or is_label or n_rows >= MIN_ROWS_PER_NUMBER * len(counts))
    ):
        return 0.0
    is_repeated = counts[owners] > 1
    explained, by_chance, jagged = _variance_shares(values[is_repeated], targets[is_repeated])
    # Of two groupings that explain as much, the finer is a part of the subject, such as a visit.
    strength = explained * n_repeats / n_rows
    if is_named:
        return 1 + strength
    # A quantity's neighbouring values have like targets. Those of an id are as unlike as any two.
    acts_as_label = is_label or jagged >= explained / 2
    return strength if acts_as_label and explained >= max(MIN_EXPLAINED, 4 * by_chance) else 0.0


def subjects_differ(ids: Array, targets: Array) -> bool:
    """Return whether ids repeat, and explain a clear share of the coded `targets`' variance."""
    _, owners, counts = np.unique(ids, return_inverse=True, return_counts=True)
    if np.count_nonzero(counts > 1) < MIN_NAMED_SUBJECTS:
        return False
    explained, by_chance, _ = _variance_shares(ids[counts[owners] > 1], targets[counts[owners] > 1])
    return explained >= max(MIN_EXPLAINED, 4 * by_chance)


def _variance_shares(values: Array, targets: Array) -> tuple[float, float, float]:
    """Return three shares of the targets' variance.

    They are that between the groups of equal values, its standard error if the groups are
    meaningless, and that between groups whose values are next to each other.
    """
    _, owners, counts = np.unique(values, return_inverse=True, return_counts=True)
    n_rows, squares = len(values), squared_norms(targets - targets.mean(axis=0))
    if not (variance := squares.sum() / (n_rows - 1)) > 0:
        return 0.0, 0.0, 0.0
    means = sums_by_region(owners, targets, len(counts)).sums / counts[:, None]
    within = squared_norms(targets - means[owners]).sum() / (n_rows - len(counts)) / variance
    kurtosis = np.mean((squares / variance) ** 2)
    by_chance = np.sqrt(max(kurtosis - 1, 2) * len(counts) / (n_rows - len(counts)) / n_rows)
    precisions = 1 / (1 / counts[1:] + 1 / counts[:-1])
    steps = squared_norms(np.diff(means, axis=0)) / variance - within / precisions
    jagged = np.average(steps, weights=precisions) / 2
    return max(float(1 - within), 0.0), float(by_chance), float(jagged)
