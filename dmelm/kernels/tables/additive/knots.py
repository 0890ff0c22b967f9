"""Where a number's knots go, and which of its values get a unit of their own.

Knots are rounded, and a value is kept exactly only if several rows share it. So the units hold no
single row's value.
"""

import numpy as np

from dmelm.kernels.arrays import Array
from dmelm.kernels.tables.additive.units import LabelUnits, NumberUnits, Units
from dmelm.kernels.tables.variables import NUMBER, Variable

# A term is solved as one dense block, so its units are limited.
MAX_KNOTS, MAX_REPEATS = 48, 64
# With a knot for nearly each row, the knots would show a small table's values.
ROWS_PER_KNOT = 4
# Fewer rows say too little about one value, and could be recognised by it.
MIN_REPEATS = 5
# So many rows at each end may be wild, and do not stretch the outermost knots by themselves.
WILD_ROWS = 2
# The knots reach this share of the other rows' range beyond it, and further in a small table.
MARGIN = 0.1


def units_of(variable: Variable, rows: Array) -> Units:
    """Return the units of a variable's own term."""
    if variable.kind != NUMBER:
        return _label_units(variable)
    values, counts = _counted(variable, rows)
    # Values that tie for the last place are all left out, so no end of the column is favoured.
    least = np.sort(counts)[-MAX_REPEATS - 1] + 1 if len(counts) > MAX_REPEATS else 0
    repeats = values[counts >= max(least, MIN_REPEATS)] if len(values) > 2 else values[:0]
    knots = _knots(values, counts, MAX_KNOTS - 2)
    if len(values) > len(knots) or (len(values) > 2 and counts.max() < MIN_REPEATS):
        # A continuous column's curve goes on a little beyond its values.
        low, high = _rounded(np.array(_fences(values, counts)), np.zeros(2, bool), 32)
        knots = np.unique([min(low, knots[0]), *knots, max(high, knots[-1])])
    return NumberUnits(variable.features, tuple(knots.tolist()), tuple(repeats.tolist()))


def coarse_units_of(variable: Variable, rows: Array, n_knots: int) -> Units:
    """Return a variable's units in a pair, with at most `n_knots` hats if it is a number."""
    if variable.kind != NUMBER:
        return _label_units(variable)
    knots = _knots(*_counted(variable, rows), n_knots)
    return NumberUnits(variable.features, tuple(knots.tolist()))


def _label_units(variable: Variable) -> LabelUnits:
    return LabelUnits(variable.features, max(len(variable.labels), 1))


def _counted(variable: Variable, rows: Array) -> tuple[Array, Array]:
    numbers = variable.numbers(rows).astype(np.float64)
    values, counts = np.unique(numbers[~np.isnan(numbers)], return_counts=True)
    return values, counts


def _knots(values: Array, counts: Array, count: int) -> Array:
    """Return from 2 to `count` knots, for sorted distinct values and their numbers of rows."""
    if len(values) < 2:
        shared = values[0] if counts.sum() >= MIN_REPEATS else 0.0
        return np.array([shared, shared + max(abs(shared), 1.0)])
    count = min(count, max(counts.sum() // ROWS_PER_KNOT, 3))
    if len(values) <= count:
        return _rounded(values, counts >= MIN_REPEATS)
    # The root keeps a very common value from using up the knots. The cosine adds knots in the
    # tails, where the values lie far apart.
    masses, even = np.cumsum(np.sqrt(counts)), np.linspace(0, 1, count)
    levels = (even + 1 - np.cos(np.pi * even)) / 3
    places = np.searchsorted(masses[:-1], levels * masses[-1])
    knots = np.clip(values[places], *_fences(values, counts))
    return _rounded(knots, counts[places] >= MIN_REPEATS)


def _fences(values: Array, counts: Array) -> tuple[float, float]:
    """Return limits that leave out only a few values far beyond all others."""
    ends = np.cumsum(counts)
    n_wild = min(WILD_ROWS, ends[-1] // 10)
    low, high = values[np.searchsorted(ends, [n_wild + 1, ends[-1] - n_wild])]
    if high <= low:
        return values[0], values[-1]
    # The range of few rows is well short of that of new ones.
    margin = max(MARGIN, 3 / np.sqrt(ends[-1])) * (high - low)
    return low - margin, high + margin


def _rounded(knots: Array, is_shared: Array, fineness: int = 2) -> Array:
    """Return the knots that are not shared rounded, to about 1 / `fineness` of their spacing.

    The outermost are rounded outwards.
    """
    knots, firsts = np.unique(knots, return_index=True)
    gaps = np.diff(knots)
    spacings = np.minimum(np.r_[gaps[0], gaps], np.r_[gaps, gaps[-1]])
    grids = np.exp2(np.floor(np.log2(spacings))) / fineness
    steps = np.round(knots / grids)
    steps[0], steps[-1] = np.floor(knots[0] / grids[0]), np.ceil(knots[-1] / grids[-1])
    return np.unique(np.where(is_shared[firsts], knots, steps * grids))
