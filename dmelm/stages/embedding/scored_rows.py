"""What the measures of a stored embedding need of a sample of rows, however wide or sparse."""

from dataclasses import replace
from typing import Any

import numpy as np

from dmelm.kernels.arrays import Array, dense, squared_norms, tiles
from dmelm.kernels.embedding.quality import VALIDATION_ROWS, gram_matrix
from dmelm.model.embedding import Manifold

USUAL_ROWS = 5000


def n_scored_rows(n_columns: int) -> int:
    """Return the size of the sample. Comparing all pairs of very wide rows takes long."""
    return USUAL_ROWS if n_columns <= 2 * VALIDATION_ROWS else VALIDATION_ROWS


def in_model_metric(manifold: Manifold, rows: Any) -> Array:
    """Return dense points that are as far apart as the rows, once the model has scaled those."""
    projection = manifold.embedder.projection
    if rows.shape[1] <= 2 * VALIDATION_ROWS:
        return replace(projection, axes=None, columns=None)(rows)
    values, vectors = np.linalg.eigh(gram_matrix(projection.uncentred(rows)))
    return np.asarray(vectors * np.sqrt(np.where(values > 1e-14 * values[-1], values, 0)))


def relative_inverse_error(manifold: Manifold, rows: Any, coordinates: Array) -> float:
    """Return the RMS distance of rows from their round trips, over their RMS radius."""
    uncorrected = replace(manifold, correction=None)
    points = manifold.inverse(coordinates + manifold.embedder.origin)
    mean, misses, scatter = rows.astype(np.float64).mean(axis=0), 0.0, 0.0
    for span in tiles(rows.shape[0], rows.shape[1], min_rows=16):
        tile = dense(rows[span])
        misses += squared_norms(uncorrected.restore(points[span]) - tile).sum()
        scatter += squared_norms(tile - mean).sum()
    return float(np.sqrt(misses / scatter))
