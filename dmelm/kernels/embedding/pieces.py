"""The pieces of a neighbour graph: finding them, and placing them side by side."""

import numpy as np
from scipy.sparse import csgraph

from dmelm.kernels.arrays import Array
from dmelm.kernels.embedding.eigensolver import GraphShape
from dmelm.kernels.embedding.patches import Patches, patch_graph

STRAY = -1
# How many times wider than its neighbours' patches a stray's patch is.
STRAY_RADIUS = 4.0


def label_pieces(patches: Patches) -> Array:
    """Number each row's piece, largest first. Outliers are labelled `STRAY`."""
    kept = np.flatnonzero(~_strays(patches))
    graph = patch_graph(patches.within(kept).members)
    pieces = csgraph.connected_components(graph, connection="weak")[1]
    ranks = np.argsort(np.argsort(-np.bincount(pieces), kind="stable"))
    labels = np.full(len(patches.members), STRAY)
    labels[kept] = ranks[pieces]
    return labels


def _strays(patches: Patches) -> Array:
    """Rows far from the rest that no other patch holds.

    Such a row spans its own patch's first tangent, so it moves freely and takes an eigenvector.
    """
    members = patches.members
    strays = np.asarray(patches.radii > STRAY_RADIUS * patches.radii[members[:, -1]])
    while strays.any():
        held = np.zeros_like(strays)
        held[members[~strays]] = True
        if not (strays & held).any():
            break
        strays &= ~held
    return strays


def graph_shape(members: Array) -> tuple[GraphShape, Array]:
    """The shape of a connected graph, and an order of its rows in which neighbours lie near."""
    graph = patch_graph(members)
    rim = csgraph.breadth_first_order(graph, 0, directed=False, return_predecessors=False)[-1]
    levels = csgraph.dijkstra(graph, directed=False, indices=rim, unweighted=True)
    sizes = np.bincount(levels.astype(np.intp))
    order = csgraph.breadth_first_order(graph, rim, directed=False, return_predecessors=False)
    return GraphShape(len(sizes), int(sizes.max())), order


def arrange(coordinates: Array, labels: Array) -> Array:
    """Shift centred pieces into a grid of boxes that do not overlap, the largest piece first."""
    count = labels.max() + 1
    if count == 1:
        return coordinates
    pieces = [np.flatnonzero(labels == label) for label in range(count)]
    lows = np.array([coordinates[piece].min(axis=0) for piece in pieces])
    sides = np.array([np.ptp(coordinates[piece], axis=0) for piece in pieces])[:, :2]
    sides += 0.2 * np.median(sides[:, 0])
    shelf_length = np.inf if sides.shape[1] == 1 else np.sqrt(sides.prod(axis=1).sum())
    placed = coordinates.copy()
    corner, shelf_height = np.zeros(sides.shape[1]), 0.0
    for piece, low, side in zip(pieces, lows, sides, strict=True):
        if corner[0] >= shelf_length:
            corner, shelf_height = np.array([0, corner[1] + shelf_height]), 0.0
        placed[piece, :2] += corner - low[:2]
        corner[0] += side[0]
        shelf_height = max(shelf_height, side[-1])
    return placed
