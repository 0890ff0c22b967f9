"""The step of a projection that puts a table's columns on an equal footing."""

from dataclasses import dataclass

import numpy as np

from dmelm.kernels.arrays import Array


@dataclass(frozen=True)
class Balance:
    """``weights * (rows - centres) / spreads``, with the features at `squeezed` squeezed too.

    The squeeze comes before the weights, and is ``knee * asinh(z / knee)``: values well within the
    `knee` hardly change, and those beyond it grow as their logarithm.
    """

    centres: Array
    spreads: Array
    weights: Array
    squeezed: Array
    knee: float = 1.0

    def __call__(self, rows: Array) -> Array:
        values = (rows - self.centres) / self.spreads
        values[:, self.squeezed] = self.knee * np.arcsinh(values[:, self.squeezed] / self.knee)
        return np.asarray(values * self.weights)

    def restore(self, balanced: Array) -> Array:
        """Return the rows, in their own units, that are balanced to these values."""
        values = balanced / self.weights
        values[:, self.squeezed] = self.knee * np.sinh(values[:, self.squeezed] / self.knee)
        return np.asarray(values * self.spreads + self.centres)
