"""The range, mean and deviation of columns with gaps, in a form that blocks can add up."""

from dataclasses import dataclass

import numpy as np

from dmelm.kernels.arrays import Array


@dataclass(frozen=True)
class Ranges:
    """For each column, how many values are NaN, and the count and statistics of finite ones.

    A column with no finite value has a mean of 0, and `low` above `high`.
    """

    n_gaps: Array
    count: Array
    low: Array
    high: Array
    mean: Array
    deviation: Array

    @classmethod
    def of(cls, values: Array) -> "Ranges":
        """Return those of a matrix of float64, with one sample a row."""
        is_finite = np.isfinite(values)
        count = is_finite.sum(axis=0)
        low = values.min(axis=0, initial=np.inf, where=is_finite)
        high = values.max(axis=0, initial=-np.inf, where=is_finite)
        # In units of a power of two near each column's size, squares neither overflow nor vanish.
        units = np.ldexp(0.5, np.frexp(np.where(count, np.maximum(-low, high), 1))[1])
        scaled = np.where(is_finite, values, 0) / units
        mean = scaled.sum(axis=0) / count.clip(1)
        scaled = (scaled - mean) * is_finite
        deviation = np.sqrt(np.einsum("ij,ij->j", scaled, scaled) / count.clip(1))
        return cls(np.isnan(values).sum(axis=0), count, low, high, units * mean, units * deviation)

    def __add__(self, other: "Ranges") -> "Ranges":
        count = self.count + other.count
        first, second = self.count / count.clip(1), other.count / count.clip(1)
        within = np.hypot(np.sqrt(first) * self.deviation, np.sqrt(second) * other.deviation)
        shift = other.mean - self.mean
        return Ranges(
            self.n_gaps + other.n_gaps,
            count,
            np.minimum(self.low, other.low),
            np.maximum(self.high, other.high),
            self.mean + second * shift,
            np.hypot(within, np.sqrt(first * second) * shift),
        )

    def __getitem__(self, columns: slice | Array) -> "Ranges":
        return Ranges(*(array[columns] for array in vars(self).values()))


def side_by_side(parts: list[Ranges]) -> Ranges:
    """Return the ranges of all the parts' columns, in order."""
    arrays = (vars(part).values() for part in [Ranges.of(np.empty((0, 0))), *parts])
    return Ranges(*map(np.concatenate, zip(*arrays, strict=True)))
