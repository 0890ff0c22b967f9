"""Chooses the pairs of variables whose interaction the residuals show."""

import heapq
from collections.abc import Callable, Sequence
from dataclasses import dataclass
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
N_BINS, N_KNOTS = 10, 12
# The variances of a cell's effect that are tried, times the mean curvature of a row.
PAIR_VARIANCES = np.geomspace(1e-4, 3, 8)
MAX_CONTRASTS = 50
# A combination of labels in one row alone would identify that row.
MIN_CELL_ROWS = 2


@dataclass(frozen=True)
class _Margin:
    """Each row's bin of one variable, and centred contrasts of the bins, scaled by their prior.

    A label with many levels has no `contrasts`: its levels stand for themselves.
    """

    bins: Array
    size: int
    contrasts: Array | None


def choose_pairs(
    variables: Sequence[Variable],
    rows: Array,
    gradient: Array,
    curvature: Array,
    null: Array,
    strengths: Array,
    count: int,
) -> list[tuple[int, int, float]]:
    """Return up to `count` pairs of variables, each with the variance of its effect.

    Each choice is taken out of the gradient, so that pairs which repeat it fall behind.
    """
    ranked = [at for at in np.argsort(-strengths, kind="stable") if variables[at].kind != WORDS]
    margins = {int(at): _margin(variables[at], rows) for at in ranked[:MAX_CANDIDATES]}
    candidates = list(combinations(sorted(at for at in margins if margins[at].size > 1), 2))
    gradient, curvature, null = gradient.T.copy(), curvature.T.copy(), null.T.copy()
    tried = PAIR_VARIANCES / (curvature.mean() or 1.0)

    def judged(pair: tuple[int, int]) -> tuple[float, float, Callable[[], Array]]:
        return _evidence(margins[pair[0]], margins[pair[1]], gradient, curvature, null, tried)

    # The more pairs are tried, the more evidence the best one has by chance.
    needed = NEED * (1 + np.log(max(len(candidates), 1)) / 4)
    queue = sorted((-judged(pair)[0], pair) for pair in candidates)
    chosen: list[tuple[int, int, float]] = []
    while queue and len(chosen) < count and -queue[0][0] > needed:
        _, pair = heapq.heappop(queue)
        evidence, variance, effects = judged(pair)
        if queue and evidence < -queue[0][0]:
            heapq.heappush(queue, (-evidence, pair))
        elif evidence > needed:
            chosen.append((*pair, variance))
            gradient -= curvature * effects()
    return chosen


NEED = 0.5


def _evidence(
    first: _Margin, second: _Margin, gradient: Array, curvature: Array, null: Array, tried: Array
) -> tuple[float, float, Callable[[], Array]]:
    """Return a pair's log evidence at the best variance, that variance, and the rows' effects.

    The products of the two variables' contrasts are taken to be orthogonal.
    """
    cells, shape = first.bins * second.size + second.bins, (first.size, second.size)
    down, across = first.contrasts, second.contrasts
    if first.size * second.size > N_BINS * len(cells):
        occupied, cells = np.unique(cells, return_inverse=True)
        shape, down, across = (len(occupied), 1), None, None

    def summed(values: Array, power: int) -> Array:
        tables = np.array([np.bincount(cells, score, shape[0] * shape[1]) for score in values])
        tables = tables.reshape(-1, *shape)
        tables = tables if down is None else down.T**power @ tables
        return tables if across is None else tables @ across**power

    sums, masses = summed(gradient, 1), summed(curvature, 2)
    is_seen = masses > 0
    spread = 1 + tried[:, None] * masses[is_seen]
    if down is None or across is None:
        left = spread**-2 @ summed(null, 1)[is_seen] ** 2 / (spread**-2 @ masses[is_seen])
        spread = 1 + (tried * np.minimum(left, 1))[:, None] * masses[is_seen]
    evidence = np.sum(tried[:, None] * sums[is_seen] ** 2 / spread - np.log(spread), axis=1) / 2
    variance = tried[evidence.argmax()]

    def effects() -> Array:
        tables = variance * sums / (1 + variance * masses)
        tables = tables if down is None else down @ tables
        tables = tables if across is None else tables @ across.T
        values = tables.reshape(len(tables), -1)[:, cells]
        # Products of correlated variables are far from orthogonal, and would overshoot.
        return np.asarray(
            values * min(np.sum(gradient * values) / np.sum(curvature * values**2), 1)
        )

    return evidence.max(), variance, effects


def _margin(variable: Variable, rows: Array) -> _Margin:
    bins = _bins(variable, rows)
    size = int(bins.max()) + 1
    if size > MAX_CONTRASTS:
        return _Margin(bins, size, None)
    shares = np.bincount(bins) / len(bins)
    factor = np.eye(size)
    if variable.kind == NUMBER:
        factor = np.cumsum(np.tri(size), axis=0) / size + np.tri(size) / 4
        if np.isnan(variable.numbers(rows)).any():
            factor[-1] = np.eye(size)[-1]
    factor = factor - shares @ factor
    _, sizes, axes = np.linalg.svd(np.sqrt(shares)[:, None] * factor)
    return _Margin(bins, size, factor @ axes[:-1].T / (np.linalg.norm(sizes) or 1.0))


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
