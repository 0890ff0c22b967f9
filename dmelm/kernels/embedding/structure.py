"""Measures of the sample that tell a sheet from clusters, before any layout is tried."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from dmelm.kernels.arrays import Array
from dmelm.kernels.embedding.dimension import Dimension, dimension_at
from dmelm.kernels.embedding.preparation import Prepared
from dmelm.kernels.regions import k_means, sums_by_region
from dmelm.kernels.threads import ONE_THREAD, Threads

# Below this many rows every layout is tried, since that is quick and patches say little.
MIN_ROWS = 2500
COARSE_ROWS = 2000
N_CENTRES, ROWS_PER_CENTRE = 400, 15
GRAPH_NEIGHBORS = 6
# In units of the noise's variance.
BLOB_VARIANCE = 3.0


@dataclass(frozen=True)
class Structure:
    """What the sample shows of a layout in some number of dimensions.

    Attributes
    ----------
    flat_shares
        The share of a patch's variance that lies in that many dimensions, from fine to coarse.
    n_groups
        The connected components of the validation rows' neighbour graph.
    are_blobs
        Whether those groups have no shape but that of noise.
    gap_ratio
        The median distance to the nearest of a few hundred rows, over their RMS distance.
    """

    flat_shares: tuple[float, ...]
    n_groups: int
    are_blobs: bool
    gap_ratio: float
    dimension: Dimension


def measure_structure(
    prepared: Prepared, n_components: int, threads: Threads = ONE_THREAD
) -> Structure:
    points = prepared.points
    scales = [points]
    if len(points) > COARSE_ROWS:
        scales.append(points[:COARSE_ROWS])
    if len(points) > MIN_ROWS:
        # Means average out noise that hides a sheet from its rows.
        scales.append(k_means(points[: N_CENTRES * ROWS_PER_CENTRE], points[:N_CENTRES]))
    dimension = dimension_at(points, scales, threads)
    graph = sparse.csr_array(prepared.ranks <= GRAPH_NEIGHBORS)
    n_groups, groups = csgraph.connected_components(graph, connection="weak")
    shares = tuple(float(spectrum[:n_components].sum()) for spectrum in dimension.spectra)
    are_blobs = len(points) > MIN_ROWS and _are_blobs(prepared, groups)
    return Structure(shares, int(n_groups), are_blobs, prepared.gap_ratio, dimension)


def _are_blobs(prepared: Prepared, groups: Array) -> bool:
    """Return whether the groups have no shape but that of the noise which projection dropped.

    What is left of a few round clusters lies in a plane, and would pass for a sheet.
    """
    rows, n_dropped = prepared.validation, len(prepared.projection.mean) - prepared.projection.width
    offsets = rows - sums_by_region(groups, rows, groups.max() + 1).means()[groups]
    widest = np.linalg.eigvalsh(offsets.T @ offsets / len(rows))[-1]
    return bool(
        n_dropped and widest * n_dropped < BLOB_VARIANCE * prepared.squared_residuals.mean()
    )
