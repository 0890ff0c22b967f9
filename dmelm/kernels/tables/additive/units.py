"""The units of the additive layer, and which of them some rows activate."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property

import numpy as np

from dmelm.kernels.arrays import Array
from dmelm.kernels.tables.losses import consecutive
from dmelm.kernels.tables.variables import UNKNOWN

# The units that each row activates and their values, both of shape (n_slots, n_rows).
Active = tuple[Array, Array]

# A value this near to a repeated one, as a share of the least step between two, is that value.
# So a column still matches after it has been stored as float32.
MATCHING_SHARE = 1e-3


@dataclass(frozen=True)
class NumberUnits:
    """A hat on each knot, then a unit for each of `repeats`, then one for a gap if it has a flag.

    A gap or a repeated value activates its own unit alone. Any other value activates the hats on
    either side of it, and beyond the knots the outermost one. There are at least two knots.
    """

    features: tuple[int, ...]
    knots: tuple[float, ...]
    repeats: tuple[float, ...] = ()

    n_slots = 2

    @property
    def has_gap(self) -> bool:
        return len(self.features) > 1

    @property
    def size(self) -> int:
        return len(self.knots) + len(self.repeats) + self.has_gap

    @cached_property
    def tolerance(self) -> float:
        """The greatest distance at which a value counts as one of `repeats`."""
        return MATCHING_SHARE * float(np.diff(np.union1d(self.knots, self.repeats)).min())

    def active(self, rows: Array) -> Active:
        values, knots = rows[:, self.features[0]].astype(np.float64), np.array(self.knots)
        below = np.searchsorted(knots[1:-1], values, "right")
        along = (np.clip(values, knots[0], knots[-1]) - knots[below]) / np.diff(knots)[below]
        above = below + 1
        if self.repeats:
            repeats = np.array(self.repeats)
            nearest = np.searchsorted(repeats[:-1] + self.tolerance, values)
            is_repeat = np.abs(values - repeats[nearest]) <= self.tolerance
            below, along = np.where(is_repeat, len(knots) + nearest, below), along * ~is_repeat
        if self.has_gap:
            is_gap = rows[:, self.features[1]] > 0
            below, along = np.where(is_gap, self.size - 1, below), along * ~is_gap
        return np.array([below, above], np.int32), np.array([1 - along, along])


@dataclass(frozen=True)
class LabelUnits:
    """A unit for each label or word. Each of `features` holds a code, which may be unknown."""

    features: tuple[int, ...]
    size: int

    @property
    def n_slots(self) -> int:
        return len(self.features)

    def active(self, rows: Array) -> Active:
        codes = rows[:, self.features].T.astype(np.int32)
        return np.maximum(codes, 0), (codes != UNKNOWN).astype(np.float64)


Units = NumberUnits | LabelUnits


@dataclass(frozen=True)
class Term:
    """The units of one variable, or the products of two variables' units.

    Product (i, j) is unit ``i * second.size + j``. With `cells`, only those products have a unit,
    in that sorted order: two labels with many levels meet in few of their combinations.
    """

    variables: tuple[int, ...]
    first: Units
    second: Units | None = None
    cells: Array | None = field(default=None, compare=False)

    @property
    def size(self) -> int:
        if self.cells is not None:
            return len(self.cells)
        return self.first.size * (1 if self.second is None else self.second.size)

    @property
    def n_slots(self) -> int:
        """The most units that a row activates."""
        return self.first.n_slots * (1 if self.second is None else self.second.n_slots)

    def products(self, first: Active, second: Active) -> Active:
        """Return a pair's active units, from those of its two variables."""
        assert self.second is not None
        values = (first[1][:, None] * second[1]).reshape(len(first[1]) * len(second[1]), -1)
        if self.cells is None:
            return (first[0][:, None] * self.second.size + second[0]).reshape(values.shape), values
        keys = first[0].astype(np.int64) * self.second.size + second[0]
        places = np.searchsorted(self.cells[:-1], keys)
        return places.astype(np.int32), values * (self.cells[places] == keys)


def unit_spans(terms: Sequence[Term]) -> list[slice]:
    """Return each term's place among all units. The constant unit comes after the last."""
    return consecutive([term.size for term in terms])


def active_units(terms: Sequence[Term], rows: Array) -> list[Active]:
    """Return the units of each term that the rows activate."""

    @cache
    def active(units: Units) -> Active:
        return units.active(rows)

    return [
        term.products(active(term.first), active(term.second))
        if term.second
        else active(term.first)
        for term in terms
    ]
