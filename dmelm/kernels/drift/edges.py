"""Round numbers that cut a column's values into shares, and that are no row's own value."""

import numpy as np

from dmelm.kernels.arrays import Array

# Quantiles of the values that differ from the median, so that a column of mostly zeros is
# described by its other values too.
LEVELS = np.array([0.05, 0.2, 0.35, 0.65, 0.8, 0.95])
# Two more edges enclose the median, and two fences lie far outside all usual values.
N_EDGES = len(LEVELS) + 4
# A fence is this many times the width of the central 90% beyond it.
FENCE_WIDTHS = 3
# An edge with fewer rows on one side would tell of those rows.
MIN_SIDE_ROWS = 5


def find_edges(values: Array) -> Array:
    """Return (n_columns, N_EDGES) edges for values with NaN as a gap. An unused one is infinite.

    The first edge is the lower fence. An edge lies between two distinct values, so that rounding
    to float32 or to text moves no run of equal values across it.
    """
    ordered = np.sort(np.where(np.isfinite(values), values, np.nan).astype(np.float64), axis=0)
    n_filled = (~np.isnan(ordered)).sum(axis=0)
    edges = np.full((N_EDGES, values.shape[1]), np.inf)
    is_long = n_filled >= 2 * MIN_SIDE_ROWS
    if is_long.any():
        # Values near the limits of float64 give edges that are not finite, and so are unused.
        with np.errstate(all="ignore"):
            edges[:, is_long] = _edges(ordered[:, is_long], n_filled[is_long])
    return np.ascontiguousarray(np.where(np.isfinite(edges), edges, np.inf).T)


def count_below(values: Array, edges: Array) -> Array:
    """Return how many of each column's values are below each of its edges, in the same shape."""
    return np.column_stack([np.count_nonzero(values < edge, axis=0) for edge in edges.T])


def _edges(ordered: Array, n_filled: Array) -> Array:
    def at(places: Array) -> Array:
        return np.take_along_axis(ordered, np.clip(np.atleast_2d(places), 0, n_filled - 1), 0)

    median = at(n_filled // 2)
    n_under, n_tied = (ordered < median).sum(axis=0), (ordered == median).sum(axis=0)
    places = (LEVELS[:, None] * (n_filled - n_tied)).astype(np.intp)
    places += np.where(places >= n_under, n_tied, 0)
    quantiles = at(np.clip(places, MIN_SIDE_ROWS - 1, n_filled - MIN_SIDE_ROWS))

    # A cut is the number of rows below an edge. It goes on the median's side of a run of ties.
    cuts = [n_under, n_under + n_tied]
    for quantile in quantiles:
        is_under = np.where(quantile < median, ordered <= quantile, ordered < quantile)
        cuts.append(is_under.sum(axis=0))
    n_below = np.array(cuts)
    lower, upper = at(n_below - 1), at(n_below)
    inner = _rounded(lower / 2 + upper / 2, (upper - lower) / 2)
    inner[np.minimum(n_below, n_filled - n_below) < MIN_SIDE_ROWS] = np.inf

    low, high = np.minimum(quantiles[:1], median), np.maximum(quantiles[-1:], median)
    # A constant column has no width, so its fences are a few percent of its value away.
    width = np.where(high > low, high - low, np.where(median != 0, np.abs(median) / 100, 1e-9))
    fences = [
        _rounded(low - FENCE_WIDTHS * width, width),
        _rounded(high + FENCE_WIDTHS * width, width),
    ]
    return np.vstack([fences[0], inner, fences[1]])


def _rounded(values: Array, precision: Array) -> Array:
    """Return the values rounded to the greatest power of ten that is within `precision`."""
    step = 10.0 ** np.floor(np.log10(precision))
    return np.asarray(np.round(values / step) * step)
