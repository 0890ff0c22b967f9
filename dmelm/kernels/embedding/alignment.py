"""Moving a layout onto other coordinates of the same points, without changing its shape."""

import numpy as np
from scipy.linalg import orthogonal_procrustes

from dmelm.kernels.arrays import Array


def aligned(coordinates: Array, target: Array, rescale: bool = False) -> Array:
    """Return `coordinates` moved rigidly, and perhaps rescaled, to lie nearest `target`."""
    centred, centre = coordinates - coordinates.mean(axis=0), target.mean(axis=0)
    rotation, agreement = orthogonal_procrustes(centred, target - centre)
    # With no agreement at all, the best scale would put every point in one place.
    scale = agreement / np.sum(centred**2) if rescale and agreement > 0 else 1.0
    return np.asarray(scale * centred @ rotation + centre)
