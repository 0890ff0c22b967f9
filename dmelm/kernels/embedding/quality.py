"""Measures of how well coordinates keep the structure of a few thousand rows."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse

from dmelm.kernels.arrays import Array, dense, tiles
from dmelm.kernels.neighbors import nearest, neighborhoods, without_self

# All pairs of these rows are ranked.
VALIDATION_ROWS = 2000
# A column with more than this share of non-zeros is multiplied quicker as a dense one.
MAX_SPARSE_DENSITY = 0.05


def validation_neighbors(n_rows: int) -> int:
    """Return 10, or fewer where ten neighbours would span much of the data."""
    return int(np.clip(n_rows // 50, 1, 10))


def _distance_scores(rows: Array) -> Iterator[tuple[slice, Array]]:
    """Yield, for each tile of rows, scores that rise with distance and are least for itself."""
    centred = rows - rows.mean(axis=0, dtype=np.float64)
    half_norms = (centred * centred).sum(axis=1) / 2
    for span in tiles(len(half_norms), len(half_norms), min_rows=64):
        scores = half_norms - centred[span] @ centred.T
        np.fill_diagonal(scores[:, span], -np.inf)
        yield span, scores


def gram_matrix(rows: Any) -> Array:
    """Return the inner products of dense or sparse rows, about a point near them."""
    if not sparse.issparse(rows):
        centred = rows - rows.mean(axis=0, dtype=np.float64)
        return np.asarray(centred @ centred.T)
    rows, n_rows = sparse.csr_array(rows, dtype=np.float64), rows.shape[0]
    is_rare = np.bincount(rows.indices, minlength=rows.shape[1]) <= MAX_SPARSE_DENSITY * n_rows
    rare, common = rows[:, np.flatnonzero(is_rare)], np.flatnonzero(~is_rare)
    transposed = rare.T.tocsr()
    gram = np.vstack([dense(rare[span] @ transposed) for span in tiles(n_rows, n_rows)])
    for span in tiles(len(common), n_rows, min_rows=1024):
        gram += gram_matrix(dense(rows[:, common[span]]))
    return gram


def neighbor_ranks(gram: Array) -> Array:
    """Return the matrix of row j's rank among the neighbours of row i; the nearest has 1."""
    count, half_norms = len(gram), np.diag(gram) / 2
    ranks = np.empty((count, count), np.min_scalar_type(count))
    for span in tiles(count, count, min_rows=64):
        scores = half_norms - gram[span]
        np.fill_diagonal(scores[:, span], -np.inf)
        np.put_along_axis(ranks[span], scores.argsort(axis=1), np.arange(count), 1)
    return ranks


def gap_ratio(gram: Array) -> float:
    """Return the median distance from a row to its nearest other, over the RMS distance."""
    squares = np.sort(np.add.outer(np.diag(gram), np.diag(gram)) - 2 * gram).clip(0)[:, 1:]
    return float(np.sqrt(np.median(squares[:, 0]) / squares.mean())) if squares.any() else 0.0


def shown_ranks(ranks: Array, coordinates: Array, n_neighbors: int) -> Array:
    """Return the `neighbor_ranks` of each row's nearest neighbours in `coordinates`."""
    return np.take_along_axis(ranks, neighborhoods(coordinates, n_neighbors).positions[:, 1:], 1)


def rank_scores(ranks: Array) -> Array:
    """Return each row's trustworthiness (Venna and Kaski), from its shown neighbours' ranks."""
    n_rows, n_neighbors = ranks.shape
    excess = np.maximum(ranks.astype(np.int64) - n_neighbors, 0).sum(axis=1)
    return np.asarray(1 - excess / (n_neighbors * max(2 * n_rows - 3 * n_neighbors - 1, 1) / 2))


def cross_ranks(truth: Array, shown: Array, n_neighbors: int) -> Array:
    """Return the ranks in `truth` of each row's nearest neighbours in `shown`."""
    positions = neighborhoods(shown, n_neighbors).positions[:, 1:]
    ranks = np.empty_like(positions)
    for span, scores in _distance_scores(truth):
        for column, score in enumerate(np.take_along_axis(scores, positions[span], 1).T):
            ranks[span, column] = np.count_nonzero(scores < score[:, None], axis=1)
    return ranks


def local_distortion(
    rows: Array, coordinates: Array, others: Array, their_coordinates: Array, n_neighbors: int
) -> Array:
    """Return the RMS of ``stretch - 1`` over each row's distances to its nearest `others`."""
    found = nearest(rows, others, n_neighbors + 1)
    found = without_self(found, 1e-6 * found.distances[:, -1:])
    positions, distances = found.positions, found.distances
    shown = np.linalg.norm(their_coordinates[positions] - coordinates[:, None], axis=2)
    stretches = np.divide(shown, distances, out=np.ones_like(shown), where=distances > 0)
    return np.asarray(np.sqrt(np.mean((stretches - 1) ** 2, axis=1)))


def affine_r2(truth: Array, coordinates: Array) -> Array:
    """Return the R² of each column of `truth` under the best affine map from `coordinates`."""
    truth = truth - truth.mean(axis=0, dtype=np.float64)
    inputs = coordinates - coordinates.mean(axis=0, dtype=np.float64)
    residuals = truth - inputs @ np.linalg.lstsq(inputs, truth)[0]
    return np.asarray(1 - (residuals**2).sum(axis=0) / (truth**2).sum(axis=0))
