"""The fit of a regressor, a classifier or an ensemble: survey, tune, tally and solve."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress
from typing import Any

import numpy as np
from dask.delayed import Delayed

from dmelm.engine.running import one_blas_thread, task
from dmelm.errors import InputError
from dmelm.kernels.arrays import Array
from dmelm.kernels.ensembles import weighted_members
from dmelm.kernels.examples import Examples
from dmelm.kernels.moments import MAX_HIDDEN
from dmelm.kernels.prediction.descriptions import KernelLayer
from dmelm.kernels.prediction.targets import Labels, Values
from dmelm.kernels.prediction.tuning import AUTO, Design, StackSpec, Tuning, design
from dmelm.kernels.randomness import derive_seed, member_stretch
from dmelm.kernels.ridge import (
    AnyTally,
    ReadoutSpec,
    Solution,
    Tally,
    solve_examples,
    solve_tally,
    validation_part,
)
from dmelm.model.prediction import Machine, Predictor
from dmelm.stages.prediction.evidence import with_bounds, with_evidence
from dmelm.stages.prediction.log import log_member, log_trials
from dmelm.stages.prediction.memory import check_width_fits, widest_that_fits
from dmelm.stages.prediction.table import Splitter, Table
from dmelm.stages.prediction.training import CodedTable, Training, prepare_training
from dmelm.storage.work import Stage, Work, WorkStore

USUAL_SAMPLE_ROWS = 16_384
MIN_SAMPLE_ROWS = 4096
USUAL_SAMPLE_VALUES = 12_000_000
MAX_DUAL_VALUES = 2**25
# A stream's width is sized for at least this many rows, however small its first batch.
EXPECTED_ROWS = 512
DESIGN = Stage("design", 2, Tuning)
TALLY = Stage("tally", 1, Tally)
MEMBER = Stage("member", 2, Solution)


@dataclass(frozen=True)
class PredictorSpec:
    """A fit's settings. `n_members` is None for one model; `expects_more` sizes it to stream."""

    stack: StackSpec
    readout: ReadoutSpec
    by_time: bool
    class_weight: Any
    seed: int
    n_members: int | None = None
    expects_more: bool = False

    @property
    def is_plain(self) -> bool:
        """Whether predictions are to be ``H @ beta``, as for a stream or a width that is given."""
        layers = self.stack.layers
        return self.expects_more or not layers or layers[-1].n_hidden != AUTO


@dataclass(frozen=True)
class Fit:
    """A predictor, and what its fit leaves over for a report or for `partial_fit`.

    `total` is the tally of a single model's rows, if a pass made one and it is at hand.
    `trial` is the predictor without the held-out fold, or None under leave-one-out.
    `scores` are out of sample, for the sample's validation rows.
    """

    predictor: Predictor
    sample: Examples
    solutions: tuple[Solution, ...]
    n_rows: int
    sample_is_whole: bool
    total: AnyTally | None
    trial: Predictor | None
    scores: Array
    coded: CodedTable


def fit_predictor(table: Table, spec: PredictorSpec, store: WorkStore) -> Fit:
    """Fit a predictor, reading the rows once if the sample holds them all, or else twice."""
    runner, n_rows = table.rows.runner, table.rows.n_rows
    size = sample_size(n_rows, table.rows.n_columns, spec)
    splitter = Splitter(spec.by_time, n_rows, 0, spec.seed)
    if n_rows == 1 and not spec.expects_more:
        raise InputError("a fit needs at least 2 rows, but there is only 1 sample")
    # With no ridge there is no leave-one-out formula.
    needs_fold = spec.readout.alpha == 0
    training = prepare_training(
        table, splitter, size, spec.class_weight, needs_fold, spec.expects_more, store
    )

    work = [_design_work(training, spec, store, index) for index in range(spec.n_members or 1)]
    work = (runner if spec.n_members else runner.on_all_cores()).finish("tuning", work)
    tunings = runner.fetch(*(item.value for item in work))
    for index, tuning in enumerate(tunings):
        # Members search alike, so one search shows enough.
        log_trials(tuning, table.has_labels, logging.DEBUG if index else logging.INFO)
    designs = [tuning.design for tuning in tunings]
    check_width_fits(max(chosen.stack.width for chosen in designs), n_rows, size, runner.capacity())
    members, lazy_total = _solve_members(training, work, spec, store)

    solutions = tuple(runner.fetch(*(member.value for member in members)))
    sample, validation = training.sample, validation_part(training.sample)
    targets = training.coded.coding.targets
    predictor, scores = combine(designs, solutions, validation, targets, spec.readout.dtype)
    with one_blas_thread:
        if not spec.expects_more:
            predictor = with_bounds(predictor, sample, *training.extents, not spec.is_plain)
        predictor = with_evidence(predictor, sample, validation, scores)
    trial = _trial_of(predictor, solutions) if sample.has_fold else None
    how = "a held-out fold" if training.sample.has_fold else "leave-one-out"
    for index, weight in enumerate(predictor.weights):
        name = f"member {index + 1}, weight {weight:.3f}" if spec.n_members else "chosen"
        log_member(name, designs[index], solutions[index], spec.readout, how)
    total = None
    if lazy_total is not None and (runner.in_process or spec.expects_more):
        [total] = runner.fetch(lazy_total)
    store.drop_checkpoints()
    is_whole, coded = training.is_whole, training.coded
    return Fit(predictor, sample, solutions, n_rows, is_whole, total, trial, scores, coded)


