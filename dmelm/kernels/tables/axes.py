"""The second layer's inputs: each variable's rank, value and fitted effect, or its label."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from dmelm.kernels.arrays import Array
from dmelm.kernels.tables.additive.layer import Additive, Effect
from dmelm.kernels.tables.variables import LABEL, NUMBER, WORDS, Variable

# Nearness means little along more variables. Those with the strongest effects are taken.
MAX_VARIABLES = 48
# With more levels, each level's effect owes much to single rows, and would give their targets
# away. Such a label is described by its levels' shares of the rows instead.
MAX_LEVELS_WITH_EFFECTS = 32
# In deviations: the longest step between two knots, so that a far value is not cut off from all.
MAX_VALUE_STEP = 2.0

# Knots, the heights at them, the height of a gap or an unknown label, and whether they are codes.
Curve = tuple[Array, Array, float, bool]


@dataclass(frozen=True)
class Axes:
    """Piecewise-linear functions of variables, which are flat beyond their knots.

    Input i reads the variable at ``variables[i]``, and has the `knots` and `heights` from
    ``starts[i]`` to ``starts[i + 1]``. A gap or an unknown label gets ``missing[i]``. An input that
    `is_label` is a code, and the others have a deviation of 1. Inputs with the same entry in
    `places` rise together, and so add up to one axis of the kernel.
    """

    variables: Array
    starts: Array
    knots: Array
    heights: Array
    missing: Array
    is_label: Array
    places: Array

    def inputs(self, rows: Array, variables: Sequence[Variable]) -> Array:
        """Return the rows' inputs, as float32 of shape (n_rows, n_inputs)."""
        columns = np.empty((len(self.variables), len(rows)), np.float32)
        for at, column in enumerate(columns):
            if at == 0 or self.variables[at] != self.variables[at - 1]:
                values = _values(variables[self.variables[at]], rows)
                is_missing = np.isnan(values)
            span = slice(self.starts[at], self.starts[at + 1])
            column[:] = np.interp(values, self.knots[span], self.heights[span])
            column[is_missing] = self.missing[at]
        return np.ascontiguousarray(columns.T)


def fit_axes(additive: Additive, variables: Sequence[Variable], rows: Array) -> Axes | None:
    """Return the axes for the first layer's curves and a sample, or None if nothing varies."""
    owners: list[int] = []
    places: list[int] = []
    curves: list[Curve] = []
    for at in _strongest(additive, variables):
        describe = _number_axes if variables[at].kind == NUMBER else _label_axes
        values = _values(variables[at], rows)
        for axis in describe(values, additive.effect_of(at)):
            scaled = [curve for raw in axis if (curve := _standardised(raw, values))]
            places += [places[-1] + 1 if places else 0] * len(scaled)
            owners += [at] * len(scaled)
            curves += scaled
    if not curves:
        return None
    knots, heights, missing, is_label = zip(*curves, strict=True)
    starts = np.cumsum([0, *map(len, knots)])
    tables = (np.concatenate(knots), np.concatenate(heights), np.array(missing))
    return Axes(np.array(owners), starts, *tables, np.array(is_label), np.array(places))


def most_inputs(variables: Sequence[Variable]) -> int:
    """Return a bound on the number of inputs that `fit_axes` makes."""
    counts = {NUMBER: 2, LABEL: 1, WORDS: 0}
    sizes = [counts[each.kind] + len(each.features) for each in variables if counts[each.kind]]
    return sum(sorted(sizes)[-MAX_VARIABLES:])


def _values(variable: Variable, rows: Array) -> Array:
    """Return a number's values or a label's codes, with NaN for a gap or an unknown label."""
    if variable.kind == NUMBER:
        return variable.numbers(rows).astype(np.float64)
    codes = variable.codes(rows)
    return np.where(codes < 0, np.nan, codes)


def _strongest(additive: Additive, variables: Sequence[Variable]) -> list[int]:
    """Return the positions of the variables to use: those of pairs first, then by their effects."""
    usable = [at for at, variable in enumerate(variables) if variable.kind != WORDS]
    if len(usable) <= MAX_VARIABLES:
        return usable
    paired = {at for pair in additive.pairs for at in pair}

    def weakness(at: int) -> tuple[bool, float]:
        effect = additive.effect_of(at)
        return at not in paired, -float(effect.shares @ np.sum(effect.heights**2, axis=1))

    return sorted(sorted(usable, key=weakness)[:MAX_VARIABLES])


def _number_axes(values: Array, effect: Effect) -> Iterator[list[Curve]]:
    """Yield the curves of each axis: the rank with the value, then the effect, then the gap."""
    present = np.sort(values[~np.isnan(values)])
    # Where a repeated value is a knot too, its own height comes later, and is the one to keep.
    order = np.flatnonzero(~np.isnan(effect.points))[::-1]
    knots, firsts = np.unique(effect.points[order], return_index=True)
    if len(present) and present[0] < present[-1]:
        ranks = np.searchsorted(present, knots) + np.searchsorted(present, knots, "right")
        rising = [ranks.astype(np.float64)]
        if len(knots) > 2:
            reach = present[-1] - present[0]
            steps = np.diff(knots) / reach / np.std(present / reach)
            rising.append(np.r_[0, np.cumsum(np.minimum(steps, MAX_VALUE_STEP))])
        middle = present[len(present) // 2]
        yield [(knots, curve, float(np.interp(middle, knots, curve)), False) for curve in rising]
        if len(knots) > 2:
            heights = _leading_effect(effect)
            gap = heights[-1] if np.isnan(effect.points[-1]) else 0.0
            yield [(knots, heights[order[firsts]], gap, False)]
    yield [(knots[:1], np.zeros(1), 1.0, True)]


def _label_axes(codes: Array, effect: Effect) -> Iterator[list[Curve]]:
    """Yield the curves of each axis: the label itself, and then its effect or its share."""
    levels = np.arange(len(effect.points), dtype=np.float64)
    yield [(levels[[0, -1]], levels[[0, -1]], -1.0, True)]
    if len(levels) > MAX_LEVELS_WITH_EFFECTS:
        counts = np.bincount(codes[~np.isnan(codes)].astype(np.intp), minlength=len(levels))
        yield [(levels, np.log(np.maximum(counts, 1)), 0.0, False)]
    elif len(levels) > 2:
        yield [(levels, _leading_effect(effect), 0.0, False)]


def _leading_effect(effect: Effect) -> Array:
    """Return the effect at each point; of several scores, their first principal component."""
    weighted = np.sqrt(effect.shares)[:, None] * effect.heights
    direction = np.linalg.svd(weighted, full_matrices=False)[2][0]
    return np.asarray(effect.heights @ direction * np.sign(direction[np.abs(direction).argmax()]))


def _standardised(curve: Curve, values: Array) -> Curve | None:
    """Return the curve at a deviation of 1 unless it gives codes, or None if it is constant."""
    knots, heights, missing, is_label = curve
    column = np.where(np.isnan(values), missing, np.interp(values, knots, heights))
    mean, deviation = column.mean(), column.std()
    if not deviation > 1e-9:
        return None
    if is_label:
        return curve
    # The rounding keeps the last digits of the first layer's sums from moving any region.
    heights, missing = (np.round((part - mean) / deviation, 4) for part in (heights, missing))
    return knots, heights, float(missing), False
