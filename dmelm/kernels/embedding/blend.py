"""The map for a t-SNE layout: normalised Gaussian units that do not blur across clusters."""

from dataclasses import dataclass

import numpy as np

from dmelm.kernels.arrays import Array, squared_norms
from dmelm.kernels.neighbors import Neighbors, nearest, neighborhoods

SCALE = 2.0
# Landmarks more than about this many spacings apart in the layout are in different places.
REACH = 6.0


@dataclass(frozen=True)
class Blend:
    """One unit on each landmark, whose readout is that landmark's coordinates.

    A plain weighted mean puts a row whose landmarks lie in two clusters in the gap between
    them. So units that disagree with the mean are damped, for a few rounds. Every step is
    continuous, and a landmark maps to its own place.
    """

    landmarks: Array
    coordinates: Array
    deviation: float
    reach: float
    n_active: int = 10
    n_rounds: int = 5
    sharpness: float = 4.0
    floor: float = 1e-4

    @property
    def width(self) -> int:
        return len(self.landmarks)

    def __call__(self, points: Array, dtype: str = "float64") -> Array:
        return self._from(nearest(points, self.landmarks, self.n_active + 1))

    def leave_one_out(self) -> Array:
        """Return where the other landmarks would put each landmark."""
        found = neighborhoods(self.landmarks, self.n_active + 1)
        return self._from(Neighbors(found.positions[:, 1:], found.distances[:, 1:]))

    def _from(self, found: Neighbors) -> Array:
        # The floor is above the rounding of distances, which would otherwise move landmarks.
        distances = np.maximum(found.distances / self.deviation, self.floor)
        # A unit fades to nothing just as the next one takes its place among the nearest.
        fading = 1 / distances[:, :-1] - 1 / distances[:, -1:] + 1e-12
        weights = fading * np.exp((distances[:, :1] ** 2 - distances[:, :-1] ** 2) / 2)
        places = self.coordinates[found.positions[:, :-1]]
        shares = (weights / weights[:, :1]) ** self.sharpness
        for _ in range(self.n_rounds):
            mean = np.einsum("nk,nkm->nm", shares / shares.sum(axis=1, keepdims=True), places)
            shares = weights / (1 + squared_norms(places - mean[:, None]) / self.reach**2)
        return np.asarray(mean)


def blend_of(landmarks: Array, coordinates: Array) -> Blend:
    radius = np.median(neighborhoods(landmarks, 4).distances[:, -1])
    spacing = np.median(neighborhoods(coordinates, 1).distances[:, -1])
    return Blend(landmarks, coordinates, float(radius / SCALE), float(REACH * spacing) or 1.0)
