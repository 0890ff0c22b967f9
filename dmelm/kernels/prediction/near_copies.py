"""Finding rows that are near-copies of one another, in their features and in their targets.

A copy shares its original's noise, so a model that has seen one seems to predict the other. Two
signs tell copies from rows that are merely close, or that repeat by chance. There is an empty
gap between a row's copies and its other neighbours, and only the copies have the row's own target.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.spatial import cKDTree

from dmelm.kernels.arrays import Array, effective_count, median_radius, tiles
from dmelm.kernels.neighbors import BruteForceIndex
from dmelm.kernels.randomness import generator

# Rows are compared in this many random projections, and screened in the first few of those.
N_PROJECTIONS, N_SCREENING = 8, 4
# Enough rows, and values of wide rows, to find each column's spread and step.
SCALING_ROWS, SCALING_VALUES = 2048, 2**20
# The sign of copies is read from the neighbours of this many rows.
N_PROBES = 256
# A row with more copies than this is a common value, which new rows will have too.
MOST_COPIES = 100
# Fewer copies than this share of the rows move no score enough to repay a pass.
MIN_SHARE = 0.02
# As shares of the data's radius. Rows that are further apart are a cluster, and no copies.
LEAST_RADIUS, GREATEST_RADIUS = 1e-4, 0.15
# The gap: of the pairs within one of these multiples of the radius, this share is within the
# radius. Points along a line would give one over the multiple, and more dimensions give less.
GAP_FACTORS, MIN_SHARE_INSIDE = (2, 8), 0.8
# The standard deviations by which that share must exceed a line's.
MIN_SIGNIFICANCE = 4.0
# A copy may have another id and another timestamp.
MAX_IGNORED_COLUMNS = 2


@dataclass(frozen=True)
class CopyRule:
    """Copies have `points` within `radius`, and `outcomes` within `tolerance`.

    A row with over `most_copies` others within the radius is left alone.
    """

    centre: Array
    projection: Array
    target_mixture: Array
    radius: float
    tolerance: float
    most_copies: int

    def points(self, rows: Array) -> Array:
        return _projected(rows, self.centre, self.projection)

    def outcomes(self, targets: Array) -> Array:
        return np.asarray((targets * self.target_mixture).sum(axis=1))


def find_copy_rule(
    rows: Array, targets: Array, has_labels: bool, n_rows: int, sources: Array | None = None
) -> CopyRule | None:
    """Return the rule for the copies among `n_rows`, from a sample of them, or None if it has few.

    Labels are given as arbitrary numbers. `sources` numbers the input column that each feature is
    made from, with -1 for a feature that is not to be compared.
    """
    if len(rows) < 20 or not rows.shape[1]:
        return None
    sources = np.arange(rows.shape[1]) if sources is None else sources
    columns, target_spreads = _Columns.of(rows), _Columns.of(targets).spreads
    mixture = generator(0, "outcomes").uniform(1, 2, targets.shape[1]) / target_spreads
    outcomes = (targets * mixture).sum(axis=1)
    is_compared = (sources >= 0) & (columns.n_distinct > 1)
    # Repeats of few distinct rows are honest, and so is a class that is one tight cluster.
    most_copies = min(MOST_COPIES, np.sqrt(n_rows) / 2)
    if has_labels:
        most_copies = min(most_copies, n_rows / (4 * len(np.unique(outcomes))))
    trials = [(is_compared, False)]
    is_ignored = _differing(rows, columns, sources, is_compared, None if has_labels else outcomes)
    if is_ignored.any():
        trials.insert(0, (is_compared & ~is_ignored, True))
    for is_used, is_strict in trials:
        if not is_used.any() or most_copies < 1:
            continue
        projection = _projection(columns.spreads, is_used)
        points = _projected(rows, columns.centre, projection)
        probes = _Probes.of(points, outcomes, int(most_copies), n_rows)
        finest_step = (columns.steps / columns.spreads)[is_used].min()
        found = probes.copies(median_radius(points), finest_step, has_labels, is_strict)
        if found is not None:
            return CopyRule(columns.centre, projection, mixture, *found, int(most_copies))
    return None


def find_originals(rule: CopyRule, points: Array, outcomes: Array, sides: Array) -> Array:
    """Return the position of each row's first copy, which may be the row itself.

    Copies must have equal `sides`, and a row whose side is NaN has none.
    """
    originals = np.arange(len(points))
    places = np.flatnonzero((_n_equal(points) <= rule.most_copies + 1) & ~np.isnan(sides))
    counts = cKDTree(points[places], balanced_tree=False).query_ball_point(
        points[places], rule.radius, return_length=True
    )
    is_candidate = (counts > 1) & (counts <= rule.most_copies + 1)
    places, most = places[is_candidate], int(counts[is_candidate].max(initial=2))
    tree = cKDTree(points[places], balanced_tree=False)
    for span in tiles(len(places), most):
        here = places[span, None]
        found = tree.query(points[here[:, 0]], most, distance_upper_bound=rule.radius)[1]
        others = np.where(found < len(places), places[np.minimum(found, len(places) - 1)], here)
        agrees = np.abs(outcomes[others] - outcomes[here]) <= rule.tolerance
        is_copy = agrees & (sides[others] == sides[here])
        originals[here[:, 0]] = np.where(is_copy, others, here).min(axis=1)
    while (originals[originals] != originals).any():
        originals = originals[originals]
    return originals


@dataclass(frozen=True)
class _Columns:
    """Each column's median, robust spread, small step between values, and count of values."""

    centre: Array
    spreads: Array
    steps: Array
    n_distinct: Array

    @classmethod
    def of(cls, rows: Array) -> "_Columns":
        count = np.clip(SCALING_VALUES // rows.shape[1], 256, SCALING_ROWS)
        some = np.sort(rows[:: len(rows) // count + 1].T.astype(np.float64) / 2)
        low, centre, high = (some[:, int(at * some.shape[1])] for at in (0.05, 0.5, 0.95))
        # The middle nine tenths of a normal variable span 3.3 deviations. Halves cannot overflow.
        spreads = np.where(high > low, (high - low) / 1.65, some[:, -1] - some[:, 0])
        gaps = np.sort(np.diff(some))
        n_gaps = np.count_nonzero(gaps, axis=1)
        # A few filled gaps between the values of a grid must not hide its step.
        steps = gaps[np.arange(len(gaps)), n_gaps // 32 - n_gaps]
        return cls(2 * centre, np.where(spreads > 1e-290, spreads, 1), 2 * steps, n_gaps + 1)


def _projection(spreads: Array, is_used: Array) -> Array:
    """Return a random map of the scaled columns, which keeps distances on average."""
    n_used = int(np.count_nonzero(is_used))
    shape = (n_used, min(n_used, N_PROJECTIONS))
    axes = np.linalg.qr(generator(0, "copies").standard_normal(shape))[0]
    projection = np.zeros((len(spreads), shape[1]))
    projection[is_used] = axes * np.sqrt(n_used / shape[1]) / spreads[is_used, None]
    return projection


def _projected(rows: Array, centre: Array, projection: Array) -> Array:
    points = np.empty((len(rows), projection.shape[1]), np.float32)
    with np.errstate(over="ignore", invalid="ignore"):
        for span in tiles(len(points), rows.shape[1]):
            points[span] = np.nan_to_num((rows[span] - centre) @ projection).clip(-1e15, 1e15)
    return points


def _n_equal(points: Array) -> Array:
    """Return how many points are equal to each. Trees are slow on many equal points."""
    _, owners, counts = np.unique(
        points.sum(axis=1, dtype=np.float64), return_inverse=True, return_counts=True
    )
    return np.asarray(counts[owners])


def _differing(
    rows: Array, columns: _Columns, sources: Array, is_compared: Array, outcomes: Array | None
) -> Array:
    """Return the features of the one or two columns in which rows that are otherwise equal differ.

    Such rows are neighbours when they are sorted by a column that they share and that has many
    values. `outcomes` is the target if it is a number, and counts as one more such column.
    """
    by_detail = np.argsort(-columns.n_distinct, kind="stable")
    by_detail = by_detail[is_compared[by_detail] & (columns.n_distinct[by_detail] >= 32)]
    detailed = by_detail[np.sort(np.unique(sources[by_detail], return_index=True)[1])][:16]
    keys = list(rows[:, detailed].T / columns.spreads[detailed, None])
    if outcomes is not None and len(np.unique(outcomes)) >= 32:
        keys.insert(0, outcomes)
    if len(keys) < 2:
        return np.zeros(len(sources), bool)
    # Values this many spreads apart count as equal.
    closeness, pairs = 0.01, []
    for key in keys[: MAX_IGNORED_COLUMNS + 2]:
        order = np.argsort(key, kind="stable")
        n_equal = sum(np.abs(np.diff(other[order])) < closeness for other in keys)
        found = np.flatnonzero(n_equal >= max(len(keys) - MAX_IGNORED_COLUMNS, 2))
        pairs.append(np.column_stack([order[found], order[found + 1]]))
    joined = np.vstack(pairs)
    if len(joined) < 10:
        return np.zeros(len(sources), bool)
    first, second = (rows[side].astype(np.float64) for side in joined[:: len(joined) // 512 + 1].T)
    often_differs = (np.abs(first - second) > closeness * columns.spreads).mean(axis=0) > 0.25
    ignored = np.unique(sources[often_differs & is_compared])
    n_shared = len(np.unique(sources[is_compared])) - len(ignored) + (outcomes is not None)
    may_ignore = len(ignored) <= MAX_IGNORED_COLUMNS and len(ignored) < n_shared
    return np.asarray(np.isin(sources, ignored) & may_ignore)


@dataclass(frozen=True)
class _Probes:
    """Some rows' `distances` to their nearest others, and the `differences` of their outcomes.

    Each stands for `weights` rows of the sample. Copies must be found for `least_rows` of those.
    """

    distances: Array
    differences: Array
    weights: Array
    least_rows: float

    @classmethod
    def of(cls, points: Array, outcomes: Array, most_copies: int, n_rows: int) -> "_Probes":
        share = len(points) / n_rows
        count = min(max(int(share * most_copies), min(most_copies, 8)) + 1, len(points) - 1)
        places = np.flatnonzero(_n_equal(points) <= count)
        if len(places) < 2:
            return cls(np.ones((0, count)), np.ones((0, count)), np.ones(0), np.inf)
        # A sample of a large table holds few pairs, so the rows with the closest neighbours are
        # all probed, and the others are thinned.
        screened = points[places, :N_SCREENING]
        nearest = cKDTree(screened, balanced_tree=False).query(screened, [2])[0][:, 0]
        spaced = (
            np.geomspace(1, len(places), N_PROBES // 3),
            np.linspace(1, len(places), N_PROBES),
        )
        ranks = np.unique(np.concatenate(spaced).round().astype(np.intp))
        probes = places[np.argsort(nearest, kind="stable")[ranks - 1]]
        found = BruteForceIndex(points).query(points[probes], count + 1).positions
        others = np.where(found == probes[:, None], found[:, :1], found)[:, 1:]
        distances = np.linalg.norm(points[others] - points[probes, None].astype(np.float64), axis=2)
        differences = np.abs(outcomes[others] - outcomes[probes, None])
        weights = np.diff(ranks, prepend=0).astype(np.float64)
        return cls(distances, differences, weights, MIN_SHARE * share * len(points))

    def copies(
        self, data_radius: float, finest_step: float, has_labels: bool, is_strict: bool
    ) -> tuple[float, float] | None:
        """Return a radius that holds the copies, and their outcomes' tolerance."""
        radii = data_radius * np.geomspace(LEAST_RADIUS, GREATEST_RADIUS, 24)
        search = partial(self._search, finest_step, has_labels, is_strict)
        if exact := search(radii[:1], beyond=-1.0):
            # Equal rows would lend their gap to any radius, and so take chance neighbours in.
            return search(radii[1:], beyond=radii[0]) or exact
        return search(radii[1:], beyond=-1.0)

    def _search(
        self, finest_step: float, has_labels: bool, is_strict: bool, radii: Array, beyond: float
    ) -> tuple[float, float] | None:
        """Return what `copies` does, judged by the pairs that are further apart than `beyond`."""
        found = []
        for radius in radii:
            for factor in GAP_FACTORS:
                # Equal rows stand out only if no others lie a step or two away.
                reach = max(factor * radius, 2 * finest_step)
                n_pairs = self._pairs_within_gap(beyond, radius, factor, reach)
                tolerance = self._tolerance(radius, has_labels, is_strict) if n_pairs else None
                if tolerance is not None:
                    found.append((n_pairs, float(radius), tolerance))
        if not found:
            return None
        # The last few pairs may be chance, so the radius is that of nearly all, with a margin.
        most = max(found)[0]
        _, radius, tolerance = next(entry for entry in found if entry[0] >= 0.97 * most)
        return 1.4 * radius, tolerance

    def _pairs_within_gap(self, beyond: float, radius: float, factor: float, reach: float) -> float:
        """Return the number of pairs within `radius` if few more are within `reach`, or else 0."""
        weights = self.weights * (self.distances[:, -1] > reach)
        distances = np.where(self.distances > beyond, self.distances, np.inf)
        inside, around = ((distances <= edge).sum(axis=1) for edge in (radius, reach))
        if weights @ (inside > 0) < max(self.least_rows, 1):
            return 0.0
        share, weights = (weights @ inside) / (weights @ around), weights * (around > 0)
        # Each pair may have been counted from both of its rows.
        n_effective = effective_count(weights) / 2
        significance = (factor * share - 1) * np.sqrt(n_effective / (factor - 1))
        has_gap = share >= MIN_SHARE_INSIDE and significance >= MIN_SIGNIFICANCE
        return float(weights @ inside) if has_gap else 0.0

    def _tolerance(self, radius: float, has_labels: bool, is_strict: bool) -> float | None:
        """Return how far copies' outcomes may differ, if the rows within `radius` share them.

        The test `is_strict` where columns are ignored, so that those provably do not matter.
        """
        closeness, most_disagreement = (0.01, 0.05) if is_strict else (0.15, 0.2)
        is_inside = self.distances <= radius
        is_used = is_inside.any(axis=1) & ~is_inside.all(axis=1)
        is_inside, differences = is_inside[is_used], self.differences[is_used]
        is_next = ~is_inside & (np.cumsum(~is_inside, axis=1) <= 4)

        def mean(values: Array, is_counted: Array) -> float:
            by_probe = (values * is_counted).sum(axis=1) / is_counted.sum(axis=1)
            return float(np.average(by_probe, weights=self.weights[is_used]))

        tolerance = 0.0 if has_labels else closeness * mean(differences, is_next)
        of_copies, of_others = (mean(differences > tolerance, one) for one in (is_inside, is_next))
        # Where neighbours nearly always agree, the copies' agreement shows nothing.
        is_clear = of_others * len(differences) >= 4 and of_copies <= most_disagreement * of_others
        return tolerance if is_clear else None
