"""What a predictor does beyond the range of its training rows."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from dmelm.kernels.arrays import Array, spans

# In units of a column's range: how far out a value is still ordinary, and how far a trend goes on.
MARGIN, REACH = 0.1, 1.0
# In units of a target's range: how far out the network's own prediction may lie.
TARGET_MARGIN = 0.25
# A trend takes three predictions for each column and each of these rows, so wide rows get none.
TREND_ROWS = 32
MAX_TREND_COLUMNS, TREND_COLUMNS_AT_ONCE = 256, 64


@dataclass(frozen=True)
class Extent:
    """Each column's least and greatest value. Adding two gives the extent of both."""

    low: Array
    high: Array

    @classmethod
    def of(cls, rows: Array) -> "Extent":
        if len(rows) == 0:
            return cls(np.full(rows.shape[1], np.inf), np.full(rows.shape[1], -np.inf))
        return cls(rows.min(axis=0).astype(np.float64), rows.max(axis=0).astype(np.float64))

    def __add__(self, other: "Extent") -> "Extent":
        return Extent(np.minimum(self.low, other.low), np.maximum(self.high, other.high))

    def widened(self, share: float) -> "Extent":
        """Return the extent with this share of its range added at each end."""
        room = share * self.high - share * self.low
        return Extent(self.low - room, self.high + room)

    def excludes(self, rows: Array) -> Array:
        """Return whether each row has a value outside."""
        return np.asarray(((rows < self.low) | (rows > self.high)).any(axis=1))

    def clip(self, rows: Array) -> Array:
        return np.clip(rows, self.low, self.high) if self.excludes(rows).any() else rows


@dataclass(frozen=True)
class Bounds:
    """The network sees rows clipped to `inputs`, and its scores are clipped to `scores`.

    From there to the edge of `reach` they follow the linear `trend`, but never below `floor`.
    Rows outside `ordinary` are reported as such.
    """

    ordinary: Extent
    inputs: Extent
    reach: Extent
    scores: Extent | None = None
    trend: Array | None = None
    floor: Array | None = None

    def bounded(self, scores: Array, rows: Array) -> Array:
        """Return the scores of `rows`, given the network's for the clipped rows."""
        if self.scores is not None:
            scores = np.clip(scores, self.scores.low, self.scores.high)
        if self.trend is not None and self.inputs.excludes(rows).any():
            scores = scores + (self.reach.clip(rows) - self.inputs.clip(rows)) @ self.trend
        return scores if self.floor is None else np.maximum(scores, self.floor)


def loose_bounds(extent: Extent) -> Bounds:
    """Return bounds that clip only extreme outliers, so that predictions are still ``H @ beta``."""
    return Bounds(extent.widened(MARGIN), extent.widened(REACH), extent.widened(REACH))


def fit_bounds(
    extent: Extent, targets: Extent | None, scores: Callable[[Array], Array], rows: Array
) -> Bounds:
    """Return the bounds of the network `scores`. `targets` is coded, and None for labels."""
    ordinary, reach = extent.widened(MARGIN), extent.widened(REACH)
    if targets is None:
        return Bounds(ordinary, ordinary, reach)
    trend = (
        _trend(extent, scores, rows[:TREND_ROWS]) if rows.shape[1] <= MAX_TREND_COLUMNS else None
    )
    floor = np.where(targets.low >= 0, 0, -np.inf)
    return Bounds(ordinary, ordinary, reach, targets.widened(TARGET_MARGIN), trend, floor)


def _trend(extent: Extent, scores: Callable[[Array], Array], rows: Array) -> Array:
    """Return each column's mean slope that both halves of its range agree on, or else zero."""
    places = np.column_stack([extent.low, extent.low / 2 + extent.high / 2, extent.high])
    means = []
    # Each call of `scores` visits every region, so it takes many columns at once.
    for span in spans(len(places), TREND_COLUMNS_AT_ONCE):
        moved = np.tile(rows.astype(np.float64), (span.stop - span.start, 3, 1, 1))
        for block, column in zip(moved, range(span.start, span.stop), strict=True):
            block[:, :, column] = places[column, :, None]
        found = scores(moved.reshape(-1, rows.shape[1]))
        means.append(found.reshape(len(moved), 3, len(rows), -1).mean(axis=2))
    return agreed_slopes(extent, np.concatenate(means))


def agreed_slopes(extent: Extent, heights: Array) -> Array:
    """Return the lesser slope of the two halves of each column's range, or 0 if their signs differ.

    `heights` has the axes column, place (the low end, the middle, the high end) and output.
    """
    rises = np.diff(heights, axis=1)
    agreed = np.median([rises[:, 0], rises[:, 1], 0 * rises[:, 0]], axis=0)
    halves = extent.high / 2 - extent.low / 2
    return np.asarray(agreed / np.where(halves > 1e-290, halves, np.inf)[:, None])
