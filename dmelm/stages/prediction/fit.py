"""The fit of a regressor, a classifier or an ensemble: survey, tune, tally and solve."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from dask.delayed import Delayed

from dmelm.engine.running import task
from dmelm.errors import InputError
from dmelm.kernels.examples import Examples
from dmelm.kernels.moments import MAX_HIDDEN
from dmelm.kernels.prediction.descriptions import KernelLayer
from dmelm.kernels.prediction.tuning import AUTO, Design, StackSpec, design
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
from dmelm.model.prediction import Predictor
from dmelm.stages.prediction.members import combine
from dmelm.stages.prediction.memory import check_width_fits, widest_that_fits
from dmelm.stages.prediction.survey import sample_rows
from dmelm.stages.prediction.table import Splitter, Table
from dmelm.stages.prediction.training import Training, prepare_training
from dmelm.storage.work import Stage, Work, WorkStore

MAX_DUAL_VALUES = 2**25
# A stream's width is sized for at least this many rows, however small its first batch.
EXPECTED_ROWS = 512
DESIGN = Stage("design", 1, Design)
TALLY = Stage("tally", 1, Tally)
MEMBER = Stage("member", 1, Solution)


@dataclass(frozen=True)
class PredictorSpec:
    """`n_members` is None for a single model. `expects_more` sizes it for batches to come."""

    stack: StackSpec
    readout: ReadoutSpec
    by_time: bool
    class_weight: Any
    seed: int
    n_members: int | None = None
    expects_more: bool = False


@dataclass(frozen=True)
class Fit:
    """A predictor, and what its fit leaves over for a report or for `partial_fit`.

    `total` is the tally of a single model's rows, if a pass made one and it is at hand.
    """

    predictor: Predictor
    sample: Examples
    solutions: tuple[Solution, ...]
    n_rows: int
    sample_is_whole: bool
    total: AnyTally | None


def fit_predictor(table: Table, spec: PredictorSpec, store: WorkStore) -> Fit:
    """Reads the rows once if the sample holds them all, and otherwise twice."""
    runner, n_rows = table.rows.runner, table.rows.n_rows
    size = sample_size(n_rows, table.rows.n_columns, spec)
    splitter = Splitter(spec.by_time, n_rows, 0, spec.seed)
    training = prepare_training(table, splitter, size, spec.class_weight, store)

    work = [_design_work(training, spec, store, index) for index in range(spec.n_members or 1)]
    work = (runner if spec.n_members else runner.on_all_cores()).finish("tuning", work)
    designs = runner.fetch(*(own.value for own in work))
    check_width_fits(max(own.stack.width for own in designs), n_rows, size, runner.capacity())
    members, lazy_total = _solve_members(training, work, spec, store)

    solutions = tuple(runner.fetch(*(own.value for own in members)))
    targets = training.coded.coding.targets
    predictor = combine(
        designs, solutions, validation_part(training.sample), targets, spec.readout.dtype
    )
    total = None
    if lazy_total is not None and (runner.in_process or spec.expects_more):
        [total] = runner.fetch(lazy_total)
    store.drop_checkpoints()
    return Fit(predictor, training.sample, solutions, n_rows, training.is_whole, total)


def sample_size(n_rows: int, n_columns: int, spec: PredictorSpec) -> int:
    """How many rows the fit draws. Layers that cannot fit are refused before any work."""
    given = [layer for layer in spec.stack.layers if layer.n_hidden != AUTO]
    exemplars = [int(layer.n_hidden) for layer in given if isinstance(layer, KernelLayer)]
    size = min(sample_rows(n_columns, max(exemplars, default=0)), n_rows)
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
    settings = {
        "spec": spec.stack,
        "readout": replace(spec.readout, alpha=None),
        "n_rows": max(training.n_rows, EXPECTED_ROWS) if spec.expects_more else training.n_rows,
        "class_counts": training.class_counts,
        "keep_fold": spec.by_time or training.coded.table.groups is not None,
        "most_units": widest_that_fits(
            training.is_whole, training.coded.table.rows.runner.capacity()
        ),
        "stretch": member_stretch(spec.seed, index),
        "seed": derive_seed(spec.seed, "member", index),
    }
    build = partial(task, design, training.lazy_sample, **settings)
    return store.get_or_compute(DESIGN, (training.key, settings), build)


def _solve_members(
    training: Training, designs: list[Work], spec: PredictorSpec, store: WorkStore
) -> tuple[list[Work], Delayed | None]:
    """Each design's solution, and a single model's tally if this took a pass."""
    runner, total = training.coded.table.rows.runner, None

    def solving(own: Work) -> Delayed:
        nonlocal total
        if not training.is_whole:
            checkpoints = store.checkpoints(TALLY, (own.key, spec.readout))
            total = training.coded.tally(own.value, spec.readout, checkpoints)
        return task(_solve, own.value, training.lazy_sample, total, spec=spec.readout)

    def member(own: Work) -> Work:
        return store.get_or_compute(MEMBER, (own.key, spec.readout), partial(solving, own))

    if spec.n_members is None:
        return runner.on_all_cores().finish("solve", [member(designs[0])]), total
    if training.is_whole:
        return runner.finish("members", list(map(member, designs))), None
    # Each pass fills the workers, so members go in turn and each is stored before the next.
    return [runner.on_all_cores().finish("members", [member(own)])[0] for own in designs], None


def _solve(own: Design, sample: Examples, total: AnyTally | None, spec: ReadoutSpec) -> Solution:
    if total is None:
        return solve_examples(own.stack, sample, spec)
    return solve_tally(own.stack, total, validation_part(sample).rows, spec)
