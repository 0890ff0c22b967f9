"""Finding the centres and the batches' offsets, in rounds over some points of each batch."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np
from scipy.sparse import csgraph

from dmelm.kernels.arrays import Array, median_radius
from dmelm.kernels.atlas.correction import (
    BatchOffsets,
    Centres,
    CentreSums,
    directions_of,
    weighted,
)
from dmelm.kernels.atlas.matching import group_means, matching_shift
from dmelm.kernels.regions import k_means

N_CENTRES, MIN_ROWS_PER_CENTRE = 100, 25
# The rounds work on about this many rows, which the batches share equally.
GATHERED_ROWS = 500 * N_CENTRES
N_ROUNDS, N_WEIGHT_UPDATES = 10, 3
# In median radii of the points.
HEIGHT = 0.25
# A batch's weight at a centre tends to the square of (expected + slack) / (held + slack), with this
# share of the expected rows as slack. So no weight passes 19, and a batch that lacks a type of row
# is not forced onto it, however many rows there are.
WEIGHT_SLACK = 0.3
# That of either of two equal batches at a centre that it holds alone. One batch among many is
# pushed no harder, or it would lose its own types.
MIN_WEIGHT = 0.3
# A shift is drawn to zero, and an offset to the batch's shift, as if by this many rows.
PRIOR_ROWS = 2.0
# Where a batch, or all the others, hold less than this much of their share of a centre, its rows
# may be of different types. The offset there fades to the batch's shift.
BALANCED = 0.6
# Batches that have less than this share of their rows at common centres have not met.
MIN_OVERLAP = 0.05


@dataclass(frozen=True)
class Harmonised:
    centres: Centres
    batches: BatchOffsets


def harmonise(batches: Sequence[Array], seed_points: Array) -> Harmonised:
    """Return the centres and offsets for the points of each batch.

    `seed_points` are points of all batches in random order, from which the centres start.
    """
    shifts = np.zeros((len(batches), seed_points.shape[1]))
    result, counts = _rounds(batches, _first_centres(seed_points), shifts, is_frozen=False)
    moves = _moves_of_distant_groups(batches, result.batches.shifts, counts)
    if not moves.any():
        return result
    shifts = result.batches.shifts + moves
    shifts -= np.average(shifts, axis=0, weights=counts.sum(axis=1))
    points = np.vstack([points - shift for points, shift in zip(batches, shifts, strict=True)])
    # Any fixed order that mixes the batches will do.
    order = np.random.default_rng(0).permutation(len(points))[: len(seed_points)]
    return _rounds(batches, _first_centres(points[order]), shifts, is_frozen=False)[0]


def offsets_of_new_batch(points: Array, centres: Centres) -> BatchOffsets:
    """Return the offsets of one batch against frozen centres."""
    shifts = matching_shift(points, centres.means)[None]
    return _rounds([points], centres, shifts, is_frozen=True)[0].batches


def offsets_from_sums(
    sums: CentreSums, centres: Centres, is_frozen: bool
) -> tuple[Centres, Array, Array]:
    """Return the centres with their new means and shares, and the batches' shifts and offsets.

    A shift is the least squares estimate of what a batch adds to every centre's mean. It comes
    from centres that batches have in common, so a type in one batch alone does not bend it.
    """
    counts, sizes = sums.counts, sums.counts.sum(axis=1)
    totals = _centre_totals(counts, centres, is_frozen)
    if is_frozen:
        excess = sums.sums.sum(axis=1) - counts @ centres.means
        shifts = excess / (sizes + PRIOR_ROWS)[:, None]
    else:
        means = sums.sums.sum(axis=0) / totals[:, None]
        normal = np.diag(sizes + PRIOR_ROWS) - (counts / totals) @ counts.T
        shifts = np.linalg.solve(normal, sums.sums.sum(axis=1) - counts @ means)
        shifts -= np.average(shifts, axis=0, weights=sizes)
        means -= counts.T @ shifts / totals[:, None]
        centres = replace(centres, means=means, shares=totals / totals.sum())
    expected = _expected(counts, totals)
    others = np.maximum(totals - counts, 0) / np.maximum(totals - expected, 1e-300)
    balance = np.minimum(np.minimum(counts / expected, others) / BALANCED, 1) ** 2
    local = sums.sums - counts[..., None] * (centres.means + shifts[:, None])
    local *= (balance / (counts + PRIOR_ROWS))[..., None]
    return centres, shifts, local + shifts[:, None]


def _centre_totals(counts: Array, centres: Centres, is_frozen: bool) -> Array:
    """Return the rows at each centre. A frozen atlas counts as a batch of the new one's size."""
    if is_frozen:
        return np.asarray(counts + counts.sum(axis=1, keepdims=True) * centres.shares + 1e-30)
    return np.asarray(counts.sum(axis=0) + 1e-30)


