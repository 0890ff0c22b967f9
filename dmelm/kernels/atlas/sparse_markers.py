"""Markers of sparse rows, from sums by cluster and column that are sparse themselves."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from dmelm.kernels.arrays import Array, dense
from dmelm.kernels.atlas.markers import MAX_MARKERS, ClusterMoments, Markers, markers_of
from dmelm.kernels.sparse_rows import with_values


@dataclass(frozen=True)
class SparseSums:
    """The rows of each cluster, and (clusters, columns) sums of values, squares and non-zeros."""

    sizes: Array
    sums: tuple[sparse.csr_array, ...]

    def __add__(self, other: "SparseSums") -> "SparseSums":
        pairs = zip(self.sums, other.sums, strict=True)
        return SparseSums(self.sizes + other.sizes, tuple(mine + theirs for mine, theirs in pairs))

    def merged(self, groups: Array, n_groups: int) -> "SparseSums":
        """Return the sums of groups of clusters, where cluster i belongs to ``groups[i]``."""
        adding = membership(groups, n_groups)
        return SparseSums(adding @ self.sizes, tuple(adding @ part for part in self.sums))


def membership(groups: Array, n_groups: int) -> sparse.csr_array:
    """Return the (groups, members) matrix of ones that adds members up. Group -1 is left out."""
    kept = np.flatnonzero(groups >= 0).astype(np.int32)
    places = (groups[kept].astype(np.int32), kept)
    return sparse.csr_array((np.ones(len(kept), np.int64), places), (n_groups, len(groups)))


def sparse_sums(rows: sparse.csr_array, clusters: Array, n_clusters: int) -> SparseSums:
    """Return the sums of finite rows with no stored zeros. Cluster -1 leaves a row out."""
    values = rows.data.astype(np.float64, copy=False)
    parts = tuple(with_values(rows, part) for part in (values, values**2, np.ones(len(values))))
    return SparseSums(np.ones(rows.shape[0], np.int64), parts).merged(clusters, n_clusters)


def rank_sparse_markers(sums: SparseSums, both_ways: bool = False) -> Markers:
    """Return what `rank_markers` does for the same rows dense."""
    totals = np.array([part.sum(axis=0) for part in sums.sums])
    # A column of zeros scores 0, so only the first few of those can be among the markers.
    is_empty = totals[2] == 0
    columns = np.flatnonzero(~is_empty | (is_empty.cumsum() <= MAX_MARKERS))
    totals, n_rows = totals[:, columns], int(sums.sizes.sum())
    insides = (
        np.vstack([dense(part[cluster : cluster + 1])[:, columns] for part in sums.sums])
        for cluster in range(len(sums.sizes))
    )
    sides = (
        (_moments(size, inside), _moments(n_rows - size, totals - inside))
        for size, inside in zip(sums.sizes, insides, strict=True)
    )
    markers = markers_of(sums.sizes, sides, both_ways)
    return replace(markers, columns=columns[markers.columns])


def _moments(n_rows: int, sums: Array) -> ClusterMoments:
    nonzeros = sums[2]
    values, squares = np.where(nonzeros > 0, sums[:2], 0)
    means = values / max(n_rows, 1)
    scatter = squares - values * means
    # Less than this is the rounding of a constant.
    scatter[scatter < 1e-13 * squares] = 0
    return ClusterMoments(np.array(n_rows), np.full(len(means), n_rows), means, scatter, nonzeros)
