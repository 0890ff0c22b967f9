"""Weighting an ensemble's members by jackknife model averaging."""

from collections.abc import Sequence
from itertools import compress
from typing import Any, TypeVar

import numpy as np
from scipy.optimize import nnls

from dmelm.kernels.arrays import Array

# A member with less than this share of the largest weight is not worth storing and applying.
NEGLIGIBLE_WEIGHT = 1e-3
T = TypeVar("T")


def member_weights(residuals: Sequence[Array]) -> Array:
    """Return non-negative weights that sum to one and minimise ``w'Sw``.

    S holds the products of the members' out-of-sample residuals, all on the same rows.
    """
    stacked = np.stack([member.ravel() for member in residuals])
    products = stacked @ stacked.T
    count = len(products)
    # The jitter makes the minimum unique where members agree.
    products = products / (products.diagonal().mean() or 1.0) + 1e-9 * np.eye(count)
    # Any minimiser of w'Sw + (sum(w) - 1)^2 is a multiple of the constrained one.
    design = np.vstack([np.linalg.cholesky(products).T, np.ones(count)])
    weights: Array = nnls(design, np.r_[np.zeros(count), 1.0])[0]
    weights[weights < NEGLIGIBLE_WEIGHT * weights.max()] = 0
    return np.asarray(weights / weights.sum())


def weighted_members(
    members: Sequence[T], residuals: Sequence[Array]
) -> tuple[tuple[T, ...], tuple[float, ...]]:
    """Return the members that get any weight, and the weights of all."""
    weights = tuple(member_weights(residuals).tolist())
    return tuple(compress(members, weights)), weights


def weighted_mean(weights: Sequence[float], outputs: Any) -> Array:
    """Return the mean of the outputs of the members that `weighted_members` kept."""
    return np.tensordot([weight for weight in weights if weight], outputs, 1)
