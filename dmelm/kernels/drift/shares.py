"""Whether a share of new rows differs from that in training: by much, and beyond chance."""

from dataclasses import dataclass

import numpy as np
from scipy.special import rel_entr

from dmelm.kernels.arrays import Array

# The chance that rows drawn like the training rows get a notice is below about this.
FALSE_ALARM_RATE = 0.005
# A fifth of the rows is what a shift of half a standard deviation moves across the median.
LARGE_DIFFERENCE = 0.2
# A small share counts as changed if it grows or shrinks by this factor.
LARGE_FACTOR = 5
# A few stray rows are no drift, however surely training had none.
MIN_GROWN_SHARE = 0.02


@dataclass(frozen=True)
class Shares:
    """`counts` of `totals` rows, as arrays that broadcast."""

    counts: Array
    totals: Array

    @property
    def values(self) -> Array:
        return np.asarray(self.counts / np.maximum(self.totals, 1))

    def rest(self) -> "Shares":
        """Return the shares of the other rows."""
        return Shares(self.totals - self.counts, self.totals)


def surprise(old: Shares, new: Shares) -> Array:
    """Return the log likelihood ratio of two shares over a common one, which is half of G."""
    common = Shares(old.counts + new.counts, old.totals + new.totals)
    return np.asarray(
        sum(
            rel_entr(part.counts, part.totals * pooled.values)
            for part, pooled in (
                (old, common),
                (new, common),
                (old.rest(), common.rest()),
                (new.rest(), common.rest()),
            )
        )
    )


def least_surprise(n_columns: int) -> float:
    """Return the `surprise` that is beyond chance. Chance exceeds s about once in exp(s) tests."""
    return float(np.log(max(n_columns, 1) / FALSE_ALARM_RATE)) + 1


def has_grown(old: Shares, new: Shares) -> Array:
    """Return where a share is much larger than it was, or the rest has almost vanished."""
    before, after = old.values, new.values
    is_multiplied = (after >= LARGE_FACTOR * before) & (after >= MIN_GROWN_SHARE)
    has_rest_vanished = LARGE_FACTOR * (1 - after) < 1 - before
    return np.asarray((after - before >= LARGE_DIFFERENCE) | is_multiplied | has_rest_vanished)
