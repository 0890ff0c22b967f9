"""Predicting a row that repeats a training row, in a table whose repeats have equal targets."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dmelm.kernels.arrays import Array
from dmelm.kernels.randomness import row_hashes
from dmelm.kernels.regions import sums_by_region
from dmelm.kernels.tables.variables import Variable

# Fewer distinct rows cannot tell copies from chance.
MIN_DISTINCT_ROWS = 32
# So many rows are taken to have met by chance, so that a few copies make no rule.
PRIOR_MEETINGS = 5
# Below this share, the layers' own use of repeated rows serves as well.
MIN_SHARE = 0.5


@dataclass(frozen=True)
class KnownRows:
    """The sorted `keys` of the training rows, and their mean `targets`.

    A new row with one of the keys is a copy with probability `share`. Held-out rows cannot teach
    this, because copies are merged before any row is held out.
    """

    keys: Array
    targets: Array
    share: float

    def recalled(self, keys: Array, means: Array) -> Array:
        """Return the predicted `means`, moved towards the targets of the rows that are known."""
        places = np.searchsorted(self.keys[:-1], keys)
        is_known = (self.keys[places] == keys)[:, None]
        return np.where(is_known, means + self.share * (self.targets[places] - means), means)


def row_keys(rows: Array, variables: Sequence[Variable]) -> Array:
    """Return a hash of each row's variables. Target means are left out: they differ by fold."""
    features = [feature for variable in variables for feature in variable.features]
    return row_hashes(rows[:, features] + 0.0)


def known_rows(
    keys: Array, targets: Array, weights: Array, n_copies: int, error: float
) -> KnownRows | None:
    """Return the memory of rows into which `n_copies` were merged, or None if it would not help.

    `error` is the model's mean squared error on new rows, summed over the targets.
    """
    distinct, owners = np.unique(keys, return_inverse=True)
    if len(distinct) < MIN_DISTINCT_ROWS or not error > 0:
        return None
    sums = sums_by_region(owners, weights[:, None] * targets, len(distinct)).sums
    means = sums / np.bincount(owners, weights)[:, None]
    n_repeats = n_copies + len(keys) - len(distinct)
    squares = weights @ np.sum((targets - means[owners]) ** 2, axis=1)
    scatter = squares / n_repeats * (len(keys) + n_copies) / weights.sum()
    # Repeats must mostly be copies, and must also disagree less than the model errs.
    share = min(n_copies / (n_repeats + PRIOR_MEETINGS), 1 - scatter / error)
    if share < MIN_SHARE:
        return None
    return KnownRows(distinct, means.astype(np.float32), round(float(share), 3))
