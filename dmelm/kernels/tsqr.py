"""Least squares with no ridge, by a tall-skinny QR: a Gram matrix would square the condition."""

from dataclasses import dataclass

import numpy as np

from dmelm.kernels.arrays import Array, spans
from dmelm.kernels.layers import FeatureMap, hidden
from dmelm.kernels.moments import TILE_ROWS
from dmelm.kernels.readout import Readout


@dataclass(frozen=True)
class TSQR:
    """The R factor of ``[1, H, Y]``. Like moments, those of different rows add."""

    n_hidden: int
    factor: Array

    def __add__(self, other: "TSQR") -> "TSQR":
        stacked = np.vstack([self.factor, other.factor])
        return TSQR(self.n_hidden, np.asarray(np.linalg.qr(stacked, mode="r")))

    def with_zero_targets(self, places: Array) -> "TSQR":
        """Return a copy with all-zero targets inserted before those at `places`."""
        return TSQR(self.n_hidden, np.insert(self.factor, 1 + self.n_hidden + places, 0, axis=1))

    def readout(self, center: bool) -> Readout:
        """Return the readout ``pinv(H) @ Y``, of the centred rows if `center` is set."""
        # The first row of R holds the means, and the others are the R of the centred rows.
        features, targets = np.hsplit(self.factor[int(center) :, 1:], [self.n_hidden])
        coefficients = np.linalg.pinv(features) @ targets
        means = self.factor[0, 1:] / self.factor[0, 0] if center else 0 * self.factor[0, 1:]
        return Readout(coefficients, means[self.n_hidden :] - means[: self.n_hidden] @ coefficients)


def tsqr(
    features: FeatureMap, rows: Array, targets: Array, weights: Array, dtype: str = "float64"
) -> TSQR:
    """Return the R factor of the weighted rows, from one tile of features at a time."""
    total = TSQR(features.width, np.empty((0, 1 + features.width + targets.shape[1])))
    for span in spans(len(rows), TILE_ROWS):
        roots = np.sqrt(weights[span])[:, None]
        tile = np.hstack([np.ones_like(roots), hidden(features, rows[span], dtype), targets[span]])
        total += TSQR(features.width, roots * tile)
    return total
