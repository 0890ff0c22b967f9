"""Trust: how usual a row is for its own neighbourhood, ranked among the training rows."""

import math
from dataclasses import dataclass, replace

import numpy as np

from dmelm.kernels.arrays import Array, squared_norms, tiles
from dmelm.kernels.embedding.landmarks import MAX_RESERVED_ROWS, Landmarks, n_reserved
from dmelm.kernels.embedding.preparation import Prepared
from dmelm.kernels.neighbors import Neighbors, exact_index, without_self
from dmelm.kernels.projection import Projection
from dmelm.kernels.regions import RegionIndex, sums_by_region

LEVELS = np.linspace(0, 1, 201)
# Distance within a patch counts a little, which ranks the rows of exactly flat data too.
WITHIN_PATCH = 1e-4
# A patch's scale is drawn towards that of all patches, as if by this many rows.
PRIOR_ROWS = 2
DENSITY_NEIGHBORS = 10


def _share_above(values: Array, quantiles: Array) -> Array:
    return np.asarray(1 - np.interp(values, quantiles, np.linspace(0, 1, len(quantiles))))


@dataclass(frozen=True)
class Trust:
    """Trust on a sheet: a row's distance from the tangent disc of its nearest anchor.

    The distance is taken over that anchor's usual one in `scales`, and ranked among `quantiles`.
    """

    projection: Projection
    anchors: Array
    tangents: Array
    radii: Array
    quantiles: Array
    within_patch: float = WITHIN_PATCH
    scales: Array | None = None
    index: RegionIndex | None = None

    def __call__(self, rows: Array) -> Array:
        distances, owners = self.distances(*self.projection.split(rows))
        return _share_above(
            distances if self.scales is None else distances / self.scales[owners], self.quantiles
        )

    def distances(
        self, points: Array, squared_residuals: Array, rank: int = 0
    ) -> tuple[Array, Array]:
        """Return distances to the nearest anchor's disc, or with `rank` 1 the next, and anchors."""
        search = self.index or exact_index(self.anchors)
        owners, squares = (
            search.query(points, rank + 1).positions[:, rank],
            squared_residuals.copy(),
        )
        for span in tiles(len(points), self.tangents[0].size):
            anchor = owners[span]
            offsets = points[span] - self.anchors[anchor]
            along = np.einsum("nmd,nd->nm", self.tangents[anchor], offsets)
            across = offsets - np.einsum("nmd,nm->nd", self.tangents[anchor], along)
            beyond = np.maximum(np.sqrt(squared_norms(along)) - self.radii[anchor], 0)
            squares[span] += (
                squared_norms(across) + beyond**2 + self.within_patch * squared_norms(along)
            )
        return np.sqrt(squares), owners


def tangent_discs(
    projection: Projection, anchors: Array, found: Neighbors, n_components: int
) -> Trust:
    """Return an uncalibrated `Trust`. `found` has each anchor's neighbours, itself first."""
    rank = min(n_components, anchors.shape[1])
    tangents = np.empty((len(anchors), rank, anchors.shape[1]), np.float32)
    for span in tiles(len(anchors), found.positions.shape[1] * anchors.shape[1]):
        patches = anchors[found.positions[span]]
        patches -= patches.mean(axis=1, keepdims=True)
        tangents[span] = np.linalg.svd(patches, full_matrices=False)[2][:, :rank]
    # A disc reaches as far as the few nearest anchors, which are the ones that bound its region.
    radii = found.distances[:, min(n_components + 1, found.distances.shape[1] - 1)]
    return Trust(projection, anchors, tangents, radii, LEVELS)


def calibrated(
    discs: Trust, members: Array, points: Array, squared_residuals: Array, n_held_out: int
) -> Trust:
    """Return the trust with a scale for each patch of `members`, and quantiles.

    The last `n_held_out` of `points` give the quantiles. With none, the points are the anchors, and
    each is measured against the others.
    """
    distances, owners = discs.distances(points, squared_residuals, rank=int(not n_held_out))
    usual = float(np.median(distances)) or 1.0
    # Logarithms keep a few far rows from setting a scale.
    logs = np.log(distances / usual + 0.1)
    fitted = slice(-n_held_out or None)
    by_anchor = sums_by_region(owners[fitted], logs[fitted], len(members))
    sums, counts = by_anchor.sums[members].sum(axis=1), by_anchor.counts[members].sum(axis=1)
    scales = np.exp(sums / (counts + PRIOR_ROWS))
    at = (
        scales[owners]
        if n_held_out
        else np.exp((sums[owners] - logs) / (counts[owners] - 1 + PRIOR_ROWS))
    )
    return replace(
        discs, scales=scales, quantiles=np.quantile((distances / at)[-n_held_out:], LEVELS)
    )


@dataclass(frozen=True)
class DensityTrust:
    """Trust among clusters, as a local outlier factor (Breunig et al., 2000).

    A row's log distance to its `n_neighbors` nearest landmarks is standardised by the `means` and
    `spreads` that hold around those landmarks, and ranked among `quantiles`. A landmark within
    `tolerance` is the row itself, and does not count.
    """

    projection: Projection
    index: RegionIndex
    means: Array
    spreads: Array
    quantiles: Array
    n_neighbors: int
    tolerance: float

    def __call__(self, rows: Array) -> Array:
        return _share_above(self.factors(*self.projection.split(rows)), self.quantiles)

    def factors(self, points: Array, squared_residuals: Array) -> Array:
        found = without_self(self.index.query(points, self.n_neighbors + 1), self.tolerance)
        means = np.median(self.means[found.positions], axis=1)
        spreads = np.median(self.spreads[found.positions], axis=1)
        return np.asarray((_log_reach(found.distances, squared_residuals) - means) / spreads)


def _log_reach(distances: Array, squared_residuals: Array | float) -> Array:
    return np.asarray(np.log(np.mean(distances**2, axis=1) + squared_residuals + 1e-300) / 2)


def fit_density_trust(prepared: Prepared, landmarks: Landmarks, found: Neighbors) -> DensityTrust:
    """Return the trust for landmarks whose neighbours, each itself first, are `found`."""
    assert landmarks.index is not None
    count = min(DENSITY_NEIGHBORS, found.positions.shape[1] - 1)
    squared_residuals = (
        prepared.squared_residuals.mean()
        if landmarks.squared_residuals is None
        else landmarks.squared_residuals
    )
    logs = _log_reach(found.distances[:, 1 : count + 1], squared_residuals)
    # Over the rows that have a landmark as their neighbour, as a new row near it would.
    owners, values = found.positions[:, : count + 1].ravel(), np.repeat(logs, count + 1)
    powers = np.column_stack([values, values**2])
    moments = (
        sums_by_region(owners, powers, len(logs))
        .means()[found.positions[:, : count + 1]]
        .mean(axis=1)
    )
    variances = np.maximum(moments[:, 1] - moments[:, 0] ** 2, 0)
    spreads = np.sqrt(variances + 0.1 * np.median(variances)) + 1e-6
    tolerance = 4 * prepared.projector.step * math.sqrt(landmarks.points.shape[1])
    trust = DensityTrust(
        prepared.projection, landmarks.index, moments[:, 0], spreads, LEVELS, count, tolerance
    )
    n_rows = (
        MAX_RESERVED_ROWS if landmarks.plan.seeding == "rows" else n_reserved(len(prepared.points))
    )
    factors = trust.factors(prepared.points[-n_rows:], prepared.squared_residuals[-n_rows:])
    return replace(trust, quantiles=np.quantile(factors, LEVELS))
