"""Landmark Isomap (de Silva and Tenenbaum, 2003), refined by stress majorisation."""

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph
from scipy.spatial.distance import cdist

from dmelm.kernels.arrays import Array
from dmelm.kernels.embedding.ltsa import on_principal_axes
from dmelm.kernels.embedding.patches import patch_graph
from dmelm.kernels.neighbors import neighborhoods

# Paths from a few hundred pivots fix the layout as well as those from all points do.
USUAL_PIVOTS = 400
STRESS_ROUNDS = 10


def geodesics(points: Array, n_neighbors: int, sources: Array) -> Array:
    """Return the lengths of the shortest paths from `sources` through the neighbour graph."""
    found = neighborhoods(points, n_neighbors)
    graph = patch_graph(found.positions)
    # A stored zero would be read as no edge.
    lengths = sparse.csr_array(
        (np.maximum(found.distances.ravel(), 1e-300), graph.indices, graph.indptr)
    )
    return np.asarray(csgraph.dijkstra(lengths, directed=False, indices=sources))


def isomap(points: Array, n_neighbors: int, n_components: int) -> Array:
    """Return coordinates that keep the path lengths from a few hundred pivots."""
    step = 1 if len(points) <= 2 * USUAL_PIVOTS else -(-len(points) // USUAL_PIVOTS)
    pivots = np.arange(0, len(points), step)
    lengths = geodesics(points, n_neighbors, pivots)
    # Ties among neighbours can cut a component once it stands alone.
    lengths[np.isinf(lengths)] = lengths[np.isfinite(lengths)].max()
    products = -(lengths**2 - np.mean(lengths[:, pivots] ** 2, axis=1, keepdims=True)) / 2
    products -= products.mean(axis=0)
    values, vectors = np.linalg.eigh(products[:, pivots])
    values, vectors = values[-n_components:], vectors[:, -n_components:]
    coordinates = (
        products.T @ vectors / np.sqrt(np.where(values > 1e-12 * values[-1], values, np.inf))
    )
    # Classical scaling shortens every distance; stress majorisation gives the lengths back.
    for _ in range(STRESS_ROUNDS):
        anchors = coordinates[pivots]
        ratios = lengths / np.maximum(cdist(anchors, coordinates), 1e-9 * lengths.max())
        pulls = ratios.sum(axis=0)[:, None] * coordinates - ratios.T @ anchors
        coordinates = anchors.mean(axis=0) + pulls / len(pivots)
    return on_principal_axes(coordinates)
