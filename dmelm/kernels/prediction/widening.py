"""Wider intervals for rows that are unlike the held-out ones: later, or of an unseen subject."""

from dataclasses import dataclass

import numpy as np

from dmelm.kernels.arrays import Array


@dataclass(frozen=True)
class ErrorQuantiles:
    """Sorted error `sizes`, each of which covers the share of rows in `levels`."""

    sizes: Array
    levels: Array

    @classmethod
    def of(cls, sizes: Array, weights: Array, n_independent: int) -> "ErrorQuantiles":
        """`n_independent` counts the subjects or the times, since rows that share one err alike."""
        order = np.argsort(sizes)
        # A new subject or time counts as one more, which is the conformal correction.
        total = weights.sum() * (1 + 1 / n_independent)
        return cls(sizes[order], np.cumsum(weights[order]) / total)

    def at(self, level: float) -> float:
        """Return the size that covers `level`, or the greatest if none is known to."""
        place = int(np.searchsorted(self.levels, level))
        return float(self.sizes[min(place, len(self.sizes) - 1)])


@dataclass(frozen=True)
class LaterWidening:
    """For rows whose `feature`, a time, is after `last`. `errors` are multiples of a local size.

    They were measured up to `horizon` ahead. Beyond that the excess grows as a random walk does.
    """

    feature: int
    last: float
    horizon: float
    errors: ErrorQuantiles

    def widened(self, rows: Array, half_widths: Array, local_sizes: Array, level: float) -> Array:
        ahead = (rows[:, self.feature] - self.last) / self.horizon
        excess = np.maximum(self.errors.at(level) * local_sizes - half_widths, 0)
        return np.asarray(half_widths + (ahead > 0) * excess * np.sqrt(np.maximum(ahead, 1)))


@dataclass(frozen=True)
class UnseenWidening:
    """For rows whose subject, the sum of their `features` times `factors`, is not among `known`.

    The errors on a subject's own rows say nothing of a new one's, so all get the same width.
    """

    features: Array
    factors: Array
    known: Array
    errors: ErrorQuantiles

    def widened(self, rows: Array, half_widths: Array, level: float) -> Array:
        is_known = np.isin(comparable(rows[:, self.features] @ self.factors), self.known)
        return np.where(is_known, half_widths, np.maximum(half_widths, self.errors.at(level)))


def comparable(subjects: Array) -> Array:
    """Return subjects' numbers so that they stay equal after a file has held them as float32."""
    fractions, exponents = np.frexp(subjects)
    rounded = np.ldexp(fractions.astype(np.float32).astype(np.float64), exponents)
    return np.where(subjects == np.round(subjects), subjects, rounded)
