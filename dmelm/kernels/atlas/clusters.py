"""Clusters of the landmarks at several levels, and the evidence for a default among them.

Leiden on the whole graph would cost as much as the layout, for each level. So the graph is
coarsened and cut into small pieces once. A level clusters those pieces, and then moves its
boundaries node by node.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy import sparse

from dmelm.kernels.arrays import Array
from dmelm.kernels.atlas.graph import affinity_graph, coarsened, contracted, leiden, refined
from dmelm.kernels.atlas.valleys import Valley, joined
from dmelm.kernels.neighbors import Neighbors
from dmelm.kernels.randomness import derive_seed

# The last gives no level, and only measures the stability of the one before.
RESOLUTIONS = tuple(2.0**power for power in range(-4, 6))
# Pieces are a few times smaller than the clusters of the finest level.
PIECE_RESOLUTION = 2 * RESOLUTIONS[-1]
# Coarse levels start from parts: groups of pieces, still many times smaller than their clusters.
PART_RESOLUTION, MAX_COARSE_RESOLUTION = 16.0, 1.0
# Leiden takes under a second on this many nodes, and they are ten times as many as the pieces.
COARSE_NODES = 10_000
# Clusters smaller than this on average are parts of one neighbourhood.
MIN_MEAN_SIZE = 10
# Cutting every cluster in two leaves an adjusted Rand index of 2/3. Agreement between levels is
# evidence only where it is clearly above that.
CHANCE_AGREEMENT = 0.75
# Leiden's cuts seek out chance gaps, and so look a little deep where there is no valley.
CLUSTER_VALLEY = Valley(deviations=0.25)
# On a sheet the density must halve. A cut through a thin curve crosses few edges, so its depth is
# unsure, and at the widest gap that chance gives it has a tenth of the usual weight.
SHEET_VALLEY = Valley(depth=math.log(2) / 2, error=0.4, weak=0.07)
# Patches of a sheet at this resolution are large enough that chance hardly thins a whole boundary.
SHEET_RESOLUTION = 0.25
# Joining holds a dense matrix of all pairs of clusters.
MAX_JOINED = 1000


@dataclass(frozen=True)
class Clusters:
    """Each landmark's cluster at each level, as (levels, n) `labels`, from coarse to fine.

    Cluster 0 has the most landmarks. A level has Leiden's resolution, and as its stability the
    adjusted Rand index between it and the clusters at twice that resolution.
    """

    labels: Array
    resolutions: tuple[float, ...]
    stabilities: tuple[float, ...]
    default_level: int

    @property
    def counts(self) -> tuple[int, ...]:
        return tuple(int(labels.max()) + 1 for labels in self.labels)


@dataclass(frozen=True)
class Hierarchy:
    """The landmarks' graph, and ever coarser ones.

    Landmark i lies in node ``coarse_nodes[i]``, coarse node j in piece ``pieces[j]``, and piece k
    in part ``parts[k]``.
    """

    graph: sparse.csr_array
    coarse_graph: sparse.csr_array
    piece_graph: sparse.csr_array
    part_graph: sparse.csr_array
    coarse_nodes: Array
    pieces: Array
    parts: Array
    log_radii: Array


def build_hierarchy(found: Neighbors, seed: int) -> Hierarchy:
    """Return what all levels share, from each landmark's neighbours, of which it is the first."""
    graph = affinity_graph(found)
    coarse_graph, coarse_nodes = coarsened(graph, COARSE_NODES)
    pieces = leiden(coarse_graph, PIECE_RESOLUTION, derive_seed(seed, "pieces"))
    log_radii = np.log(found.distances[:, 1:].mean(axis=1) + 1e-300)
    piece_graph = contracted(coarse_graph, pieces)
    parts = leiden(piece_graph, PART_RESOLUTION, derive_seed(seed, "parts"))
    graphs = (graph, coarse_graph, piece_graph, contracted(piece_graph, parts))
    return Hierarchy(*graphs, coarse_nodes, pieces, parts, log_radii)


