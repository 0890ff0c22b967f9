"""How much each column moves a predictor's scores."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy.sparse.csgraph import connected_components

from dmelm.kernels.arrays import Array
from dmelm.kernels.prediction.stack import Stack
from dmelm.kernels.randomness import generator
from dmelm.kernels.readout import Readout

# Permuting costs a prediction for each column, so wider rows use gradients.
MAX_PERMUTED_COLUMNS = 256
# The rows to predict, over all columns, and the most and fewest for one column.
PERMUTED_ROWS, MOST_ROWS, FEWEST_ROWS = 8192, 512, 64
# Columns that correlate this well are near-copies. Moving one alone makes rows that no data has,
# on which two large effects of opposite sign no longer cancel.
MIN_COPY_CORRELATION = 0.95


def importances(
    scores: Callable[[Array], Array],
    stack: Stack,
    readout: Readout,
    rows: Array,
    ramp_variances: Array | None,
) -> Array:
    """Return each column's share of the mean squared change in `scores` when it is permuted.

    This is Sobol's total effect. Very wide rows get its first-order value, from the gradients of
    the network. The rows are in random order. So few of them cannot show rare values, whose
    effect comes from `ramp_variances` instead.

    Near-copies share the effect that they have when they are permuted together.
    """
    added = np.zeros(rows.shape[1])
    if (rare := stack.scaling.rare) and ramp_variances is not None:
        rows = rare.usual.clip(rows)
        added = np.maximum(np.bincount(rare.columns, ramp_variances, len(added)), 0)
    if rows.shape[1] <= MAX_PERMUTED_COLUMNS:
        count = np.clip(PERMUTED_ROWS // rows.shape[1], FEWEST_ROWS, MOST_ROWS)
        effects = _permuted(scores, rows[:count], list(range(rows.shape[1])))
    else:
        effects = _linearised(stack, readout, rows[:MOST_ROWS])
    largest = np.argsort(-effects, kind="stable")[:MAX_PERMUTED_COLUMNS]
    groups = [largest[group] for group in _copy_groups(rows[:MOST_ROWS, largest])]
    if groups:
        count = np.clip(PERMUTED_ROWS // len(groups), FEWEST_ROWS, MOST_ROWS)
        for group, joint in zip(groups, _permuted(scores, rows[:count], groups), strict=True):
            effects[group] *= joint / (effects[group].sum() or 1.0)
    effects = effects + added
    return np.asarray(effects / (effects.sum() or 1.0))


def are_near_copies(rows: Array) -> Array:
    """Return which pairs of columns correlate strongly, as a square matrix."""
    values = rows - rows.mean(axis=0, dtype=np.float64)
    # The first division keeps the squares of huge values finite.
    values /= np.maximum(np.abs(values).max(axis=0), 1e-300)
    values /= np.maximum(np.linalg.norm(values, axis=0), 1e-300)
    return np.asarray(np.abs(values.T @ values) >= MIN_COPY_CORRELATION)


def _copy_groups(rows: Array) -> list[Array]:
    """Return the groups of two or more columns that strong correlations connect."""
    _, groups = connected_components(are_near_copies(rows), directed=False)
    return [np.flatnonzero(groups == group) for group in np.flatnonzero(np.bincount(groups) > 1)]


def _permuted(scores: Callable[[Array], Array], rows: Array, groups: Sequence[Any]) -> Array:
    """Return the effect of permuting each of `groups`, which is one column or several."""
    usual, effects = scores(rows), []
    for columns in groups:
        moved = rows.copy()
        moved[:, columns] = np.roll(rows[:, columns], 1, axis=0)
        effects.append(np.sum((scores(moved) - usual) ** 2))
    # The squared difference of two draws is twice their variance.
    return np.asarray(np.array(effects) / (2 * len(rows)))


def _linearised(stack: Stack, readout: Readout, rows: Array) -> Array:
    signs = generator(0, "signs").choice([-1, 1], (len(rows), len(readout.intercept)))
    upstream = signs @ readout.coefficients.T
    gradients = stack.gradients(rows, upstream) if stack.layers else 0
    if stack.direct_links:
        gradients = gradients + stack.link_weight * upstream[:, stack.ramps.stop :]
    return np.asarray(np.mean(np.square(gradients), axis=0) * stack.scaling(rows).var(axis=0))
