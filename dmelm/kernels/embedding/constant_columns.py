"""Columns that are constant in the sample, but not in all rows."""

from dataclasses import dataclass

import numpy as np

from dmelm.kernels.arrays import Array, tiles
from dmelm.kernels.projection import USUAL_COMPONENTS
from dmelm.kernels.randomness import uniform_at
from dmelm.kernels.regions import Gathered, gather_by_region
from dmelm.kernels.sample import Sample

# In the data's own units, a smaller step than this share of its RMS radius leaves a row among the
# same neighbours.
MIN_STEP = 0.25
# Enough for the projection to keep the column, and too few to outweigh the sample.
ROWS_PER_COLUMN = 8


@dataclass(frozen=True)
class ColumnEnds:
    """Each column's least and greatest value. They are exact only if its sample is constant."""

    lows: Array
    highs: Array

    def __add__(self, other: "ColumnEnds") -> "ColumnEnds":
        return ColumnEnds(np.minimum(self.lows, other.lows), np.maximum(self.highs, other.highs))


@dataclass(frozen=True)
class MissedColumns:
    """Columns that vary in the input, and the one value that the sample has in each."""

    columns: Array
    constants: Array


def block_ranges(block: Array, sampled: Array) -> ColumnEnds:
    """Return a block's ranges. Only columns that are constant in its `sampled` rows are scanned."""
    lows, highs = _ranges(sampled if len(sampled) else block[:1])
    constant = np.flatnonzero(lows == highs)
    if len(constant):
        lows[constant], highs[constant] = _ranges(block[:, constant])
    return ColumnEnds(lows, highs)


def missed_columns(
    sample: Sample, ranges: ColumnEnds | None, is_watched: Array, is_rescaled: Array
) -> MissedColumns:
    """Return the watched columns whose variation the sample missed, if that could matter.

    In a column that `is_rescaled` before the projection, any step could.
    """
    if ranges is None:
        return MissedColumns(np.arange(0), np.empty(0))
    rows = sample.rows
    lows, highs = _ranges(rows)
    steps = np.maximum(ranges.highs - highs, lows - ranges.lows)
    steps[(lows < highs) | ~is_watched] = 0
    if steps[~is_rescaled].any():
        steps[~is_rescaled & (steps < MIN_STEP * _rms_radius(rows))] = 0
    # The projection has room for no more.
    largest = np.argsort(-steps, kind="stable")[:USUAL_COMPONENTS]
    columns = np.sort(largest[steps[largest] > 0])
    return MissedColumns(columns, lows[columns])


def differing_rows(start: int, block: Array, missed: MissedColumns, seed: int) -> Gathered:
    """Return for each missed column a few of the block's rows that differ in it."""
    rows, columns = np.nonzero(block[:, missed.columns] != missed.constants)
    keys, bounds = uniform_at(start + rows, seed), np.full(len(missed.columns), ROWS_PER_COLUMN)
    # The rows' values are looked up once the few are chosen, since they may be very wide.
    chosen = gather_by_region(Gathered(columns, keys, start + rows, rows, bounds))
    return Gathered(chosen.regions, chosen.keys, chosen.positions, block[chosen.values], bounds)


def with_rows(sample: Sample, found: Gathered) -> Sample:
    """Return the sample with the found rows too, in row order."""
    positions, firsts = np.unique(found.positions, return_index=True)
    positions = np.concatenate([sample.positions, positions])
    order = np.argsort(positions)
    return Sample(np.vstack([sample.rows, found.values[firsts]])[order], positions[order])


def _ranges(rows: Array) -> tuple[Array, Array]:
    return rows.min(axis=0).astype(np.float64), rows.max(axis=0).astype(np.float64)


def _rms_radius(rows: Array) -> float:
    mean = rows.mean(axis=0, dtype=np.float64)
    squares = sum(np.square(rows[span] - mean).sum() for span in tiles(*rows.shape))
    return float(np.sqrt(squares / len(rows)))
