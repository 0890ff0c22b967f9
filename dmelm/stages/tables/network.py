"""The HFSR member of a table's model, which is fitted to the table's plain features."""

import logging
from dataclasses import replace

import numpy as np

from dmelm.engine.running import task
from dmelm.kernels.examples import Examples
from dmelm.kernels.prediction.bounds import Extent
from dmelm.kernels.prediction.rare_values import RareValues
from dmelm.kernels.tables.axes import MAX_VARIABLES
from dmelm.kernels.tables.likelihood import AxisKernel
from dmelm.kernels.tables.variables import NUMBER, Variable
from dmelm.stages.prediction.training import Training
from dmelm.stages.tables.experts import pilot_may_miss
from dmelm.storage.records import digest

logger = logging.getLogger(__name__)

# The share of the additive layer's squared error that interactions of numbers must explain.
MIN_NUMBERS_GAIN = 0.02


def network_may_help(
    kernel: AxisKernel | None, training: Training, variables: tuple[Variable, ...]
) -> bool:
    """Return whether the second layer's pilot leaves room for a network, which costs the most.

    A network's strength is smooth interactions of numbers. The pilot sees at least a part of those,
    unless there are more numbers than it reads. The network also has the target means of pairs of
    many-levelled labels.
    """
    if kernel is None or sum(variable.kind == NUMBER for variable in variables) > MAX_VARIABLES:
        return True
    if not kernel.is_gain_reliable or pilot_may_miss(training, variables, len(training.sample)):
        return True
    gain = kernel.gain * (1 - kernel.label_share)
    if gain >= MIN_NUMBERS_GAIN:
        return True
    logger.info("no network: interactions of numbers explain %.1f%% of the error", 100 * gain)
    return False


def plain_training(training: Training, n_plain: int) -> Training:
    """Return the training with only its first `n_plain` features, and the same sample and fold."""
    table, rows = training.coded.table, training.coded.table.rows
    if n_plain == rows.n_columns:
        return training
    fingerprint = rows.fingerprint and digest([rows.fingerprint, n_plain])
    rows = replace(rows, array=rows.array[:, :n_plain], fingerprint=fingerprint)
    return replace(
        training,
        coded=replace(training.coded, table=replace(table, rows=rows, sources=None)),
        sample=_leading(training.sample, n_plain),
        lazy_sample=task(_leading, training.lazy_sample, count=n_plain),
        extents=(_leading_extent(training.extents[0], n_plain), training.extents[1]),
        rare=training.rare and _leading_rare(training.rare, n_plain),
        key=digest([training.key, n_plain]),
    )


def _leading(examples: Examples, count: int) -> Examples:
    return replace(examples, rows=np.ascontiguousarray(examples.rows[:, :count]))


def _leading_extent(extent: Extent, count: int) -> Extent:
    return Extent(extent.low[:count], extent.high[:count])


def _leading_rare(rare: RareValues, count: int) -> RareValues | None:
    if not (is_kept := rare.columns < count).any():
        return None
    ramps = (rare.columns[is_kept], rare.starts[is_kept], rare.stops[is_kept])
    return RareValues(_leading_extent(rare.usual, count), *ramps)
