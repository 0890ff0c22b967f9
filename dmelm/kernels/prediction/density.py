"""How near a row lies to the training rows, as a rank among them."""

from dataclasses import dataclass

import numpy as np

from dmelm.kernels.arrays import Array, tiles
from dmelm.kernels.neighbors import nearest
from dmelm.kernels.prediction.scaling import Scaling
from dmelm.kernels.regions import k_means

# Few centres keep a prediction's trust about as cheap as the prediction.
MAX_CENTRES, ROWS_PER_CENTRE = 128, 16


@dataclass(frozen=True)
class Density:
    """k-means `centres` of the scaled rows, and `quantiles` of other rows' distances to them."""

    centres: Array
    quantiles: Array

    def ranks(self, rows: Array, scaling: Scaling) -> Array:
        """Return the share of training rows that lie farther from a centre than each row."""
        distances = np.empty(len(rows))
        for span in tiles(len(rows), rows.shape[1], min_rows=1024):
            distances[span] = nearest(scaling(rows[span]), self.centres, 1).distances[:, 0]
        levels = np.linspace(1, 0, len(self.quantiles))
        # Where many rows tie, as with few labels, the allowance gives each the best of their ranks.
        return np.asarray(np.interp(distances - 1e-6, self.quantiles, levels))


def fit_density(rows: Array, scaling: Scaling) -> Density:
    """Return the density of rows in random order: half place the centres, and half rank."""
    points = scaling(rows[: 2 * MAX_CENTRES * ROWS_PER_CENTRE])
    placing = points[::2]
    ranking = points[1::2] if len(points) > 1 else points
    centres = k_means(placing, placing[: len(placing) // ROWS_PER_CENTRE + 1], n_rounds=3)
    return Density(
        centres, np.quantile(nearest(ranking, centres, 1).distances, np.linspace(0, 1, 101))
    )
