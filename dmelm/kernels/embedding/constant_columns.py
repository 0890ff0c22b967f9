"""Columns that are constant in the sample, but not in all rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from dmelm.kernels.arrays import Array, dense, stacked, tiles
from dmelm.kernels.projection import USUAL_COMPONENTS
from dmelm.kernels.randomness import uniform_at
from dmelm.kernels.regions import Gathered, gather_by_region
from dmelm.kernels.sample import Sample, join_samples

# In the data's own units, a smaller step than this share of its RMS radius leaves a row among the
# same neighbours. The border pixels of images and the rare words of texts are such columns.
MIN_STEP = 0.25
# Enough for the projection to keep the column, and too few to outweigh the sample.
ROWS_PER_COLUMN = 8


@dataclass(frozen=True)
class SampleAndRanges:
    """A sample of some rows, and each column's least and greatest value among all of them.

    A range is exact only for a column that is constant in the sample.
    """

    sample: Sample
    lows: Array
    highs: Array


@dataclass(frozen=True)
class MissedColumns:
    """Columns that vary in the input, and the one value that the sample has in each."""

    columns: Array
    constants: Array


def sample_block(start: int, block: Any, positions: Array) -> SampleAndRanges:
    """Return a block's rows at `positions`. Only columns that are constant in those are scanned."""
    sample = Sample(block, start + np.arange(block.shape[0])).take(positions)
    if sparse.issparse(block):
        return SampleAndRanges(sample, *_ranges(block))
    lows, highs = _ranges(sample.rows if len(sample.positions) else block[:1])
    constant = np.flatnonzero(lows == highs)
    if len(constant):
        lows[constant], highs[constant] = _ranges(block[:, constant])
    return SampleAndRanges(sample, lows, highs)


def join_blocks(*parts: SampleAndRanges) -> SampleAndRanges:
    return SampleAndRanges(
        join_samples(*(part.sample for part in parts)),
        np.min([part.lows for part in parts], axis=0),
        np.max([part.highs for part in parts], axis=0),
    )


def missed_columns(drawn: SampleAndRanges, is_rescaled: Array) -> MissedColumns:
    """Return the columns whose variation the sample missed, where that could change the picture.

    In a column that `is_rescaled` before the projection, any step could.
    """
    rows = drawn.sample.rows
    lows, highs = _ranges(rows)
    steps = np.where(lows == highs, np.maximum(drawn.highs - highs, lows - drawn.lows), 0)
    if steps[~is_rescaled].any():
        steps[~is_rescaled & (steps < MIN_STEP * _rms_radius(rows))] = 0
    # The projection has room for no more.
    largest = np.argsort(-steps, kind="stable")[:USUAL_COMPONENTS]
    columns = np.sort(largest[steps[largest] > 0])
    return MissedColumns(columns, lows[columns])


def differing_rows(start: int, block: Any, missed: MissedColumns, seed: int) -> Gathered:
    """Return for each missed column a few of the block's rows that differ in it."""
    rows, columns = np.nonzero(dense(block[:, missed.columns]) != missed.constants)
    keys, bounds = uniform_at(start + rows, seed), np.full(len(missed.columns), ROWS_PER_COLUMN)
    # The rows' values are looked up once the few are chosen, since they may be very wide.
    chosen = gather_by_region(Gathered(columns, keys, start + rows, rows, bounds))
    return Gathered(
        chosen.regions, chosen.keys, chosen.positions, dense(block[chosen.values]), bounds
    )


def with_rows(sample: Sample, found: Gathered) -> Sample:
    """Return the sample with the found rows too, in row order."""
    positions, firsts = np.unique(found.positions, return_index=True)
    rows = found.values[firsts]
    rows = sparse.csr_array(rows) if sparse.issparse(sample.rows) else rows
    positions = np.concatenate([sample.positions, positions])
    order = np.argsort(positions)
    return Sample(stacked([sample.rows, rows])[order], positions[order])


def _ranges(rows: Any) -> tuple[Array, Array]:
    lows, highs = dense(rows.min(axis=0)), dense(rows.max(axis=0))
    return lows.ravel().astype(np.float64), highs.ravel().astype(np.float64)


def _rms_radius(rows: Any) -> float:
    if sparse.issparse(rows):
        variances = rows.astype(np.float64).power(2).mean(axis=0) - rows.mean(axis=0) ** 2
        return float(np.sqrt(max(variances.sum(), 0)))
    mean = rows.mean(axis=0, dtype=np.float64)
    squares = sum(np.square(rows[span] - mean).sum() for span in tiles(*rows.shape))
    return float(np.sqrt(squares / len(rows)))
