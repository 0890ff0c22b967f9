"""Gaussian priors on each term's heights, as sums of components whose variances the fit sets."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dmelm.kernels.arrays import Array
from dmelm.kernels.tables.additive.units import LabelUnits, NumberUnits, Term, Units

# A label's units are centred as one block up to this size, and else independent of each other.
MAX_BLOCK_UNITS = 150
# Beyond this many central ranges from the median, a value's trend grows with its logarithm.
LINEAR_RANGES = 1.5
# Where the variances start, as shares of a term's variance. A small start favours plain curves.
TREND, SMOOTH, ROUGH, REPEATS, GAP = 1.0, 0.3, 0.1, 0.02, 1.0


@dataclass(frozen=True)
class Prior:
    """Heights in `n_blocks` independent blocks, each of covariance ``sum(variance * F @ F.T)``.

    Each of `factors` is one component's F, of shape (block size, rank).
    """

    n_blocks: int
    factors: tuple[Array, ...]

    @property
    def block_size(self) -> int:
        return len(self.factors[0])

    @cached_property
    def stacked(self) -> Array:
        """All components' factors, side by side."""
        return np.hstack(self.factors)

    @cached_property
    def components(self) -> Array:
        """The component of each column of `stacked`."""
        return np.repeat(np.arange(len(self.factors)), [factor.shape[1] for factor in self.factors])

    def root(self, variances: Array) -> Array:
        """Return R, such that a block's covariance is ``R @ R.T``."""
        return np.asarray(self.stacked * np.sqrt(variances)[self.components])

    def energies(self, duals: Array) -> Array:
        """Return ``|F.T @ duals|²`` of each component, for each column of `duals`."""
        blocks = duals.reshape(self.n_blocks, self.block_size, -1)
        if self.block_size == 1:
            return np.asarray(self.stacked.T**2 * np.sum(duals**2, axis=0))
        squares = np.sum((self.stacked.T @ blocks) ** 2, axis=0)
        return np.asarray(np.eye(len(self.factors))[:, self.components] @ squares)


def independent(n_units: int) -> Prior:
    """Return the prior of heights that are unrelated to each other."""
    return Prior(n_units, (np.ones((1, 1)),))


def prior_of(term: Term, shares: Array) -> Prior:
    """Return a term's prior, given the share of the rows at each of its units."""
    first, second = term.first, term.second
    if second is None:
        if isinstance(first, NumberUnits):
            return Prior(1, _curve_factors(first, shares))
        if len(first.features) == 1 and first.size <= MAX_BLOCK_UNITS // 3:
            return Prior(1, _margin_factors(first, shares)[:1])
        return independent(term.size)
    if term.cells is not None:
        return independent(term.size)
    table = shares.reshape(first.size, second.size)
    across = _margin_factors(second, table.sum(axis=0))
    if isinstance(first, LabelUnits) and term.size > MAX_BLOCK_UNITS:
        return Prior(first.size, across)
    down = _margin_factors(first, table.sum(axis=1))
    n_components = 1 if isinstance(second, LabelUnits) else 2
    return Prior(1, tuple(map(np.kron, down[:n_components], across)))


def _curve_factors(units: NumberUnits, shares: Array) -> tuple[Array, ...]:
    """Return a number's components: a trend, two smooth curves, a rough one, repeats and a gap.

    One smooth curve is a cubic spline in the value, and the other in the rank, which suits long
    tails. The rough curve is a random walk over the knots, which allows steps.
    """
    n_knots = len(units.knots)
    trend = _trend(units, shares)
    curves = [(TREND, trend[:, None])]
    if n_knots > 2:
        ranks = np.linspace(0, 1, n_knots)
        curves += [(SMOOTH, _spline(trend)), (SMOOTH, _spline(ranks)), (ROUGH, _walk(n_knots))]
    factors = [np.sqrt(start) * _standard(_at_units(units, f), shares) for start, f in curves]
    single = np.eye(units.size)
    if units.repeats:
        repeats = single[:, n_knots : n_knots + len(units.repeats)]
        factors.append(np.sqrt(REPEATS) * _centred(repeats, shares))
    if units.has_gap:
        factors.append(np.sqrt(GAP) * _centred(single[:, -1:], shares))
    return tuple(factors)


def _margin_factors(units: Units, shares: Array) -> tuple[Array, Array]:
    """Return the rough and the smooth factor of one variable of a pair."""
    if isinstance(units, LabelUnits):
        levels = _standard(np.eye(units.size), shares)
        return levels, levels
    n_knots = len(units.knots)
    bends = _standard(_at_units(units, _spline(np.linspace(0, 1, n_knots), 3)), shares)
    trend = _standard(_at_units(units, _trend(units, shares)[:, None]), shares)
    rough = _standard(_at_units(units, _walk(n_knots)), shares)
    smooth = np.hstack([trend, np.sqrt(SMOOTH) * bends])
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
