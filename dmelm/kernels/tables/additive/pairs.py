"""Chooses the pairs of variables whose interaction the residuals show, and makes their terms."""

import heapq
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from dmelm.kernels.arrays import Array
from dmelm.kernels.tables.additive.knots import coarse_units_of
from dmelm.kernels.tables.additive.priors import MAX_BLOCK_UNITS, MAX_CENTRED_LABELS
from dmelm.kernels.tables.additive.units import LabelUnits, Term, Units
from dmelm.kernels.tables.variables import LABEL, NUMBER, WORDS, Variable
from dmelm.kernels.threads import Threads

# Each pair costs about as much time as two columns.
MAX_PAIRS = 32
# All pairs of this many variables are tried. A wider table offers those with the largest effects.
MAX_CANDIDATES = 40
# The search cuts a number into this many bins.
N_BINS = 10
# The variances of a pair's effect that are tried, times the mean curvature of a row.
PAIR_VARIANCES = np.geomspace(1e-4, 3, 8)
# Taking all of a chosen pair's effect would hide the pairs that share the work with it.
TAKEN_SHARE = 0.3
# A pair's solve takes the sixth power of the knots of each of its numbers.
MIN_KNOTS, MAX_PAIR_KNOTS = 6, 15
# A combination of labels in one row alone would identify that row.
MIN_CELL_ROWS = 2


@dataclass(frozen=True)
class Pair:
    """Two variables, the log evidence for their interaction, and that effect's variance."""

    variables: tuple[int, int]
    evidence: float
    variance: float


@dataclass(frozen=True)
class RowGradients:
    """The gradient and the curvature of a fit without pairs, each of shape (n_scores, n_rows).

    `null` is the gradient that the same fit leaves of targets which have no interaction.
    """

    gradient: Array
    curvature: Array
    null: Array


def choose_pairs(
    variables: Sequence[Variable],
    rows: Array,
    residuals: RowGradients,
    strengths: Array,
    threads: Threads,
) -> list[Pair]:
    """Return the pairs with the most evidence. `strengths` are the variables' own variances.

    Where too many have evidence, part of each choice is taken out of the gradient, so that the
    pairs which repeat it fall behind.
    """
    ranked = [at for at in np.argsort(-strengths, kind="stable") if variables[at].kind != WORDS]
    margins = {int(at): _margin(variables[at], rows) for at in ranked[:MAX_CANDIDATES]}
    candidates = list(combinations(sorted(at for at in margins if margins[at].size > 1), 2))
    count = math.ceil(MAX_PAIRS / np.sqrt(len(residuals.gradient)))

    def table_of(pair: tuple[int, int]) -> _PairTable:
        return _PairTable(margins[pair[0]], margins[pair[1]], residuals)

    # The more pairs are tried, the more evidence the best one has by chance.
    needed = 1 + np.log(max(len(candidates), 1)) / 2
    judged = threads.map(lambda pair: table_of(pair).judged(pair), candidates)
    admitted = {pair.variables: pair for pair in judged if pair.evidence > needed}
    # A pair's evidence mostly falls as others are chosen, so only the best is judged anew.
    queue = sorted((-pair.evidence, pair.variables) for pair in admitted.values())
    chosen: list[Pair] = []
    while len(admitted) > count > len(chosen):
        _, best = heapq.heappop(queue)
        table = table_of(best)
        pair = table.judged(best)
        if pair.evidence < -queue[0][0]:
            heapq.heappush(queue, (-pair.evidence, best))
            continue
        chosen.append(replace(admitted[best], evidence=max(pair.evidence, needed)))
        explained = TAKEN_SHARE * residuals.curvature * table.effects(pair.variance)
        residuals = replace(residuals, gradient=residuals.gradient - explained)
    return chosen or [admitted[pair] for _, pair in queue]


