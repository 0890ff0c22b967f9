"""Chooses the pairs of variables whose interaction the residuals show."""

import heapq
from collections.abc import Sequence
from itertools import combinations

import numpy as np

from dmelm.kernels.arrays import Array
from dmelm.kernels.tables.additive.knots import units_of
from dmelm.kernels.tables.additive.priors import MAX_BLOCK_UNITS
from dmelm.kernels.tables.additive.units import LabelUnits, Term, Units
from dmelm.kernels.tables.variables import LABEL, NUMBER, WORDS, Variable

MAX_PAIRS = 32
# All pairs of this many variables are tried. A wider table offers those with the largest effects.
MAX_CANDIDATES = 40
# Numbers are cut into this many bins for the search, and into this many knots for the fit.
N_BINS, N_KNOTS = 6, 12
# The variances of a cell's effect that are tried, times the mean curvature of a row.
CELL_VARIANCES = np.geomspace(1e-4, 3, 10)
# A combination of labels in one row alone would identify that row.
MIN_CELL_ROWS = 2


def choose_pairs(
    variables: Sequence[Variable],
    rows: Array,
    gradient: Array,
    curvature: Array,
    strengths: Array,
    count: int,
) -> list[tuple[int, int, float]]:
    """Return up to `count` pairs of variables, each with the variance of its effect.

    A pair is judged by the evidence for an independent effect in each cell of its coarse table.
    Each choice is taken out of the gradient, so that pairs which repeat it fall behind.
    """
    ranked = [at for at in np.argsort(-strengths, kind="stable") if variables[at].kind != WORDS]
    bins = {int(at): _bins(variables[at], rows) for at in ranked[:MAX_CANDIDATES]}
    candidates = list(combinations(sorted(at for at in bins if bins[at].any()), 2))
    gradient, curvature = gradient.T.copy(), curvature.T.copy()
    tried = CELL_VARIANCES / (curvature.mean() or 1.0)

    def judged(pair: tuple[int, int]) -> tuple[float, float, Array, Array]:
        cells = bins[pair[0]] * (bins[pair[1]].max() + 1) + bins[pair[1]]
        if cells.max() > len(cells):
            cells = np.unique(cells, return_inverse=True)[1]
        sums = np.array([np.bincount(cells, score) for score in gradient])
        masses = np.array([np.bincount(cells, score) for score in curvature])
        spread = 1 + tried[:, None] * masses.ravel()
        evidence = np.sum(tried[:, None] * sums.ravel() ** 2 / spread - np.log(spread), axis=1) / 2
        variance = tried[evidence.argmax()]
        return evidence.max(), variance, cells, variance * sums / (1 + variance * masses)

    # The more pairs are tried, the more evidence the best one has by chance.
    needed = 1 + np.log(max(len(candidates), 1)) / 4
    queue = sorted((-judged(pair)[0], pair) for pair in candidates)
    chosen: list[tuple[int, int, float]] = []
    while queue and len(chosen) < count and -queue[0][0] > needed:
        _, pair = heapq.heappop(queue)
        evidence, variance, cells, effects = judged(pair)
        if queue and evidence < -queue[0][0]:
            heapq.heappush(queue, (-evidence, pair))
        elif evidence > needed:
            chosen.append((*pair, variance))
            gradient -= curvature * effects[:, cells]
    return chosen


def pair_term(variables: Sequence[Variable], pair: tuple[int, int], rows: Array) -> Term | None:
    """Return a pair's term with any label first, or None if no two rows share one of its cells."""
    a, b = sorted(pair, key=lambda at: variables[at].kind != LABEL)
    first = units_of(variables[a], rows, N_KNOTS)
    second = units_of(variables[b], rows, int(np.clip(len(rows) // first.size // 4, 3, N_KNOTS)))
    if isinstance(second, LabelUnits) and first.size * second.size > MAX_BLOCK_UNITS:
        cells = _shared_cells(first, second, rows)
        return Term((a, b), first, second, cells) if len(cells) else None
    return Term((a, b), first, second)


def _shared_cells(first: Units, second: Units, rows: Array) -> Array:
    (down, has_first), (across, has_second) = first.active(rows), second.active(rows)
    keys = down.astype(np.int64) * second.size + across
    cells, counts = np.unique(keys[has_first * has_second > 0], return_counts=True)
    return np.asarray(cells[counts >= MIN_CELL_ROWS])


def _bins(variable: Variable, rows: Array) -> Array:
    """Return each row's bin, counted from 0. A gap has a bin of its own."""
    if variable.kind != NUMBER:
        return np.unique(variable.codes(rows), return_inverse=True)[1]
    numbers = variable.numbers(rows)
    _, places, counts = np.unique(numbers, return_inverse=True, return_counts=True)
    middles = np.cumsum(counts) - counts / 2
    bins = np.arange(len(counts)) if len(counts) <= N_BINS else N_BINS * middles // len(rows)
    if counts.max() > len(rows) / N_BINS:
        # A very common value would otherwise share its bin with its neighbours.
        bins = 3 * bins + np.sign(np.arange(len(counts)) - counts.argmax())
    bins = np.unique(bins, return_inverse=True)[1]
    return np.where(np.isnan(numbers), bins.max() + 1, bins[places])
