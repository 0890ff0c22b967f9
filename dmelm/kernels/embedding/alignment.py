"""Moving a layout onto other coordinates of the same points, without changing its shape."""

import numpy as np
from scipy.linalg import orthogonal_procrustes

from dmelm.kernels.arrays import Array
from dmelm.kernels.embedding.components import OUTLIER
from dmelm.kernels.neighbors import nearest

# Pieces whose boxes share more than this part of the smaller one would hide one another.
MAX_OVERLAP = 0.25


def aligned(coordinates: Array, target: Array, rescale: bool = False) -> Array:
    """Return `coordinates` moved rigidly, and perhaps rescaled, to lie nearest `target`."""
    centred, centre = coordinates - coordinates.mean(axis=0), target.mean(axis=0)
    rotation, agreement = orthogonal_procrustes(centred, target - centre)
    # With no agreement at all, the best scale would put every point in one place.
    scale = agreement / np.sum(centred**2) if rescale and agreement > 0 else 1.0
    return np.asarray(scale * centred @ rotation + centre)


def aligned_in_pieces(coordinates: Array, target: Array, pieces: Array) -> Array:
    """Return each piece of a layout moved rigidly onto `target`, or to the side if it has no room.

    The places of separate pieces are arbitrary, so they may have changed order. A new piece has no
    place of its own in `target`, and fits it worst.
    """
    pieces, is_outlier = pieces.copy(), pieces == OUTLIER
    if is_outlier.any():
        found = nearest(coordinates[is_outlier], coordinates[~is_outlier], 1)
        pieces[is_outlier] = pieces[~is_outlier][found.positions[:, 0]]
    members = [np.flatnonzero(pieces == piece) for piece in np.unique(pieces)]
    moved, misfits = np.empty_like(coordinates), []
    for rows in members:
        moved[rows] = aligned(coordinates[rows], target[rows])
        spread = max(moved[rows].var(axis=0).sum(), 1e-300)
        misfits.append(np.mean((moved[rows] - target[rows]) ** 2) / spread)
    taken: list[tuple[Array, Array]] = []
    right_edge = moved[:, 0].max()
    for piece in np.argsort(misfits, kind="stable"):
        rows = members[piece]
        low, high = moved[rows, :2].min(axis=0), moved[rows, :2].max(axis=0)
        if any(_overlap(low, high, *box) for box in taken):
            moved[rows, 0] += right_edge + 0.2 * (high[0] - low[0]) - low[0]
            right_edge = moved[rows, 0].max()
        else:
            taken.append((low, high))
    return moved


def _overlap(low: Array, high: Array, other_low: Array, other_high: Array) -> bool:
    shared = np.maximum(np.minimum(high, other_high) - np.maximum(low, other_low), 0)
    smaller = min(np.prod(high - low), np.prod(other_high - other_low))
    return bool(np.prod(shared) > MAX_OVERLAP * smaller)
