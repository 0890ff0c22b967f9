"""Local units: the map for layouts that are too detailed for one small network."""

from dataclasses import dataclass

import numpy as np

from dmelm.kernels.arrays import Array, tiles
from dmelm.kernels.neighbors import NeighborIndex, Neighbors, exact_index
from dmelm.kernels.regions import RegionIndex, build_index

SCALE = 2.0
# Landmarks more than about this many spacings apart in the layout are in different places.
REACH = 6.0
SPACING_ROWS = 4000
# A linear readout is followed for at most this many deviations from its landmark.
MAX_EXTRAPOLATION = 8.0


@dataclass(frozen=True)
class Blend:
    """One normalised Gaussian unit on each landmark, of which a row meets the `n_active` nearest.

    A unit's readout is its landmark's coordinates, plus with `slopes` (n, d, m) a linear term: a
    local ELM with direct links. A plain weighted mean puts a row whose landmarks lie in two
    clusters in the gap between them, so units that disagree with it are damped, for `n_rounds`.
    A landmark maps to its own place. With no `index` the search is exact, and the map continuous.
    """

    landmarks: Array
    coordinates: Array
    deviation: float
    reach: float
    n_active: int = 10
    n_rounds: int = 5
    sharpness: float = 4.0
    floor: float = 1e-4
    index: RegionIndex | None = None
    slopes: Array | None = None
    extrapolation: float = MAX_EXTRAPOLATION

    @property
    def width(self) -> int:
        return len(self.landmarks)

    def __call__(self, points: Array, dtype: str = "float64") -> Array:
        return self._from(points, self._search.query(points, self.n_active + 1))

    @property
    def _search(self) -> NeighborIndex:
        return self.index or exact_index(self.landmarks)

    def without_nearest(self, points: Array) -> Array:
        """Return the map with each point's nearest unit left out: for landmarks, leave-one-out."""
        found = self._search.query(points, self.n_active + 2)
        return self._from(points, Neighbors(found.positions[:, 1:], found.distances[:, 1:]))

    def _from(self, points: Array, found: Neighbors) -> Array:
        placed = np.empty((len(points), self.coordinates.shape[1]))
        for span in tiles(len(points), self.n_active * max(8, self.coordinates.shape[1])):
            # Rows go along the last axis, where NumPy's loops are long.
            units = np.ascontiguousarray(found.positions[span, :-1].T)
            # The floor is above the rounding of distances, which would otherwise move landmarks.
            distances = (found.distances[span].T / self.deviation).clip(self.floor, 1e30, order="C")
            # A unit fades to nothing just as the next one takes its place among the nearest.
            fading = 1 / distances[:-1] - 1 / distances[-1] + 1e-12
            weights = fading * np.exp((distances[0] ** 2 - distances[:-1] ** 2) / 2)
            places = np.moveaxis(self.coordinates[units], 2, 0).astype(np.float64, order="C")
            if self.slopes is not None:
                offsets = points[span] - self.landmarks[units]
                offsets *= np.minimum(self.extrapolation / distances[:-1], 1)[..., None]
                places += np.einsum("knd,kndm->mkn", offsets, self.slopes[units])
            shares = (weights / weights[0]) ** self.sharpness
            for _ in range(self.n_rounds):
                mean = (shares * places).sum(axis=1) / shares.sum(axis=0)
                shares = weights / (1 + ((places - mean[:, None]) ** 2).sum(axis=0) / self.reach**2)
            placed[span] = mean.T
        return placed


def blend_of(
    landmarks: Array, coordinates: Array, found: Neighbors, index: RegionIndex | None = None
) -> Blend:
    """Return the map of a layout. `found` holds some landmarks' neighbours, each itself first."""
    radius = np.median(found.distances[:, min(4, found.distances.shape[1] - 1)])
    spacing = np.median(
        build_index(coordinates).query(coordinates[:SPACING_ROWS], 2).distances[:, 1]
    )
    return Blend(
        landmarks,
        coordinates,
        float(radius / SCALE) or 1.0,
        float(REACH * spacing) or 1.0,
        index=index,
    )


def local_slopes(landmarks: Array, coordinates: Array, members: Array, tangents: Array) -> Array:
    """Return each landmark's (d, m) readout: least squares over its patch, along its tangents."""
    slopes = np.empty((*landmarks.shape, coordinates.shape[1]), np.float32)
    for span in tiles(len(members), members.shape[1] * landmarks.shape[1]):
        along = (landmarks[members[span]] - landmarks[span, None]) @ tangents[span].mT
        gram = along.mT @ along
        gram += (1e-6 * np.einsum("nii->n", gram) + 1e-300)[:, None, None] * np.eye(gram.shape[1])
        steps = coordinates[members[span]] - coordinates[span, None]
        slopes[span] = tangents[span].mT @ np.linalg.solve(gram, along.mT @ steps)
    return slopes
