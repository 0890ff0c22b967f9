"""Local experts on a network's residuals: find regions, solve each, and keep them if they help."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from dask.delayed import Delayed

from dmelm.engine.running import one_blas_thread, shared, task
from dmelm.kernels.arrays import Array, spans
from dmelm.kernels.examples import Examples, join_examples
from dmelm.kernels.prediction import region_ridge
from dmelm.kernels.prediction.experts import N_BLENDED, Experts
from dmelm.kernels.prediction.partitioning import RegionProblem, lay_out, narrowing
from dmelm.kernels.prediction.region_ridge import Pooled, Solved
from dmelm.kernels.prediction.targets import Coding
from dmelm.kernels.randomness import derive_seed, sample_positions
from dmelm.kernels.readout import Readout
from dmelm.kernels.ridge import validation_part
from dmelm.kernels.sample import Sample
from dmelm.model.prediction import Predictor
from dmelm.stages.prediction.memory import REGIONS_PER_TASK
from dmelm.stages.prediction.spec import ExpertSpec
from dmelm.stages.prediction.training import Training
from dmelm.storage.work import Stage, Work, WorkStore

logger = logging.getLogger(__name__)

RESIDUALS = Stage("residuals", Examples)
REGIONS = Stage("regions", RegionProblem)
EXPERTS = Stage("experts", Solved)
POOLING = Stage("pooling", Pooled)
# The share of the squared error that experts must remove to be worth solving, and then keeping.
MIN_PILOT_GAIN, MIN_GAIN = 0.02, 0.005
# With fewer of the rows among the units than this, one more pass takes in the others.
MIN_SHARE_AS_UNITS = 0.9
# More tasks would only burden the scheduler.
MAX_TASKS = 128


@dataclass(frozen=True)
class FittedExperts:
    """Experts for the trial network and for the final one, and the trial's validation scores.

    `optimism` is how each target's errors compare, in the final model and in the trial.
    """

    trial: Experts | None
    final: Experts | None
    scores: Array
    optimism: Array


def fit_experts(
    training: Training,
    final: Predictor,
    trials: Sequence[Readout],
    network_scores: Array,
    spec: ExpertSpec,
    n_units: int,
    network_key: str,
    store: WorkStore,
) -> FittedExperts | None:
    """Return experts, or None if they are optional and the held-out fold gains nothing by them.

    `trials` are the readouts of `final` without the fold, and `network_scores` what they give for
    the validation rows. `n_units` bounds the units of all experts together.
    """
    rows, runner = training.coded.table.rows, training.coded.table.rows.runner
    n_points = min(n_units // N_BLENDED, rows.n_rows)
    pairs = zip(trials, final.machines, strict=True)
    both = final.with_readouts([trial.beside(machine.readout) for trial, machine in pairs])
    network = shared(both)
    laid = _lay_out(training, both, network, (network_key, spec.n_regions, n_points), store)
    [layout] = runner.fetch(laid.value)
    if layout.problem is None:
        logger.info("no local experts: pilots explain %.1f%% of the error", 100 * layout.gain)
        return None
    problem, partition = laid.value.problem, layout.problem.partition

    def solved(stage: str, key: str, solve: Callable[..., Solved], *inputs: Delayed) -> Delayed:
        n_regions = len(partition.centres)
        batches = spans(n_regions, max(REGIONS_PER_TASK, -(-n_regions // MAX_TASKS)))
        work = [
            store.get_or_compute(EXPERTS, (key, at), partial(task, solve, *inputs, regions=regions))
            for at, regions in enumerate(range(span.start, span.stop) for span in batches)
        ]
        joined = task(
            region_ridge.join_solved, *(item.value for item in runner.persist_stage(stage, work))
        )
        return runner.persist(joined)

    solution = solved("experts", laid.key, region_ridge.solve_regions, problem)
    is_unit = np.bincount(partition.members, minlength=len(partition.points)) > 0
    weights = layout.problem.weights
    if np.average(is_unit, weights=weights) * n_points / rows.n_rows < MIN_SHARE_AS_UNITS:
        first = task(Experts, problem.partition, solution.coefficients)
        pooled = _pool(training, network, first, layout, laid.key, store)
        inputs = (problem, solution, pooled.value)
        solution = solved("experts on all rows", pooled.key, region_ridge.solve_pooled, *inputs)
    [found] = runner.fetch(solution)
    experts = Experts(partition, found.coefficients)
    return _validated(training, both, network_scores, experts, found.errors, spec)


def _lay_out(
    training: Training,
    both: Predictor,
    network: Delayed,
    about: tuple[str, int | None, int],
    store: WorkStore,
) -> Work:
    """Return the finished `RegionProblem` of a sample of the residuals, which takes one pass.

    `about` is the network's key, the number of regions if given, and the size of the sample.
    """
    coded, stack = training.coded, both.machines[0].design.stack
    runner, seed = coded.table.rows.runner, derive_seed(coded.splitter.seed, "experts")
    _, n_regions, n_points = about

    def build() -> Delayed:
        with one_blas_thread:
            narrow = shared(narrowing(stack, training.sample.rows, seed))
        drawn = task(sample_positions, n_rows=coded.table.rows.n_rows, size=n_points, seed=seed)
        function = partial(_drawn, coding=coded.coding, threshold=coded.threshold)
        drawing = coded.table.per_batch(function, coded.splitter, network, narrow, drawn)
        checkpoints = store.checkpoints(RESIDUALS, about)
        residuals = drawing.reduce(runner, "residuals", join_examples, checkpoints)
        least_gain = -np.inf if n_regions else MIN_PILOT_GAIN
        settings = {"n_regions": n_regions, "least_gain": least_gain, "seed": seed}
        return task(lay_out, residuals, narrow, relevance=stack.relevance, **settings)

    return runner.persist_stage("regions", [store.get_or_compute(REGIONS, about, build)])[0]


def _pool(
    training: Training,
    network: Delayed,
    first: Delayed,
    layout: RegionProblem,
    key: str,
    store: WorkStore,
) -> Work:
    """Return the finished `Pooled` of all rows, which takes one pass."""
    assert layout.problem is not None
    coded, runner = training.coded, training.coded.table.rows.runner
    size = 8 * len(layout.problem.shares) * (1 + layout.problem.targets.shape[1])

    def build() -> Delayed:
        function = partial(_pooled, coding=coded.coding, threshold=coded.threshold)
        pooling = coded.table.per_batch(function, coded.splitter, network, first)
        checkpoints = store.checkpoints(POOLING, key)
        return pooling.reduce(runner, "pooling", checkpoints=checkpoints, result_bytes=size)

    return runner.persist_pass("pooling", store.get_or_compute(POOLING, key, build))


def _residuals(batch: Sample, both: Predictor, coding: Coding, threshold: float) -> Examples:
    """Return the scaled rows that have weight, with the residuals of the two networks."""
    examples = coding.examples(batch, threshold)
    examples = examples[examples.weights > 0]
    left = np.tile(examples.targets, 2) - both.scores(examples.rows)
    return replace(examples, rows=both.scaled(examples.rows), targets=left)


def _drawn(
    _start: int,
    batch: Sample,
    both: Predictor,
    narrow: Array | None,
    positions: Array,
    coding: Coding,
    threshold: float,
) -> Examples:
    found = _residuals(batch.take(positions), both, coding, threshold)
    rows = found.rows if narrow is None else found.rows @ narrow
    return replace(found, rows=rows.astype(np.float32))


def _pooled(
    _start: int, batch: Sample, both: Predictor, first: Experts, coding: Coding, threshold: float
) -> Pooled:
    return region_ridge.pool(first, _residuals(batch, both, coding, threshold))


def _validated(
    training: Training,
    both: Predictor,
    scores: Array,
    experts: Experts,
    errors: Array,
    spec: ExpertSpec,
) -> FittedExperts | None:
    """Return the experts shrunk as far as the held-out fold asks, target by target."""
    validation, coded = validation_part(training.sample), training.coded
    trial, final = np.hsplit(experts.coefficients, 2)
    with one_blas_thread:
        added = Experts(experts.partition, trial).scores(both.scaled(validation.rows))
    left = validation.targets - scores
    # A classifier's columns must stay comparable, so they share one factor.
    axis = None if training.class_counts else 0
    agreed, size, error = (
        np.sum(validation.weights[:, None] * products, axis) + np.zeros(left.shape[1])
        for products in (added * left, added**2, left**2)
    )
    factors = np.clip(agreed / np.maximum(size, 1e-300), 0, 1)
    gains = factors * (2 * agreed - factors * size) / np.maximum(error, 1e-300)
    factors = np.ones(len(gains)) if spec.n_regions else np.where(gains >= MIN_GAIN, factors, 0)
    partition = experts.partition
    logger.info(
        "local experts %s: %d regions with %d %s units remove %.1f%% of the held-out squared error",
        "kept" if factors.any() else "dropped",
        len(partition.centres),
        len(partition.members),
        partition.kernel,
        100 * gains.mean(),
    )
    if not factors.any():
        return None
    # Leave-one-out understates the error where neighbouring rows share a time or a group.
    is_random = not coded.splitter.by_time and coded.table.groups is None
    ratios = np.divide(errors[1], errors[0], np.ones(len(factors)), where=errors[0] > 0)
    optimism = 1 + factors * (ratios - 1) if is_random else np.ones(len(factors))
    without_fold, with_fold = (Experts(partition, factors * part) for part in (trial, final))
    return FittedExperts(without_fold, with_fold, scores + factors * added, optimism)
