"""Deciding whether a table's columns need balancing, and giving each of them one vote."""

import math
from collections.abc import Sequence

import numpy as np

from dmelm.kernels.arrays import Array, dense, rms_radius
from dmelm.kernels.balance import Balance
from dmelm.kernels.embedding.columns import FeatureGroup

# The share of a normal distribution that lies within one deviation of its centre.
WITHIN_ONE_DEVIATION = 0.6827
# Coordinates in one unit seldom differ more in their spreads, and amounts in several seldom less.
MAX_SPREAD_RATIO = 10
# So many columns are pixels or counts, if nearly all start from one value or reach a similar size.
MANY_COLUMNS, NEARLY_ALL = 50, 0.9
# A number with so few values is like a label, and a rare value of it must not be magnified.
FEW_VALUES = 5
# The most that any other number is magnified, where nearly all of its values are one value.
MAX_WEIGHT = 4.0


def robust_scales(rows: Array) -> tuple[Array, Array]:
    """Return each column's median, and a deviation that no wild value moves, or 0 for a constant.

    Only values that differ from the median count. So a column that is mostly zero has the size of
    its other values as its deviation, and the two values of a flag are one deviation apart.
    """
    centres, spreads = np.zeros(rows.shape[1]), np.zeros(rows.shape[1])
    for place in range(rows.shape[1]):
        column = rows[:, place].astype(np.float64)
        centres[place] = np.quantile(column, 0.5, method="lower")
        gaps = np.abs(column - centres[place])
        # Smaller gaps are rounding.
        gaps = gaps[gaps > 1e-12 * abs(centres[place])]
        if len(gaps):
            spreads[place] = np.quantile(gaps, WITHIN_ONE_DEVIATION, method="lower")
    return centres, spreads


def fit_balance(rows: Array, columns: Sequence[FeatureGroup]) -> Balance | None:
    """Return the balance for a sample of a table, or None if its features share one unit."""
    if len(columns) == 1:
        return None
    rows = dense(rows)
    kinds = np.repeat([column.kind for column in columns], [column.width for column in columns])
    is_number, is_scaled = kinds == "number", np.isin(kinds, ("number", "date"))
    centres, spreads, weights = np.zeros(len(kinds)), np.ones(len(kinds)), np.ones(len(kinds))
    centres[is_scaled], spreads[is_scaled] = robust_scales(rows[:, is_scaled])

    numbers = is_number & (spreads > 0)
    lows, highs = (edge(rows, axis=0)[numbers].astype(np.float64) for edge in (np.min, np.max))
    if _share_a_unit(lows, highs, centres[numbers], spreads[numbers]):
        if is_number.all():
            return None
        # They keep their proportions, and have one vote each on average.
        spreads[is_number] = math.sqrt(np.mean(spreads[numbers] ** 2))
        is_scaled &= ~is_number

    spreads[spreads == 0] = 1
    for place in np.flatnonzero(is_scaled):
        weights[place] = _squeezed_weight((rows[:, place] - centres[place]) / spreads[place])
    start = 0
    for column in columns:
        features = slice(start, start := start + column.width)
        if column.kind == "labels":
            # Two rows with different labels differ in two features.
            weights[features] = math.sqrt(0.5)
        elif column.kind == "date":
            weights[features] /= math.sqrt(column.width)
        elif column.kind in ("vector", "matrix"):
            n_votes = 1 if column.kind == "vector" else column.width
            spreads[features] = rms_radius(rows[:, features]) / math.sqrt(n_votes) or 1
    return Balance(centres, spreads, weights, np.flatnonzero(is_scaled))


def _squeezed_weight(values: Array) -> float:
    """Return the weight that gives robustly scaled values one vote, once they are squeezed."""
    if len(np.unique(values)) <= FEW_VALUES:
        return 1 / math.asinh(1)
    return 1 / max(float(np.arcsinh(values).std()), 1 / MAX_WEIGHT)


def _share_a_unit(lows: Array, highs: Array, centres: Array, spreads: Array) -> bool:
    """Return whether columns of numbers look like measurements of one kind.

    Their differences in spread are then the data's shape, which scaling each would destroy.
    """
    if len(spreads) < 2:
        return False
    # A narrow column that lies on both sides of zero is noise, or a late principal component.
    is_around_zero = (lows < 0) & (np.abs(centres) < spreads)
    signs = [is_around_zero | (MAX_SPREAD_RATIO * spreads >= spreads.max())]
    if len(spreads) >= MANY_COLUMNS:
        sizes = np.maximum(np.abs(lows), np.abs(highs))
        signs += [lows == np.median(lows), MAX_SPREAD_RATIO * sizes >= sizes.max()]
    return any(sign.mean() >= NEARLY_ALL for sign in signs)
