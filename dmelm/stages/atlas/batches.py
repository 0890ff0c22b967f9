"""Fitting the batches' offsets, and correcting rows with them.

One pass gathers some rows of every batch, however small, and one task runs the rounds on those.
If that was not all rows, a second pass takes the final sums by batch and centre from all.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
from dask.delayed import Delayed

from dmelm.engine.passes import Pass
from dmelm.engine.rows import Rows, map_with_starts, may_skip
from dmelm.engine.running import shared, task
from dmelm.kernels.arrays import Array, masking_rows
from dmelm.kernels.atlas.correction import BatchOffsets, CentreSums, centre_sums
from dmelm.kernels.atlas.harmonising import (
    GATHERED_ROWS,
    Harmonised,
    harmonise,
    offsets_from_sums,
    offsets_of_new_batch,
)
from dmelm.kernels.embedding.preparation import Projector
from dmelm.kernels.randomness import derive_seed, uniform_at
from dmelm.kernels.regions import Gathered, gather_by_region
from dmelm.model.atlas import BatchCorrection
from dmelm.stages.atlas.batch_names import BatchCounts, batch_codes, count_batches, masked_rows
from dmelm.stages.embedding.context import stored_call
from dmelm.storage.records import digest
from dmelm.storage.work import Stage, Work, WorkStore

COUNTS = Stage("batch_counts", BatchCounts)
GATHER = Stage("batch_rows", Gathered)
ROUNDS = Stage("batch_rounds", Harmonised)
SUMS = Stage("batch_sums", CentreSums)
# However many batches share the gathered rows, each needs enough for its shift.
MIN_ROWS_PER_BATCH = 100
# k-means starts the centres from this many of them.
SEED_ROWS = 10_000


def fit_correction(
    rows: Rows,
    batch: da.Array,
    positions: da.Array | None,
    projector: Work,
    store: WorkStore,
    seed: int,
) -> tuple[Work, da.Array]:
    """Return the finished `BatchCorrection` of complete rows, and each row's code.

    `positions` are the rows' places in the user's input, if some were left out.
    """
    runner = rows.runner
    counting = Pass(count_batches, batch, None, positions)
    [counts] = runner.fetch(counting.stored(rows, store, COUNTS, (), title="batches").value)
    counts.check_no_gap()
    codes = batch_codes(batch, counts.names)

    gathering = _gathering(rows, codes, projector.value, counts.counts, seed)
    depends_on = (projector.key, seed)
    gathered = gathering.stored(rows, store, GATHER, depends_on, gather_by_region, "batches")
    [found] = runner.persist_stage("batches", [stored_call(store, ROUNDS, _rounds, gathered)])
    key, result = found.key, found.value
    if max(counts.counts) > _rows_per_batch(len(counts.names)):
        [size] = runner.fetch(result.batches.offsets.nbytes)
        summing = Pass(_sums, rows.array, codes, projector.value, result)
        sums = summing.stored(rows, store, SUMS, key, title="batches", result_bytes=size)
        key, result = sums.key, task(_with_sums, result, sums.value, projector.value)
    correction = task(_correction, result, projector.value, counts=counts)
    return Work(digest([key, found.key, projector.key, counts]), runner.persist(correction)), codes


def corrected_input(rows: Rows, codes: da.Array, correction: Work) -> Rows:
    """Return the corrected rows of a fit, which are lazy."""
    [width] = rows.runner.fetch(correction.value.projection.width)
    corrected = corrected_rows(rows, codes, correction.value, width)
    if rows.fingerprint:
        corrected = replace(corrected, fingerprint=digest([rows.fingerprint, correction.key]))
    return corrected


def corrected_rows(rows: Rows, codes: da.Array, correction: Delayed, width: int) -> Rows:
    """Return the rows' `width` corrected principal components, lazily. Masked rows stay masked."""
    like = (np.ma.empty if may_skip(rows.array) else np.empty)((0, width))
    return Rows(map_with_starts(_correct, rows.array, codes, correction, like=like), rows.runner)


