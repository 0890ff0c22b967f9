"""The fit of a regressor, a classifier or an ensemble: survey, tune, sum and solve."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress

import numpy as np
from dask.delayed import Delayed

from dmelm.engine.memory import Blocks
from dmelm.engine.running import one_blas_thread, task
from dmelm.errors import InputError
from dmelm.kernels.arrays import Array
from dmelm.kernels.ensembles import weighted_members
from dmelm.kernels.examples import Examples
from dmelm.kernels.prediction.stack import Design
from dmelm.kernels.prediction.targets import Labels, Values
from dmelm.kernels.prediction.tuning import Tuning, design
from dmelm.kernels.randomness import derive_seed, member_stretch
from dmelm.kernels.ridge import (
    AnyStatistics,
    Solution,
    validation_part,
)
from dmelm.model.prediction import Machine, Predictor
from dmelm.stages.prediction.evidence import bounds_of, fit_links, with_evidence, without_drift
from dmelm.stages.prediction.experts import FittedExperts, fit_experts
from dmelm.stages.prediction.log import log_member, log_trials
from dmelm.stages.prediction.plan import PredictorPlan, TableShape, plan_predictor, sample_size  # noqa: F401
from dmelm.stages.prediction.solving import Solver
from dmelm.stages.prediction.spec import PredictorSpec
from dmelm.stages.prediction.table import Table
from dmelm.stages.prediction.training import CodedTable, Training, prepare_training
from dmelm.storage.records import digest
from dmelm.storage.work import Stage, Work, WorkStore

# `partial_fit` sizes a layer for at least this many rows, however small the first batch is.
EXPECTED_ROWS = 512
DESIGN = Stage("design", Tuning)
MEMBER = Stage("member", Solution)


@dataclass(frozen=True)
class PredictorFit:
    """A predictor, and the by-products of its fit that a report or `partial_fit` needs.

    `total` has a single model's sufficient statistics, if a pass made them in this process.
    `trial` is the predictor without the held-out fold, or None under leave-one-out.
    `scores` are out of sample, for the sample's validation rows.
    """

    predictor: Predictor
    sample: Examples
    solutions: tuple[Solution, ...]
    n_rows: int
    sample_is_whole: bool
    total: AnyStatistics | None
    trial: Predictor | None
    scores: Array
    coded: CodedTable
    plan: PredictorPlan


@dataclass(frozen=True)
class NetworkFit:
    """A predictor with its bounds and links, and the same without the held-out fold, if any.

    `scores` are out of sample, for the sample's validation rows. `error_ratios` scales their errors
    to those of `final`. `total` has a single model's statistics, if a pass made them.
    """

    final: Predictor
    trial: Predictor | None
    scores: Array
    error_ratios: Array
    solutions: tuple[Solution, ...]
    total: Delayed | None


def fit_predictor(
    table: Table, spec: PredictorSpec, store: WorkStore, plan: PredictorPlan | None = None
) -> PredictorFit:
    """Fit a predictor. A network reads the rows one to three times, and experts once or twice.

    An earlier fit's `plan` repeats that fit's sizes, whatever memory the workers have now.
    """
    runner, n_rows = table.rows.runner, table.rows.n_rows
    if not spec.expects_more:
        check_enough_rows(table)
    if plan is None:
        plan, training = _planned_training(table, spec, store)
    else:
        training = prepare_training(table, spec, plan, store)
    fit, sample = fit_network(training, spec, plan, store), training.sample
    total = None
    if fit.total is not None and (runner.in_process or spec.expects_more):
        [total] = runner.fetch(fit.total)
    store.drop_checkpoints()
    # All members have the same ramps, and fit them alike.
    evidence = (fit.scores, fit.error_ratios, fit.solutions[0].spared_variances)
    with one_blas_thread:
        predictor = with_evidence(fit.final, sample, validation_part(sample), *evidence)
    found = (fit.solutions, n_rows, training.is_whole, total, fit.trial, fit.scores)
    return PredictorFit(predictor, sample, *found, training.coded, plan)


def check_enough_rows(table: Table) -> None:
    if table.rows.n_rows == 1:
        raise InputError("a fit needs at least 2 rows, but there is only 1 sample")


def shape_of(table: Table) -> TableShape:
    """Return what a plan knows of the table before its labels are counted."""
    rows = table.rows
    height, itemsize = int(max(rows.array.chunks[0])), rows.array.dtype.itemsize
    blocks = Blocks(*rows.shape, itemsize, height, height * rows.n_columns * itemsize)
    return TableShape(blocks, table.targets.size // rows.n_rows, table.groups is not None)


def fit_network(
    training: Training, spec: PredictorSpec, plan: PredictorPlan, store: WorkStore
) -> NetworkFit:
    """Tune and solve the layers, and any local experts above them."""
    table, runner = training.coded.table, training.coded.table.rows.runner
    indices = range(spec.n_members or 1)
    work = [_design_work(training, spec, plan, store, index) for index in indices]
    work = runner.persist_stage("tuning", work)
    tunings = runner.fetch(*(item.value for item in work))
    for index, tuning in enumerate(tunings):
        # Members search alike, so one search shows enough.
        log_trials(tuning, table.has_labels, logging.DEBUG if index else logging.INFO)
    designs = [tuning.design for tuning in tunings]
    members, lazy_total = _solve_members(training, work, spec, store)

    solutions = tuple(runner.fetch(*(member.value for member in members)))
    sample, coded = training.sample, training.coded
    network, scores = combine(
        designs, solutions, validation_part(sample), coded.coding.targets, spec.readout.dtype
    )
    how = "a held-out fold" if sample.has_fold else "leave-one-out"
    for index, weight in enumerate(network.weights):
        name = f"member {index + 1}, weight {weight:.3f}" if spec.n_members else "chosen"
        log_member(name, designs[index], solutions[index], spec.readout, how)

    trials = [
        solution.trial or solution.readout for solution in compress(solutions, network.weights)
    ]
    experts = FittedExperts(None, None, scores, np.ones(training.n_targets))
    if spec.experts and plan.expert_units and sample.has_fold:
        key = digest([member.key for member in members])
        about = (spec.experts, plan.expert_units, key)
        experts = fit_experts(training, network, trials, scores, *about, store) or experts
    predictor, scores = _finished(network, experts, training, spec)
    trial = (
        replace(predictor.with_readouts(trials), experts=experts.trial) if sample.has_fold else None
    )
    return NetworkFit(predictor, trial, scores, experts.optimism, solutions, lazy_total)


def _planned_training(
    table: Table, spec: PredictorSpec, store: WorkStore
) -> tuple[PredictorPlan, Training]:
    """Return the plan and the surveyed table.

    A first plan refuses a given width before any row is read. Only the survey can count a
    classifier's labels, so the plan is made again after it.
    """
    shape, capacity = shape_of(table), table.rows.runner.capacity()
    training = prepare_training(table, spec, plan_predictor(shape, spec, capacity), store)
    if training.n_copies and table.n_copies is None:
        # Without its copies the table may be short enough for leave-one-out.
        table, shape = training.coded.table, shape_of(training.coded.table)
        training = prepare_training(table, spec, plan_predictor(shape, spec, capacity), store)
    return plan_predictor(replace(shape, n_targets=training.n_targets), spec, capacity), training


def _finished(
    network: Predictor,
    experts: FittedExperts,
    training: Training,
    spec: PredictorSpec,
) -> tuple[Predictor, Array]:
    """Return the predictor with its experts, bounds and links, and its validation scores."""
    sample, validation = training.sample, validation_part(training.sample)
    predictor, scores = replace(network, experts=experts.final), experts.scores
    with one_blas_thread:
        if not spec.expects_more:
            bounds = bounds_of(predictor, sample, *training.extents, not spec.is_plain)
            predictor = replace(predictor, bounds=bounds)
            scores = bounds.bounded(scores, validation.rows)
        if isinstance(labels := predictor.targets, Labels):
            levelled = without_drift(scores, validation) if spec.by_time else scores
            predictor = replace(predictor, links=fit_links(labels, levelled, validation))
    return predictor, scores


def _design_work(
    training: Training, spec: PredictorSpec, plan: PredictorPlan, store: WorkStore, index: int
) -> Work:
    n_rows = max(training.n_rows, EXPECTED_ROWS) if spec.expects_more else training.n_rows
    settings = {
        "spec": replace(spec.stack, direct_links=plan.direct_links),
        "readout": replace(spec.readout, alpha=None),
        "n_rows": n_rows,
        "extent": training.extents[0],
        "rare": training.rare,
        "class_counts": training.class_counts,
        "keep_fold": spec.by_time or training.coded.table.has_own_split,
        "most_units": plan.max_hidden,
        "stretch": member_stretch(spec.seed, index),
        "seed": derive_seed(spec.seed, "member", index),
    }
    build = partial(task, design, training.lazy_sample, **settings)
    return store.get_or_compute(DESIGN, (training.key, settings), build)


def _solve_members(
    training: Training, designs: list[Work], spec: PredictorSpec, store: WorkStore
) -> tuple[list[Work], Delayed | None]:
    """Return each design's solution, and a single model's statistics if this took a pass."""
    runner, total = training.coded.table.rows.runner, None

    def solving(tuned: Work) -> Delayed:
        nonlocal total
        solution, total = Solver(training, tuned, spec.readout, spec.is_exact, store).solve()
        return solution

    def member(tuned: Work) -> Work:
        about = (tuned.key, spec.readout, spec.is_exact)
        return store.get_or_compute(MEMBER, about, partial(solving, tuned))

    if spec.n_members is None:
        return runner.on_all_cores().persist_stage("solve", [member(designs[0])]), total
    if training.is_whole:
        return runner.persist_stage("members", list(map(member, designs))), None
    # Each pass fills the workers, so members go in turn and each is stored before the next.
    return [
        runner.on_all_cores().persist_stage("members", [member(item)])[0] for item in designs
    ], None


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
