"""Isomap and t-SNE layouts of the landmarks, for data that is no flat sheet."""

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph
from scipy.spatial.distance import cdist

from dmelm.kernels.arrays import Array, rms_radius
from dmelm.kernels.embedding.blend import blend_of
from dmelm.kernels.embedding.landmarks import Landmarks
from dmelm.kernels.embedding.layouts import Layouts, describe, landmark_patches
from dmelm.kernels.embedding.ltsa import assemble, on_principal_axes
from dmelm.kernels.embedding.metric_fit import best_scale, distortion, jacobians
from dmelm.kernels.embedding.neighbors import neighborhoods
from dmelm.kernels.embedding.patches import patch_graph
from dmelm.kernels.embedding.pieces import by_size
from dmelm.kernels.embedding.placement import place
from dmelm.kernels.embedding.preparation import Prepared
from dmelm.kernels.embedding.tsne import tsne

USUAL_PIVOTS = 400
STRESS_ROUNDS = 10
MAX_TSNE_COMPONENTS = 3
PERPLEXITIES = (8, 30)


def geodesics(points: Array, n_neighbors: int, sources: Array) -> Array:
    """Lengths of the shortest paths from `sources` to every point, through the neighbour graph."""
    found = neighborhoods(points, n_neighbors)
    graph = patch_graph(found.positions)
    # A stored zero would be read as no edge.
    lengths = sparse.csr_array(
        (np.maximum(found.distances.ravel(), 1e-300), graph.indices, graph.indptr)
    )
    return np.asarray(csgraph.dijkstra(lengths, directed=False, indices=sources))


def isomap_layout(
    prepared: Prepared, landmarks: Landmarks, n_neighbors: int, n_components: int
) -> Layouts:
    """Classical scaling of path lengths from a few hundred pivots (de Silva and Tenenbaum)."""
    points = landmarks.points
    patches = landmark_patches(landmarks, n_neighbors, n_components)
    labels = by_size(
        csgraph.connected_components(patch_graph(patches.members), connection="weak")[1]
    )
    by_piece = [
        _scaled(points[labels == label], n_neighbors, n_components)
        for label in range(labels.max() + 1)
    ]
    coordinates = assemble(patches, labels, by_piece)
    judged = place(prepared.judged, points, n_components, n_neighbors).of(coordinates)
    error = distortion(jacobians(patches, coordinates))
    candidate = describe("isomap", prepared, landmarks, patches, labels, judged, error)
    return Layouts((candidate,), (coordinates,), labels)


def _scaled(points: Array, n_neighbors: int, n_components: int) -> Array:
    step = 1 if len(points) <= 2 * USUAL_PIVOTS else -(-len(points) // USUAL_PIVOTS)
    pivots = np.arange(0, len(points), step)
    lengths = geodesics(points, n_neighbors, pivots)
    # Ties among neighbours can cut a piece once it stands alone.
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


def tsne_layout(
    prepared: Prepared, landmarks: Landmarks, perplexity: int, n_components: int
) -> Layouts:
    """t-SNE, scaled to the least distortion."""
    points = landmarks.points
    perplexity = max(min(perplexity, (len(points) - 1) // 3), 1)
    # t-SNE magnifies any rounding, so its input is coarse.
    rounded = np.round(points / rms_radius(points) * 2**16) / 2**16
    coordinates = on_principal_axes(tsne(rounded, perplexity, n_components))
    patches = landmark_patches(
        landmarks, min(max(perplexity, n_components + 1), len(points) - 1), n_components
    )
    coordinates *= best_scale(jacobians(patches, coordinates))
    labels = np.zeros(len(points), np.intp)
    judged = blend_of(points, coordinates)(prepared.judged)
    error = distortion(jacobians(patches, coordinates))
    candidate = describe("tsne", prepared, landmarks, patches, labels, judged, error)
    return Layouts((candidate,), (coordinates,), labels)
