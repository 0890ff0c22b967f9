"""Filling a row's gaps from its other values, by probabilistic principal components."""

import math
from dataclasses import dataclass

import numpy as np

from dmelm.kernels.arrays import Array, tiles
from dmelm.kernels.preprocessing.ranges import Ranges
from dmelm.kernels.projection import Projection, principal_axes

# Each row with gaps costs a solve of this size.
MAX_FACTORS = 16
# The outer products of all columns' loadings fit in 64 MB, so very wide rows get fewer factors.
MAX_OUTER_VALUES = 2**23
# Gaps start at their columns' means, which weakens the correlations until they are filled again.
ROUNDS = 4
# Columns that are exact mixes of others would otherwise make a row's solve singular.
MIN_NOISE = 1e-4


@dataclass(frozen=True)
class Imputer:
    """A gap filler that models standardised rows as ``loadings @ z`` plus variance `noise`.

    A gap gets its mean given the rest of the row, kept between `low` and `high`.
    """

    mean: Array
    scale: Array
    low: Array
    high: Array
    loadings: Array
    noise: float

    def of_columns(self, is_kept: Array) -> "Imputer":
        arrays = (self.mean, self.scale, self.low, self.high, self.loadings)
        mean, scale, low, high, loadings = (array[is_kept] for array in arrays)
        return Imputer(mean, scale, low, high, loadings, self.noise)

    def __call__(self, values: Array) -> Array:
        with_gaps = np.flatnonzero(np.isnan(values).any(axis=1))
        if not len(with_gaps):
            return values
        filled, (n_columns, rank) = values.copy(), self.loadings.shape
        outer = np.einsum("ij,ik->ijk", self.loadings, self.loadings).reshape(n_columns, -1)
        for span in tiles(len(with_gaps), n_columns + rank**2, min_rows=16):
            rows = values[with_gaps[span]]
            is_known = ~np.isnan(rows)
            known = np.where(is_known, (rows - self.mean) / self.scale, 0)
            precision = (is_known @ outer).reshape(len(rows), rank, rank)
            precision += self.noise * np.eye(rank)
            factors = np.linalg.solve(precision, (known @ self.loadings)[..., None])[..., 0]
            guesses = factors @ self.loadings.T * self.scale + self.mean
            filled[with_gaps[span]] = np.where(
                is_known, rows, np.clip(guesses, self.low, self.high)
            )
        return filled


def fit_imputer(sample: Array, ranges: Ranges) -> Imputer:
    """Return the imputer for columns with these `ranges`, which vary together as in the sample.

    Principal components alternate with filling. A column with no value is filled with 0.
    """
    sample = np.where(np.isfinite(sample), sample, np.nan)
    n_columns, is_gap = sample.shape[1], np.isnan(sample)
    varies = ranges.deviation > 1e-12 * np.abs(ranges.mean)
    low, high = (np.where(ranges.count, end, 0.0) for end in (ranges.low, ranges.high))
    scaling = (ranges.mean, np.where(varies, ranges.deviation, 1.0), low, high)
    rank = min(MAX_FACTORS, n_columns - 1, math.isqrt(MAX_OUTER_VALUES // max(n_columns, 1)))
    imputer = Imputer(*scaling, np.zeros((n_columns, 0)), 1.0)
    if rank < 1 or not len(sample):
        return imputer
    for _ in range(ROUNDS if is_gap.any() else 1):
        standard = (imputer(sample) - imputer.mean) / imputer.scale
        unchanged = Projection(np.zeros(n_columns), None, None)
        variances, axes = principal_axes(standard, unchanged, rank, seed=0)
        rest = np.einsum("ij,ij->", standard, standard) / len(standard) - variances.sum()
        noise = max(float(rest) / (n_columns - rank), MIN_NOISE)
        imputer = Imputer(*scaling, axes * np.sqrt(np.maximum(variances - noise, 0)), noise)
    return imputer