def with_batches_of(
    correction: BatchCorrection, rows: Rows, batch: da.Array
) -> tuple[BatchCorrection, da.Array]:
    """Return the correction with offsets for any new batches of these rows, and each row's code."""
    runner, known = rows.runner, correction.names
    counting = partial(count_batches, known=known)
    [counts] = runner.fetch(Pass(counting, batch).reduce(runner, "batches"))
    if counts.first_gap is not None and may_skip(rows.array):
        # A row that is left out needs no batch, and only the rows themselves tell which those are.
        [counts] = runner.fetch(Pass(counting, batch, rows.array).reduce(runner, "batches"))
    counts.check_no_gap()
    sizes = dict(zip(counts.names, counts.counts, strict=True))
    new = tuple(name for name in counts.names if name not in known)
    if new:
        new_sizes, codes = [sizes[name] for name in new], batch_codes(batch, new, known)
        gathering = _gathering(rows, codes, shared(correction.projection), new_sizes, seed=0)
        gathered = gathering.reduce(runner, "batches", gather_by_region)
        [batches] = runner.compute("batches", [task(_added_offsets, gathered, shared(correction))])
        all_sizes = np.r_[correction.counts, new_sizes]
        correction = replace(correction, names=known + new, counts=all_sizes, batches=batches)
    return correction, batch_codes(batch, correction.names, known)


def _rows_per_batch(n_batches: int) -> int:
    return max(GATHERED_ROWS // n_batches, MIN_ROWS_PER_BATCH)


def _gathering(
    rows: Rows, codes: da.Array, points_of: Delayed, sizes: Sequence[int], seed: int
) -> Pass:
    """Return the pass that gathers the points of a uniform sample of each batch."""
    most = _rows_per_batch(len(sizes))
    # The slack is six standard deviations, so that the rows of least key are all among these.
    chances = (most + 6 * math.sqrt(most) + 10) / np.array(sizes)
    choosing = partial(_candidates, chances=chances, most=most, seed=seed)
    return Pass(choosing, rows.array, codes, points_of)


def _candidates(
    start: int,
    block: Any,
    codes: Array,
    points_of: Callable[[Any], Array],
    *,
    chances: Array,
    most: int,
    seed: int,
) -> Gathered:
    keys = uniform_at(start + np.arange(len(codes)), derive_seed(seed, "batches"))
    chosen = np.flatnonzero(
        (codes >= 0) & (keys < chances[codes]) & ~masked_rows(block, len(codes))
    )
    points, bounds = points_of(_unmasked(block)[chosen]), np.full(len(chances), most)
    return gather_by_region(Gathered(codes[chosen], keys[chosen], start + chosen, points, bounds))


def _points_by_batch(gathered: Gathered) -> list[Array]:
    starts = np.searchsorted(gathered.regions, np.arange(1, len(gathered.bounds)))
    return np.split(gathered.values.astype(np.float64), starts)


def _rounds(gathered: Gathered) -> Harmonised:
    # The keys of a large batch are all small, so they would not mix the batches.
    order = np.argsort(uniform_at(gathered.positions, 0))[:SEED_ROWS]
    return harmonise(_points_by_batch(gathered), gathered.values[order].astype(np.float64))


def _sums(
    _start: int, block: Any, codes: Array, projector: Projector, found: Harmonised
) -> CentreSums:
    return centre_sums(projector(block).astype(np.float64), codes, found.centres, found.batches)


def _with_sums(found: Harmonised, sums: CentreSums, projector: Projector) -> Harmonised:
    """Return the result with offsets from these sums, less the digits that depend on blocks."""
    centres, _, offsets = offsets_from_sums(sums, found.centres, is_frozen=False)
    means, shares = projector.rounded(centres.means), centres.shares.round(9)
    batches = replace(found.batches, offsets=projector.rounded(offsets))
    return Harmonised(replace(centres, means=means, shares=shares), batches)


def _correction(found: Harmonised, projector: Projector, counts: BatchCounts) -> BatchCorrection:
    sizes = np.array(counts.counts)
    return BatchCorrection(projector.projection, counts.names, sizes, found.centres, found.batches)


def _added_offsets(gathered: Gathered, correction: BatchCorrection) -> BatchOffsets:
    parts = [correction.batches]
    parts += [offsets_of_new_batch(part, correction.centres) for part in _points_by_batch(gathered)]
    return BatchOffsets(
        np.concatenate([part.shifts for part in parts]),
        np.concatenate([part.weights for part in parts]),
        np.concatenate([part.offsets for part in parts]),
    )


def _correct(_start: int, block: Any, codes: Array, correction: BatchCorrection) -> Array:
    points = correction(_unmasked(block), codes)
    if not np.ma.is_masked(block):
        return points
    return masking_rows(points, masked_rows(block, len(points)))


def _unmasked(block: Any) -> Any:
    return block.filled(0) if np.ma.isMaskedArray(block) else block
