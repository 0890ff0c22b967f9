"""The fit of a regressor, a classifier or an ensemble: survey, tune, statistics and solve."""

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
from dmelm.kernels.prediction.descriptions import AUTO, KernelLayer
from dmelm.kernels.prediction.partitioning import MAX_COLUMNS
from dmelm.kernels.prediction.pilot import widest_auto
from dmelm.kernels.prediction.targets import Labels, Values
from dmelm.kernels.prediction.tuning import Design, StackSpec, Tuning, design
from dmelm.kernels.randomness import derive_seed, member_stretch
from dmelm.kernels.ridge import (
    AnyStatistics,
    ReadoutSpec,
    Solution,
    validation_part,
)
from dmelm.model.prediction import Machine, Predictor
from dmelm.stages.prediction.evidence import bounds_of, with_evidence, without_drift
from dmelm.stages.prediction.experts import ExpertSpec, Refinement, fit_experts
from dmelm.stages.prediction.log import log_member, log_trials
from dmelm.stages.prediction.memory import check_width_fits, widest_that_fits
from dmelm.stages.prediction.solving import Solver
from dmelm.stages.prediction.table import Splitter, Table
from dmelm.stages.prediction.training import CodedTable, Training, prepare_training
from dmelm.storage.records import digest
from dmelm.storage.work import Stage, Work, WorkStore

USUAL_SAMPLE_ROWS = 16_384
MIN_SAMPLE_ROWS = 4096
USUAL_SAMPLE_VALUES = 12_000_000
MAX_DUAL_VALUES = 2**25
# A stream's width is sized for at least this many rows, however small its first batch.
EXPECTED_ROWS = 512
MAX_ROWS_WITHOUT_EXPERTS = 4096
DESIGN = Stage("design", 3, Tuning)
MEMBER = Stage("member", 3, Solution)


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
    experts: ExpertSpec | None = None
    solver: str = AUTO

    @property
    def is_exact(self) -> bool:
        """Whether the whole Gram matrix is formed. A stream adds later batches to it."""
        return self.solver == "exact" or self.expects_more

    def has_experts(self, n_rows: int) -> bool:
        """Return whether experts are tried. On few rows the network has a unit for most."""
        if self.experts is None or self.expects_more:
            return False
        return bool(self.experts.n_regions) or n_rows > MAX_ROWS_WITHOUT_EXPERTS

    def widest(self, n_rows: int, n_columns: int, has_groups: bool) -> int:
        """Return the most units of an "auto" width.

        Under experts a narrow network does best: they cannot undo the noise that a wide one fits.
        But they see few of many columns, and may learn nothing of other times or groups.
        """
        if not self.has_experts(n_rows) or n_columns > MAX_COLUMNS:
            return widest_auto(n_rows, None if self.is_exact else n_columns)
        return 1024 if self.by_time or has_groups else 128 if n_columns <= 16 else 256

    @property
    def is_plain(self) -> bool:
        """Whether predictions are to be ``H @ beta``, as for a stream or a width that is given."""
        layers = self.stack.layers
        return self.expects_more or not layers or layers[-1].n_hidden != AUTO


@dataclass(frozen=True)
class PredictorFit:
    """A predictor, and what its fit leaves over for a report or for `partial_fit`.

    `total` is the statistics of a single model's rows, if a pass made one and it is at hand.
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


def fit_predictor(table: Table, spec: PredictorSpec, store: WorkStore) -> PredictorFit:
    """Fit a predictor. A network reads the rows one to three times, and experts once or twice."""
    runner, n_rows = table.rows.runner, table.rows.n_rows
    size = sample_size(n_rows, table.rows.n_columns, spec)
    splitter = Splitter(spec.by_time, n_rows, 0, spec.seed)
    if n_rows == 1 and not spec.expects_more:
        raise InputError("a fit needs at least 2 rows, but there is only 1 sample")
    # With no ridge there is no leave-one-out formula.
    needs_fold = spec.readout.alpha == 0 or spec.has_experts(n_rows)
    training = prepare_training(
        table, splitter, size, spec.class_weight, needs_fold, spec.expects_more, store
    )
    work = [_design_work(training, spec, store, index) for index in range(spec.n_members or 1)]
    work = runner.persist_stage("tuning", work)
    tunings = runner.fetch(*(item.value for item in work))
    for index, tuning in enumerate(tunings):
        # Members search alike, so one search shows enough.
        log_trials(tuning, table.has_labels, logging.DEBUG if index else logging.INFO)
    designs = [tuning.design for tuning in tunings]
    widest, n_targets = max(chosen.stack.width for chosen in designs), training.n_targets
    check_width_fits(widest, n_targets, n_rows, size, runner.capacity())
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
    total = None
    if lazy_total is not None and (runner.in_process or spec.expects_more):
        [total] = runner.fetch(lazy_total)

    trials = [
        solution.trial or solution.readout for solution in compress(solutions, network.weights)
    ]
    refined = Refinement(None, None, scores, np.ones(n_targets))
    if spec.experts and spec.has_experts(n_rows) and sample.has_fold:
        key = digest([member.key for member in members])
        refined = (
            fit_experts(training, network, trials, scores, spec.experts, key, store) or refined
        )
    predictor, scores = _finished(network, refined, training, spec)
    trial = (
        replace(predictor.with_readouts(trials), experts=refined.trial) if sample.has_fold else None
    )
    store.drop_checkpoints()
    return PredictorFit(
        predictor, sample, solutions, n_rows, training.is_whole, total, trial, scores, coded
    )


def _finished(
    network: Predictor, refined: Refinement, training: Training, spec: PredictorSpec
) -> tuple[Predictor, Array]:
    """Return the predictor with its experts, bounds and evidence, and its validation scores."""
    sample, validation = training.sample, validation_part(training.sample)
    predictor, scores = replace(network, experts=refined.final), refined.scores
    with one_blas_thread:
        if not spec.expects_more:
            bounds = bounds_of(predictor, sample, *training.extents, not spec.is_plain)
            predictor = replace(predictor, bounds=bounds)
            scores = bounds.bounded(scores, validation.rows)
        has_drift = spec.by_time and isinstance(predictor.targets, Labels)
        levelled = without_drift(scores, validation) if has_drift else scores
        return with_evidence(predictor, sample, validation, levelled, refined.optimism), scores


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
    rows = training.coded.table.rows
    n_rows = max(training.n_rows, EXPECTED_ROWS) if spec.expects_more else training.n_rows
    fitting = widest_that_fits(training.is_whole, training.n_targets, rows.runner.capacity())
    settings = {
        "spec": spec.stack,
        "readout": replace(spec.readout, alpha=None),
        "n_rows": n_rows,
        "class_counts": training.class_counts,
        "keep_fold": spec.by_time or training.coded.table.has_own_split,
        "most_units": min(
            fitting, spec.widest(*rows.shape, training.coded.table.groups is not None)
        ),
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
