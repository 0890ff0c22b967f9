"""Gathering chosen rows from all blocks, bit for bit and in row order."""

from collections.abc import Sequence
from typing import Any

import dask.array as da
import numpy as np
from dask.delayed import Delayed

from dmelm.kernels.arrays import Array, stacked
from dmelm.kernels.embedding.preparation import Sample
from dmelm.kernels.randomness import sample_positions
from dmelm.stages.passes import Pass
from dmelm.stages.rows import Rows
from dmelm.stages.running import Runner, task
from dmelm.storage.records import digest
from dmelm.storage.work import Checkpoints, Work, WorkStore


def gather_sample(
    runner: Runner,
    stage: str,
    array: da.Array,
    size: int,
    seed: int,
    checkpoints: Checkpoints | None = None,
) -> Delayed:
    """A finished, uniform `Sample` of the rows of an array, or of blocks that are Arrow tables.

    Arrays of one length give the same positions for one seed, however they are chunked.
    """
    positions = task(sample_positions, n_rows=array.shape[0], size=size, seed=seed)
    return Pass(_take, array, positions).reduce(runner, stage, _joined, checkpoints)


def gather_together(
    runner: Runner, stage: str, arrays: Sequence[da.Array], size: int, seed: int
) -> list[Array]:
    """The same sampled rows of several arrays, fetched to this process."""
    return runner.fetch(*(gather_sample(runner, stage, own, size, seed).rows for own in arrays))


def sample_work(rows: Rows, size: int, seed: int, store: WorkStore, stage: str = "sample") -> Work:
    """The gathered `Sample`, under a key that changes whenever its content may have.

    A file's fingerprint lets a stored sample stand in for the pass. Nothing vouches for an array
    in the same way, so it is read again, and keyed by what the sample turns out to hold.
    """
    runner = rows.runner
    if rows.fingerprint is None:
        sample = gather_sample(runner, stage, rows.array, size, seed)
        return Work(runner.fetch(task(digest, sample))[0] if store.path else "sample", sample)
    about = ("sample", (rows.fingerprint, size, seed), Sample)
    work = store.get_or_compute(
        *about,
        lambda: gather_sample(runner, stage, rows.array, size, seed, store.checkpoints(*about)),
    )
    return runner.settle(stage, work)


def positions_within(positions: Array, start: int, height: int) -> Array:
    """Those of the sorted positions that fall in a block, counted from its first row."""
    first, last = np.searchsorted(positions, [start, start + height])
    return positions[first:last] - start


def _take(start: int, block: Any, positions: Array) -> Sample:
    own = positions_within(positions, start, len(block))
    return Sample(block.take(own, axis=0) if isinstance(block, np.ndarray) else block.take(own))


def _joined(*pieces: Sample) -> Sample:
    import pyarrow as pa

    parts = [piece.rows for piece in pieces]
    if isinstance(parts[0], pa.Table):
        return Sample(pa.concat_tables(parts, promote_options="permissive"))
    return Sample(stacked(parts))
