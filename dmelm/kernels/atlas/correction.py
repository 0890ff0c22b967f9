"""A batch's offsets at soft centres, and the sums by batch and centre that they come from.

After Harmony (Korsunsky et al., 2019) and Symphony (Kang et al., 2021). Points are principal
components, and a point's batch is a code from 0.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from dmelm.kernels.arrays import Array, tiles

# Membership of a centre falls by a factor of e for each 1/20 by which the cosine falls.
SHARPNESS = 20.0


@dataclass(frozen=True)
class Centres:
    """Soft centres among the corrected points, with their `means` and their `shares` of the rows.

    Points and `directions` are compared by cosine, after a last coordinate of `height` is given to
    each point. Without it a group near the origin would belong to every centre.
    """

    directions: Array
    height: float
    means: Array
    shares: Array

    def affinities(self, points: Array) -> Array:
        """Return the (n, centres) memberships before a batch's weights, and not normalised."""
        cosines = directions_of(points, self.height) @ self.directions.T
        cosines *= SHARPNESS
        return np.asarray(np.exp(cosines, out=cosines))


@dataclass(frozen=True)
class BatchOffsets:
    """For each batch: a first `shift` (b, d), `weights` (b, centres) and `offsets` (b, centres, d).

    A point's memberships are the affinities of its shifted self times its batch's weights. The
    corrected point is the point less the mean of the offsets under those memberships.
    """

    shifts: Array
    weights: Array
    offsets: Array


@dataclass(frozen=True)
class CentreSums:
    """The (b, centres) sums of memberships, and the (b, centres, d) sums of points under them."""

    counts: Array
    sums: Array

    def __add__(self, other: "CentreSums") -> "CentreSums":
        return CentreSums(self.counts + other.counts, self.sums + other.sums)


def directions_of(points: Array, height: float) -> Array:
    """Return the points with a last coordinate of `height`, scaled to length 1."""
    raised = np.column_stack([(points / height).clip(-1e100, 1e100), np.ones(len(points))])
    return np.asarray(raised / np.linalg.norm(raised, axis=1, keepdims=True))


def weighted(affinities: Array, weights: Array) -> Array:
    """Return memberships that add up to 1 for each point."""
    memberships = affinities * weights
    memberships /= memberships.sum(axis=1, keepdims=True)
    return np.asarray(memberships)


def corrected_points(points: Array, codes: Array, centres: Centres, batches: BatchOffsets) -> Array:
    """Return the points less their batches' offsets. A point of code -1 stays as it is."""
    corrected = points.astype(np.float64)
    for batch, rows, memberships in _memberships(points, codes, centres, batches):
        corrected[rows] -= memberships @ batches.offsets[batch]
    return corrected


def centre_sums(points: Array, codes: Array, centres: Centres, batches: BatchOffsets) -> CentreSums:
    """Return the sums of the uncorrected points by batch and centre, leaving out code -1."""
    counts, sums = np.zeros(batches.weights.shape), np.zeros(batches.offsets.shape)
    for batch, rows, memberships in _memberships(points, codes, centres, batches):
        counts[batch] += memberships.sum(axis=0)
        sums[batch] += memberships.T @ points[rows]
    return CentreSums(counts, sums)


def _memberships(
    points: Array, codes: Array, centres: Centres, batches: BatchOffsets
) -> Iterator[tuple[int, Array, Array]]:
    """Yield a batch, some of its rows' positions, and their memberships, until all are done."""
    order = np.argsort(codes, kind="stable")
    starts = np.searchsorted(codes[order], np.arange(len(batches.shifts) + 1))
    for batch in np.flatnonzero(np.diff(starts)):
        members = order[starts[batch] : starts[batch + 1]]
        for span in tiles(len(members), 2 * len(centres.means)):
            affinities = centres.affinities(points[members[span]] - batches.shifts[batch])
            yield int(batch), members[span], weighted(affinities, batches.weights[batch])
