"""Exact nearest neighbours, and finding rows that are copies of one another."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy.spatial import cKDTree

from dmelm.kernels.arrays import Array, median_radius, squared_norms, tiles
from dmelm.kernels.randomness import generator

# Above this many columns a tree visits most of its leaves, and matrix products are faster.
MAX_TREE_COLUMNS = 10
COPY_TOLERANCE = 1e-9
# In choosing a row's smallest scores, columns are first ruled out in groups of this size.
GROUP_COLUMNS = 8


@dataclass(frozen=True)
class Neighbors:
    """For each query, positions of reference rows and the distances to them, nearest first."""

    positions: Array
    distances: Array


class NeighborIndex(Protocol):
    """A search among fixed reference rows."""

    def query(self, queries: Array, count: int) -> Neighbors:
        """Return the `count` nearest references of each query, or all if they are fewer."""


class TreeIndex:
    """Exact search in a k-d tree, for rows of few columns."""

    def __init__(self, references: Array) -> None:
        self._tree = cKDTree(references, balanced_tree=False)

    def query(self, queries: Array, count: int) -> Neighbors:
        ranks = list(range(1, min(count, self._tree.n) + 1))
        # At a distance that overflows, the tree would find no row at all.
        queries = queries.astype(np.float64, copy=False).clip(-1e150, 1e150)
        return Neighbors(*self._tree.query(queries, ranks)[::-1])


class BruteForceIndex:
    """Exact search by matrix products, a tile of queries at a time."""

    def __init__(self, references: Array) -> None:
        self._centre = np.median(
            references[:: len(references) // 64 + 1].astype(np.float64), axis=0
        )
        self._centred = references - self._centre
        self._half_norms = squared_norms(self._centred) / 2

    def query(self, queries: Array, count: int) -> Neighbors:
        count = min(count, len(self._centred))
        positions = np.empty((len(queries), count), np.intp)
        squares = np.empty((len(queries), count))
        for span in tiles(len(queries), len(self._centred), min_rows=256):
            tile = queries[span] - self._centre
            scores = tile @ self._centred.T
            np.subtract(self._half_norms, scores, out=scores)
            positions[span] = _smallest(scores, count)
            squares[span] = 2 * np.take_along_axis(scores, positions[span], 1)
            squares[span] += squared_norms(tile)[:, None]
        return Neighbors(positions, np.sqrt(np.maximum(squares, 0)))


def exact_index(references: Array) -> NeighborIndex:
    """Return the quicker exact search for rows of this width."""
    return (TreeIndex if references.shape[1] <= MAX_TREE_COLUMNS else BruteForceIndex)(references)


def nearest(queries: Array, references: Array, count: int, offset: int = 0) -> Neighbors:
    """Return the `count` nearest references of each query, with `offset` added to positions."""
    found = exact_index(references).query(queries, count)
    return Neighbors(found.positions + offset, found.distances)


def _smallest(scores: Array, count: int) -> Array:
    """Return the columns of each row's `count` smallest scores, in rising order."""
    if count == 1:
        return np.asarray(scores.argmin(axis=1)[:, None])
    if scores.shape[1] >= 2 * GROUP_COLUMNS**2 * count:
        candidates = _candidate_columns(scores, count)
        return np.take_along_axis(
            candidates, _smallest(np.take_along_axis(scores, candidates, 1), count), 1
        )
    columns = np.argpartition(scores, count - 1, axis=1)[:, :count]
    order = np.argsort(np.take_along_axis(scores, columns, 1), axis=1, kind="stable")
    return np.take_along_axis(columns, order, 1)


def _candidate_columns(scores: Array, count: int) -> Array:
    """Return columns that include each row's `count` smallest scores.

    Those lie in the `count` groups of least minimum, and minima cost a fraction of a partition.
    """
    n_rows, n_columns = scores.shape
    n_groups = n_columns // GROUP_COLUMNS
    n_grouped = n_groups * GROUP_COLUMNS
    minima = scores[:, :n_grouped].reshape(n_rows, GROUP_COLUMNS, n_groups).min(axis=1)
    members = _smallest(minima, count)[:, :, None] + np.arange(0, n_grouped, n_groups)
    ungrouped = np.broadcast_to(np.arange(n_grouped, n_columns), (n_rows, n_columns - n_grouped))
    return np.hstack([members.reshape(n_rows, -1), ungrouped])


def merge_neighbors(*parts: Neighbors, count: int) -> Neighbors:
    """Return the nearest of the neighbours that the same queries have in several sets."""
    distances = np.hstack([part.distances for part in parts])
    order = np.argsort(distances, axis=1, kind="stable")[:, :count]
    positions = np.hstack([part.positions for part in parts])
    return Neighbors(
        np.take_along_axis(positions, order, 1), np.take_along_axis(distances, order, 1)
    )


def with_self_first(found: Neighbors, selves: Array) -> Neighbors:
    """Put each query first among its own neighbours, where rounding put a near copy there."""
    positions = found.positions.copy()
    for row in np.flatnonzero(positions[:, 0] != selves):
        others = positions[row][positions[row] != selves[row]]
        positions[row] = np.r_[selves[row], others[: positions.shape[1] - 1]]
    return Neighbors(positions, found.distances)


def without_self(found: Neighbors, tolerance: Array | float) -> Neighbors:
    """Drop each query's nearest neighbour if it is within `tolerance`, or else its farthest."""
    is_self = found.distances[:, :1] <= tolerance
    parts = (found.positions, found.distances)
    return Neighbors(*(np.where(is_self, part[:, 1:], part[:, :-1]) for part in parts))


def is_among(positions: Array, others: Array) -> Array:
    """Return whether each of a row's `positions` is among that row's `others`."""
    return np.asarray((positions[:, :, None] == others[:, None]).any(axis=2))


def join_neighbors(*parts: Neighbors) -> Neighbors:
    return Neighbors(
        *map(np.vstack, zip(*((p.positions, p.distances) for p in parts), strict=True))
    )


def neighborhoods(rows: Array, n_neighbors: int) -> Neighbors:
    """Return each row itself, then its `n_neighbors` nearest other rows."""
    return with_self_first(nearest(rows, rows, n_neighbors + 1), np.arange(len(rows)))


def signatures(rows: Array) -> Array:
    """Return four fixed random projections, in which only copies agree, but for a fluke."""
    return np.asarray(rows @ generator(0, "signature").standard_normal((rows.shape[1], 4)))


@dataclass(frozen=True)
class Copies:
    """`originals` are the first positions of the distinct rows; row i copies number `owner[i]`."""

    originals: Array
    owner: Array


def find_copies(row_signatures: Array) -> Copies:
    """Group the rows that agree to within a billionth of the data's spread."""
    order = np.argsort(row_signatures[:, 0], kind="stable")
    steps = np.sqrt(squared_norms(np.diff(row_signatures[order], axis=0)))
    # The second term is the rounding of the signatures themselves, for data far from zero.
    sizes = np.abs(row_signatures[order[1:]]).max(axis=1)
    tolerance = COPY_TOLERANCE * median_radius(row_signatures) + 1e-14 * sizes
    groups = np.empty(len(order), np.intp)
    groups[order] = np.r_[0, np.cumsum(steps > tolerance)]
    firsts = np.unique(groups, return_index=True)[1]
    originals = np.sort(firsts)
    return Copies(originals, np.searchsorted(originals, firsts[groups]))
