"""The batches before and after their correction, on a sample, for the report."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from dmelm.engine.rows import Rows
from dmelm.engine.running import shared, task
from dmelm.engine.sample import gather_sample
from dmelm.engine.subset import complete_rows
from dmelm.kernels.arrays import Array
from dmelm.kernels.neighbors import neighborhoods
from dmelm.kernels.sample import Sample
from dmelm.model.atlas import BatchCorrection
from dmelm.model.embedding import Manifold
from dmelm.stages.atlas.batch_names import batch_codes, batch_column
from dmelm.storage.work import WorkStore

# Enough to show each batch's cloud, and few enough to search by brute force.
SHOWN_ROWS = 3000
MIXING_NEIGHBORS = 30


@dataclass(frozen=True)
class BatchComparison:
    """The batches with their counts, and sampled rows with their `codes` among them.

    `before` and `after` share two axes: the first principal component of the corrected rows, and
    the direction in which the correction moved rows most. Mixing is the share of a row's nearest
    rows that are of another batch, over that share among all rows; it uses all components.
    """

    names: tuple[str, ...]
    counts: Array
    codes: Array
    before: Array
    after: Array
    mixing_before: float
    mixing_after: float


def compare_batches(
    manifold: Manifold, rows: Rows, batch: Any, store: WorkStore
) -> BatchComparison:
    """Return the comparison for the uncorrected rows and the batches of the model's fit."""
    correction = manifold.correction
    assert correction is not None
    codes = batch_codes(batch_column(batch, rows.n_rows), correction.names)
    rows, [codes], _ = complete_rows(rows, store, beside=[codes])
    samples = (
        gather_sample(rows.runner, "report", array, SHOWN_ROWS, seed=0)
        for array in (rows.array, codes)
    )
    comparing = task(_compared, *samples, shared(correction))
    comparison: BatchComparison = rows.runner.fetch(comparing)[0]
    return comparison


def _compared(sample: Sample, batches: Sample, correction: BatchCorrection) -> BatchComparison:
    codes = np.asarray(batches.rows)
    before, after = correction.projection(sample.rows), correction(sample.rows, codes)
    axes = np.column_stack([_widest_direction(after), _widest_direction(before - after)])
    mixing = (_mixing(points, codes) for points in (before, after))
    return BatchComparison(
        correction.names, correction.counts, codes, before @ axes, after @ axes, *mixing
    )


def _widest_direction(points: Array) -> Array:
    centred = points - points.mean(axis=0)
    return np.asarray(np.linalg.eigh(centred.T @ centred)[1][:, -1])


def _mixing(points: Array, codes: Array) -> float:
    sizes = np.bincount(codes)
    expected = np.mean(len(codes) - sizes[codes]) / (len(codes) - 1)
    if not expected:
        return 1.0
    others = neighborhoods(points, MIXING_NEIGHBORS).positions[:, 1:]
    return float(np.mean(codes[others] != codes[:, None]) / expected)
