"""The step of a projection that puts a table's columns on an equal footing."""

from dataclasses import dataclass

import numpy as np

from dmelm.kernels.arrays import Array

# In deviations. Nearer values hardly change, and farther ones grow as their logarithm.
SQUEEZE_FROM = 2.0


@dataclass(frozen=True)
class Balance:
    """``weights * squeeze((rows - centres) / spreads)``, for the features at `squeezed`.

    The squeeze is ``knee * asinh(z / knee)``. Other features are only centred and scaled.
    """

    centres: Array
    spreads: Array
    weights: Array
    squeezed: Array
    knee: float = SQUEEZE_FROM

    def __call__(self, rows: Array) -> Array:
        values = (rows - self.centres) / self.spreads
        values[:, self.squeezed] = self.knee * np.arcsinh(values[:, self.squeezed] / self.knee)
        return np.asarray(values * self.weights)

    def restore(self, balanced: Array) -> Array:
        """Return the rows, in their own units, that are balanced to these values."""
        values = balanced / self.weights
        values[:, self.squeezed] = self.knee * np.sinh(values[:, self.squeezed] / self.knee)
        return np.asarray(values * self.spreads + self.centres)
