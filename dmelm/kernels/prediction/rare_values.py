"""Values that a column has in so few rows that the sample misses them, or nearly so.

The layers are tuned and placed on the sample, so they cannot model such values, and one that is
far out would swamp every other row. The layers therefore see the column clipped to its usual
range. What lies beyond goes to the readout as a few ramps, which all rows then fit.
"""

from dataclasses import dataclass

import numpy as np

from dmelm.kernels.arrays import Array
from dmelm.kernels.prediction.bounds import MARGIN, Extent

# The usual range leaves out one sampled row in this many at each end: a pilot fit has few more.
ROWS_PER_RARE_ROW = 2048
# Values are rare if they reach this many usual ranges further. An ordinary long tail does not.
MIN_GAP = 10
# A target is rare this many usual ranges out, since that alone makes no ramp.
MIN_TARGET_GAP = 1
# Several ramps let a column's effect bend. Their total is bounded, since each widens the solve.
RAMPS_PER_SIDE, MAX_RAMPS = 4, 128
# About the size of a direct link at a value that one sampled row alone has.
RAMP_HEIGHT = 10.0


@dataclass(frozen=True)
class RareValues:
    """The range that the layers see of each column, and the ramps that cover what is beyond it.

    Ramp i rises from 0 to `height` as column ``columns[i]`` goes from ``starts[i]`` to
    ``stops[i]``, which is downwards for values below the usual range.
    """

    usual: Extent
    columns: Array
    starts: Array
    stops: Array
    height: float = RAMP_HEIGHT

    def ramps(self, rows: Array) -> Array:
        """Return the features, of shape (n_rows, n_ramps)."""
        low, high = np.minimum(self.starts, self.stops), np.maximum(self.starts, self.stops)
        values = np.clip(rows[:, self.columns], low, high)
        return np.asarray(self.height * ((values - self.starts) / (self.stops - self.starts)))


def find_rare_values(sample: Array, extent: Extent, unusual_rows: Array) -> RareValues | None:
    """Return what the `extent` of all rows adds to the sample's usual range, or None if little.

    `unusual_rows` have a rare target. Wherever they leave the usual range, no gap is asked for.
    """
    usual = _usual_range(sample)
    # Each column has two sides: all the lower ones come first, then all the upper ones.
    edges, ends = np.r_[usual.low, usual.high], np.r_[extent.low, extent.high]
    gaps = np.r_[usual.low - extent.low, extent.high - usual.high]
    is_far = gaps > MIN_GAP * np.tile(usual.high - usual.low, 2)
    is_suspect = _counts_beyond(usual, unusual_rows) > 0
    # A difference in the last digits is rounding, and leaves no room for ramps.
    sides = np.flatnonzero((is_far | is_suspect) & (gaps > 1e-12 * np.abs(edges)))
    if len(sides) == 0:
        return None
    # Where there are too many, the sides that the sample shows least of need ramps most.
    order = np.lexsort((_counts_beyond(usual, sample)[sides], ~is_suspect[sides]))
    sides = np.sort(sides[order[:MAX_RAMPS]])
    count = min(MAX_RAMPS // len(sides), RAMPS_PER_SIDE)
    knots = np.linspace(edges[sides], ends[sides], count + 1, axis=1)
    limits = np.repeat([-np.inf, np.inf], sample.shape[1])
    limits[sides] = edges[sides]
    columns = np.repeat(sides % sample.shape[1], count)
    starts, stops = knots[:, :-1].ravel(), knots[:, 1:].ravel()
    return RareValues(Extent(*np.split(limits, 2)), columns, starts, stops)


def has_rare_target(targets: Array, sample: Array, are_labels: bool) -> Array:
    """Return which rows of coded `targets` have a label or a value that is rare in the `sample`."""
    if are_labels:
        is_rare = sample.sum(axis=0) <= len(sample) // ROWS_PER_RARE_ROW
        return np.asarray(targets[:, is_rare].any(axis=1))
    return _usual_range(sample).widened(MIN_TARGET_GAP).excludes(targets)


def _usual_range(sample: Array) -> Extent:
    n_left_out = len(sample) // ROWS_PER_RARE_ROW
    places = [n_left_out, len(sample) - 1 - n_left_out]
    return Extent(*np.partition(sample, places, axis=0)[places].astype(np.float64)).widened(MARGIN)


def _counts_beyond(usual: Extent, rows: Array) -> Array:
    return np.asarray(np.r_[(rows < usual.low).sum(axis=0), (rows > usual.high).sum(axis=0)])
