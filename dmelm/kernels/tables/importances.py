"""Each column's share in a table model's predictions, by permuting near-copies together."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.sparse.csgraph import connected_components

from dmelm.kernels.arrays import Array, spans
from dmelm.kernels.prediction.importance import are_near_copies
from dmelm.kernels.tables.variables import NUMBER, Variable

# The rows to predict, over all columns, and the most and fewest for one column.
PERMUTED_ROWS, MOST_ROWS, FEWEST_ROWS = 8192, 512, 32
# One call predicts about this many values, since each call visits every region.
CALL_VALUES = 2**22


def column_importances(
    scores: Callable[[Array], Array],
    rows: Array,
    variables: Sequence[Variable],
    sources: Sequence[tuple[str, ...]],
) -> Array:
    """Return half the mean squared change in `scores` when each of the variables' columns moves.

    This is Sobol's total effect, which near-copies share equally. The rows are in random order, and
    `sources` names the columns that each of their features is made from.
    """
    columns = list(dict.fromkeys(variable.column for variable in variables))
    groups = _copy_groups(rows, variables, columns)
    group_of = dict(zip(columns, groups.tolist(), strict=True))
    is_moved = np.zeros((groups.max() + 1, rows.shape[1]), bool)
    for feature, names in enumerate(sources):
        is_moved[[group_of[name] for name in names if name in group_of], feature] = True
    rows = rows[: np.clip(PERMUTED_ROWS // len(is_moved), FEWEST_ROWS, MOST_ROWS)]
    usual, others, effects = scores(rows), np.roll(rows, 1, axis=0), []
    for span in spans(len(is_moved), max(CALL_VALUES // rows.size, 1)):
        moved = np.where(is_moved[span, None], others, rows)
        changes = scores(moved.reshape(-1, rows.shape[1])).reshape(-1, *usual.shape) - usual
        effects.append(np.sum(changes**2, axis=(1, 2)) / (2 * len(rows)))
    return np.asarray((np.concatenate(effects) / np.bincount(groups))[groups])


def _copy_groups(rows: Array, variables: Sequence[Variable], columns: list[str]) -> Array:
    """Return a group's number for each column, which near-copies have in common."""
    places = {column: place for place, column in enumerate(columns)}
    numbers = [variable for variable in variables if variable.kind == NUMBER]
    owners = np.array([places[variable.column] for variable in numbers], np.intp)
    features = [variable.features[0] for variable in numbers]
    first, second = np.nonzero(are_near_copies(rows[:, features]))
    are_copies = np.zeros((len(columns), len(columns)), bool)
    are_copies[owners[first], owners[second]] = True
    return np.asarray(connected_components(are_copies, directed=False)[1])
