"""A table made ready for fitting: its coding, its held-out fold, its sample, and passes over it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from dask.delayed import Delayed

from dmelm.engine.running import task
from dmelm.errors import InputError
from dmelm.kernels.arrays import Array
from dmelm.kernels.examples import Examples, canonical
from dmelm.kernels.prediction.bounds import Extent
from dmelm.kernels.prediction.rare_values import RareValues, find_rare_values, has_rare_target
from dmelm.kernels.prediction.stack import Design
from dmelm.kernels.prediction.targets import Coding
from dmelm.kernels.randomness import derive_seed, uniform_at
from dmelm.kernels.ridge import AnyStatistics, ReadoutSpec, sufficient_statistics
from dmelm.kernels.sample import Sample
from dmelm.kernels.sketching import Draw, Guess, Sums, sums_at
from dmelm.stages.prediction.copies import merge_copies
from dmelm.stages.prediction.memory import statistics_bytes
from dmelm.stages.prediction.plan import PredictorPlan
from dmelm.stages.prediction.spec import PredictorSpec
from dmelm.stages.prediction.survey import Survey, survey
from dmelm.stages.prediction.table import Splitter, Table
from dmelm.storage.records import digest
from dmelm.storage.work import Checkpoints, WorkStore

# The other fifth of the rows is the held-out fold.
KEPT_SHARE = 0.8
# Leave-one-out holds a residual for each row, ridge and target, so larger fits use the fold.
MAX_LEAVE_ONE_OUT_ROWS = 8192
MAX_LEAVE_ONE_OUT_VALUES = 500_000

Code = Callable[[Sample], Examples]


@dataclass(frozen=True)
class CodedTable:
    """A coded table. Split keys from `threshold` up are held out; infinity is leave-one-out.

    `sampled_rows` are a uniform sample of its rows, in which copies are not merged.
    """

    table: Table
    splitter: Splitter
    coding: Coding
    threshold: float
    sampled_rows: Array | None = None

    def sufficient_statistics(
        self,
        design: Delayed,
        spec: ReadoutSpec,
        checkpoints: Checkpoints | None = None,
        share: float = 1.0,
    ) -> Delayed:
        """Return the finished statistics of all rows, or of a random share of them."""
        seed, runner = derive_seed(self.splitter.seed, "sketch"), self.table.rows.runner
        function = partial(_moments, code=self._code, spec=spec, share=share, seed=seed)
        moments = self.table.per_batch(function, self.splitter, design)
        size = statistics_bytes(runner.fetch(design.stack.width)[0])
        stage = "moments" if share == 1 else "sketch"
        return moments.reduce(runner, stage, checkpoints=checkpoints, result_bytes=size)

    def sums_at(
        self,
        design: Delayed,
        guess: Delayed,
        spec: ReadoutSpec,
        checkpoints: Checkpoints | None,
        share: float,
    ) -> Delayed:
        """Return the finished `Sums` of all rows, with a sketch of about `share` of them if any."""
        seed, rows = derive_seed(self.splitter.seed, "leverage"), self.table.rows
        draw = Draw(np.empty(0), share * rows.n_rows, rows.n_rows) if share else None
        function = partial(_gradient, code=self._code, spec=spec, draw=draw, seed=seed)
        size = statistics_bytes(rows.runner.fetch(design.stack.width)[0]) if share else 0
        summing = self.table.per_batch(function, self.splitter, design, guess)
        return summing.reduce(rows.runner, "gradient", checkpoints=checkpoints, result_bytes=size)

    @property
    def _code(self) -> Code:
        return partial(self.coding.examples, threshold=self.threshold)


@dataclass(frozen=True)
class Training:
    """A fit's table and sample, with a copy on the workers. `key` covers every row."""

    coded: CodedTable
    sample: Examples
    lazy_sample: Delayed
    is_whole: bool
    class_counts: tuple[int, ...]
    extents: tuple[Extent, Extent]
    rare: RareValues | None
    key: str

    @property
    def n_rows(self) -> int:
        """The number of training rows. Copies count once if the sample is all rows."""
        return len(self.sample) if self.is_whole else self.coded.table.rows.n_rows

    @property
    def n_copies(self) -> int:
        """The number of near-copies that were merged into their originals."""
        return self.coded.table.n_copies or 0

    @property
    def n_targets(self) -> int:
        """The number of coded targets: one for each output, or for each label of each."""
        return int(self.sample.targets.shape[1])


