"""How much each column moves a predictor's scores."""

from collections.abc import Callable

import numpy as np

from dmelm.kernels.arrays import Array
from dmelm.kernels.prediction.stack import Stack
from dmelm.kernels.randomness import generator
from dmelm.kernels.readout import Readout

MAX_PERMUTED_COLUMNS = 256
# The rows to predict, over all columns, and the most and fewest for one column.
PERMUTED_ROWS, MOST_ROWS, FEWEST_ROWS = 8192, 512, 64


def importances(
    scores: Callable[[Array], Array], stack: Stack, readout: Readout, rows: Array
) -> Array:
    """Return each column's share of the mean squared change in `scores` when it is permuted.

    This is Sobol's total effect. Very wide rows get its first-order value, from the gradients of
    the network. The rows are in random order.
    """
    if rows.shape[1] <= MAX_PERMUTED_COLUMNS:
        count = np.clip(PERMUTED_ROWS // rows.shape[1], FEWEST_ROWS, MOST_ROWS)
        effects = _permuted(scores, rows[:count])
    else:
        effects = _linearised(stack, readout, rows[:MOST_ROWS])
    return np.asarray(effects / (effects.sum() or 1.0))


def _permuted(scores: Callable[[Array], Array], rows: Array) -> Array:
    usual, effects = scores(rows), []
    for column in range(rows.shape[1]):
        moved = rows.copy()
        moved[:, column] = np.roll(rows[:, column], 1)
        effects.append(np.sum((scores(moved) - usual) ** 2))
    return np.array(effects)


def _linearised(stack: Stack, readout: Readout, rows: Array) -> Array:
    signs = generator(0, "signs").choice([-1, 1], (len(rows), len(readout.intercept)))
    upstream = signs @ readout.coefficients.T
    gradients = stack.gradients(rows, upstream) if stack.layers else 0
    if stack.direct_links:
        gradients = gradients + stack.link_weight * upstream[:, stack.n_units :]
    return np.asarray(np.sum(np.square(gradients), axis=0) * stack.scaling(rows).var(axis=0))
