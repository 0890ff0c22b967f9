"""The repulsion of t-SNE from a few random pairs, which costs the same in any dimension."""

from collections.abc import Callable

import numpy as np

from dmelm.kernels.arrays import Array
from dmelm.kernels.compiled import compiled
from dmelm.kernels.randomness import generator
from dmelm.kernels.threads import ONE_THREAD, Threads, even_spans

ONE = np.float32(1)
# Points are taken this many at a time, so that their places and pushes stay in the first cache.
TILE = 512
# A thread is worth waking for about this many coordinates.
PIECE_VALUES = 2**16


class SampledRepulsion:
    """An unbiased but noisy estimate of ``sum_j w^2 (y_i - y_j) / Z``, new at each call.

    The points stand in a shuffled ring, and each meets those that lie a few random shifts ahead of
    it and behind it. So every pair is equally likely, and memory is read in order.
    """

    def __init__(self, count: int, n_components: int, threads: Threads = ONE_THREAD) -> None:
        self._random, self._threads = generator(0, "pairs"), threads
        n_tiles = -(-count // TILE)
        # A tile's partners may run past the end of the ring, so its start is repeated there.
        ring = self._random.permutation(count)
        self._ring, self._slots = np.resize(ring, count + TILE), np.empty_like(ring)
        self._slots[ring] = np.arange(count)
        # Points go along the last axis, where the loops are long enough to be vectorised.
        self._columns = np.empty((n_components, count + TILE), np.float32)
        self._pushes = np.empty((n_tiles * TILE, n_components), np.float32)
        self._kernel_sums = np.zeros(n_tiles * TILE, np.float32)
        self._mean_kernel = 0.0
        n_pieces = min(count * n_components // PIECE_VALUES, threads.count)
        self._ring_spans = even_spans(count + TILE, n_pieces)
        self._tile_spans = even_spans(n_tiles, n_pieces)

    def __call__(
        self, places: Array, n_partners: int, softening: float = 0.0
    ) -> Callable[[slice], Array]:
        """Return the forces on any span of rows. `softening` is added to the squares in ``w^2``."""
        count, n_components = places.shape
        ahead = self._random.integers(1, count, n_partners // 2)
        shifts = np.concatenate([ahead, count - ahead])
        # Softened forces could not hold a cloud with no groups apart, and it would shrink to a
        # point. So the softening fades as the mean w nears 1; in other layouts that is near 0.
        softening *= (1 - self._mean_kernel) ** 2

        def shuffle(span: slice) -> None:
            self._columns[:, span] = places.take(self._ring[span], axis=0).T

        def repel(tiles: slice) -> None:
            scratch = np.zeros((n_components + 2, TILE), np.float32)
            self._kernel_sums[tiles.start * TILE : tiles.stop * TILE] = 0
            outputs = (scratch, self._pushes, self._kernel_sums)
            _repel(self._columns, shifts, np.float32(softening), tiles.start, tiles.stop, *outputs)

        self._threads.map(shuffle, self._ring_spans)
        self._threads.map(repel, self._tile_spans)
        # The sample's share of all pairs cancels between the forces and Z.
        total = self._kernel_sums[:count].sum()
        factor, self._mean_kernel = ONE / total, float(total) / (count * len(shifts))

        def forces_on(span: slice) -> Array:
            forces: Array = self._pushes.take(self._slots[span], axis=0)
            forces *= factor
            return forces

        return forces_on


@compiled
def _repel(
    columns: Array,
    shifts: Array,
    softening: np.float32,
    first_tile: int,
    stop_tile: int,
    scratch: Array,
    pushes: Array,
    kernel_sums: Array,
) -> None:
    """Write the push on each point of these tiles, and add up its w with its partners.

    `scratch` has a row for each axis of a tile's pushes, and then for its pairs' squared distances
    and strengths. It starts as zeros, and each sum in it is cleared as it is read.
    """
    n_axes, count = columns.shape[0], columns.shape[1] - TILE
    squares, strengths = n_axes, n_axes + 1
    # Unsigned indices spare a test for negative ones, which would prevent vectorising.
    width = np.uint64(TILE)
    for tile in range(first_tile, stop_tile):
        here = np.uint64(tile * TILE)
        for turn in range(shifts.shape[0]):
            there = np.uint64((tile * TILE + shifts[turn]) % count)
            for axis in range(n_axes):
                for at in range(width):
                    offset = columns[axis, here + at] - columns[axis, there + at]
                    scratch[squares, at] += offset * offset
            for at in range(width):
                inverse_w, scratch[squares, at] = ONE + scratch[squares, at], 0
                kernel_sums[here + at] += ONE / inverse_w
                scratch[strengths, at] = ONE / ((inverse_w + softening) * (inverse_w + softening))
            for axis in range(n_axes):
                for at in range(width):
                    offset = columns[axis, here + at] - columns[axis, there + at]
                    scratch[axis, at] += scratch[strengths, at] * offset
        for axis in range(n_axes):
            for at in range(width):
                pushes[here + at, axis], scratch[axis, at] = scratch[axis, at], 0
