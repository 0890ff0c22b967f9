"""Finding where a closed shape was torn open to lie flat."""

import numpy as np

from dmelm.kernels.arrays import Array, rms_radius, squared_norms
from dmelm.kernels.embedding.preparation import Prepared

# Neighbours are torn apart when their gap is stretched this many times more than is usual.
TEAR_STRETCH = 20
TEAR_NEIGHBORS = 30


def is_torn(prepared: Prepared, coordinates: Array) -> bool:
    """Whether rows that follow one another along the data land across the picture."""
    rows, (n_rows, n_components) = prepared.judged, coordinates.shape
    first, second = np.nonzero(prepared.ranks <= min(TEAR_NEIGHBORS, n_rows // 10))
    lengths = np.linalg.norm(coordinates[first] - coordinates[second], axis=1)
    gaps = np.linalg.norm(rows[first] - rows[second], axis=1)
    usual_stretch = np.median(lengths) / (np.median(gaps) or 1.0)
    is_far = lengths > np.maximum(TEAR_STRETCH * usual_stretch * gaps, 2 * rms_radius(coordinates))
    suspects = np.flatnonzero(is_far)
    # Pairs across a tear are few beside those across the sheets of a roll, and nearer.
    suspects = suspects[np.argsort(prepared.ranks[first[suspects], second[suspects]])[:500]]
    # The sheets of a roll are near each other too, but across the data and not along it.
    for row, far in zip(first[suspects], second[suspects], strict=True):
        patch = rows[prepared.ranks[row] <= 2 * n_components + 2]
        tangents = np.linalg.svd(patch - patch.mean(axis=0), full_matrices=False)[2][:n_components]
        step = rows[far] - rows[row]
        if squared_norms(tangents @ step) > 0.9 * squared_norms(step):
            return True
    return False
