"""Gathering chosen rows from all blocks, bit for bit and in row order."""

from collections.abc import Sequence
from typing import Any

import dask.array as da
import numpy as np
from dask.delayed import Delayed

from dmelm.engine.passes import Pass
from dmelm.engine.running import Runner, shared, task
from dmelm.engine.shuffles import check_same_order
from dmelm.kernels.arrays import Array
from dmelm.kernels.randomness import sample_positions
from dmelm.kernels.sample import Sample, join_samples


def sampling(array: da.Array, size: int, seed: int) -> Pass:
    """Return the pass that draws a uniform `Sample` of an array, or of blocks of Arrow tables.

    Arrays of one length give the same positions for one seed, however they are chunked.
    """
    positions = task(sample_positions, n_rows=array.shape[0], size=size, seed=seed)
    return Pass(_take, array, positions)


def gather_sample(runner: Runner, stage: str, array: da.Array, size: int, seed: int) -> Delayed:
    """Return a finished, uniform `Sample`, left on the workers."""
    return sampling(array, size, seed).reduce(runner, stage, join_samples)


def gather_together(
    runner: Runner, stage: str, arrays: Sequence[da.Array], size: int, seed: int
) -> list[Array]:
    """Return the same sampled rows of several arrays, fetched to this process."""
    check_same_order(arrays)
    return runner.fetch(*(gather_sample(runner, stage, array, size, seed).rows for array in arrays))


def rows_at(runner: Runner, stage: str, array: da.Array, positions: Array) -> Array:
    """Return the rows at these distinct positions, in their order, fetched to this process."""
    order = np.argsort(positions)
    gathered = Pass(_take, array, shared(positions[order])).reduce(runner, stage, join_samples)
    rows: Array = runner.fetch(gathered.rows)[0]
    return rows[np.argsort(order)]


def _take(start: int, block: Any, positions: Array) -> Sample:
    return Sample(block, start + np.arange(block.shape[0])).take(positions)
