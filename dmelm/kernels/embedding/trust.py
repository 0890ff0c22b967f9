"""How usual a row is: its distance from the landmarks' patches, ranked among training rows."""

from dataclasses import dataclass, replace

import numpy as np

from dmelm.kernels.arrays import Array, squared_norms, tiles
from dmelm.kernels.neighbors import nearest, neighborhoods
from dmelm.kernels.projection import Projection

LEVELS = np.linspace(0, 1, 201)
# Distance within a patch counts a little, which ranks the rows of exactly flat data too.
WITHIN_PATCH = 1e-4


@dataclass(frozen=True)
class Trust:
    """A disc at each anchor, along its `tangents`, and quantiles of training rows' distances."""

    projection: Projection
    anchors: Array
    tangents: Array
    radii: Array
    quantiles: Array
    within_patch: float = WITHIN_PATCH

    def __call__(self, rows: Array) -> Array:
        points = self.projection(rows)
        distances = self._distances(points, self.projection.leftovers(rows, points))
        levels = np.linspace(0, 1, len(self.quantiles))
        return np.asarray(1 - np.interp(distances, self.quantiles, levels))

    def _distances(self, points: Array, leftovers: Array, rank: int = 0) -> Array:
        """To the disc of the nearest anchor, or with `rank` 1 the second nearest."""
        owners = nearest(points, self.anchors, rank + 1).positions[:, rank]
        squares = leftovers.copy()
        for span in tiles(len(points), self.tangents[0].size):
            anchor = owners[span]
            offsets = points[span] - self.anchors[anchor]
            along = np.einsum("nmd,nd->nm", self.tangents[anchor], offsets)
            across = offsets - np.einsum("nmd,nm->nd", self.tangents[anchor], along)
            beyond = np.maximum(np.sqrt(squared_norms(along)) - self.radii[anchor], 0)
            squares[span] += (
                squared_norms(across) + beyond**2 + self.within_patch * squared_norms(along)
            )
        return np.asarray(np.sqrt(squares))


def fit_trust(
    projection: Projection,
    anchors: Array,
    points: Array,
    leftovers: Array,
    *,
    are_anchors: bool,
    n_components: int,
    n_neighbors: int,
) -> Trust:
    """Return the trust calibrated on `points`, which are held-out rows or the anchors."""
    found = neighborhoods(anchors, n_neighbors)
    rank = min(n_components, anchors.shape[1])
    tangents = np.empty((len(anchors), rank, anchors.shape[1]), np.float32)
    for span in tiles(len(anchors), found.positions.shape[1] * anchors.shape[1]):
        patches = anchors[found.positions[span]]
        patches -= patches.mean(axis=1, keepdims=True)
        tangents[span] = np.linalg.svd(patches, full_matrices=False)[2][:, :rank]
    # A disc reaches as far as the few nearest anchors, which are the ones that bound its cell.
    radii = found.distances[:, min(n_components + 1, found.distances.shape[1] - 1)]
    trust = Trust(projection, anchors, tangents, radii, LEVELS)
    distances = trust._distances(points, leftovers, rank=int(are_anchors))
    return replace(trust, quantiles=np.quantile(distances, LEVELS))
