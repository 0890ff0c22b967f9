"""How much each column moves a predictor's scores."""

from collections.abc import Callable

import numpy as np

from dmelm.kernels.arrays import Array
from dmelm.kernels.prediction.stack import Stack
from dmelm.kernels.randomness import generator
from dmelm.kernels.readout import Readout

# Permuting costs a prediction for each column, so wider rows use gradients.
MAX_PERMUTED_COLUMNS = 256
# The rows to predict, over all columns, and the most and fewest for one column.
PERMUTED_ROWS, MOST_ROWS, FEWEST_ROWS = 8192, 512, 64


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
    """
    added = np.zeros(rows.shape[1])
    if (rare := stack.scaling.rare) and ramp_variances is not None:
        rows = rare.usual.clip(rows)
        added = np.maximum(np.bincount(rare.columns, ramp_variances, len(added)), 0)
    if rows.shape[1] <= MAX_PERMUTED_COLUMNS:
        count = np.clip(PERMUTED_ROWS // rows.shape[1], FEWEST_ROWS, MOST_ROWS)
        effects = _permuted(scores, rows[:count])
    else:
        effects = _linearised(stack, readout, rows[:MOST_ROWS])
    effects = effects + added
    return np.asarray(effects / (effects.sum() or 1.0))


def _permuted(scores: Callable[[Array], Array], rows: Array) -> Array:
    usual, effects = scores(rows), []
    for column in range(rows.shape[1]):
        moved = rows.copy()
        moved[:, column] = np.roll(rows[:, column], 1)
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
