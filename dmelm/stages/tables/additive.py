"""The additive layer's fit to all rows: a sample sets its terms, and passes finish its heights."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from dask.delayed import Delayed

from dmelm.engine.memory import Blocks, Need
from dmelm.engine.passes import results_held
from dmelm.engine.running import task, task_threads
from dmelm.kernels.arrays import Array
from dmelm.kernels.examples import Examples
from dmelm.kernels.prediction.bounds import Extent
from dmelm.kernels.prediction.targets import Coding, Values
from dmelm.kernels.randomness import derive_seed, sample_positions, uniform_at
from dmelm.kernels.sample import Sample, join_samples
from dmelm.kernels.tables.additive.fit import AdditiveFit, fit_additive
from dmelm.kernels.tables.additive.knots import MAX_KNOTS, MAX_REPEATS
from dmelm.kernels.tables.additive.matrix import TILE_ENTRIES, n_tiles
from dmelm.kernels.tables.additive.pairs import MAX_PAIR_KNOTS, MAX_PAIRS
from dmelm.kernels.tables.additive.refinement import (
    Refinement,
    UnitSums,
    advanced,
    unit_sums,
)
from dmelm.kernels.tables.variables import NUMBER, Variable
from dmelm.kernels.threads import Threads
from dmelm.stages.prediction.training import Training
from dmelm.storage.work import Stage, Work, WorkStore

# The sample's size follows from shapes alone, so that the workers' memory cannot change the model.
# It has at most this many values among its features, its active units, or its arrays of scores.
SAMPLE_VALUES = 12_000_000
MIN_SAMPLE_ROWS, MAX_SAMPLE_ROWS = 2048, 2**17
# Rows with a value that a sample would miss are added to it, up to this many.
MAX_RARE_ROWS = 1024
# Two or three passes are usual. Labels that are rare in the sample take more.
MAX_PASSES = 8
# The arrays of scores that a fit holds at once, over rows or over units, with their probes.
SCORE_COPIES, UNIT_COPIES = 10, 40
# A tile's active units, as they are found, stacked and transposed.
TILE_BYTES = 60 * TILE_ENTRIES


@dataclass(frozen=True)
class Refinements:
    """The searches of the trial layer and of the final one."""

    layers: tuple[Refinement, ...]


SAMPLE_FIT = Stage("additive", AdditiveFit)
SUMS = Stage("gradient", UnitSums)
STEP = Stage("newton", Refinements)


def fit_additive_layer(
    training: Training, variables: Sequence[Variable], loss: str, seed: int, store: WorkStore
) -> Work:
    """Return a finished `AdditiveFit` of all rows, in the units of the coded targets."""
    runner, n_rows = training.coded.table.rows.runner, training.coded.table.rows.n_rows
    size = sample_size(n_rows, training.coded.table.rows.n_columns, variables, training.n_targets)
    drawn: list[Delayed] = []

    def sample() -> Delayed:
        if not drawn:
            drawn.append(_sample(training, size, seed))
        return drawn[0]

    settings = {"class_counts": training.class_counts, "loss": loss, "seed": seed}
    targets = training.coded.coding.targets
    lowest = training.extents[1].low / targets.spreads if isinstance(targets, Values) else None
    work = store.get_or_compute(
        SAMPLE_FIT,
        (training.key, size, variables, settings),
        lambda: task(_fit_on_threads, sample(), variables=variables, lowest=lowest, **settings),
    )
    [work] = runner.persist_stage("additive", [work])
    if size == n_rows:
        return work

    work = Work(work.key, runner.persist(task(_started, work.value)))
    for _ in range(MAX_PASSES):

        def step(last: Work = work) -> Delayed:
            return task(_advanced, last.value, _summed(training, last, store), sample())

        [work] = runner.persist_stage("newton", [store.get_or_compute(STEP, work.key, step)])
        if runner.fetch(task(_is_done, work.value))[0]:
            break
    return Work(work.key, runner.persist(task(_finished, work.value)), work.reused)


def _fit_on_threads(sample: Examples, **settings: Any) -> AdditiveFit:
    with Threads(task_threads()) as threads:
        return fit_additive(sample, threads=threads, **settings)


def sample_size(n_rows: int, n_columns: int, variables: Sequence[Variable], n_targets: int) -> int:
    """Return the number of rows that the layer fits in memory."""
    values = max(n_columns, _n_slots(variables), SCORE_COPIES * n_targets)
    return min(n_rows, int(np.clip(SAMPLE_VALUES // values, MIN_SAMPLE_ROWS, MAX_SAMPLE_ROWS)))


def additive_needs(blocks: Blocks, variables: Sequence[Variable], n_targets: int) -> list[Need]:
    """Return what the stages of `fit_additive_layer` need of a worker's memory."""
    size = sample_size(blocks.n_rows, blocks.n_columns, variables, n_targets)
    sample = blocks.bytes_of(size) + 8 * size * n_targets
    n_units = _n_units(variables, size)
    # An entry of H takes 12 bytes. It is held with and without the pairs, and the held-out rows.
    matrices = 3 * 12 * size * _n_slots(variables) + TILE_BYTES
    # Each tile gives its own sums over the units, of the targets and of as many probes.
    unit_copies = UNIT_COPIES + 2 * n_tiles(size, _n_slots(variables))
    arrays = 8 * max(n_targets, 2) * (SCORE_COPIES * size + unit_copies * n_units)
    # A term's prior, its covariances and its inverse are about six square matrices.
    n_numbers = sum(each.kind == NUMBER for each in variables)
    largest_pairs = min(MAX_PAIRS, n_numbers * (n_numbers - 1) // 2) * MAX_PAIR_KNOTS**4
    priors = 8 * 6 * (len(variables) * (MAX_KNOTS + MAX_REPEATS) ** 2 + largest_pairs)
    fitting = Need("additive", 1, 2 * sample + matrices + arrays + priors, sample)
    if size == blocks.n_rows:
        return [fitting]
    sums = 8 * 2 * n_units * (2 * n_targets + 1)
    block = blocks.reading_bytes + blocks.bytes_of(blocks.height) + 8 * blocks.height * n_targets
    summing = block + TILE_BYTES + (results_held(sums) + 6) * sums
    return [fitting, Need("gradient", blocks.count, summing, sample + 8 * sums)]


def _n_pairs(variables: Sequence[Variable]) -> int:
    return min(MAX_PAIRS, len(variables) * (len(variables) - 1) // 2)


def _n_slots(variables: Sequence[Variable]) -> int:
    """Return the most units that one row activates."""
    alone = sum(2 if each.kind == NUMBER else len(each.features) for each in variables)
    return alone + 4 * _n_pairs(variables) + 1


def _n_units(variables: Sequence[Variable], n_rows: int) -> int:
    """Return about the most units of a layer."""
    sizes = [len(each.labels) or MAX_KNOTS + MAX_REPEATS for each in variables]
    labels = max((len(each.labels) for each in variables), default=0)
    return sum(sizes) + _n_pairs(variables) * min(
        MAX_PAIR_KNOTS * max(labels, MAX_PAIR_KNOTS), n_rows // 4
    )


def _sample(training: Training, size: int, seed: int) -> Delayed:
    """Return the finished `Examples` of a uniform sample, and of some rows with rare values."""
    coded, rows = training.coded, training.coded.table.rows
    positions = task(sample_positions, n_rows=rows.n_rows, size=size, seed=seed)
    usual = training.rare.usual if training.rare and size < rows.n_rows else None
    seed = derive_seed(seed, "rare rows")
    drawing = coded.table.per_batch(partial(_draw, usual=usual), coded.splitter, positions)
    drawn = drawing.reduce(rows.runner, "draw", partial(_joined, seed=seed))
    coding = {"coding": coded.coding, "threshold": coded.threshold}
    return rows.runner.persist(task(_coded, drawn, seed=seed, **coding))


def _draw(
    _start: int, batch: Sample, positions: Array, usual: Extent | None
) -> tuple[Sample, Sample]:
    drawn = batch.take(positions)
    rare = batch.positions[usual.excludes(batch.rows) if usual else slice(0)]
    return drawn, batch.take(np.setdiff1d(rare, drawn.positions) if len(rare) else rare)


def _joined(*parts: tuple[Sample, Sample], seed: int) -> tuple[Sample, Sample]:
    drawn, rare = (join_samples(*samples) for samples in zip(*parts, strict=True))
    return drawn, _thinned(rare, seed)


def _thinned(rare: Sample, seed: int) -> Sample:
    chosen = np.sort(np.argsort(uniform_at(rare.positions, seed))[:MAX_RARE_ROWS])
    return Sample(*(column[chosen] for column in rare.columns))


def _coded(parts: tuple[Sample, Sample], seed: int, coding: Coding, threshold: float) -> Examples:
    drawn, rare = parts
    if len(rare.positions):
        drawn = join_samples(drawn, _thinned(rare, seed))
    return coding.examples(drawn, threshold)


def _summed(training: Training, last: Work, store: WorkStore) -> Delayed:
    """Return the finished `UnitSums` of all rows, at the steps that the searches try next."""
    coded, runner = training.coded, training.coded.table.rows.runner
    function = partial(_gradient, coding=coded.coding, threshold=coded.threshold)
    summing = coded.table.per_batch(function, coded.splitter, last.value)
    [size] = runner.fetch(task(_sums_bytes, last.value))
    checkpoints = store.checkpoints(SUMS, last.key)
    return summing.reduce(runner, "gradient", checkpoints=checkpoints, result_bytes=size)


def _gradient(
    _start: int, batch: Sample, state: Refinements, coding: Coding, threshold: float
) -> UnitSums:
    return unit_sums(state.layers, coding.examples(batch, threshold))


def _sums_bytes(state: Refinements) -> int:
    return 3 * len(state.layers) * state.layers[0].layer.model.heights.nbytes


def _started(fit: AdditiveFit) -> Refinements:
    return Refinements((Refinement.of(fit.trial, True), Refinement.of(fit.final, False)))


def _advanced(state: Refinements, sums: UnitSums, sample: Examples) -> Refinements:
    return Refinements(advanced(state.layers, sums, sample))


def _is_done(state: Refinements) -> bool:
    return all(layer.is_done for layer in state.layers)


def _finished(state: Refinements) -> AdditiveFit:
    return AdditiveFit(*(refinement.layer for refinement in state.layers))
