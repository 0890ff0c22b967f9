"""The sample of an embedding: uniform rows, and a few for each column that those miss."""

import logging
from functools import partial

import numpy as np

from dmelm.engine.passes import Pass
from dmelm.engine.rows import Rows
from dmelm.engine.running import shared, task
from dmelm.kernels.arrays import Array
from dmelm.kernels.embedding.constant_columns import (
    SampleAndRanges,
    differing_rows,
    join_blocks,
    missed_columns,
    sample_block,
    with_rows,
)
from dmelm.kernels.randomness import sample_positions
from dmelm.kernels.regions import Gathered, gather_by_region
from dmelm.stages.embedding.spec import ManifoldSpec
from dmelm.storage.work import Stage, Work, WorkStore

log = logging.getLogger(__name__)
UNIFORM = Stage("sample", SampleAndRanges)
DIFFERING = Stage("differing", Gathered)


def uniform_sample(
    rows: Rows, size: int, seed: int, store: WorkStore, title: str = "sample"
) -> Work:
    """Return the finished `SampleAndRanges` of one pass, from the store if it is there."""
    positions = task(sample_positions, n_rows=rows.n_rows, size=size, seed=seed)
    drawing = Pass(sample_block, rows.array, positions)
    return drawing.stored(rows, store, UNIFORM, (size, seed), join_blocks, title=title)


def draw_sample(rows: Rows, size: int, spec: ManifoldSpec, store: WorkStore) -> Work:
    """Return the fit's `Sample`. The rows are read a second time only if it missed a column.

    A column that is constant in the sample would get no scale and no principal axis.
    """
    uniform = uniform_sample(rows, size, spec.seed, store)
    sample = uniform.value.sample
    checking = task(
        missed_columns, uniform.value, is_rescaled=_rescaled_columns(spec, rows.n_columns)
    )
    [missed] = rows.runner.fetch(checking)
    if not len(missed.columns):
        return Work(uniform.key, sample)
    log.info("the columns %s vary only outside the sample", missed.columns.tolist())
    finding = Pass(partial(differing_rows, seed=spec.seed), rows.array, shared(missed))
    depends_on = (missed, spec.seed)
    found = finding.stored(rows, store, DIFFERING, depends_on, gather_by_region, title="sample")
    whole = rows.runner.persist(task(with_rows, sample, found.value))
    return Work(f"{uniform.key}+{found.key}", whole)


def _rescaled_columns(spec: ManifoldSpec, n_columns: int) -> Array:
    """Return a mask of the columns that may get a scale of their own, whatever their unit."""
    if spec.standardize is None and spec.columns:
        is_number = [column.kind == "number" for column in spec.columns]
        return np.repeat(is_number, [column.width for column in spec.columns])
    return np.full(n_columns, bool(spec.standardize))
