"""Gaussian priors on each term's heights, as sums of components whose variances the fit sets."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dmelm.kernels.arrays import Array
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


@dataclass(frozen=True)
class Prior:
    """Heights in `n_blocks` independent blocks, each of covariance ``sum(variance * F @ F.T)``.

    `factors` has each component's F, of shape (block size, rank), by the component's kind.
    """

    n_blocks: int
    factors: dict[str, Array]

    @property
    def block_size(self) -> int:
        return len(self.stacked)

    @cached_property
    def stacked(self) -> Array:
        """All components' factors, side by side."""
        return np.hstack(list(self.factors.values()))

    @cached_property
    def components(self) -> Array:
        """The component of each column of `stacked`."""
        ranks = [factor.shape[1] for factor in self.factors.values()]
        return np.repeat(np.arange(len(ranks)), ranks)

    def root(self, variances: Array) -> Array:
        """Return R, such that a block's covariance is ``R @ R.T``."""
        return np.asarray(self.stacked * np.sqrt(variances)[self.components])

    def covariance(self, variances: Array) -> Array:
        """Return a block's covariance."""
        size = self.block_size
        return np.asarray((variances @ self._covariances).reshape(size, size))

    def duals(self, variances: Array, heights: Array) -> Array:
        """Return the prior's precision times heights that it can produce."""
        covariance = self.covariance(variances)
        # A centred covariance is singular, and a smooth one nearly so.
        covariance.flat[:: self.block_size + 1] += 1e-12 * np.trace(covariance) or 1.0
        if self.block_size == 1:
            return np.asarray(heights / covariance)
        blocks = heights.reshape(self.n_blocks, self.block_size, -1).swapaxes(0, 1)
        solved = np.linalg.solve(covariance, blocks.reshape(self.block_size, -1))
        return np.asarray(solved.reshape(blocks.shape).swapaxes(0, 1).reshape(heights.shape))

    @cached_property
    def _covariances(self) -> Array:
        return np.array([(factor @ factor.T).ravel() for factor in self.factors.values()])

    def energies(self, duals: Array) -> Array:
        """Return ``|F.T @ duals|²`` of each component, for each column of `duals`."""
        blocks = duals.reshape(self.n_blocks, self.block_size, -1)
        if self.block_size == 1:
            return np.asarray(self.stacked.T**2 * np.sum(duals**2, axis=0))
        squares = np.sum((self.stacked.T @ blocks) ** 2, axis=0)
        return np.asarray(np.eye(len(self.factors))[:, self.components] @ squares)


def independent(n_units: int, kind: str) -> Prior:
    """Return the prior of heights that are unrelated to each other."""
    return Prior(n_units, {kind: np.ones((1, 1))})


def prior_of(term: Term, shares: Array) -> Prior:
    """Return a term's prior, given the share of the rows at each of its units."""
    first, second = term.first, term.second
    if second is None:
        if isinstance(first, NumberUnits):
            return Prior(1, _curve_factors(first, shares))
        if len(first.features) == 1 and first.size <= MAX_CENTRED_LABELS:
            return Prior(1, {"labels": _margin_factors(first, shares)[0]})
        return independent(term.size, "labels")
    if term.cells is not None:
        return independent(term.size, "cells")
    table = shares.reshape(first.size, second.size)
    rough, smooth = _margin_factors(second, table.sum(axis=0))
    if isinstance(first, LabelUnits) and term.size > MAX_BLOCK_UNITS:
        return Prior(first.size, {"rough by label": rough, "smooth by label": smooth})
    first_rough, first_smooth = _margin_factors(first, table.sum(axis=1))
    if isinstance(second, LabelUnits):
        return Prior(1, {"label pair": np.kron(first_rough, rough)})
    factors = {
        "rough pair": np.kron(first_rough, rough),
        "smooth pair": np.kron(first_smooth, smooth),
    }
    return Prior(1, factors)


def _curve_factors(units: NumberUnits, shares: Array) -> dict[str, Array]:
    """Return a number's components: a trend, two smooth curves, a rough one, repeats and a gap.

    One smooth curve is a cubic spline in the value, and the other in the rank, which suits long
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
