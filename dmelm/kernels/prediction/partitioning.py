"""From a network's residuals to regions: their metric, their units, and their kernel and ridge."""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from dmelm.kernels.arrays import Array, rms_radius, squared_norms
from dmelm.kernels.examples import Examples
from dmelm.kernels.prediction.city_block import CityBlock
from dmelm.kernels.prediction.experts import (
    LOCAL_KERNELS,
    N_BLENDED,
    Partition,
    Region,
    memberships,
)
from dmelm.kernels.prediction.metric import learn_metric
from dmelm.kernels.prediction.region_ridge import Problem, leave_one_out
from dmelm.kernels.prediction.stack import Stack, matrix_root
from dmelm.kernels.projection import centring, principal_axes
from dmelm.kernels.randomness import generator, row_hashes
from dmelm.kernels.regions import Gathered, fit_regions, gather_by_region, sums_by_region

# Wider rows are projected to this many columns: nearness means little in more.
MAX_COLUMNS = 64
# A region costs the cube of its units, which are three times its rows unless it is crowded.
ROWS_PER_REGION, MAX_REGION_UNITS = 250, 1280
# Fewer distinct rows cannot tune a kernel.
MIN_ROWS = 16
# These bound the cost of finding the metric's neighbourhoods, and of the projection.
METRIC_ROWS, PROJECTION_ROWS = 2**17, 4096
# The kernel is tuned on a few regions, with some of their units.
PILOT_REGIONS, PILOT_UNITS = 12, 320
# A step of the search must cut the error by this share.
MIN_GAIN = 0.003

# A kernel's place from rough to smooth, log2 of its scale, and twice log10 of its ridge.
Setting = tuple[int, int, int]
FIRST: Setting = (1, 1, -3)
LEAST, MOST = (0, -3, -16), (len(LOCAL_KERNELS) - 1, 6, 4)
# A sharper or rougher kernel wants a larger ridge, so some moves change two things at once.
MOVES = ((0, 0, 1), (0, 1, 0), (0, 1, 2), (1, 0, 0), (1, 1, 0))


@dataclass(frozen=True)
class RegionProblem:
    """The regions' problem, or None, and the share of the residual that pilot regions explained."""

    problem: Problem | None
    gain: float


def narrowing(stack: Stack, rows: Array, seed: int) -> Array | None:
    """Return the map of wide scaled rows to their leading relevant components, else None."""
    if rows.shape[1] <= MAX_COLUMNS:
        return None
    inputs = stack.inputs(
        rows[generator(seed, "narrowing").permutation(len(rows))[:PROJECTION_ROWS]]
    )
    axes = principal_axes(inputs, centring(inputs, standardize=False), MAX_COLUMNS, seed)[1]
    return axes if stack.relevance is None else stack.relevance @ axes


def lay_out(
    residuals: Examples,
    narrow: Array | None,
    relevance: Array | None,
    *,
    n_regions: int | None,
    least_gain: float,
    seed: int,
) -> RegionProblem:
    """Return tuned regions for `residuals`, unless the pilot regions explain under `least_gain`.

    Their rows are scaled, and mapped by `narrow`. Their targets are the residuals of the trial
    network, then those of the final one. Tuning sees no held-out target.
    """
    rng = generator(seed, "regions")
    # The ridge is for a row of mean weight.
    unit_weight = float(residuals.weights.sum()) / max(len(residuals), 1)
    merged, counts, scatter = merge_points(residuals, rng)
    trial = np.hsplit(merged.targets, 2)[0]
    tuned_on = replace(merged, targets=trial, weights=merged.weights / unit_weight)
    if np.count_nonzero(~merged.is_validation) < MIN_ROWS:
        return RegionProblem(None, 0.0)
    is_mapped = narrow is not None or relevance is None
    start = np.eye(merged.rows.shape[1]) if is_mapped else matrix_root(np.asarray(relevance))
    metric, gain = learn_metric(
        tuned_on[np.flatnonzero(~merged.is_validation)[:METRIC_ROWS]], start, rng
    )
    # Stopping here saves the partition. The bar is lower, since neighbourhoods are smaller than
    # regions, and it does not apply to repeated points, which their gain leaves out.
    if gain < least_gain / 4 and counts.mean() < 1.5:
        return RegionProblem(None, gain)
    metric = _rounded(metric)
    points = (merged.rows @ metric).astype(np.float32)
    axes = metric if narrow is None else narrow @ metric
    partition, shares = partition_points(points, axes, n_regions, merged.is_validation)
    (kernel, scale, ridge), gain = _best_setting(partition, shares, tuned_on, counts, scatter, rng)
    if gain < least_gain:
        return RegionProblem(None, gain)
    partition = replace(partition, kernel=kernel, lengths=partition.lengths / scale)
    values = (merged.targets, merged.weights, merged.is_validation)
    return RegionProblem(Problem(partition, shares, *values, ridge * unit_weight), gain)


