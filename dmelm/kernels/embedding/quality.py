"""Measures of how well coordinates keep the structure of a few thousand rows."""

import numpy as np

from dmelm.kernels.arrays import Array, squared_norms, tiles
from dmelm.kernels.embedding.neighbors import neighborhoods

JUDGED_ROWS = 2000


def judged_neighbors(n_rows: int) -> int:
    """Ten neighbours, or fewer where ten would span much of the data."""
    return int(np.clip(n_rows // 50, 1, 10))


def neighbor_ranks(rows: Array) -> Array:
    """Entry (i, j) is the place of row j among the neighbours of row i; the nearest has 1."""
    centred = rows - rows.mean(axis=0, dtype=np.float64)
    half_norms = squared_norms(centred) / 2
    ranks = np.empty((len(rows), len(rows)), np.min_scalar_type(len(rows)))
    for span in tiles(len(rows), len(rows)):
        scores = half_norms - centred[span] @ centred.T
        np.fill_diagonal(scores[:, span], -np.inf)
        np.put_along_axis(ranks[span], scores.argsort(axis=1), np.arange(len(rows)), 1)
    return ranks


def trustworthiness(ranks: Array, coordinates: Array, n_neighbors: int) -> float:
    """Venna and Kaski's measure: 1 when neighbours in `coordinates` are neighbours by `ranks`."""
    n_rows = len(ranks)
    shown = neighborhoods(coordinates, n_neighbors).positions[:, 1:]
    excess = np.maximum(np.take_along_axis(ranks, shown, 1).astype(np.int64) - n_neighbors, 0)
    worst = n_neighbors * max(2 * n_rows - 3 * n_neighbors - 1, 1) / 2
    return float(1 - excess.sum(axis=1).mean() / worst)


def affine_r2(truth: Array, coordinates: Array) -> Array:
    """R² of each column of `truth` under the best affine map from `coordinates`."""
    truth = truth - truth.mean(axis=0, dtype=np.float64)
    inputs = coordinates - coordinates.mean(axis=0, dtype=np.float64)
    residuals = truth - inputs @ np.linalg.lstsq(inputs, truth)[0]
    return np.asarray(1 - (residuals**2).sum(axis=0) / (truth**2).sum(axis=0))
