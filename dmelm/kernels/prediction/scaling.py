"""Scaling the inputs inside a model, for heavy-tailed columns and for pixels alike."""

from dataclasses import dataclass, replace

import numpy as np

from dmelm.kernels.arrays import Array
from dmelm.kernels.prediction.bounds import Extent
from dmelm.kernels.prediction.rare_values import RareValues

# This many columns of similar range are taken to share a unit, as pixels do.
MIN_PIXEL_COLUMNS = 32
# A normal column has a kurtosis of 3. Above this, its tails are squeezed.
MAX_KURTOSIS = 5
# Enough rows to choose a squeeze, of which each column tries fifteen.
SCALING_ROWS = 4096


@dataclass(frozen=True)
class Scaling:
    """Standardises each column, after ``asinh((x - origin) / knee)`` on those in `tailed`.

    Any `rare` values are clipped first.
    """

    mean: Array
    deviation: Array
    tailed: Array
    origins: Array
    knees: Array
    tailed_mean: Array
    tailed_deviation: Array
    rare: RareValues | None = None

    def linear(self, rows: Array) -> Array:
        """Return the standardised rows, with their tails as they are."""
        if self.rare is not None:
            rows = self.rare.usual.clip(rows)
        standardised: Array = (rows - self.mean) / self.deviation
        return standardised

    def __call__(self, rows: Array) -> Array:
        scaled = self.linear(rows)
        if len(self.tailed):
            squeezed = np.arcsinh((scaled[:, self.tailed] - self.origins) / self.knees)
            scaled[:, self.tailed] = (squeezed - self.tailed_mean) / self.tailed_deviation
        return scaled

    def with_new_variation(self, sample: Array, extent: Extent) -> "Scaling":
        """Return the scaling that also sees those constant columns that vary in a later batch.

        All earlier rows lie at such a column's mean, so their features stay as they were.
        """
        reach = np.maximum(extent.high - self.mean, self.mean - extent.low)
        is_new = np.isinf(self.deviation) & (reach > 1e-12 * np.abs(self.mean))
        shares = (sample[:, is_new] - self.mean[is_new]) / reach[is_new]
        deviation = self.deviation.copy()
        deviation[is_new] = reach[is_new] * np.sqrt(
            (np.sum(shares**2, axis=0) + 1) / (len(sample) + 1)
        )
        return replace(self, deviation=deviation)


def fit_scaling(rows: Array, weights: Array, full_ranges: Array | None = None) -> Scaling:
    """Return the scaling of a sample. `full_ranges` are those of the columns in all rows."""
    mean, deviation = mean_and_deviation(rows, weights)
    varies = deviation > 1e-12 * np.abs(mean)
    ranges = rows.max(axis=0).astype(np.float64) - rows.min(axis=0)
    if rows.shape[1] >= MIN_PIXEL_COLUMNS and np.median(ranges) > ranges.max() / 2:
        # Many columns of one range share a unit. Scaled apart, the quiet ones would be all noise.
        # But a quiet pixel is mostly blank: a column that fills a small range has another unit.
        is_apart = varies & (ranges < ranges.max() / 4) & (deviation > ranges / 8)
        shared = ranges.max() * np.sqrt(np.mean((deviation / ranges.max()) ** 2))
        deviation = np.where(is_apart, deviation, shared)
        return Scaling(mean, deviation, np.empty(0, np.intp), *np.empty((4, 0)))
    if full_ranges is not None:
        # A column that varies only outside the sample is scaled as if one sampled row differed.
        is_missed = ~varies & (full_ranges > 1e-12 * np.abs(mean))
        deviation = np.where(is_missed, full_ranges / np.sqrt(len(rows)), deviation)
        varies |= is_missed
    # A column that never varied has taught nothing, so later values in it are ignored.
    deviation = np.where(varies, deviation, np.inf)
    scaled, weights = (rows[:SCALING_ROWS] - mean) / deviation, weights[:SCALING_ROWS]
    tailed = np.flatnonzero(np.average(np.square(scaled**2), 0, weights) > MAX_KURTOSIS)
    tailed = tailed[np.ptp(scaled[:, tailed], axis=0) > 0]
    origins, knees = _squeezes(scaled[:, tailed], weights)
    squeezed = np.arcsinh((scaled[:, tailed] - origins) / knees)
    return Scaling(mean, deviation, tailed, origins, knees, *mean_and_deviation(squeezed, weights))


def mean_and_deviation(columns: Array, weights: Array) -> tuple[Array, Array]:
    """Return each column's weighted mean and standard deviation, in any units."""
    shares = weights / weights.sum()
    mean = shares @ columns
    # In units of a power of two, which rounds nothing, no square overflows or vanishes.
    centred = columns - mean
    units = np.ldexp(1.0, np.frexp(np.maximum(centred.max(axis=0), -centred.min(axis=0)))[1] - 1)
    centred /= units
    return mean, units * np.sqrt(shares @ np.square(centred, out=centred))


def _squeezes(columns: Array, weights: Array) -> tuple[Array, Array]:
    """Return, for each column, the origin and knee that leave it most nearly normal."""
    if columns.shape[1] == 0:
        return np.empty(0), np.empty(0)
    # An origin at the middle squeezes both tails; one at an end acts as a logarithm.
    places = np.quantile(columns, [0.5, 0.01, 0.99], 0, weights=weights, method="inverted_cdf")
    trials = [(origin, knee) for knee in (3.0, 1.0, 0.3, 0.1, 0.03) for origin in places]
    misfits = []
    for origin, knee in trials:
        squeezed = np.arcsinh((columns - origin) / knee)
        mean, deviation = mean_and_deviation(squeezed, weights)
        scores = (squeezed - mean) / deviation
        squares = scores**2
        skew, kurtosis = (np.average(squares * power, 0, weights) for power in (scores, squares))
        misfits.append(skew**2 + np.maximum(kurtosis - 3, 0) ** 2 / 4)
    # The mildest squeeze that is nearly as good as the best.
    best = np.argmax(misfits <= 1.05 * np.min(misfits, axis=0) + 0.1, axis=0)
    origins = np.array([trials[trial][0][column] for column, trial in enumerate(best)])
    return origins, np.array([trials[trial][1] for trial in best])