def merge_points(examples: Examples, rng: np.random.Generator) -> tuple[Examples, Array, Array]:
    """Return a row for each point on each side of the fold, in random order, with its mean target.

    Each has the count of its rows and their targets' variance. Exact copies count once.
    """
    hashes = row_hashes(examples.rows, examples.is_validation[:, None])
    _, firsts, owners = np.unique(hashes, return_index=True, return_inverse=True)
    weights = np.bincount(owners, examples.weights)
    sums = sums_by_region(owners, examples.weights[:, None] * examples.targets, len(firsts))
    merged = replace(examples[firsts], targets=sums.sums / weights[:, None], weights=weights)
    squares = squared_norms(examples.targets - merged.targets[owners]) / 2
    scatter = np.bincount(owners, examples.weights * squares) / weights
    order = rng.permutation(np.argsort(firsts))
    return merged[order], np.where(scatter > 1e-12, sums.counts, 1)[order], scatter[order]


def _rounded(metric: Array) -> Array:
    """Return the map to about three digits, so that rounding in the residuals moves no region."""
    metric = metric / np.linalg.norm(metric)
    steps = np.ldexp(1.0, np.frexp(np.abs(metric).max(axis=1, keepdims=True))[1] - 9)
    return np.asarray(np.round(metric / steps) * steps)


def partition_points(
    points: Array,
    axes: Array,
    n_regions: int | None,
    is_validation: Array,
    city_block: CityBlock | None = None,
) -> tuple[Partition, Array]:
    """Return the regions, with their spreads as lengths, and each unit's share in its own row.

    A crowded region keeps the rows that it has the most share in. Held-out rows come last.
    """
    if n_regions is None:
        n_regions = len(points) // ROWS_PER_REGION
        # So few regions would each hold every row.
        n_regions = n_regions if n_regions > N_BLENDED else 1
    locations = city_block.locations(points) if city_block else points
    centres = fit_regions(locations, min(n_regions, len(points) // 4))
    regions, shares = memberships(centres, locations, N_BLENDED)
    places = np.repeat(np.arange(len(points), dtype=np.int32), regions.shape[1])
    bounds = np.full(len(centres.points), MAX_REGION_UNITS)
    units = gather_by_region(
        Gathered(regions.ravel(), -shares.ravel(), places, shares.ravel(), bounds)
    )
    order = np.argsort(2 * units.regions + is_validation[units.positions], kind="stable")
    members, (used, firsts) = units.positions[order], np.unique(units.regions, return_index=True)
    spreads = np.array([rms_radius(points[places]) for places in np.split(members, firsts[1:])])
    starts = np.r_[firsts, len(members)]
    lengths = np.maximum(spreads, 1e-6 * spreads.max() or 1.0)
    layout = (axes, centres.points[used], points, members, starts, lengths)
    partition = Partition(*layout, "laplace", city_block=city_block)
    return partition, units.values[order]


def _best_setting(
    partition: Partition,
    shares: Array,
    rows: Examples,
    counts: Array,
    scatter: Array,
    rng: np.random.Generator,
) -> tuple[tuple[str, float, float], float]:
    """Return the kernel, scale and ridge of least leave-one-out error in a few regions.

    The share of the residuals that they explain is returned too. The search moves one way for as
    long as that helps, then tries the next.
    """
    pilots = []
    drawn = rng.integers(len(partition.members), size=PILOT_REGIONS)
    for region in np.unique(np.searchsorted(partition.starts, drawn, "right") - 1):
        units = partition.units(region)
        members = partition.members[units]
        used = np.flatnonzero(~rows.is_validation[members])[:PILOT_UNITS]
        if len(used):
            weights = shares[units][used] * rows.weights[members[used]]
            pilots.append((members[used], weights, partition.lengths[region]))

    def values(setting: Setting) -> tuple[str, float, float]:
        return list(LOCAL_KERNELS)[setting[0]], 2.0 ** setting[1], 10 ** (setting[2] / 2)

    @cache
    def error(setting: Setting) -> float:
        (kernel, scale, ridge), total = values(setting), 0.0
        for at, weights, length in pilots:
            region = Region(partition.points[at], kernel, length / scale)
            ridges = ridge / rows.weights[at]
            total += weights @ leave_one_out(
                region, rows.targets[at], ridges, counts[at], scatter[at]
            )
        return total

    best, before = FIRST, None
    while best != before:
        before = best
        for move in (*MOVES, *-np.array(MOVES)):
            while True:
                moved = tuple(np.clip(np.add(best, move), LEAST, MOST).tolist())
                if not error(moved) < (1 - MIN_GAIN) * error(best):
                    break
                best = moved
    unexplained = sum(w @ (squared_norms(rows.targets[at]) + scatter[at]) for at, w, _ in pilots)
    return values(best), float(1 - error(best) / unexplained) if unexplained else 0.0
