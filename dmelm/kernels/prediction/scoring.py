"""Prediction errors that add up over blocks."""

import numpy as np

from dmelm.errors import InputError
from dmelm.kernels.arrays import Array
from dmelm.kernels.moments import Moments


def scores_of(errors: Moments, has_labels: bool, units: Array | float = 1.0) -> dict[str, float]:
    """Return the accuracy, or RMSE, MAE and R². Outputs are averaged as in scikit-learn.

    `units` are those in which each output's errors were measured.
    """
    if has_labels:
        return {"accuracy": float(errors.mean[0])}
    bias, size, _ = np.split(errors.mean, 3)
    scatter, _, variance = np.split(errors.cross.diagonal() / errors.weight, 3)
    squared = scatter + bias**2
    unexplained = np.where(variance > 0, squared / np.where(variance > 0, variance, 1), squared > 0)
    return {
        "rmse": float((units * np.sqrt(squared)).mean()),
        "mae": float((units * size).mean()),
        "r2": float(1 - unexplained.mean()),
    }


def measure_errors(truth: Array, predicted: Array, weights: Array, has_labels: bool) -> Moments:
    """Return the moments of residuals, their sizes and the truth; for labels, of being right."""
    if has_labels:
        truth_is_number, predicted_is_number = (a.dtype.kind in "biuf" for a in (truth, predicted))
        if "O" not in (truth.dtype, predicted.dtype) and truth_is_number != predicted_is_number:
            raise InputError(
                f"the target holds {truth.dtype}, but the model's labels are {predicted.dtype}"
            )
        columns = (truth == predicted).all(axis=1, keepdims=True).astype(np.float64)
    else:
        columns = np.hstack([truth - predicted, np.abs(truth - predicted), truth])
    weight = float(weights.sum())
    mean = weights @ columns / (weight or 1.0)
    return Moments(0, weight, mean, (columns - mean).T * weights @ (columns - mean))
