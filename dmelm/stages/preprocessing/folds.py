"""Split keys that a table's target means and its predictor share, so that their folds agree."""

from typing import Any

import dask.array as da
import numpy as np

from dmelm.engine.rows import map_with_starts, row_placeholder
from dmelm.engine.running import Runner, shared
from dmelm.engine.sample import gather_together
from dmelm.errors import InputError
from dmelm.kernels.arrays import Array
from dmelm.kernels.preprocessing.label_sums import N_FOLDS
from dmelm.stages.prediction.table import Splitter
from dmelm.stages.prediction.training import KEPT_SHARE

# Times and groups are ranked among this many rows, which fixes the folds' shares to within 0.2%.
RANKED_ROWS = 2**17


def split_keys(
    runner: Runner,
    targets: da.Array,
    by_time: bool,
    seed: int,
    column: da.Array | None = None,
) -> da.Array:
    """Return a key in [0, 1) for each row, of which each fifth is a fold.

    `column` holds the rows' times or else their groups. Rows that share one share a key.
    """
    rows, like = row_placeholder(targets.chunks[0]), np.empty(0)
    splitter = Splitter(by_time, len(targets), 0, seed)
    if by_time and column is not None:
        values = column
    else:
        values = map_with_starts(_raw_keys, rows, splitter, column, like=like)
    if not by_time and column is None:
        return values
    some, their_targets = gather_together(runner, "folds", [values, targets], RANKED_ROWS, seed)
    some = some[has_target(their_targets) & np.isfinite(some)]
    knots, counts = np.unique(some, return_counts=True)
    if len(knots) < 2:
        what = "the latest rows needs two times" if by_time else "whole groups needs two groups"
        raise InputError(f"holding out {what} at least")
    counts = counts if by_time else np.ones_like(counts)
    ranks = (np.cumsum(counts) - counts / 2) / counts.sum()
    ranks[-1] = max(ranks[-1], KEPT_SHARE)
    return map_with_starts(_ranked, values, shared((knots, ranks)), like=like)


def folds_of(keys: Array) -> Array:
    return np.asarray(np.minimum(keys * N_FOLDS, N_FOLDS - 1), np.intp)


def has_target(targets: Array) -> Array:
    """Return which rows have no gap in any output."""
    from pandas import isna

    is_lacking = ~np.isfinite(targets) if targets.dtype.kind == "f" else isna(targets)
    return np.asarray(~is_lacking.any(axis=tuple(range(1, targets.ndim))))


def _raw_keys(start: int, rows: Array, splitter: Splitter, groups: Any) -> Array:
    return splitter(start, len(rows), None if groups is None else np.asarray(groups))


def _ranked(_start: int, values: Array, curve: tuple[Array, Array]) -> Array:
    # A row with no time is never held out.
    return np.nan_to_num(np.interp(values, *curve))
