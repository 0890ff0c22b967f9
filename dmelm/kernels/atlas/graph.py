"""The weighted neighbour graph of the landmarks, and operations on partitions of its nodes.

A graph is a symmetric CSR array. A partition gives each node a label, counted from 0 with no gaps.
"""

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from dmelm.kernels.arrays import Array
from dmelm.kernels.embedding.tsne import conditional_affinities, symmetric_sum
from dmelm.kernels.neighbors import Neighbors

# A node is not joined to a neighbour along an edge with less than this share of its weight, so a
# small group that stands apart is never absorbed.
MIN_EDGE_SHARE = 0.03
# Each sweep moves a boundary by about one edge, and coarse nodes are only a few edges wide.
N_SWEEPS = 3


def affinity_graph(found: Neighbors) -> sparse.csr_array:
    """Return t-SNE's symmetric affinities, from each node's neighbours, itself first."""
    perplexity = max((found.positions.shape[1] - 1) / 2, 1)
    return symmetric_sum(found.positions, conditional_affinities(found, perplexity))


def renumbered(labels: Array) -> Array:
    """Return the same partition with labels from 0 and no gaps."""
    return np.unique(labels, return_inverse=True)[1].astype(np.int32)


def contracted(graph: sparse.csr_array, labels: Array) -> sparse.csr_array:
    """Return the graph with one node for each label. Weight within a label is on the diagonal."""
    members = _membership(labels, graph.dtype)
    return sparse.csr_array(members.T.tocsr() @ (graph @ members), dtype=np.float64)


def coarsened(graph: sparse.csr_array, most: int) -> tuple[sparse.csr_array, Array]:
    """Return a graph of about `most` nodes or fewer, and the node of it that holds each old one.

    In each round every node is joined to the neighbour that gives it most of its own weight.
    """
    labels = np.arange(graph.shape[0], dtype=np.int32)
    while graph.shape[0] > most:
        degrees, rows = graph.sum(axis=1), _row_of_each_entry(graph)
        is_strong = (rows != graph.indices) & (graph.data > MIN_EDGE_SHARE * degrees[rows])
        shares = np.where(is_strong, graph.data / degrees[graph.indices], 0)
        is_best = is_strong & (shares == np.maximum.reduceat(shares, graph.indptr[:-1])[rows])
        ends = (rows[is_best], graph.indices[is_best])
        links = sparse.csr_array((shares[is_best], ends), graph.shape)
        count, groups = csgraph.connected_components(links, directed=False)
        if count == graph.shape[0]:
            break
        graph, labels = contracted(graph, groups), groups[labels]
    return graph, labels


def leiden(graph: sparse.csr_array, resolution: float, seed: int) -> Array:
    """Return a partition of high modularity at this resolution (Traag et al., 2019)."""
    from graspologic_native import leiden_csr

    # The library ignores self-loops, so each becomes an edge to a leaf, which stays with its node.
    count, loops = graph.shape[0], sparse.diags_array(graph.diagonal() / 2)
    edges = sparse.block_array([[graph - 2 * loops, loops], [loops, None]], format="csr")
    edges.eliminate_zeros()
    edges.sort_indices()
    _, labels = leiden_csr(
        edges.indptr.astype(np.int64),
        edges.indices.astype(np.int32),
        edges.data.astype(np.float64),
        2 * count,
        resolution=resolution,
        iterations=2,
        seed=seed,
    )
    return renumbered(np.array([labels[node] for node in range(count)]))


def refined(graph: sparse.csr_array, labels: Array, resolution: float) -> Array:
    """Return the partition after sweeps that move each node to where it adds most modularity."""
    degrees, loops = _row_sums(graph, graph.data).astype(np.float64), graph.diagonal()
    labels = labels.astype(np.int32)
    is_inside = labels.take(graph.indices) == np.repeat(labels, np.diff(graph.indptr))
    # An upper bound on each node's weight to other clusters.
    outside = degrees - _row_sums(graph, graph.data * is_inside)
    for _ in range(N_SWEEPS):
        volumes, shares = np.bincount(labels, degrees), resolution * degrees / degrees.sum()
        # Most nodes would gain more by staying even if all their other edges led to one cluster.
        staying_gains = degrees - outside - loops - shares * (volumes[labels] - degrees)
        nodes = np.flatnonzero(staying_gains <= outside)
        if not len(nodes):
            break
        links = graph[nodes] @ _membership(labels, graph.dtype)
        rows = _row_of_each_entry(links)
        ends = nodes[rows]
        stays = links.indices == labels[ends]
        expected = shares[ends] * (volumes[links.indices] - stays * degrees[ends])
        gains = links.data - stays * loops[ends] - expected
        is_best = gains == np.maximum.reduceat(gains, links.indptr[:-1])[rows]
        before = labels.copy()
        labels[ends[is_best]] = links.indices[is_best]
        moved = np.flatnonzero(labels != before)
        edges = graph[moved]
        outside += np.bincount(edges.indices, edges.data, len(labels))
        outside[moved] = degrees[moved]
    return renumbered(labels)


def _row_sums(graph: sparse.csr_array, values: Array) -> Array:
    """Return each node's sum of a value for each edge. Every node has an edge."""
    return np.asarray(np.add.reduceat(values, graph.indptr[:-1]))


def _membership(labels: Array, dtype: np.dtype) -> sparse.csr_array:
    starts = np.arange(len(labels) + 1, dtype=np.int32)
    return sparse.csr_array((np.ones(len(labels), dtype), labels.astype(np.int32), starts))


def _row_of_each_entry(matrix: sparse.csr_array) -> Array:
    return np.repeat(np.arange(matrix.shape[0], dtype=np.int32), np.diff(matrix.indptr))
