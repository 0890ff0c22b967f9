"""The rigid components of a neighbour graph: finding them, and placing them side by side."""

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from dmelm.kernels.arrays import Array, tiles
from dmelm.kernels.embedding.eigensolver import GraphShape
from dmelm.kernels.embedding.patches import Patches, patch_graph

OUTLIER = -1
# How many times wider than its neighbours' patches an outlier's patch is.
OUTLIER_RADIUS = 4.0
# In many dimensions few patches share m + 1 rows, though together they are rigid. So if rigid
# bodies hold under this share of the rows, plain connected components are used.
MIN_RIGID_SHARE = 0.8
# A patch whose least extent is under this share of its greatest lacks a dimension.
MIN_THICKNESS = 1e-3


def label_components(patches: Patches) -> Array:
    """Number each row's rigid component, largest first. Outliers are labelled `OUTLIER`.

    Parts that share at most m rows can turn about them, so they are separate components too.
    """
    _, size, n_components = patches.bases.shape
    kept = np.flatnonzero(~_outliers(patches))
    members = patches.members
    if len(kept) < len(members):
        members = np.searchsorted(kept, members[kept])
    is_full = patches.extents[kept, -1] > MIN_THICKNESS * patches.extents[kept, 0]
    components = _rigid_bodies(members, is_full, n_components + 1)
    is_large = np.bincount(components)[components] >= size
    if is_large.mean() < MIN_RIGID_SHARE:
        components, is_large = _connected(patch_graph(members)), np.ones(len(kept), bool)
    labels = np.full(len(patches.members), OUTLIER)
    labels[kept[is_large]] = by_size(components[is_large])
    return labels


def by_size(labels: Array) -> Array:
    """Return the same groups, numbered from 0 by falling size."""
    _, dense, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    return np.asarray(np.argsort(np.argsort(-sizes, kind="stable"))[dense])


def _connected(graph: sparse.sparray) -> Array:
    return np.asarray(csgraph.connected_components(graph, connection="weak")[1])


def _rigid_bodies(members: Array, is_full: Array, needed: int) -> Array:
    """Join patches, and then groups of them, that share at least `needed` rows.

    A patch that lacks a dimension, such as one on a thread between two sheets, joins nothing.
    """
    n_rows, size = members.shape
    bodies = np.arange(n_rows)
    # The nearest few neighbours join almost everything, and leave few bodies to compare.
    for column in range(1, min(size, 5)):
        others = members[:, column]
        rows = np.flatnonzero((bodies != bodies[others]) & is_full & is_full[others])
        shared = np.empty(len(rows), np.intp)
        for span in tiles(len(rows), 2 * size):
            pairs = np.sort(np.hstack([members[rows[span]], members[members[rows[span], column]]]))
            shared[span] = (pairs[:, 1:] == pairs[:, :-1]).sum(axis=1)
        rows = rows[shared >= needed]
        edges = (bodies[rows], bodies[members[rows, column]])
        links = sparse.coo_array((np.ones(len(rows)), edges), (bodies.max() + 1,) * 2)
        bodies = _connected(links)[bodies]
    while bodies.max() > 0:
        entries = (np.repeat(bodies[is_full], size), members[is_full].ravel())
        shape = (bodies.max() + 1, n_rows)
        holds = sparse.csr_array((np.ones(len(entries[0]), bool), entries), shape).astype(np.int32)
        joined = _connected(holds @ holds.T >= needed)
        if joined.max() == bodies.max():
            break
        bodies = joined[bodies]
    return bodies


def _outliers(patches: Patches) -> Array:
    """Return a mask of the outliers: rows far from the rest that no other patch holds.

    Such a row spans its own patch's first tangent, so it moves freely and takes an eigenvector.
    """
    members = patches.members
    outliers = np.asarray(patches.radii > OUTLIER_RADIUS * patches.radii[members[:, -1]])
    while outliers.any():
        held = np.zeros_like(outliers)
        held[members[~outliers]] = True
        if not (outliers & held).any():
            break
        outliers &= ~held
    return outliers


def graph_shape(members: Array) -> tuple[GraphShape, Array]:
    """Return a connected graph's shape, and an order of its rows that keeps neighbours near."""
    graph = patch_graph(members)
    rim = csgraph.breadth_first_order(graph, 0, directed=False, return_predecessors=False)[-1]
    levels = csgraph.dijkstra(graph, directed=False, indices=rim, unweighted=True)
    sizes = np.bincount(levels.astype(np.intp))
    order = csgraph.breadth_first_order(graph, rim, directed=False, return_predecessors=False)
    return GraphShape(len(sizes), int(sizes.max())), order


def arrange(coordinates: Array, labels: Array) -> Array:
    """Shift centred components into a grid of boxes that do not overlap, the largest first."""
    count = labels.max() + 1
    if count == 1:
        return coordinates
    components = [np.flatnonzero(labels == label) for label in range(count)]
    lows = np.array([coordinates[component].min(axis=0) for component in components])
    sides = np.array([np.ptp(coordinates[component], axis=0) for component in components])[:, :2]
    sides += 0.2 * np.median(sides[:, 0])
    shelf_length = np.inf if sides.shape[1] == 1 else np.sqrt(sides.prod(axis=1).sum())
    placed = coordinates.copy()
    corner, shelf_height = np.zeros(sides.shape[1]), 0.0
    for component, low, side in zip(components, lows, sides, strict=True):
        if corner[0] >= shelf_length:
            corner, shelf_height = np.array([0, corner[1] + shelf_height]), 0.0
        placed[component, :2] += corner - low[:2]
        corner[0] += side[0]
        shelf_height = max(shelf_height, side[-1])
    return placed
