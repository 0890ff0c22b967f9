"""Gathering chosen rows from all blocks, bit for bit and in row order."""

from collections.abc import Sequence
from dataclasses import replace

import dask.array as da
import numpy as np
from dask.delayed import Delayed

from dmelm.kernels.arrays import Array
from dmelm.kernels.embedding.preparation import Sample
from dmelm.kernels.randomness import sample_positions
from dmelm.stages.rows import Rows, per_block
from dmelm.stages.running import Runner, task
from dmelm.storage.records import digest
from dmelm.storage.work import Work, WorkStore


def gather_sample(array: da.Array, size: int, seed: int) -> tuple[Delayed, Sequence[Delayed]]:
    """A uniform sample of the rows, and the tasks that read the blocks for it.

    Arrays of one length give the same positions for one seed, however they are chunked.
    """
    positions = task(sample_positions, n_rows=array.shape[0], size=size, seed=seed)
    pieces = per_block(_take, array, positions)
    return task(_joined, *pieces), pieces


def gather_together(
    runner: Runner, stage: str, arrays: Sequence[da.Array], size: int, seed: int
) -> list[Array]:
    """The same sampled rows of several arrays, fetched to this process."""
    samples = [gather_sample(array, size, seed) for array in arrays]
    steps = [piece for _, pieces in samples for piece in pieces]
    return runner.compute(stage, [sample for sample, _ in samples], steps)


def sample_work(rows: Rows, size: int, seed: int, store: WorkStore, stage: str = "sample") -> Work:
    """The gathered `Sample`, under a key that changes whenever its content may have.

    A file's fingerprint lets a stored sample stand in for the pass. Nothing vouches for an array
    in the same way, so it is read again, and keyed by what the sample turns out to hold.
    """
    gathered, pieces = gather_sample(rows.array, size, seed)
    sample = task(Sample, gathered)
    if rows.fingerprint is not None:
        work = store.get_or_compute(
            "sample", (rows.fingerprint, size, seed), Sample, lambda: sample
        )
        return rows.runner.finish(stage, [work], () if work.reused else pieces)[0]
    [work] = rows.runner.finish(stage, [Work("sample", sample)], pieces)
    if store.path is None:
        return work
    return replace(work, key=rows.runner.fetch(task(digest, work.value))[0])


def positions_within(positions: Array, start: int, height: int) -> Array:
    """Those of the sorted positions that fall in a block, counted from its first row."""
    first, last = np.searchsorted(positions, [start, start + height])
    return positions[first:last] - start


def _take(start: int, block: Array, positions: Array) -> Array:
    return np.asarray(block[positions_within(positions, start, len(block))])


def _joined(*pieces: Array) -> Array:
    return np.ascontiguousarray(np.concatenate(pieces))