def _expected(counts: Array, totals: Array) -> Array:
    """Return the counts at which each centre would hold the batches in their overall shares."""
    sizes = counts.sum(axis=1, keepdims=True)
    return np.asarray(sizes * totals / totals.sum(axis=-1, keepdims=True) + 1e-300)


def _first_centres(points: Array) -> Centres:
    height = HEIGHT * median_radius(points) or 1.0
    count = int(np.clip(len(points) // MIN_ROWS_PER_CENTRE, 1, N_CENTRES))
    units = directions_of(points, height)
    directions = _unit_rows(k_means(units, units[:count]))
    means, shares = np.zeros((len(directions), points.shape[1])), np.zeros(len(directions))
    return Centres(directions, height, means, shares)


def _rounds(
    batches: Sequence[Array], centres: Centres, shifts: Array, is_frozen: bool
) -> tuple[Harmonised, Array]:
    """Return the result of the rounds from these first shifts, and the (b, centres) counts."""
    weights = np.ones((len(batches), len(centres.means)))
    for rounds_left in reversed(range(N_ROUNDS)):
        shifted = [points - shift for points, shift in zip(batches, shifts, strict=True)]
        memberships = [centres.affinities(points) for points in shifted]
        weights = _balancing_weights(memberships, weights, centres, is_frozen)
        for batch, batch_weights in enumerate(weights):
            memberships[batch] = weighted(memberships[batch], batch_weights)
        sums = CentreSums(
            np.array([part.sum(axis=0) for part in memberships]),
            np.array([part.T @ points for part, points in zip(memberships, batches, strict=True)]),
        )
        centres, next_shifts, offsets = offsets_from_sums(sums, centres, is_frozen)
        # The last offsets belong to the memberships that these shifts and directions give.
        if not rounds_left:
            break
        shifts = next_shifts
        if not is_frozen:
            pairs = zip(memberships, shifted, strict=True)
            pulls = sum(part.T @ directions_of(points, centres.height) for part, points in pairs)
            centres = replace(centres, directions=_unit_rows(np.asarray(pulls)))
    return Harmonised(centres, BatchOffsets(shifts, weights, offsets)), sums.counts


def _balancing_weights(
    affinities: Sequence[Array], weights: Array, centres: Centres, is_frozen: bool
) -> Array:
    """Return weights under which each centre holds the batches more nearly in their shares."""
    for _ in range(N_WEIGHT_UPDATES):
        pairs = zip(affinities, weights, strict=True)
        counts = weights * np.array([(1 / (part @ row)) @ part for part, row in pairs])
        expected = _expected(counts, _centre_totals(counts, centres, is_frozen))
        slack = WEIGHT_SLACK * expected + 1
        # Counts grow with the weights, so a third of the way is the step that does not overshoot.
        weights = np.cbrt(weights**2 * ((expected + slack) / (counts + slack)) ** 2)
        weights = np.maximum(weights, MIN_WEIGHT)
    return weights


def _moves_of_distant_groups(batches: Sequence[Array], shifts: Array, counts: Array) -> Array:
    """Return further shifts for groups of batches that lay too far from the largest group to meet.

    Such a group is moved onto the largest if their types match. If not, it holds other types.
    """
    profiles = np.sqrt(counts / counts.sum(axis=1, keepdims=True))
    n_groups, groups = csgraph.connected_components((profiles @ profiles.T) ** 2 > MIN_OVERLAP)
    shifted = [part - shift for part, shift in zip(batches, shifts, strict=True)]
    points = [np.vstack(list(compress(shifted, groups == group))) for group in range(n_groups)]
    largest, moves = max(points, key=len), np.zeros_like(shifts)
    targets = group_means(largest)[0]
    for group, members in enumerate(points):
        if members is not largest:
            moves[groups == group] = matching_shift(members, targets)
    return moves


def _unit_rows(vectors: Array) -> Array:
    return np.asarray(vectors / np.linalg.norm(vectors, axis=1, keepdims=True))
