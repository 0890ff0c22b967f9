"""The fit of a regressor, a classifier or an ensemble: survey, tune, tally and solve."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from dask.delayed import Delayed

from dmelm.errors import InputError
from dmelm.kernels.moments import MAX_HIDDEN
from dmelm.kernels.prediction.descriptions import KernelLayer
from dmelm.kernels.prediction.examples import Examples, canonical
from dmelm.kernels.prediction.predictor import Predictor, combine
from dmelm.kernels.prediction.solving import (
    AnyTally,
    ReadoutSpec,
    Solution,
    judged,
    solve_examples,
    solve_tally,
    tally,
)
from dmelm.kernels.prediction.targets import Coding
from dmelm.kernels.prediction.tuning import AUTO, Design, StackSpec, design
from dmelm.kernels.randomness import derive_seed
from dmelm.stages.reduction import tree_reduce
from dmelm.stages.running import shared, task
from dmelm.stages.survey import sample_rows, survey
from dmelm.stages.table import Batch, Lottery, Table
from dmelm.storage.work import Work, WorkStore

KEPT_SHARE = 0.8
MAX_LEAVE_ONE_OUT_ROWS = 8192
MAX_LEAVE_ONE_OUT_VALUES = 500_000
MAX_DUAL_VALUES = 2**25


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


@dataclass(frozen=True)
class Pass:
    """The lazy tally of all rows, if one is needed, and the tasks that read the blocks for it."""

    total: Delayed | None
    leaves: Sequence[Delayed]


def fit_predictor(table: Table, spec: PredictorSpec, store: WorkStore) -> Fit:
    """Reads the rows once if the sample holds them all, and otherwise twice."""
    runner, n_rows = table.rows.runner, table.rows.n_rows
    size = sample_size(n_rows, table.rows.n_columns, spec)
    lottery = Lottery(spec.by_time, n_rows, 0, spec.seed)
    found = survey(table, lottery, size, hashed=store.path is not None)
    if not found.sample.weights.any():
        raise InputError("every sample_weight in the sample is zero; drop the rows with no weight")
    coding = found.coding(table.targets.ndim == 1, spec.class_weight)
    threshold = _threshold(table, spec, found.sample, coding, is_whole=size == n_rows)
    sample = canonical(found.sample.coded(coding, threshold))
    if size < n_rows and not sample.has_fold:
        raise InputError("no row with any weight is held out, or none is kept; use another split")
    upstream = (found.content, size, coding, threshold)

    lazy_sample = shared(sample)
    counts = tuple(len(output.labels) for output in found.classes)
    n_distinct = n_rows if size < n_rows else len(sample)
    alone = runner.on_all_cores() if spec.n_members is None else runner
    designs = alone.finish(
        "tuning", _design_work(table, spec, store, lazy_sample, upstream, n_distinct, counts)
    )

    def pass_for(own: Work) -> Pass:
        if size == n_rows:
            return Pass(None, ())
        return tally_of(table, lottery, coding, threshold, own.value, spec.readout)

    def member(own: Work, total: Delayed | None) -> Work:
        build = partial(task, _solve, own.value, lazy_sample, total, spec=spec.readout)
        return store.get_or_compute("member", (own.key, spec.readout), Solution, build)

    passes = [pass_for(own) for own in designs]
    members = [member(own, one.total) for own, one in zip(designs, passes, strict=True)]
    total = None
    if spec.n_members is not None:
        waiting = [one for own, one in zip(members, passes, strict=True) if not own.reused]
        members = runner.finish(
            "members", members, [leaf for one in waiting for leaf in one.leaves]
        )
    else:
        # A single model's pass is a stage of its own, so that its solve can have every core.
        if passes[0].total is not None and not members[0].reused:
            [kept] = runner.finish("moments", [Work("tally", passes[0].total)], passes[0].leaves)
            members = [member(designs[0], kept.value)]
            total = runner.fetch(kept.value)[0] if runner.in_process or spec.expects_more else None
        members = alone.finish("solve", members)
    stacks, solutions = (runner.fetch(*(own.value for own in work)) for work in (designs, members))
    predictor = combine(stacks, solutions, judged(sample), coding.targets, spec.readout.dtype)
    return Fit(predictor, sample, tuple(solutions), n_rows, size == n_rows, total)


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


def tally_of(
    table: Table,
    lottery: Lottery,
    coding: Coding,
    threshold: float,
    lazy_design: Delayed,
    spec: ReadoutSpec,
) -> Pass:
    function = partial(_moments, coding=coding, threshold=threshold, spec=spec)
    leaves = table.per_batch(function, lottery, lazy_design)
    return Pass(tree_reduce(leaves), leaves)


def _threshold(
    table: Table, spec: PredictorSpec, sample: Batch, coding: Coding, is_whole: bool
) -> float:
    """The lot from which rows are held out. Infinity holds none out, for leave-one-out."""
    if table.groups is not None:
        lots = np.unique(sample.lots[sample.weights > 0])
        if len(lots) < 2:
            raise InputError("holding out whole groups needs at least two groups")
        return float(lots[min(int(KEPT_SHARE * len(lots) + 0.5), len(lots) - 1)])
    n_targets = coding.targets.encode(sample.targets[:1]).shape[1]
    is_few = len(sample.rows) <= min(MAX_LEAVE_ONE_OUT_ROWS, MAX_LEAVE_ONE_OUT_VALUES / n_targets)
    return np.inf if is_whole and is_few and not spec.by_time else KEPT_SHARE


def _design_work(
    table: Table,
    spec: PredictorSpec,
    store: WorkStore,
    sample: Delayed,
    upstream: Any,
    n_rows: int,
    class_counts: tuple[int, ...],
) -> list[Work]:
    settings = {
        "spec": spec.stack,
        "readout": replace(spec.readout, alpha=None),
        "n_rows": max(n_rows, 512) if spec.expects_more else n_rows,
        "class_counts": class_counts,
        "keep_fold": spec.by_time or table.groups is not None,
    }
    seeds = [derive_seed(spec.seed, "member", index) for index in range(spec.n_members or 1)]
    return [
        store.get_or_compute(
            "design",
            (upstream, settings, seed),
            Design,
            partial(task, design, sample, seed=seed, **settings),
        )
        for seed in seeds
    ]


def _moments(
    _start: int, batch: Batch, own: Design, coding: Coding, threshold: float, spec: ReadoutSpec
) -> AnyTally:
    return tally(own.stack, batch.coded(coding, threshold), spec)


def _solve(own: Design, sample: Examples, total: AnyTally | None, spec: ReadoutSpec) -> Solution:
    if total is None:
        return solve_examples(own.stack, sample, spec)
    return solve_tally(own.stack, total, judged(sample).rows, spec)
