"""The repulsion of t-SNE from a few random pairs, which costs the same in any dimension."""

import numpy as np

from dmelm.kernels.arrays import Array
from dmelm.kernels.compiled import compiled
from dmelm.kernels.randomness import generator


class SampledRepulsion:
    """An unbiased but noisy estimate of ``sum_j w^2 (y_i - y_j) / Z``, new at each call.

    The points stand in a shuffled ring, and each meets those that lie a few random shifts ahead of
    it and behind it. So every pair is equally likely, and memory is read in order.
    """

    def __init__(self, count: int) -> None:
        self._random = generator(0, "pairs")
        self._ring = self._random.permutation(count)

    def __call__(self, places: Array, n_partners: int, softening: float = 0.0) -> Array:
        """Return the forces, with `softening` added to the squared distances in ``w^2``."""
        shifts = self._random.integers(1, len(places), n_partners // 2)
        return _forces(places, self._ring, shifts, np.float32(softening))


@compiled
def _forces(places: Array, ring: Array, shifts: Array, softening: np.float32) -> Array:
    count, n_components = places.shape
    # Points go along the last axis, where the loops are long enough to be vectorised.
    columns = np.empty((n_components, count), np.float32)
    for slot in range(count):
        for axis in range(n_components):
            columns[axis, slot] = places[ring[slot], axis]
    pushes = np.zeros_like(columns)
    total = 0.0
    for shift in shifts:
        total += _add_pairs(columns, pushes, 0, shift, count - shift, softening)
        total += _add_pairs(columns, pushes, count - shift, 0, shift, softening)
    forces = np.empty_like(places)
    # The sample's share of all pairs cancels between the forces and Z.
    factor = np.float32(1 / (2 * total))
    for slot in range(count):
        for axis in range(n_components):
            forces[ring[slot], axis] = factor * pushes[axis, slot]
    return forces


@compiled
def _add_pairs(
    columns: Array, pushes: Array, first: int, second: int, length: int, softening: np.float32
) -> float:
    """Add the forces between two runs of points, taken pair by pair, and return the sum of w."""
    squares = np.ones(length, np.float32)
    for column in columns:
        left, right = column[first:], column[second:]
        for at in range(length):
            squares[at] += (left[at] - right[at]) * (left[at] - right[at])
    strengths = np.float32(1) / ((squares + softening) * (squares + softening))
    for axis in range(len(columns)):
        left, right = columns[axis, first:], columns[axis, second:]
        for start, sign in ((first, np.float32(1)), (second, np.float32(-1))):
            pushed = pushes[axis, start:]
            for at in range(length):
                pushed[at] += sign * strengths[at] * (left[at] - right[at])
    return float((np.float32(1) / squares).sum())
