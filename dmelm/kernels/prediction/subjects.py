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


def subject_strength(name: str, values: Array, is_label: bool, targets: Array) -> float:
    """Return 0 if these values are no subjects, and else a number by which to rank such columns.

    It is the share of the coded `targets`' variance that lies between subjects, plus 1 for a name
    such as ``patient`` or ``shop_id``. A gap is NaN.
    """
    is_named = bool(SUBJECT_NAME.search(name))
    targets, values = targets[~np.isnan(values)], values[~np.isnan(values)]
    _, owners, counts = np.unique(values, return_inverse=True, return_counts=True)
    n_rows, n_repeats = len(values), len(values) - len(counts)
    if (
        len(counts) < (MIN_NAMED_SUBJECTS if is_named else MIN_SUBJECTS)
        or n_repeats < min(MIN_REPEATS, n_rows / 4)
        or counts.max() > MAX_SHARE_OF_ROWS * n_rows
        or not (variance := targets.var(axis=0, ddof=1).sum()) > 0
    ):
        return 0.0
    means = sums_by_region(owners, targets, len(counts)).sums / counts[:, None]
    within = squared_norms(targets - means[owners]).sum() / n_repeats / variance
    explained = max(float(1 - within), 0.0)
    if is_named:
        return 1 + explained
    by_chance = 4 * np.sqrt(2 * len(counts) / n_repeats / n_rows)
    if explained < max(MIN_EXPLAINED, by_chance):
        return 0.0
    if is_label:
        return explained
    # A quantity's neighbouring values have like targets. Those of an id are as unlike as any two.
    precisions = 1 / (1 / counts[1:] + 1 / counts[:-1])
    steps = squared_norms(np.diff(means, axis=0)) / variance - within / precisions
    return explained if np.average(steps, weights=precisions) >= explained else 0.0
