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
        from dmelm.kernels.atlas.marker_loops import add_pairs

        out = _room(len(self.sizes), self.n_columns, len(self.columns) + len(other.columns))
        first, second = ((part.starts, part.columns, part.sums) for part in (self, other))
        add_pairs(first, second, self.n_columns, out)
        return _filled(self.sizes + other.sizes, out, self.n_columns)

    def of(self, cluster: int) -> Array:
        """Return a cluster's sums as a dense (3, columns) array."""
        entries, sums = slice(*self.starts[cluster : cluster + 2]), np.zeros((3, self.n_columns))
        sums[:, self.columns[entries]] = self.sums[entries].T
        return sums


def sparse_sums(rows: sparse.csr_array, clusters: Array, n_clusters: int) -> SparseSums:
    """Return the sums of finite rows with no stored zeros. Cluster -1 leaves a row out."""
    from dmelm.kernels.atlas.marker_loops import add_by_group

    members, n_columns = np.argsort(clusters, kind="stable"), rows.shape[1]
    bounds = np.searchsorted(clusters[members], np.arange(n_clusters + 1))
    # With one set of types, the loop is compiled once.
    parts = (
        rows.indptr.astype(np.int64),
        rows.indices.astype(np.int32, copy=False),
        rows.data.astype(np.float64, copy=False),
    )
    out = _room(n_clusters, n_columns, rows.nnz)
    add_by_group(parts, members, bounds, np.zeros((n_columns, 3)), out)
    return _filled(np.diff(bounds), out, n_columns)


def _room(n_clusters: int, n_columns: int, n_terms: int) -> tuple[Array, Array, Array]:
    """Return room for the starts, columns and sums that so many terms can give at most."""
    most = min(n_terms, n_clusters * n_columns)
    return np.zeros(n_clusters + 1, np.int64), np.empty(most, np.int32), np.empty((most, 3))


def _filled(sizes: Array, room: tuple[Array, Array, Array], n_columns: int) -> SparseSums:
    starts, columns, sums = room
    # The rest of the room was never written, so it takes no memory.
    return SparseSums(sizes, starts, columns[: starts[-1]], sums[: starts[-1]], n_columns)


def rank_sparse_markers(sums: SparseSums, both_ways: bool = False) -> Markers:
    """Return what `rank_markers` does for the same rows dense."""
    totals = np.array([np.bincount(sums.columns, part, sums.n_columns) for part in sums.sums.T])
    # A column of zeros scores 0, so only the first few of those can be among the markers.
    is_empty = totals[2] == 0
    columns = np.flatnonzero(~is_empty | (is_empty.cumsum() <= MAX_MARKERS))
    totals, n_rows = totals[:, columns].astype(np.float64), int(sums.sizes.sum())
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
