"""Trust among clusters: how near a row lies to the landmarks, ranked among the training rows."""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from dmelm.kernels.arrays import Array
from dmelm.kernels.embedding.landmarks import MAX_RESERVED_ROWS, Landmarks, n_reserved
from dmelm.kernels.embedding.preparation import Prepared
from dmelm.kernels.embedding.trust import LEVELS, share_above
from dmelm.kernels.neighbors import Neighbors, without_self
from dmelm.kernels.projection import Projection
from dmelm.kernels.regions import RegionIndex
from dmelm.kernels.threads import ONE_THREAD, Threads

# The distance to one landmark is noisy, and that to many is large for any row of a small group.
N_NEAREST = 3
# What a row loses in projection is not compared with what its neighbours lost, so in full it would
# overstate the distance, most of all for known rows of a kind that the axes describe badly.
RESIDUAL_WEIGHT = 1 / 3
# The usual distance is averaged along the links to this many neighbours, this many times. So a
# separate group has a usual distance of its own, but the sparse rim of a group does not: that is
# where foreign rows land, and they would look usual there.
N_LINKS, SMOOTHING_ROUNDS = 5, 100


@dataclass(frozen=True)
class DensityTrust:
    """A row's log distance to its `n_nearest` landmarks, standardised and ranked among `quantiles`.

    Attributes
    ----------
    means, spreads
        The usual log distance around each landmark, and its deviation. A row takes the medians
        over its `n_neighbors` nearest.
    tolerance
        A landmark within this distance is the row itself, and does not count.
    residual_weight
        The weight of the squared length that a row loses in projection.
    """

    projection: Projection
    index: RegionIndex
    means: Array
    spreads: Array
    quantiles: Array
    n_neighbors: int
    tolerance: float
    n_nearest: int
    residual_weight: float

    def __call__(self, rows: Array) -> Array:
        return self.of_points(*self.projection.split(rows))

    def of_points(self, points: Array, squared_residuals: Array) -> Array:
        return share_above(self.factors(points, squared_residuals), self.quantiles)

    def with_projection(self, projection: Projection) -> "DensityTrust":
        return replace(self, projection=projection)

    def factors(self, points: Array, squared_residuals: Array) -> Array:
        """Return by how many deviations each point lies farther out than is usual."""
        found = without_self(self.index.query(points, self.n_neighbors + 1), self.tolerance)
        logs = _log_distances(
            found.distances[:, : self.n_nearest], self.residual_weight * squared_residuals
        )
        means = np.median(self.means[found.positions], axis=1)
        return np.asarray((logs - means) / np.median(self.spreads[found.positions], axis=1))


def fit_density_trust(
    prepared: Prepared, landmarks: Landmarks, found: Neighbors, threads: Threads = ONE_THREAD
) -> DensityTrust:
    """Return the trust for landmarks whose neighbours, each itself first, are `found`."""
    assert landmarks.index is not None
    count = min(N_NEAREST, found.positions.shape[1] - 1)
    squared_residuals = landmarks.squared_residuals
    if squared_residuals is None:
        squared_residuals = np.full(len(landmarks.points), prepared.squared_residuals.mean())
    logs = _log_distances(found.distances[:, 1 : count + 1], RESIDUAL_WEIGHT * squared_residuals)
    means, variances = _smoothed_moments(logs, found.positions[:, : N_LINKS + 1], threads)
    trust = DensityTrust(
        prepared.projection,
        landmarks.index,
        means,
        # The floor keeps a group of evenly spaced rows from doubting every other row.
        spreads=np.sqrt(variances + 0.1 * np.median(variances)) + 1e-6,
        quantiles=LEVELS,
        n_neighbors=count,
        tolerance=4 * prepared.projector.step * math.sqrt(landmarks.points.shape[1]),
        n_nearest=count,
        residual_weight=RESIDUAL_WEIGHT,
    )
    # Any row can be measured against the other rows, but only a reserved one against means.
    n_rows = MAX_RESERVED_ROWS if landmarks.are_rows else n_reserved(len(prepared.points))
    factors = trust.factors(prepared.points[-n_rows:], prepared.squared_residuals[-n_rows:])
    return replace(trust, quantiles=np.quantile(factors, LEVELS))


def _log_distances(distances: Array, more_squares: Array) -> Array:
    return np.asarray(np.log(np.mean(distances**2, axis=1) + more_squares + 1e-300) / 2)


def _smoothed_moments(values: Array, links: Array, threads: Threads) -> tuple[Array, Array]:
    """Return the mean and variance of `values` where a random walk from each landmark ends."""
    starts = np.arange(len(links) + 1, dtype=np.int32) * links.shape[1]
    entries = (np.ones(links.size, np.float32), links.ravel(), starts)
    graph = sparse.csr_array(entries, (len(links), len(links)))
    graph = graph + graph.T
    walk = sparse.diags_array(1 / graph.sum(axis=1)) @ graph
    centre = np.median(values)

    def smoothed(power: int) -> Array:
        moment = ((values - centre) ** power).astype(np.float32)
        for _ in range(SMOOTHING_ROUNDS):
            moment = walk @ moment
        return np.asarray(moment, np.float64)

    means, squares = threads.map(smoothed, (1, 2))
    return means + centre, np.maximum(squares - means**2, 0)
