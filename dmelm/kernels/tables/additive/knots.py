"""Where a number's knots go, and which of its values get a unit of their own.

Knots are rounded, and a value is kept exactly only if several rows share it. So the units hold no
single row's value.
"""

import numpy as np

from dmelm.kernels.arrays import Array
from dmelm.kernels.tables.additive.units import LabelUnits, NumberUnits, Units
from dmelm.kernels.tables.variables import NUMBER, Variable

MAX_KNOTS = 48
MAX_REPEATS = 64
# Fewer rows say too little about one value, and could be recognised by it.
MIN_REPEATS = 5
# So many rows at each end may be wild, and do not stretch the outermost knots by themselves.
WILD_ROWS = 2
# The knots reach at most this share of the other rows' range beyond it.
MARGIN = 0.1


def units_of(variable: Variable, rows: Array, n_knots: int, max_repeats: int = 0) -> Units:
    """Return a variable's units, with at most `n_knots` hats if it is a number."""
    if variable.kind != NUMBER:
        return LabelUnits(variable.features, max(len(variable.labels), 1))
    numbers = variable.numbers(rows).astype(np.float64)
    values, counts = np.unique(numbers[~np.isnan(numbers)], return_counts=True)
    knots = _knots(values, counts, n_knots)
    commonest = np.argsort(-counts, kind="stable")[:max_repeats]
    repeats = np.sort(values[commonest[counts[commonest] >= MIN_REPEATS]])
    if len(values) <= 2:
        repeats = repeats[:0]
    return NumberUnits(variable.features, tuple(knots.tolist()), tuple(repeats.tolist()))


def _knots(values: Array, counts: Array, count: int) -> Array:
    """Return from 2 to `count` knots, for sorted distinct values and their numbers of rows."""
    if len(values) < 2:
        shared = values[0] if counts.sum() >= MIN_REPEATS else 0.0
        return np.array([shared, shared + max(abs(shared), 1.0)])
    if len(values) <= count:
        places = np.arange(len(values))
    else:
        # The root keeps a very common value from using up the knots. The cosine adds knots in the
        # tails, where the values lie far apart.
        masses = np.cumsum(np.sqrt(counts))
        even = np.linspace(0, 1, count)
        levels = (even + (1 - np.cos(np.pi * even))) / 3
        places = np.unique([0, *np.searchsorted(masses[:-1], levels * masses[-1])[1:]])
    knots = values[places]
    is_shared = counts[places] >= MIN_REPEATS
    if len(values) > count:
        knots = np.clip(knots, *_fences(values, counts))
    return _rounded(knots, is_shared)


def _fences(values: Array, counts: Array) -> tuple[float, float]:
    """Return limits that leave out only a few values far beyond all others."""
    ends = np.cumsum(counts)
    low, high = values[np.searchsorted(ends, [WILD_ROWS + 1, ends[-1] - WILD_ROWS])]
    if high <= low:
        return values[0], values[-1]
    return low - MARGIN * (high - low), high + MARGIN * (high - low)


def _rounded(knots: Array, is_shared: Array) -> Array:
    """Return the knots that are not shared on a grid about as coarse as their spacing allows."""
    knots, firsts = np.unique(knots, return_index=True)
    gaps = np.diff(knots)
    grids = np.exp2(np.floor(np.log2(np.minimum(np.r_[gaps[0], gaps], np.r_[gaps, gaps[-1]]))) - 1)
    steps = np.round(knots / grids)
    steps[0], steps[-1] = np.floor(knots[0] / grids[0]), np.ceil(knots[-1] / grids[-1])
    return np.unique(np.where(is_shared[firsts], knots, steps * grids))
