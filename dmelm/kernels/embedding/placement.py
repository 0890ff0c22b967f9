"""Placing rows among landmarks whose coordinates are known."""

from dataclasses import dataclass

import numpy as np

from dmelm.kernels.arrays import Array, tiles
from dmelm.kernels.neighbors import NeighborIndex, exact_index

# As a share of the neighbours' scatter: directions thinner than this are not extrapolated along.
RIDGE = 1e-3


@dataclass(frozen=True)
class Placement:
    """Each row's nearest landmarks, the mix of them that rebuilds it, and its gap to the first."""

    positions: Array
    weights: Array
    gaps: Array

    def of(self, coordinates: Array) -> Array:
        """Return the rows' coordinates, given the landmarks'."""
        return np.asarray(np.einsum("nk,nkm->nm", self.weights, coordinates[self.positions]))


def place(
    rows: Array,
    landmarks: Array,
    n_components: int,
    n_neighbors: int,
    search: NeighborIndex | None = None,
) -> Placement:
    """Return local linear weights, on no more landmarks than a patch of the layout had."""
    search = search or exact_index(landmarks)
    found = search.query(rows, min(n_neighbors + 1, 2 * n_components + 4))
    count = found.positions.shape[1]
    weights = np.empty((len(rows), count))
    for span in tiles(len(rows), count * max(count, rows.shape[1])):
        offsets = landmarks[found.positions[span]] - rows[span, None]
        gram = offsets @ offsets.mT
        gram /= np.maximum(np.einsum("nii->n", gram), 1e-300)[:, None, None]
        gram += RIDGE * np.eye(count)
        weights[span] = np.linalg.solve(gram, np.ones(count))
    weights /= weights.sum(axis=1, keepdims=True)
    # A row that is itself a landmark keeps that landmark's place.
    weights[found.distances[:, 0] <= 1e-5 * found.distances[:, -1]] = np.eye(1, count)
    return Placement(found.positions, weights, found.distances[:, 0])
