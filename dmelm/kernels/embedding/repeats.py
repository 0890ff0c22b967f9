"""Rows that the training data repeats, which are trusted however far they lie from the others."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from dmelm.kernels.arrays import Array, tiles
from dmelm.kernels.embedding.trust import TrustFunction
from dmelm.kernels.neighbors import nearest
from dmelm.kernels.projection import Projection
from dmelm.kernels.randomness import generator

# With this many copies in the sample, a row's nearest neighbours are all at no distance.
MIN_COPIES = 5


@dataclass(frozen=True)
class RepeatedRows:
    """Rows, known by their `signatures`: their products with a few random `directions`."""

    directions: Array
    signatures: Array
    tolerance: float

    def holds(self, rows: Any) -> Array:
        """Return whether each row is one of them."""
        found = nearest(rows @ self.directions, self.signatures, 1)
        return np.asarray(found.distances[:, 0] <= self.tolerance)


def repeated_rows(rows: Any, centred: Projection, radius: float) -> RepeatedRows:
    """Return the record of these rows. The data has this `radius` after `centred`."""
    directions = generator(0, "repeats").standard_normal((rows.shape[1], 4))
    return RepeatedRows(directions, centred.uncentred(rows) @ directions, 1e-6 * radius)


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

    def __call__(self, rows: Array) -> Array:
        trust = self.others(rows)
        for span in tiles(len(trust), rows.shape[1], min_rows=256):
            trust[span][self.repeated.holds(self.projection.uncentred(rows[span]))] = 1
        return trust
