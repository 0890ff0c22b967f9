"""Prediction errors that add up over blocks."""

from dataclasses import dataclass

import numpy as np

from dmelm.errors import InputError
from dmelm.kernels.arrays import Array
from dmelm.kernels.moments import Moments


@dataclass(frozen=True)
class Errors:
    """Moments of each row's residuals, their sizes and its true values; or of being right."""

    moments: Moments

    def __add__(self, other: "Errors") -> "Errors":
        return Errors(self.moments + other.moments)

    def scores(self, has_labels: bool) -> dict[str, float]:
        """Several outputs are averaged as in scikit-learn: a row of labels must be wholly right."""
        if has_labels:
            return {"accuracy": float(self.moments.mean[0])}
        bias, size, _ = np.split(self.moments.mean, 3)
        scatter, _, variance = np.split(self.moments.cross.diagonal() / self.moments.weight, 3)
        squared = scatter + bias**2
        unexplained = np.where(
            variance > 0, squared / np.where(variance > 0, variance, 1), squared > 0
        )
        return {
            "rmse": float(np.sqrt(squared).mean()),
            "mae": float(size.mean()),
            "r2": float(1 - unexplained.mean()),
        }


def measure_errors(truth: Array, predicted: Array, weights: Array, has_labels: bool) -> Errors:
    if has_labels:
        if "O" not in (truth.dtype, predicted.dtype) and _is_number(truth) != _is_number(predicted):
            raise InputError(
                f"the target holds {truth.dtype}, but the model's labels are {predicted.dtype}"
            )
        columns = (truth == predicted).all(axis=1, keepdims=True).astype(np.float64)
    else:
        columns = np.hstack([truth - predicted, np.abs(truth - predicted), truth])
    weight = float(weights.sum())
    mean = weights @ columns / (weight or 1.0)
    return Errors(Moments(0, weight, mean, (columns - mean).T * weights @ (columns - mean)))


def _is_number(labels: Array) -> bool:
    return labels.dtype.kind in "biuf"
