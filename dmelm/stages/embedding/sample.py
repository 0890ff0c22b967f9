"""The first pass of an embedding: a uniform sample, and what all rows show of each column."""

import logging
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from dask.delayed import Delayed

from dmelm.engine.passes import Pass, total
from dmelm.engine.rows import Rows
from dmelm.engine.running import shared, task
from dmelm.kernels.arrays import Array
from dmelm.kernels.embedding.constant_columns import (
    ColumnEnds,
    block_ranges,
    differing_rows,
    missed_columns,
    with_rows,
)
from dmelm.kernels.embedding.variable_columns import ColumnSums, column_sums
from dmelm.kernels.projection import Projection
from dmelm.kernels.randomness import sample_positions
from dmelm.kernels.regions import Gathered, gather_by_region
from dmelm.kernels.sample import Sample, join_samples
from dmelm.stages.embedding.spec import ManifoldSpec
from dmelm.storage.work import Stage, Work, WorkStore

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class FirstPass:
    """A sample of some rows and, where the fit needs them, the ranges and sums of all of them."""

    sample: Sample
    ranges: ColumnEnds | None
    sums: ColumnSums | None


@dataclass(frozen=True)
class Drawn:
    """The finished `Sample` of a fit, and the `ColumnSums` of all rows or None."""

    sample: Work
    column_sums: Delayed


UNIFORM = Stage("sample", FirstPass)
DIFFERING = Stage("differing", Gathered)
POINTS = Stage("sample_points", Sample)


def first_pass(
    rows: Rows, size: int, spec: ManifoldSpec, store: WorkStore, title: str = "sample"
) -> Work:
    """Return the finished `FirstPass`, from the store if it is there."""
    positions = task(sample_positions, n_rows=rows.n_rows, size=size, seed=spec.seed)
    wanted: dict[str, Any] = {
        "with_ranges": size < rows.n_rows and bool(_watched_columns(spec, rows.n_columns).any()),
        "with_sums": spec.may_choose_columns(rows.n_columns),
    }
    drawing = Pass(partial(_sample, **wanted), rows.array, positions)
    return drawing.stored(rows, store, UNIFORM, (size, spec.seed, wanted), _joined, title=title)


def draw_sample(rows: Rows, size: int, spec: ManifoldSpec, store: WorkStore) -> Drawn:
    """Return the fit's sample. The rows are read a second time only if it missed a column."""
    uniform = first_pass(rows, size, spec, store)
    sample, sums = uniform.value.sample, uniform.value.sums
    checking = task(
        missed_columns,
        sample,
        uniform.value.ranges,
        is_watched=_watched_columns(spec, rows.n_columns),
        is_rescaled=_rescaled_columns(spec, rows.n_columns),
    )
    [missed] = rows.runner.fetch(checking)
    if not len(missed.columns):
        return Drawn(Work(uniform.key, sample), sums)
    log.info("the columns %s vary only outside the sample", missed.columns.tolist())
    finding = Pass(partial(differing_rows, seed=spec.seed), rows.array, shared(missed))
    depends_on = (missed, spec.seed)
    found = finding.stored(rows, store, DIFFERING, depends_on, gather_by_region, title="sample")
    whole = rows.runner.persist(task(with_rows, sample, found.value))
    return Drawn(Work(f"{uniform.key}+{found.key}", whole), sums)


def compact_sample(
    rows: Rows, projection: Delayed, key: str, size: int, seed: int, store: WorkStore
) -> Work:
    """Return a finished `Sample` of compact rows. `key` stands for the projection."""
    positions = task(sample_positions, n_rows=rows.n_rows, size=size, seed=seed)
    drawing = Pass(_sample_points, rows.array, positions, projection)
    return drawing.stored(rows, store, POINTS, (key, size, seed), join_samples, title="axes")


def _taken(start: int, block: Any, positions: Array) -> Sample:
    return Sample(block, start + np.arange(block.shape[0])).take(positions)


def _sample(
    start: int, block: Any, positions: Array, with_ranges: bool, with_sums: bool
) -> FirstPass:
    sample = _taken(start, block, positions)
    ranges = block_ranges(block, sample.rows) if with_ranges else None
    return FirstPass(sample, ranges, column_sums(block) if with_sums else None)


def _joined(*parts: FirstPass) -> FirstPass:
    return FirstPass(
        join_samples(*(part.sample for part in parts)),
        parts[0].ranges and total(*(part.ranges for part in parts)),
        parts[0].sums and total(*(part.sums for part in parts)),
    )


def _sample_points(start: int, block: Any, positions: Array, projection: Projection) -> Sample:
    sample = _taken(start, block, positions)
    return Sample(projection.compact(sample.rows), sample.positions)


def _watched_columns(spec: ManifoldSpec, n_columns: int) -> Array:
    """Return a mask of the columns whose scale or axis comes from the sample alone."""
    if not spec.reduces(n_columns):
        return np.ones(n_columns, bool)
    return np.zeros(n_columns, bool) if spec.standardize else _rescaled_columns(spec, n_columns)


def _rescaled_columns(spec: ManifoldSpec, n_columns: int) -> Array:
    """Return a mask of the columns that may get a scale of their own, whatever their unit."""
    if spec.standardize is None and spec.columns:
        is_number = [column.kind == "number" for column in spec.columns]
        return np.repeat(is_number, [column.width for column in spec.columns])
    return np.full(n_columns, bool(spec.standardize))
