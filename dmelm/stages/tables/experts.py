"""The second layer's fit: a pass for the residuals, a task for the kernel, and the regions."""

import logging
from dataclasses import dataclass

import numpy as np
from dask.delayed import Delayed

from dmelm.engine.running import one_blas_thread, shared, task
from dmelm.kernels.arrays import Array
from dmelm.kernels.prediction.bounds import Extent
from dmelm.kernels.prediction.experts import N_BLENDED, Experts
from dmelm.kernels.randomness import derive_seed
from dmelm.kernels.tables.additive.fit import AdditiveFit
from dmelm.kernels.tables.axes import MAX_LEVELS_WITH_EFFECTS, fit_axes
from dmelm.kernels.tables.experts import AxisExperts, AxisLayout, AxisResiduals, lay_out_axes
from dmelm.kernels.tables.likelihood import AxisKernel
from dmelm.kernels.tables.variables import LABEL, Variable
from dmelm.stages.prediction.experts import draw_residuals, error_ratios, solve_experts
from dmelm.stages.prediction.training import Training
from dmelm.storage.work import Stage, WorkStore

logger = logging.getLogger(__name__)

AXIS_REGIONS = Stage("axes", AxisLayout)
# The share of the squared residuals that neighbourhoods must explain for regions to be solved.
MIN_PILOT_GAIN = 0.003
# With fewer rows for each level, a label's effects take a real part of each row's residual.
MIN_ROWS_PER_LEVEL = 50


@dataclass(frozen=True)
class SecondLayer:
    """The kernel that was learnt, and the experts above the trial layer and the final one.

    Those are None if they promise nothing. `error_ratios` is how the errors of the final experts
    compare with the trial's, for each score.
    """

    kernel: AxisKernel | None = None
    trial: AxisExperts | None = None
    final: AxisExperts | None = None
    error_ratios: Array | float = 1.0


def pilot_may_miss(training: Training, variables: tuple[Variable, ...], n_rows: int) -> bool:
    """Return whether the kind of table may hide from the pilot what is left to find.

    Among several classes, the error lies at a few borders, which random neighbourhoods can miss.
    Within each of a label's many levels, residuals sum to about zero, which hides that neighbours
    are alike.
    """
    if max(training.class_counts, default=0) > 2:
        return True
    most = max(MAX_LEVELS_WITH_EFFECTS, n_rows / MIN_ROWS_PER_LEVEL)
    return any(each.kind == LABEL and len(each.labels) > most for each in variables)


def fit_second_layer(
    training: Training,
    first: AdditiveFit,
    limits: Extent | None,
    first_key: str,
    variables: tuple[Variable, ...],
    n_units: int,
    store: WorkStore,
) -> SecondLayer:
    """Return experts with at most `n_units` on the residuals of the `first` layer.

    `first_key` covers that layer, and so the `limits` of its scores.
    """
    rows, seed = training.coded.table.rows, derive_seed(training.coded.splitter.seed, "axes")
    with one_blas_thread:
        axes = fit_axes(first.trial.model, variables, training.sample.rows)
    if axes is None:
        return SecondLayer()
    n_points = min(n_units // N_BLENDED, rows.n_rows)
    source = shared(AxisResiduals((first.trial, first.final), axes, variables, limits))
    about = (first_key, "axes", n_points)
    least_gain = -np.inf if pilot_may_miss(training, variables, rows.n_rows) else MIN_PILOT_GAIN

    def build() -> Delayed:
        residuals = draw_residuals(training, source, None, n_points, seed, about, store, "axis ")
        return task(lay_out_axes, residuals, source.axes, least_gain=least_gain, seed=seed)

    work = store.get_or_compute(AXIS_REGIONS, about, build)
    [work] = rows.runner.persist_stage("axis regions", [work])
    [layout] = rows.runner.fetch(work.value)
    gain = layout.kernel.gain if layout.kernel else 0.0
    logger.info("experts along the axes: pilots explain %.1f%% of the error", 100 * gain)
    if layout.problem is None:
        return SecondLayer(layout.kernel)
    solved = solve_experts(training, source, work, layout.problem, n_points, store, "axis ")
    trial, final = (
        AxisExperts(axes, Experts(layout.problem.partition, coefficients))
        for coefficients in np.hsplit(solved.coefficients, 2)
    )
    return SecondLayer(layout.kernel, trial, final, error_ratios(training, solved))