def prepare_training(
    table: Table, spec: PredictorSpec, plan: PredictorPlan, store: WorkStore
) -> Training:
    """Survey the table in one pass, and choose its coding and its held-out fold.

    If it has near-copies, two more passes merge them, and the result's table has fewer rows.
    """
    runner, size = table.rows.runner, min(plan.sample_size, table.rows.n_rows)
    is_whole = size == table.rows.n_rows
    splitter = Splitter(spec.by_time, table.rows.n_rows, 0, spec.seed)
    # There is no leave-one-out formula without a ridge, nor for a network with experts.
    needs_fold = spec.readout.alpha == 0 or plan.expert_units > 0
    surveyed = survey(table, splitter, size, store)
    [found] = runner.fetch(surveyed.value)
    coding = found.coding(table.targets.ndim == 1, spec.class_weight, not spec.expects_more)
    if table.n_copies is None:
        table = merge_copies(table, splitter, KEPT_SHARE, found, surveyed.key, store)
        if table.n_copies:
            return prepare_training(table, spec, plan, store)
    threshold = _threshold(table, splitter, found.sample, coding, is_whole, needs_fold)
    sample = _sample_of(found, coding, threshold)
    if not is_whole and not sample.has_fold:
        raise InputError("no row with any weight is held out, or none is kept; use another split")
    coded = CodedTable(table, splitter, coding, threshold, found.sample.rows)
    lazy_sample = task(_sample_of, surveyed.value, coding=coding, threshold=threshold)
    class_counts = tuple(len(output.labels) for output in found.classes)
    key = digest([surveyed.key, size, coding, threshold])
    extents = (found.row_extent, found.target_extent)
    rare = None if is_whole else _rare_values(found, coding)
    return Training(coded, sample, lazy_sample, is_whole, class_counts, extents, rare, key)


def _rare_values(found: Survey, coding: Coding) -> RareValues | None:
    is_used, encode = found.sample.weights > 0, coding.targets.encode
    sampled = encode(found.sample.targets[is_used])
    is_unusual = has_rare_target(encode(found.extremes.targets), sampled, bool(found.classes))
    unusual_rows = found.extremes.rows[is_unusual]
    return find_rare_values(found.sample.rows[is_used], found.row_extent, unusual_rows)


def _sample_of(found: Survey, coding: Coding, threshold: float) -> Examples:
    return canonical(coding.examples(found.sample, threshold))


def _threshold(
    table: Table,
    splitter: Splitter,
    sample: Sample,
    coding: Coding,
    is_whole: bool,
    needs_fold: bool,
) -> float:
    """Return the split key from which rows are held out, or infinity for leave-one-out."""
    if not coding.weigh(sample.targets, sample.weights).any():
        raise InputError("class_weight leaves every sampled row with zero weight")
    if table.split_keys is not None:
        return KEPT_SHARE
    keys = np.unique(sample.split_keys[sample.weights > 0])
    if table.groups is not None and len(keys) < 2:
        raise InputError("holding out whole groups needs at least two groups")
    if table.groups is not None or (needs_fold and not keys[0] < KEPT_SHARE <= keys[-1]):
        return float(keys[min(int(KEPT_SHARE * len(keys) + 0.5), len(keys) - 1)])
    n_targets = coding.targets.encode(sample.targets[:1]).shape[1]
    is_few = len(sample.rows) <= min(MAX_LEAVE_ONE_OUT_ROWS, MAX_LEAVE_ONE_OUT_VALUES / n_targets)
    return np.inf if is_whole and is_few and not (splitter.by_time or needs_fold) else KEPT_SHARE


def _moments(
    _start: int,
    batch: Sample,
    design: Design,
    code: Code,
    spec: ReadoutSpec,
    share: float,
    seed: int,
) -> AnyStatistics:
    if share < 1:
        is_drawn = uniform_at(batch.positions, seed) < share
        if rare := design.stack.scaling.rare:
            # A sketch would miss the rare rows, so it takes them all, at a matching weight.
            is_rare = rare.usual.excludes(batch.rows)
            batch = replace(batch, weights=np.where(is_rare, share, 1) * batch.weights)
            is_drawn |= is_rare
        batch = batch.take(batch.positions[is_drawn])
    return sufficient_statistics(design.stack, code(batch), spec)


def _gradient(
    _start: int,
    batch: Sample,
    design: Design,
    guess: Guess,
    code: Code,
    spec: ReadoutSpec,
    draw: Draw | None,
    seed: int,
) -> Sums:
    if draw is not None:
        draw = replace(draw, keys=uniform_at(batch.positions, seed))
    return sums_at(design.stack, code(batch), guess, spec, draw)
