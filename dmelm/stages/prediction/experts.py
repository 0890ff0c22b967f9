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
from dmelm.kernels.prediction.region_ridge import Pooled, Problem, Solved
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

# Maps coded rows to the experts' inputs, and to the residuals of the trial and the final model.
ResidualSource = Callable[[Examples], Examples]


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
    source, stack = shared(partial(_network_residuals, both)), both.machines[0].design.stack
    about = (network_key, spec.n_regions, n_points)
    seed = derive_seed(training.coded.splitter.seed, "experts")

    def build() -> Delayed:
        with one_blas_thread:
            narrow = shared(narrowing(stack, training.sample.rows, seed))
        residuals = draw_residuals(training, source, narrow, n_points, seed, about, store)
        least_gain = -np.inf if spec.n_regions else MIN_PILOT_GAIN
        settings = {"n_regions": spec.n_regions, "least_gain": least_gain, "seed": seed}
        return task(lay_out, residuals, narrow, relevance=stack.relevance, **settings)

    [laid] = runner.persist_stage("regions", [store.get_or_compute(REGIONS, about, build)])
    [layout] = runner.fetch(laid.value)
    if layout.problem is None:
        logger.info("no local experts: pilots explain %.1f%% of the error", 100 * layout.gain)
        return None
    solved = solve_experts(training, source, laid, layout.problem, n_points, store)
    experts = Experts(layout.problem.partition, solved.coefficients)
    return _validated(training, both, network_scores, experts, error_ratios(training, solved), spec)


def draw_residuals(
    training: Training,
    source: Delayed,
    narrow: Delayed | None,
    n_points: int,
    seed: int,
    about: object,
    store: WorkStore,
    prefix: str = "",
) -> Delayed:
    """Return the finished `Examples` that a `ResidualSource` makes of a sample, in one pass.

    Any `narrow` matrix maps their rows. `about` covers all that they depend on. `prefix` goes
    before the stage's name.
    """
    coded, rows = training.coded, training.coded.table.rows
    drawn = task(sample_positions, n_rows=rows.n_rows, size=n_points, seed=seed)
    function = partial(_drawn, coding=coded.coding, threshold=coded.threshold)
    drawing = coded.table.per_batch(function, coded.splitter, source, narrow, drawn)
    checkpoints = store.checkpoints(RESIDUALS, about)
    return drawing.reduce(rows.runner, f"{prefix}residuals", join_examples, checkpoints)


def solve_experts(
    training: Training,
    source: Delayed,
    laid: Work,
    problem: Problem,
    n_points: int,
    store: WorkStore,
    prefix: str = "",
) -> Solved:
    """Return the solution of `problem`, which is also that field of `laid` on the workers.

    If many rows are no units, one more pass takes in the residuals that `source` gives them.
    """
    coded, rows, partition = training.coded, training.coded.table.rows, problem.partition
    runner, lazy = rows.runner, laid.value.problem

    def solved(stage: str, key: str, solve: Callable[..., Solved], *inputs: Delayed) -> Delayed:
        n_regions = len(partition.centres)
        batches = spans(n_regions, max(REGIONS_PER_TASK, -(-n_regions // MAX_TASKS)))
        work = [
            store.get_or_compute(EXPERTS, (key, at), partial(task, solve, *inputs, regions=regions))
            for at, regions in enumerate(range(span.start, span.stop) for span in batches)
        ]
        parts = (item.value for item in runner.persist_stage(prefix + stage, work))
        return runner.persist(task(region_ridge.join_solved, *parts))

    def pooling() -> Delayed:
        function = partial(_pooled, coding=coded.coding, threshold=coded.threshold)
        first = task(Experts, lazy.partition, solution.coefficients)
        summing = coded.table.per_batch(function, coded.splitter, source, first)
        size = 8 * len(problem.shares) * (1 + problem.targets.shape[1])
        checkpoints = store.checkpoints(POOLING, laid.key)
        return summing.reduce(
            runner, f"{prefix}pooling", checkpoints=checkpoints, result_bytes=size
        )

    solution = solved("experts", laid.key, region_ridge.solve_regions, lazy)
    is_unit = np.bincount(partition.members, minlength=len(partition.points)) > 0
    if np.average(is_unit, weights=problem.weights) * n_points / rows.n_rows < MIN_SHARE_AS_UNITS:
        work = store.get_or_compute(POOLING, laid.key, pooling)
        pooled = runner.persist_pass(f"{prefix}pooling", work)
        inputs = (lazy, solution, pooled.value)
        solution = solved("experts on all rows", pooled.key, region_ridge.solve_pooled, *inputs)
    found: Solved = runner.fetch(solution)[0]
    return found


def error_ratios(training: Training, solved: Solved) -> Array:
    """Return how each target's errors compare, with the final experts and with the trial's."""
    ones, (of_trial, of_final) = np.ones(solved.errors.shape[1]), solved.errors
    # Leave-one-out understates the error where neighbouring rows share a time or a group.
    if training.coded.splitter.by_time or training.coded.table.groups is not None:
        return ones
    return np.asarray(np.divide(of_final, of_trial, ones, where=of_trial > 0))


def _network_residuals(both: Predictor, examples: Examples) -> Examples:
    """Return the scaled rows, with the residuals of the two networks."""
    left = np.tile(examples.targets, 2) - both.scores(examples.rows)
    return replace(examples, rows=both.scaled(examples.rows), targets=left)


def _residuals(batch: Sample, source: ResidualSource, coding: Coding, threshold: float) -> Examples:
    examples = coding.examples(batch, threshold)
    return source(examples[examples.weights > 0])


def _drawn(
    _start: int,
    batch: Sample,
    source: ResidualSource,
    narrow: Array | None,
    positions: Array,
    coding: Coding,
    threshold: float,
) -> Examples:
    found = _residuals(batch.take(positions), source, coding, threshold)
    rows = found.rows if narrow is None else found.rows @ narrow
    return replace(found, rows=rows.astype(np.float32))


def _pooled(
    _start: int,
    batch: Sample,
    source: ResidualSource,
    first: Experts,
    coding: Coding,
    threshold: float,
) -> Pooled:
    return region_ridge.pool(first, _residuals(batch, source, coding, threshold))


def _validated(
    training: Training,
    both: Predictor,
    scores: Array,
    experts: Experts,
    ratios: Array,
    spec: ExpertSpec,
) -> FittedExperts | None:
    """Return the experts shrunk as far as the held-out fold asks, target by target."""
    validation = validation_part(training.sample)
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
    optimism = 1 + factors * (ratios - 1)
    without_fold, with_fold = (Experts(partition, factors * part) for part in (trial, final))
    return FittedExperts(without_fold, with_fold, scores + factors * added, optimism)