def cluster_at(hierarchy: Hierarchy, resolution: float, seed: int) -> Array:
    """Return the landmarks' clusters at one resolution."""
    seed = derive_seed(seed, "level")
    if resolution <= MAX_COARSE_RESOLUTION:
        labels = leiden(hierarchy.part_graph, resolution, seed)[hierarchy.parts]
    else:
        labels = leiden(hierarchy.piece_graph, resolution, seed)
    labels = refined(hierarchy.coarse_graph, labels[hierarchy.pieces], resolution)
    return refined(hierarchy.graph, labels[hierarchy.coarse_nodes], resolution)


def choose_levels(hierarchy: Hierarchy, *partitions: Array) -> Clusters:
    """Return the distinct levels among the `partitions`, which are one for each of `RESOLUTIONS`.

    The default is the level with the most clusters that outlast a doubling of the resolution.
    One more level is the default with its clusters joined where no valley separates them.
    """
    most = max(len(partitions[0]) // MIN_MEAN_SIZE, _count(partitions[0]))
    stabilities = [adjusted_rand_index(*pair) for pair in pairwise(partitions)]
    levels = [
        level
        for level in zip(partitions[:-1], RESOLUTIONS[:-1], stabilities, strict=True)
        if _count(level[0]) <= most
    ]
    default = max(
        levels, key=lambda level: (max(level[2] - CHANCE_AGREEMENT, 0) * _count(level[0]), level[2])
    )
    labels, resolution, _ = default
    if _count(labels) <= MAX_JOINED:
        whole = joined(hierarchy.graph, labels, hierarchy.log_radii, CLUSTER_VALLEY)
        finer = partitions[RESOLUTIONS.index(resolution) + 1]
        levels.append((whole, resolution, adjusted_rand_index(whole, finer)))
    # Of levels with one count the last is kept, and the default before any other.
    by_count = {_count(level[0]): level for level in (*levels, default)}
    counts = sorted(by_count)
    return _clusters([by_count[count] for count in counts], counts.index(_count(labels)))


def sheet_pieces(found: Neighbors, seed: int) -> Clusters:
    """Return one level: the separate pieces of a smooth sheet or curve."""
    hierarchy, resolution = build_hierarchy(found, seed), SHEET_RESOLUTION
    labels = cluster_at(hierarchy, resolution, seed)
    if _count(labels) <= MAX_JOINED:
        labels = joined(hierarchy.graph, labels, hierarchy.log_radii, SHEET_VALLEY)
    return _clusters([(labels, resolution, 1.0)], 0)


def adjusted_rand_index(first: Array, second: Array) -> float:
    """Return how well two partitions agree on pairs: 1 if they are equal, and 0 by chance."""

    def n_pairs(labels: Array) -> float:
        sizes = np.unique(labels, return_counts=True)[1].astype(np.float64)
        return float(sizes @ (sizes - 1) / 2)

    in_both = n_pairs(first.astype(np.int64) * _count(second) + second)
    in_first, in_second = n_pairs(first), n_pairs(second)
    if in_both == in_first == in_second:
        return 1.0
    expected = in_first * in_second / math.comb(len(first), 2)
    return (in_both - expected) / ((in_first + in_second) / 2 - expected)


def _count(labels: Array) -> int:
    return int(labels.max()) + 1


def _clusters(levels: Sequence[tuple[Array, float, float]], default_level: int) -> Clusters:
    partitions, resolutions, stabilities = zip(*levels, strict=True)
    labels = np.array([_numbered_by_size(partition) for partition in partitions], np.int32)
    return Clusters(labels, resolutions, stabilities, default_level)


def _numbered_by_size(labels: Array) -> Array:
    return np.asarray(np.argsort(np.argsort(-np.bincount(labels), kind="stable"))[labels])
