"""The prior of each kind of term: the shapes that its heights are expected to have."""

import numpy as np

from dmelm.kernels.arrays import Array
from dmelm.kernels.tables.additive.covariances import BlockPrior, DiagonalPrior, Prior
from dmelm.kernels.tables.additive.units import LabelUnits, NumberUnits, Term, Units

# Up to these sizes, a label's units and those of a pair with a label are centred as one block.
# Larger blocks would be slow to solve, so their labels are independent of each other.
MAX_CENTRED_LABELS, MAX_BLOCK_UNITS = 50, 150
# Beyond this many central ranges from the median, a value's trend grows with its logarithm.
LINEAR_RANGES = 1.5
# Where a curve's variances start, as shares of the term's. A small start favours plain curves.
STARTS = {
    "trend": 1.0,
    "spline": 0.1,
    "rank spline": 0.1,
    "walk": 0.03,
    "repeats": 0.01,
    "gap": 1.0,
}
# The variance of a pair's bends, as a share of its trend's.
BENDS = 0.3


def prior_of(term: Term, shares: Array) -> Prior:
    """Return a term's prior, given the share of the rows at each of its units."""
    first, second = term.first, term.second
    if second is None:
        if isinstance(first, NumberUnits):
            return BlockPrior(1, _curve_factors(first, shares))
        if first.n_slots > 1:
            return DiagonalPrior("words", _rarities(shares))
        if first.size > MAX_CENTRED_LABELS:
            return DiagonalPrior("labels", np.ones(term.size))
        return BlockPrior(1, {"labels": _margin_factors(first, shares)[0]})
    if term.cells is not None:
        return DiagonalPrior("cells", np.ones(term.size))
    table = shares.reshape(first.size, second.size)
    rough, smooth = _margin_factors(second, table.sum(axis=0))
    if isinstance(first, LabelUnits) and term.size > MAX_BLOCK_UNITS:
        return BlockPrior(first.size, {"rough by label": rough, "smooth by label": smooth})
    first_rough, first_smooth = _margin_factors(first, table.sum(axis=1))
    if isinstance(second, LabelUnits):
        return BlockPrior(1, {"label pair": np.kron(first_rough, rough)})
    factors = {
        "rough pair": np.kron(first_rough, rough),
        "smooth pair": np.kron(first_smooth, smooth),
    }
    return BlockPrior(1, factors)


def _rarities(shares: Array) -> Array:
    """Return words' variances: their squared inverse document frequencies, with a mean of 1.

    A word that most texts have seldom says much about any.
    """
    rarest = shares[shares > 0].min(initial=1)
    squares = (1 - np.log(np.clip(shares, rarest, 1))) ** 2
    return np.asarray(squares / squares.mean())


def _curve_factors(units: NumberUnits, shares: Array) -> dict[str, Array]:
    """Return a number's components: a trend, two smooth curves, a rough one, repeats and a gap.

    One smooth curve is a spline in the value, and the other in the rank, which suits long
    tails. The rough curve is a random walk over the knots, which allows steps.
    """
    n_knots = len(units.knots)
    trend = _trend(units, shares)
    curves = {"trend": trend[:, None]}
    if n_knots > 2:
        ranks = np.linspace(0, 1, n_knots)
        curves |= {"spline": _spline(trend), "rank spline": _spline(ranks), "walk": _walk(n_knots)}
    factors = {kind: _standard(_at_units(units, each), shares) for kind, each in curves.items()}
    single = np.eye(units.size)
    if units.repeats:
        factors["repeats"] = _centred(single[:, n_knots : n_knots + len(units.repeats)], shares)
    if units.has_gap:
        factors["gap"] = _centred(single[:, -1:], shares)
    return {kind: np.sqrt(STARTS[kind]) * factor for kind, factor in factors.items()}


def _margin_factors(units: Units, shares: Array) -> tuple[Array, Array]:
    """Return the rough and the smooth factor of one variable of a pair."""
    if isinstance(units, LabelUnits):
        levels = _standard(np.eye(units.size), shares)
        return levels, levels
    n_knots = len(units.knots)
    bends = _standard(_at_units(units, _spline(np.linspace(0, 1, n_knots), 3)), shares)
    trend = _standard(_at_units(units, _trend(units, shares)[:, None]), shares)
    rough = _standard(_at_units(units, _walk(n_knots)), shares)
    smooth = np.hstack([trend, np.sqrt(BENDS) * bends])
    if not units.has_gap:
        return rough, smooth
    gap = _centred(np.eye(units.size)[:, -1:], shares)
    return np.hstack([rough, gap]), np.hstack([smooth, gap])


def _trend(units: NumberUnits, shares: Array) -> Array:
    """Return the knots on a scale from 0 to 1 that is linear, but for far tails."""
    knots = np.array(units.knots)
    masses = np.cumsum(shares @ _interpolation(units))
    low, middle, high = knots[np.searchsorted(masses[:-1], masses[-1] * np.array([0.1, 0.5, 0.9]))]
    centred = (knots - middle) / (LINEAR_RANGES * ((high - low) or np.ptp(knots)))
    sizes = np.abs(centred)
    trend = np.sign(centred) * (np.minimum(sizes, 1) + np.log(np.maximum(sizes, 1)))
    return np.asarray((trend - trend[0]) / np.ptp(trend))


def _spline(positions: Array, rank: int = 16) -> Array:
    """Return cosines on [0, 1] whose sizes fall as those of a twice integrated white noise."""
    orders = np.arange(1, min(rank, len(positions) - 1) + 1)
    return np.asarray(np.cos(np.pi * np.outer(positions, orders)) / (1 + orders**2))


def _walk(n_knots: int) -> Array:
    return np.tri(n_knots, n_knots - 1, -1)


def _interpolation(units: NumberUnits) -> Array:
    """Return the matrix that takes heights at the knots to all units. The gap's row is 0."""
    knots = np.arange(len(units.knots))
    places = np.r_[knots, np.interp(units.repeats, units.knots, knots), [np.inf] * units.has_gap]
    return np.asarray(np.maximum(1 - np.abs(places[:, None] - knots), 0))


def _at_units(units: NumberUnits, curves: Array) -> Array:
    """Return curves over the knots at all units. A gap gets their mean."""
    return np.asarray(_interpolation(units) @ (curves - curves.mean(axis=0)))


def _centred(factor: Array, shares: Array) -> Array:
    return np.asarray(factor - shares @ factor / (shares.sum() or 1.0))


def _standard(factor: Array, shares: Array) -> Array:
    """Return the factor centred, and with a variance of about 1 over the rows."""
    centred = _centred(factor, shares)
    # Some share for every unit keeps the scale finite where nearly all rows have one value.
    variance = (0.9 * shares + 0.1 / len(shares)) @ np.sum(centred**2, axis=1)
    return np.asarray(centred / np.sqrt(variance or 1.0))