def pair_term(variables: Sequence[Variable], pair: Pair, rows: Array, n_scores: int) -> Term | None:
    """Return a pair's term with any label first, or None if no two rows share one of its cells."""
    a, b = sorted(pair.variables, key=lambda at: variables[at].kind != LABEL)
    # Strong evidence can support fine detail.
    n_knots = int(np.clip(8 * (pair.evidence / n_scores) ** 0.25, MIN_KNOTS, MAX_PAIR_KNOTS))
    first = coarse_units_of(variables[a], rows, n_knots)
    second = coarse_units_of(
        variables[b], rows, int(np.clip(len(rows) // first.size // 4, 3, n_knots))
    )
    if isinstance(second, LabelUnits) and first.size * second.size > MAX_BLOCK_UNITS:
        cells = _shared_cells(first, second, rows)
        return Term((a, b), first, second, cells) if len(cells) else None
    return Term((a, b), first, second)


def _shared_cells(first: Units, second: Units, rows: Array) -> Array:
    (down, has_first), (across, has_second) = first.active(rows), second.active(rows)
    keys = down.astype(np.int64) * second.size + across
    cells, counts = np.unique(keys[has_first * has_second > 0], return_counts=True)
    return np.asarray(cells[counts >= MIN_CELL_ROWS])


@dataclass(frozen=True)
class _Margin:
    """Each row's bin of one variable, and centred contrasts of the bins, scaled by their prior.

    A label with many levels has no `contrasts`: its levels stand for themselves.
    """

    bins: Array
    size: int
    contrasts: Array | None


class _PairTable:
    """The residuals summed over two variables' bins.

    The products of the two variables' contrasts are taken to be orthogonal.
    """

    def __init__(self, first: _Margin, second: _Margin, residuals: RowGradients) -> None:
        self._cells, self._shape = first.bins * second.size + second.bins, (first.size, second.size)
        self._down, self._across, self._residuals = first.contrasts, second.contrasts, residuals
        if first.size * second.size > N_BINS * len(self._cells):
            occupied, self._cells = np.unique(self._cells, return_inverse=True)
            self._shape, self._down, self._across = (len(occupied), 1), None, None
        self._sums = self._summed(residuals.gradient, 1)
        self._masses = self._summed(residuals.curvature, 2)

    def effects(self, variance: float) -> Array:
        """Return the pair's effect on each score and row."""
        tables = variance * self._sums / (1 + variance * self._masses)
        tables = tables if self._down is None else self._down @ tables
        tables = tables if self._across is None else tables @ self._across.T
        effects = tables.reshape(len(tables), -1)[:, self._cells]
        # Products of correlated variables are far from orthogonal, and would overshoot.
        gain = np.sum(self._residuals.gradient * effects)
        return np.asarray(
            gain / (max(np.sum(self._residuals.curvature * effects**2), gain) or 1) * effects
        )

    def judged(self, variables: tuple[int, int]) -> Pair:
        """Return the pair of these variables, at the variance that has the most evidence."""
        is_seen = self._masses > 0
        if not is_seen.any():
            return Pair(variables, 0.0, 0.0)
        sums, masses = self._sums[is_seen], self._masses[is_seen]
        tried = PAIR_VARIANCES[:, None] / self._residuals.curvature.mean()
        # The variables' own terms have taken part of each sum, and the null shows how much is left.
        # A few cells say little about that share, so it leans towards 1.
        null = self._summed(self._residuals.null, 1)[is_seen]
        emphasis = 1 / (1 + tried * masses) ** 2
        lean = (emphasis * masses).max(axis=1)
        left = np.minimum((emphasis @ null**2 + lean) / (emphasis @ masses + lean), 1)
        spreads = 1 + tried * left[:, None] * masses
        evidence = np.sum(tried * sums**2 / spreads - np.log(spreads), axis=1) / 2
        return Pair(variables, float(evidence.max()), float(tried[evidence.argmax(), 0]))

    def _summed(self, values: Array, power: int) -> Array:
        size = self._shape[0] * self._shape[1]
        tables = np.array([np.bincount(self._cells, score, size) for score in values])
        tables = tables.reshape(-1, *self._shape)
        tables = tables if self._down is None else self._down.T**power @ tables
        return tables if self._across is None else tables @ self._across**power


def _margin(variable: Variable, rows: Array) -> _Margin:
    bins = _bins(variable, rows)
    size = int(bins.max()) + 1
    if size > MAX_CENTRED_LABELS:
        return _Margin(bins, size, None)
    shares, factor = np.bincount(bins) / len(bins), np.eye(size)
    if variable.kind == NUMBER:
        # A smooth curve over the bins, with some of a random walk. A gap stands apart.
        factor = np.cumsum(np.tri(size), axis=0) / size + np.tri(size) / 4
        if np.isnan(variable.numbers(rows)).any():
            factor[-1] = np.eye(size)[-1]
    factor = factor - shares @ factor
    _, sizes, axes = np.linalg.svd(np.sqrt(shares)[:, None] * factor)
    return _Margin(bins, size, factor @ axes[:-1].T / (np.linalg.norm(sizes) or 1.0))


def _bins(variable: Variable, rows: Array) -> Array:
    """Return each row's bin, counted from 0. A gap has the last bin to itself."""
    if variable.kind != NUMBER:
        return np.unique(variable.codes(rows), return_inverse=True)[1]
    numbers = variable.numbers(rows)
    _, places, counts = np.unique(numbers, return_inverse=True, return_counts=True)
    middles = np.cumsum(counts) - counts / 2
    bins = np.arange(len(counts)) if len(counts) <= N_BINS else N_BINS * middles // len(rows)
    if counts.max() > len(rows) / N_BINS:
        # A very common value would otherwise share its bin with its neighbours.
        bins = 3 * bins + np.sign(np.arange(len(counts)) - counts.argmax())
    return np.unique(np.where(np.isnan(numbers), np.inf, bins[places]), return_inverse=True)[1]
