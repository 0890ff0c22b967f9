"""The principal components of wide rows, where they tell what a linear score cannot.

They let a network use the shape of a sparse image, or the interaction of two columns of numbers.
Those of word counts usually add only noise, and are then left out.
"""

import numpy as np
from scipy import sparse

from dmelm.kernels.arrays import Array, squared_norms
from dmelm.kernels.prediction.wide_layer import Components, UsedColumns

# Axes are found among the columns that vary most, and judged, on a sample of the rows.
AXIS_COLUMNS, AXIS_ROWS, JUDGED_ROWS = 1024, 4096, 768
# A component with less of the variance than this is a single rare word.
MIN_VARIANCE_SHARE = 0.002
COUNTS_TRIED = (2, 4, 8, 16, 32, 64)
# Components must explain this share of what the scores leave, and more than few rows give by luck.
MIN_GAIN, LUCKY_ROWS = 0.02, 15
# The judging kernel's ridge, which suits a signal about as large as the noise.
RIDGE = 0.5
NO_COMPONENTS = Components(np.empty(0, np.intp), np.empty((0, 0)))


def useful_components(
    rows: sparse.csr_array, columns: UsedColumns, scales: Array, residuals: Array, folds: Array
) -> Components:
    """Return as many leading components as help to predict the `residuals` of the scores."""
    found = _principal_components(rows[:: -(-rows.shape[0] // AXIS_ROWS)], columns, scales)
    judged = slice(None, None, -(-rows.shape[0] // JUDGED_ROWS))
    points = rows[judged][:, found.places] @ found.axes
    left = residuals[judged] - residuals[judged].mean(axis=0)
    best, least = 0, float(np.sum(left**2))
    for count in sorted({min(count, points.shape[1]) for count in COUNTS_TRIED} - {0}):
        error = _held_out_error(points[:, :count], left, folds[judged])
        if error < (1 - max(MIN_GAIN, LUCKY_ROWS / len(points))) * least:
            best, least = count, error
    return Components(found.places, found.axes[:, :best]) if best else NO_COMPONENTS


def _principal_components(
    rows: sparse.csr_array, columns: UsedColumns, scales: Array
) -> Components:
    variances = columns.variances / scales**2
    widest = np.sort(np.argsort(-variances, kind="stable")[:AXIS_COLUMNS])
    scaled = (rows[:, columns.places[widest]].toarray() - columns.means[widest]) / scales[widest]
    values, vectors = np.linalg.eigh(scaled.T @ scaled / len(scaled))
    count = min(np.sum(values > MIN_VARIANCE_SHARE * variances.sum()), COUNTS_TRIED[-1])
    if count == 0:
        return NO_COMPONENTS
    axes = vectors[:, ::-1][:, :count]
    signs = np.sign(axes[np.abs(axes).argmax(axis=0), np.arange(count)])
    return Components(columns.places[widest], axes * signs / scales[widest, None])


def _held_out_error(points: Array, targets: Array, folds: Array) -> float:
    """Return the squared error of a Gaussian kernel ridge whose length is the points' radius."""
    points = points - points.mean(axis=0)
    norms = squared_norms(points)
    squares = np.maximum(norms[:, None] + norms - 2 * points @ points.T, 0)
    kernel = np.exp(-squares / (norms.mean() or 1.0))
    inverse = np.linalg.inv(kernel + RIDGE * np.eye(len(points)))
    duals, error = inverse @ targets, 0.0
    for fold in np.unique(folds):
        rows = folds == fold
        # These are the fold's residuals under the fit to all other rows.
        error += float(np.sum(np.linalg.solve(inverse[np.ix_(rows, rows)], duals[rows]) ** 2))
    return error
