"""The early decision between a sheet and clusters, before any layout is tried."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from dmelm.kernels.arrays import Array
from dmelm.kernels.embedding.dimension import CLIFF_SHARE, Dimension, dimension_at
from dmelm.kernels.embedding.preparation import Prepared
from dmelm.kernels.regions import k_means, sums_by_region

# Below this many rows every layout is tried, since that is quick and patches say little.
MIN_ROWS = 2500
COARSE_ROWS = 2000
N_CENTRES, ROWS_PER_CENTRE = 400, 15
# A sheet's patches hold at least this share of their variance in its dimensions, at some scale.
MIN_FLAT_SHARE = 0.6
MANY_GROUPS = 8
GRAPH_NEIGHBORS = 6
# In units of the noise's variance.
BLOB_VARIANCE = 3.0
# Rows that are all about equally far apart, as one-hot vectors are, have no patches.
EQUIDISTANT = 0.97


@dataclass(frozen=True)
class Structure:
    """The verdict, the flattest patches' share of variance, and the count of separate groups."""

    is_clustered: bool
    flat_share: float
    n_groups: int
    dimension: Dimension


def find_structure(prepared: Prepared, n_components: int) -> Structure:
    """Return whether the sample is clearly no sheet of `n_components` dimensions."""
    points = prepared.points
    scales = [points, points[:COARSE_ROWS]][: 1 + (len(points) > COARSE_ROWS)]
    if len(points) > MIN_ROWS:
        # Means average out noise that hides a sheet from its rows.
        scales.append(k_means(points[: N_CENTRES * ROWS_PER_CENTRE], points[:N_CENTRES]))
    dimension = dimension_at(points, scales)
    graph = sparse.csr_array(prepared.ranks <= GRAPH_NEIGHBORS)
    n_groups, groups = csgraph.connected_components(graph, connection="weak")
    shares = [float(spectrum[:n_components].sum()) for spectrum in dimension.spectra]
    # A coarse patch that spans a few groups is flat too, so among many only the finest counts.
    is_flat = shares[0] >= CLIFF_SHARE if n_groups >= MANY_GROUPS else max(shares) >= MIN_FLAT_SHARE
    is_clustered = len(points) > MIN_ROWS and (not is_flat or _are_blobs(prepared, groups))
    is_clustered |= points.shape[1] > n_components and prepared.gap_ratio > EQUIDISTANT
    return Structure(is_clustered, max(shares), int(n_groups), dimension)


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
