"""Rows that the training data repeats, which are trusted however far they lie from the others."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dmelm.kernels.arrays import Array
from dmelm.kernels.embedding.trust import TrustFunction
from dmelm.kernels.neighbors import nearest
from dmelm.kernels.projection import Projection
from dmelm.kernels.randomness import generator

# With this many copies in the sample, a row's nearest neighbours are all at no distance.
MIN_COPIES = 5


@dataclass(frozen=True)
class RepeatedRows:
    """Rows, known by their `signatures`.

    A signature is the product of a few random `directions` with a row's projected point and the
    length that it lost.
    """

    directions: Array
    signatures: Array
    tolerance: float

    def holds(self, points: Array, squared_residuals: Array) -> Array:
        """Return whether each projected row is one of them."""
        found = nearest(_signatures(points, squared_residuals, self.directions), self.signatures, 1)
        return np.asarray(found.distances[:, 0] <= self.tolerance)


def repeated_rows(points: Array, squared_residuals: Array, radius: float) -> RepeatedRows:
    """Return the record of these projected rows, among points of this `radius`."""
    directions = generator(0, "repeats").standard_normal((points.shape[1] + 1, 4))
    signatures = _signatures(points, squared_residuals, directions)
    return RepeatedRows(directions, signatures, 1e-6 * radius)


def _signatures(points: Array, squared_residuals: Array, directions: Array) -> Array:
    lost = np.sqrt(np.minimum(squared_residuals, 1e300))
    return np.asarray(np.column_stack([points, lost]) @ directions)


@dataclass(frozen=True)
class TrustWithRepeats:
    """A trust of 1 for the `repeated` rows, and that of `others` for any other row.

    Landmarks are distinct rows, so among them a repeated row looks as lonely as a single one.
    """

    others: TrustFunction
    repeated: RepeatedRows

    @property
    def projection(self) -> Projection:
        return self.others.projection

    def __call__(self, rows: Any) -> Array:
        return self.of_points(*self.projection.split(rows))

    def of_points(self, points: Array, squared_residuals: Array) -> Array:
        trust = self.others.of_points(points, squared_residuals)
        return np.where(self.repeated.holds(points, squared_residuals), 1.0, trust)

    def with_projection(self, projection: Projection) -> "TrustWithRepeats":
        return replace(self, others=self.others.with_projection(projection))
