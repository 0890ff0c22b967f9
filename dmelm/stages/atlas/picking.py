"""Reading a column at some of its rows."""

from dataclasses import replace

import dask.array as da
import numpy as np

from dmelm.engine.passes import Pass
from dmelm.engine.rows import Rows
from dmelm.engine.running import task
from dmelm.kernels.arrays import Array
from dmelm.kernels.sample import Sample, join_samples
from dmelm.storage.work import Stage, Work, WorkStore

PICKED = Stage("picked", Sample)


def values_at(rows: Rows, column: da.Array, title: str, positions: Work, store: WorkStore) -> Work:
    """Return the values at these distinct `positions` of a column, which lies beside `rows`.

    `title` names the stage, and tells this column from the others of the same rows.
    """
    picking = Pass(_pick, column, task(np.sort, positions.value))
    picked = picking.stored(rows, store, PICKED, (title, positions.key), join_samples, title)
    return replace(picked, value=task(_in_order_of, picked.value, positions.value))


def _pick(start: int, block: Array, positions: Array) -> Sample:
    return Sample(block, start + np.arange(len(block))).take(positions)


def _in_order_of(picked: Sample, positions: Array) -> Array:
    return np.asarray(picked.rows[np.searchsorted(picked.positions, positions)])