def _trial_of(predictor: Predictor, solutions: Sequence[Solution]) -> Predictor:
    """Return the predictor with the readouts that did not see the held-out fold."""
    pairs = zip(predictor.machines, compress(solutions, predictor.weights), strict=True)
    machines = (
        replace(machine, readout=solution.trial) for machine, solution in pairs if solution.trial
    )
    return replace(predictor, machines=tuple(machines))


def sample_size(n_rows: int, n_columns: int, spec: PredictorSpec) -> int:
    """Return the number of rows to sample. Layers that cannot fit are refused before any work."""
    given = [layer for layer in spec.stack.layers if layer.n_hidden != AUTO]
    exemplars = [int(layer.n_hidden) for layer in given if isinstance(layer, KernelLayer)]
    usual = min(USUAL_SAMPLE_ROWS, USUAL_SAMPLE_VALUES // n_columns)
    size = min(max(usual, MIN_SAMPLE_ROWS, *exemplars), n_rows)
    for layer in given:
        width = int(layer.n_hidden)
        width = min(width, n_rows) if isinstance(layer, KernelLayer) else width
        has_dual = layer is spec.stack.layers[-1] and size == n_rows
        has_dual = has_dual and spec.readout.alpha != 0 and not spec.expects_more
        most = max(MAX_HIDDEN, MAX_DUAL_VALUES // max(n_rows, n_columns) if has_dual else 0)
        if width > most:
            raise InputError(
                f"n_hidden={width:,} on {n_rows:,} rows needs "
                f"{8 * width * (n_rows if has_dual else width) / 1e9:,.1f} GB for each matrix of "
                f"the solve; use at most {most:,}"
            )
    return size


def _design_work(training: Training, spec: PredictorSpec, store: WorkStore, index: int) -> Work:
    capacity = training.coded.table.rows.runner.capacity()
    settings = {
        "spec": spec.stack,
        "readout": replace(spec.readout, alpha=None),
        "n_rows": max(training.n_rows, EXPECTED_ROWS) if spec.expects_more else training.n_rows,
        "class_counts": training.class_counts,
        "keep_fold": spec.by_time or training.coded.table.has_own_split,
        "most_units": widest_that_fits(training.is_whole, capacity),
        "stretch": member_stretch(spec.seed, index),
        "seed": derive_seed(spec.seed, "member", index),
    }
    build = partial(task, design, training.lazy_sample, **settings)
    return store.get_or_compute(DESIGN, (training.key, settings), build)


def _solve_members(
    training: Training, designs: list[Work], spec: PredictorSpec, store: WorkStore
) -> tuple[list[Work], Delayed | None]:
    """Return each design's solution, and a single model's tally if this took a pass."""
    runner, total = training.coded.table.rows.runner, None

    def solving(tuned: Work) -> Delayed:
        nonlocal total
        if not training.is_whole:
            checkpoints = store.checkpoints(TALLY, (tuned.key, spec.readout))
            total = training.coded.tally(tuned.value.design, spec.readout, checkpoints)
        return task(_solve, tuned.value, training.lazy_sample, total, spec=spec.readout)

    def member(tuned: Work) -> Work:
        return store.get_or_compute(MEMBER, (tuned.key, spec.readout), partial(solving, tuned))

    if spec.n_members is None:
        return runner.on_all_cores().finish("solve", [member(designs[0])]), total
    if training.is_whole:
        return runner.finish("members", list(map(member, designs))), None
    # Each pass fills the workers, so members go in turn and each is stored before the next.
    return [runner.on_all_cores().finish("members", [member(item)])[0] for item in designs], None


def _solve(tuning: Tuning, sample: Examples, total: AnyTally | None, spec: ReadoutSpec) -> Solution:
    if total is None:
        return solve_examples(tuning.design.stack, sample, spec)
    return solve_tally(tuning.design.stack, total, validation_part(sample).rows, spec)


def combine(
    designs: Sequence[Design],
    solutions: Sequence[Solution],
    validation: Examples,
    targets: Values | Labels,
    dtype: str,
) -> tuple[Predictor, Array]:
    """Return the members weighted by their errors on `validation`, and their mean scores there."""
    roots = np.sqrt(validation.weights / validation.weights.sum())[:, None]
    fitted = [
        Machine(design, solution.readout, float(solution.alpha))
        for design, solution in zip(designs, solutions, strict=True)
    ]
    predictions = [solution.predictions for solution in solutions]
    residuals = [roots * (validation.targets - predicted) for predicted in predictions]
    machines, weights = weighted_members(fitted, residuals)
    scores = np.tensordot(weights, predictions, 1)
    noise = np.linalg.norm(roots * (validation.targets - scores), axis=0)
    return Predictor(machines, weights, targets, (), noise, dtype), scores
