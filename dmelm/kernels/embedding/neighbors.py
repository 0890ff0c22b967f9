"""Exact nearest neighbours, and finding rows that are copies of one another."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import cKDTree

from dmelm.kernels.arrays import Array, rms_radius, squared_norms, tiles
from dmelm.kernels.randomness import generator

# Above this many columns a tree visits most of its leaves, and matrix products are faster.
MAX_TREE_COLUMNS = 10
COPY_TOLERANCE = 1e-9


@dataclass(frozen=True)
class Neighbors:
    """For each query, positions of reference rows and the distances to them, nearest first."""

    positions: Array
    distances: Array


def nearest(queries: Array, references: Array, count: int, offset: int = 0) -> Neighbors:
    """The `count` nearest references of each query; `offset` is added to their positions."""
    count = min(count, len(references))
    if references.shape[1] <= MAX_TREE_COLUMNS:
        tree = cKDTree(references, balanced_tree=False)
        distances, positions = tree.query(queries, list(range(1, count + 1)))
        return Neighbors(positions + offset, distances)
    centre = references.mean(axis=0, dtype=np.float64)
    centred = references - centre
    half_norms = squared_norms(centred) / 2
    positions = np.empty((len(queries), count), np.intp)
    squares = np.empty((len(queries), count))
    for span in tiles(len(queries), len(references), min_rows=256):
        tile = queries[span] - centre
        scores = tile @ centred.T
        np.subtract(half_norms, scores, out=scores)
        positions[span] = _smallest(scores, count)
        squares[span] = 2 * np.take_along_axis(scores, positions[span], 1)
        squares[span] += squared_norms(tile)[:, None]
    return Neighbors(positions + offset, np.sqrt(np.maximum(squares, 0)))


def _smallest(scores: Array, count: int) -> Array:
    """Columns of each row's `count` smallest scores, in rising order."""
    if count == 1:
        return np.asarray(scores.argmin(axis=1)[:, None])
    columns = np.argpartition(scores, count - 1, axis=1)[:, :count]
    order = np.argsort(np.take_along_axis(scores, columns, 1), axis=1, kind="stable")
    return np.take_along_axis(columns, order, 1)


def merge_neighbors(*parts: Neighbors, count: int) -> Neighbors:
    """The nearest of the neighbours that the same queries have among several sets of references."""
    distances = np.hstack([part.distances for part in parts])
    order = np.argsort(distances, axis=1, kind="stable")[:, :count]
    positions = np.hstack([part.positions for part in parts])
    return Neighbors(
        np.take_along_axis(positions, order, 1), np.take_along_axis(distances, order, 1)
    )


def with_self_first(found: Neighbors, own_positions: Array) -> Neighbors:
    """Put each query first among its own neighbours, where rounding put a near copy there."""
    positions = found.positions.copy()
    for row in np.flatnonzero(positions[:, 0] != own_positions):
        others = positions[row][positions[row] != own_positions[row]]
        positions[row] = np.r_[own_positions[row], others[: positions.shape[1] - 1]]
    return Neighbors(positions, found.distances)


def neighborhoods(rows: Array, n_neighbors: int) -> Neighbors:
    """Each row itself, then its `n_neighbors` nearest other rows."""
    return with_self_first(nearest(rows, rows, n_neighbors + 1), np.arange(len(rows)))


def signatures(rows: Array) -> Array:
    """Four fixed random projections: rows that agree in these are copies, but for a fluke."""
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
    tolerance = COPY_TOLERANCE * rms_radius(row_signatures) + 1e-14 * np.abs(row_signatures).max()
    groups = np.empty(len(order), np.intp)
    groups[order] = np.r_[0, np.cumsum(steps > tolerance)]
    firsts = np.unique(groups, return_index=True)[1]
    originals = np.sort(firsts)
    return Copies(originals, np.searchsorted(originals, firsts[groups]))
