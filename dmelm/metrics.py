"""Measures of an embedding's quality."""

from typing import Any

import numpy as np

from dmelm.kernels.arrays import Array
from dmelm.kernels.embedding import quality

__all__ = ["affine_r2"]


def affine_r2(truth: Any, embedding: Any) -> Array:
    """R² of each true coordinate under the best affine map from the embedding."""
    truth = np.asarray(truth)
    return quality.affine_r2(truth.reshape(len(truth), -1), np.asarray(embedding))
