"""Conformal prediction intervals, scaled by the size of held-out residuals near each row."""

from dataclasses import dataclass

import numpy as np

from dmelm.kernels.arrays import Array
from dmelm.kernels.prediction.curves import Curves, fit_curves, quantile_knots
from dmelm.kernels.prediction.widening import LaterWidening, UnseenWidening

# A few thousand residuals support only coarse curves, in few columns.
MAX_COLUMNS, N_KNOTS = 32, 12
# Folds for cross-fitting, so that no residual is divided by a size that it helped to fit.
N_FOLDS = 4
# With fewer residuals than this, every row gets the same width.
MIN_ROWS_TO_SCALE = 100


@dataclass(frozen=True)
class Intervals:
    """One output's half-widths: a local size of the residual, times a quantile of `ratios`.

    `log_size` takes the prediction, then the input's `columns`. `ratios` are the held-out
    residuals over their local sizes, sorted, and each covers the share of rows in `levels`.
    Rows of an `unseen` subject, and `later` rows, may get wider intervals.
    """

    columns: Array
    log_size: Curves
    ratios: Array
    levels: Array
    later: LaterWidening | None = None
    unseen: UnseenWidening | None = None

    def half_widths(self, rows: Array, predicted: Array, level: float) -> Array:
        """Return each row's half-width, which is infinite if the calibration set is too small."""
        place = np.searchsorted(self.levels, level - 1e-9)
        ratio = self.ratios[place] if place < len(self.ratios) else np.inf
        sizes = self.local_sizes(rows, predicted)
        half_widths: Array = ratio * sizes
        if self.later:
            half_widths = self.later.widened(rows, half_widths, sizes, level)
        return self.unseen.widened(rows, half_widths, level) if self.unseen else half_widths

    def local_sizes(self, rows: Array, predicted: Array) -> Array:
        """Return the usual size of a residual near each row."""
        return np.asarray(np.exp(self.log_size(np.c_[predicted, rows[:, self.columns]])[:, 0]))


def fit_intervals(rows: Array, predicted: Array, residuals: Array, weights: Array) -> Intervals:
    """Return the intervals of one output, from held-out rows in random order."""
    sizes = np.abs(residuals)
    # The offset keeps a residual that is near zero by luck from dominating the logarithms.
    logs = np.log(sizes + (0.005 * np.median(sizes) or sizes.mean() or 1.0))[:, None]
    columns = _most_correlated(rows, logs[:, 0])
    inputs = np.c_[predicted, rows[:, columns]]
    knots = quantile_knots(inputs, N_KNOTS)
    log_size, crossed = Curves(knots, np.zeros((*knots.shape, 1))), np.zeros_like(logs)
    if len(rows) >= MIN_ROWS_TO_SCALE:
        folds = np.arange(len(rows)) % N_FOLDS
        for is_scored in folds == np.arange(N_FOLDS)[:, None]:
            curves = fit_curves(knots, inputs, logs, weights * ~is_scored)
            crossed[is_scored] = curves(inputs[is_scored])
            log_size = Curves(knots, log_size.heights + curves.heights / N_FOLDS)
    ratios = sizes / np.exp(crossed[:, 0])
    order = np.argsort(ratios)
    # A new row counts as one more, which is the conformal correction for few rows.
    levels = np.cumsum(weights[order]) / (weights.sum() + weights.mean())
    return Intervals(columns, log_size, ratios[order], levels)


def _most_correlated(rows: Array, target: Array) -> Array:
    """Return the positions of the `MAX_COLUMNS` columns that correlate most with `target`."""
    if rows.shape[1] <= MAX_COLUMNS:
        return np.arange(rows.shape[1])
    ranges = np.ptp(rows.astype(np.float64), axis=0)
    centred = (rows - rows.mean(axis=0)) / np.where(ranges > 0, ranges, np.inf)
    strengths = np.abs(target @ centred) / np.maximum(np.linalg.norm(centred, axis=0), 1e-12)
    return np.sort(np.argsort(-strengths, kind="stable")[:MAX_COLUMNS])
