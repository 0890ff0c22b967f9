"""Markers: the columns that set each cluster apart, from moments that add over blocks of rows."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from dmelm.kernels.arrays import Array, tiles

# For each cluster. It bounds the table however many columns there are.
MAX_MARKERS = 50
# A relative difference between means that is smaller than this is rounding.
ROUNDING = 1e-12


@dataclass(frozen=True)
class ClusterMoments:
    """The rows of each cluster, and (clusters, columns) statistics of the values that are no gap.

    `squares` are the sums of squared differences from the `means`.
    """

    sizes: Array
    counts: Array
    means: Array
    squares: Array
    nonzeros: Array

    def __add__(self, other: "ClusterMoments") -> "ClusterMoments":
        """Return the moments of both sets of rows together (Chan, Golub and LeVeque's update)."""
        counts, step = self.counts + other.counts, other.means - self.means
        share = other.counts / np.maximum(counts, 1)
        return ClusterMoments(
            self.sizes + other.sizes,
            counts,
            self.means + share * step,
            self.squares + other.squares + self.counts * share * step**2,
            self.nonzeros + other.nonzeros,
        )

    def of(self, cluster: int) -> "ClusterMoments":
        parts = (self.sizes, self.counts, self.means, self.squares, self.nonzeros)
        return ClusterMoments(*(part[cluster] for part in parts))


@dataclass(frozen=True)
class Markers:
    """The rows of each cluster, and (clusters, markers) arrays with the best marker first.

    A score is Welch's t between the cluster and all other rows. Spreads are standard deviations,
    and shares those of the values that are not zero. What too few values leave undefined is NaN.
    """

    sizes: Array
    columns: Array
    scores: Array
    means: Array
    other_means: Array
    spreads: Array
    other_spreads: Array
    shares: Array
    other_shares: Array


def cluster_moments(rows: Array, clusters: Array, n_clusters: int) -> ClusterMoments:
    """Return the moments of dense rows. NaN is a gap, and cluster -1 leaves a row out."""
    moments = _no_moments(n_clusters, rows.shape[1])
    moments.sizes[:] = np.bincount(clusters[clusters >= 0], minlength=n_clusters)
    for cluster in np.flatnonzero(moments.sizes):
        members = np.flatnonzero(clusters == cluster)
        for columns in tiles(rows.shape[1], len(members), min_rows=16):
            values = rows[members, columns].astype(np.float64)
            is_gap, at = np.isnan(values), (cluster, columns)
            values[is_gap] = 0
            moments.counts[at] = len(members) - is_gap.sum(axis=0)
            moments.nonzeros[at] = np.count_nonzero(values, axis=0)
            moments.means[at] = values.sum(axis=0) / np.maximum(moments.counts[at], 1)
            values -= moments.means[at]
            values[is_gap] = 0
            moments.squares[at] = np.einsum("ij,ij->j", values, values)
    return moments


def _no_moments(*shape: int) -> ClusterMoments:
    counts, nonzeros = np.zeros(shape, np.int64), np.zeros(shape, np.int64)
    sizes = np.zeros(shape[:-1], np.int64)
    return ClusterMoments(sizes, counts, np.zeros(shape), np.zeros(shape), nonzeros)


def rank_markers(moments: ClusterMoments, both_ways: bool = False) -> Markers:
    """Return each cluster's columns of highest score, or with `both_ways` of largest score."""
    return markers_of(moments.sizes, _clusters_and_others(moments), both_ways)


def markers_of(
    sizes: Array, sides: Iterator[tuple[ClusterMoments, ClusterMoments]], both_ways: bool
) -> Markers:
    """Return the markers from the moments of each cluster and of all rows outside it."""
    tables = [_ranked(cluster, others, both_ways) for cluster, others in sides]
    return Markers(sizes, *map(np.array, zip(*tables, strict=True)))


def _clusters_and_others(
    moments: ClusterMoments,
) -> Iterator[tuple[ClusterMoments, ClusterMoments]]:
    clusters = [moments.of(cluster) for cluster in range(len(moments.sizes))]
    # The other rows are added up, since taking a cluster from the total would cancel digits.
    before = _no_moments(moments.means.shape[1])
    after = list(accumulate(reversed(clusters[1:]), initial=before))
    for cluster in clusters:
        yield cluster, before + after.pop()
        before += cluster


def _ranked(cluster: ClusterMoments, others: ClusterMoments, both_ways: bool) -> list[Array]:
    """Return one cluster's row of each (clusters, markers) array of `Markers`."""
    sides = (cluster, others)
    with np.errstate(divide="ignore", invalid="ignore"):
        means = [np.where(side.counts > 0, side.means, np.nan) for side in sides]
        variances = [
            np.where(side.counts > 1, side.squares / (side.counts - 1), np.nan) for side in sides
        ]
        shares = [side.nonzeros / side.counts for side in sides]
        error = np.sqrt(np.nansum([variances[0] / cluster.counts, variances[1] / others.counts], 0))
        difference, rounding = means[0] - means[1], ROUNDING * (abs(means[0]) + abs(means[1]))
        scores = np.where(abs(difference) > rounding, difference / np.maximum(error, rounding), 0)
    # The last digits depend on how the rows were cut into blocks, and must not break ties.
    keys = (abs(scores) if both_ways else scores).astype(np.float32)
    last = -min(MAX_MARKERS, len(keys))
    best = np.flatnonzero(keys >= np.partition(keys, last)[last])
    best = best[np.argsort(-keys[best], kind="stable")[:MAX_MARKERS]]
    return [best, *(part[best] for part in (scores, *means, *map(np.sqrt, variances), *shares))]
