"""Trust on a sheet: how near a row lies to it, ranked among the training rows."""

from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from dmelm.kernels.arrays import Array, squared_norms, tiles
from dmelm.kernels.neighbors import Neighbors, exact_index
from dmelm.kernels.projection import Projection
from dmelm.kernels.regions import RegionIndex, sums_by_region

LEVELS = np.linspace(0, 1, 201)
# Distance within a patch counts a little, which ranks the rows of exactly flat data too.
WITHIN_PATCH = 1e-4
# A patch's scale is drawn towards that of all patches, as if by this many rows.
PRIOR_ROWS = 2


def share_above(values: Array, quantiles: Array) -> Array:
    """Return the share of a distribution, given by even `quantiles`, that lies above each value."""
    return np.asarray(1 - np.interp(values, quantiles, np.linspace(0, 1, len(quantiles))))


class TrustFunction(Protocol):
    """Each input row's trust, from 0 to 1, measured among the points of `projection`."""

    @property
    def projection(self) -> Projection: ...

    def __call__(self, rows: Any) -> Array: ...

    def of_points(self, points: Array, squared_residuals: Array) -> Array:
        """Return the trust of rows that are projected already."""

    def with_projection(self, projection: Projection) -> "TrustFunction":
        """Return the same trust for other rows, which this projection takes to the same points."""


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

    def __call__(self, rows: Any) -> Array:
        return self.of_points(*self.projection.split(rows))

    def with_projection(self, projection: Projection) -> "Trust":
        return replace(self, projection=projection)

    def of_points(self, points: Array, squared_residuals: Array) -> Array:
        distances, owners = self.distances(points, squared_residuals)
        if self.scales is not None:
            distances /= self.scales[owners]
        return share_above(distances, self.quantiles)

    def distances(
        self, points: Array, squared_residuals: Array, rank: int = 0
    ) -> tuple[Array, Array]:
        """Return the distance to the disc of the nearest anchor, and that anchor's position.

        With `rank` 1 it is the second nearest anchor.
        """
        search = self.index or exact_index(self.anchors)
        owners = search.query(points, rank + 1).positions[:, rank]
        squares = squared_residuals.copy()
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
    distances, owners = discs.distances(points, squared_residuals, rank=0 if n_held_out else 1)
    usual = float(np.median(distances)) or 1.0
    # Logarithms keep a few far rows from setting a scale.
    logs = np.log(distances / usual + 0.1)
    fitted = slice(len(points) - n_held_out)
    by_anchor = sums_by_region(owners[fitted], logs[fitted], len(members))
    sums, counts = by_anchor.sums[members].sum(axis=1), by_anchor.counts[members].sum(axis=1)
    scales = np.exp(sums / (counts + PRIOR_ROWS))
    if n_held_out:
        ratios = (distances / scales[owners])[-n_held_out:]
    else:
        # Each point is left out of the scale that it is measured by.
        ratios = distances / np.exp((sums[owners] - logs) / (counts[owners] - 1 + PRIOR_ROWS))
    return replace(discs, scales=scales, quantiles=np.quantile(ratios, LEVELS))
