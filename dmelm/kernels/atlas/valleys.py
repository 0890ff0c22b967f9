"""Joining clusters that no valley in the density separates.

Modularity cuts even a uniform region into parts. Such a cut runs through rows that are as close
to their neighbours as the parts' other rows are, and a true boundary runs through sparser ones.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from dmelm.kernels.arrays import Array
from dmelm.kernels.atlas.graph import contracted, renumbered


@dataclass(frozen=True)
class Valley:
    """When a boundary is a valley, by the weight and the mean log radius of the edges across it.

    Its radius must exceed that of its two sides by `depth`, plus this many of their standard
    `deviations`, plus `error` over the root of its weight. A boundary is always one if it
    weighs less than one node's edges do, and less than the share `weak` of a usual boundary.
    """

    depth: float = 0.0
    deviations: float = 0.0
    error: float = 0.0
    weak: float = 0.0


def joined(graph: sparse.csr_array, labels: Array, log_radii: Array, valley: Valley) -> Array:
    """Return the partition with clusters joined, shallowest boundary first, until all are valleys.

    `log_radii` has the logarithm of each node's mean distance to its neighbours. A cluster is
    compared with the one that it is most strongly linked to.
    """
    # The sparser end counts, so that a few stray rows do not pass for part of a dense cluster.
    log_radii = (log_radii - np.median(log_radii)).astype(np.float32)
    values = np.maximum(np.repeat(log_radii, np.diff(graph.indptr)), log_radii[graph.indices])
    moments = np.array(
        [_between_clusters(graph, graph.data * values**power, labels) for power in range(3)]
    )
    targets = np.arange(moments.shape[1])
    strongest = (moments[0] - np.diag(moments[0].diagonal())).max(axis=1)
    # Where all clusters lie apart, the usual boundary is a stray edge, and no measure of a cut.
    weakest = min(valley.weak * max(np.median(strongest), 1), 1)
    while True:
        weights, sums, _ = moments
        totals = moments.sum(axis=2)
        means, mean_squares = totals[1:] / np.maximum(totals[0], 1e-300)
        bounds = means + valley.deviations * np.sqrt(np.maximum(mean_squares - means**2, 0))
        across = weights - np.diag(weights.diagonal())
        linked = np.flatnonzero(across.max(axis=1) > weakest)
        partners = across[linked].argmax(axis=1)
        links = weights[linked, partners]
        excess = sums[linked, partners] / links - (bounds[linked] + bounds[partners]) / 2
        excess -= valley.depth + valley.error / np.sqrt(links)
        if not (excess < 0).any():
            return renumbered(targets[labels])
        source, target = linked[excess.argmin()], partners[excess.argmin()]
        moments[:, target] += moments[:, source]
        moments[:, :, target] += moments[:, :, source]
        moments[:, source] = moments[:, :, source] = 0
        targets[targets == source] = target


def _between_clusters(graph: sparse.csr_array, values: Array, labels: Array) -> Array:
    """Return the sums of the edges' values for each pair of clusters, as a dense matrix."""
    edges = sparse.csr_array((values, graph.indices, graph.indptr), graph.shape)
    return np.asarray(contracted(edges, labels).toarray())
