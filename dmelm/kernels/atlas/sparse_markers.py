"""Markers of sparse rows, from sums by cluster and column that are sparse themselves."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from dmelm.kernels.arrays import Array
from dmelm.kernels.atlas.markers import MAX_MARKERS, ClusterMoments, Markers, markers_of


@dataclass(frozen=True)
class SparseSums:
    """The rows of each cluster, and its `sums` in the columns where it has non-zeros.

    Cluster i has the entries from ``starts[i]`` to ``starts[i + 1]``. Each is the sum of the values
    in one of `columns`, the sum of their squares, and their count.
    """

    sizes: Array
    starts: Array
    columns: Array
    sums: Array
    n_columns: int

    def __add__(self, other: "SparseSums") -> "SparseSums":
        both = SparseSums(
            np.r_[self.sizes, other.sizes],
            np.r_[self.starts, self.starts[-1] + other.starts[1:]],
            np.r_[self.columns, other.columns],
            np.vstack([self.sums, other.sums]),
            self.n_columns,
        )
        return both.merged(np.tile(np.arange(len(self.sizes)), 2), len(self.sizes))

    def merged(self, groups: Array, n_groups: int) -> "SparseSums":
        """Return the sums of groups of clusters. Cluster i is in ``groups[i]``, or in none."""
        from dmelm.kernels.atlas.marker_loops import add_rows

        members = np.argsort(groups, kind="stable")
        bounds = np.searchsorted(groups[members], np.arange(n_groups + 1))
        most = min(len(self.columns), n_groups * self.n_columns)
        starts, slots = np.zeros(n_groups + 1, np.int64), np.full(self.n_columns, -1, np.int64)
        columns, sums = np.empty(most, np.int32), np.empty((most, 3))
        add_rows(
            self.starts, self.columns, self.sums, members, bounds, slots, starts, columns, sums
        )
        sizes = np.diff(np.r_[0, self.sizes[members].cumsum()][bounds])
        used = slice(starts[-1])
        return SparseSums(sizes, starts, columns[used].copy(), sums[used].copy(), self.n_columns)

    def of(self, cluster: int) -> Array:
        """Return a cluster's sums as a dense (3, columns) array."""
        entries, sums = slice(*self.starts[cluster : cluster + 2]), np.zeros((3, self.n_columns))
        sums[:, self.columns[entries]] = self.sums[entries].T
        return sums


def sparse_sums(rows: sparse.csr_array, clusters: Array, n_clusters: int) -> SparseSums:
    """Return the sums of finite rows with no stored zeros. Cluster -1 leaves a row out."""
    single_rows = SparseSums(
        np.ones(rows.shape[0], np.int64),
        rows.indptr.astype(np.int64),
        rows.indices.astype(np.int32, copy=False),
        rows.data.astype(np.float64, copy=False).reshape(-1, 1),
        rows.shape[1],
    )
    return single_rows.merged(clusters, n_clusters)


def rank_sparse_markers(sums: SparseSums, both_ways: bool = False) -> Markers:
    """Return what `rank_markers` does for the same rows dense."""
    totals = sums.merged(np.zeros(len(sums.sizes), np.intp), 1).of(0)
    # A column of zeros scores 0, so only the first few of those can be among the markers.
    is_empty = totals[2] == 0
    columns = np.flatnonzero(~is_empty | (is_empty.cumsum() <= MAX_MARKERS))
    totals, n_rows = totals[:, columns], int(sums.sizes.sum())
    insides = (sums.of(cluster)[:, columns] for cluster in range(len(sums.sizes)))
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
