"""Split keys that a table's target means and its predictor share, so that their folds agree."""

from collections.abc import Callable
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
from dask.delayed import Delayed

from dmelm.engine.passes import Pass
from dmelm.engine.rows import map_with_starts, row_placeholder
from dmelm.engine.running import Runner, shared, task
from dmelm.engine.sample import gather_together
from dmelm.errors import InputError
from dmelm.kernels.arrays import Array, concatenated
from dmelm.kernels.prediction.near_copies import CopyRule, find_copy_rule, find_originals
from dmelm.kernels.preprocessing.label_sums import N_FOLDS
from dmelm.kernels.preprocessing.labels import label_hashes
from dmelm.kernels.randomness import sample_positions
from dmelm.model.preprocessing import Rules
from dmelm.stages.dataset import Dataset
from dmelm.stages.prediction.copies import MAX_SEARCHED_ROWS, RowValues, compared_sources, in_blocks
from dmelm.stages.prediction.table import Splitter
from dmelm.stages.prediction.training import KEPT_SHARE
from dmelm.storage.work import Stage

# Times and groups are ranked among this many rows, which fixes the folds' shares to within 0.2%.
RANKED_ROWS = 2**17
# Near-copies are sought in a sample of this many rows, or of fewer if they are wide.
SAMPLE_ROWS, SAMPLE_VALUES = 16_384, 2**22
SHARED_KEYS = Stage("shared_keys", RowValues)
Reading = Callable[[int, Any, Array], tuple[Array, Array, Array]]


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


def shared_by_copies(
    keys: da.Array,
    dataset: Dataset,
    rules: Rules,
    blocks: da.Array,
    targets: da.Array,
    has_labels: bool,
) -> da.Array:
    """Return the split `keys`, in which each near-copy has that of its original.

    Otherwise a row's target means would hold its own target, by way of a copy in another fold.
    `blocks` are the dataset's columns that `rules` read.
    """
    n_rows, runner = len(blocks), dataset.runner
    if n_rows > MAX_SEARCHED_ROWS:
        return keys
    reading = partial(_features_and_targets, rules, has_labels)

    def finding() -> Delayed:
        size = int(np.clip(SAMPLE_VALUES // max(rules.width, 1), 1024, SAMPLE_ROWS))
        positions = task(sample_positions, n_rows=n_rows, size=size, seed=0)
        drawing = Pass(partial(_drawn, reading), blocks, targets, positions)
        drawn = drawing.reduce(runner, "copies", concatenated)
        settings = {"has_labels": has_labels, "n_rows": n_rows, "sources": compared_sources(rules)}
        [rule] = runner.fetch(task(_copy_rule, drawn, **settings))
        if rule is None:
            return shared(RowValues(np.empty(0)))
        marking = Pass(partial(_marks, reading, rule), blocks, targets, keys)
        return task(_originals_keys, marking.reduce(runner, "copies", concatenated), rule=rule)

    work = dataset.store.get_or_compute(SHARED_KEYS, (dataset.fingerprint, rules), finding)
    found = runner.persist_pass("copies", work).value
    [has_copies] = runner.fetch(found.values.size)
    return in_blocks(found, row_placeholder(keys.chunks[0])) if has_copies else keys


def folds_of(keys: Array) -> Array:
    return np.asarray(np.minimum(keys * N_FOLDS, N_FOLDS - 1), np.intp)


def has_target(targets: Array) -> Array:
    """Return which rows have no gap in any output."""
    from pandas import isna

    is_lacking = ~np.isfinite(targets) if targets.dtype.kind == "f" else isna(targets)
    return np.asarray(~is_lacking.any(axis=tuple(range(1, targets.ndim))))


def _raw_keys(start: int, rows: Array, splitter: Splitter, groups: Any) -> Array:
    return splitter(start, len(rows), None if groups is None else np.asarray(groups))


def _features_and_targets(
    rules: Rules, has_labels: bool, start: int, block: Any, targets: Array
) -> tuple[Array, Array, Array]:
    """Return a block's features, its targets as numbers, and which rows have both."""
    features, is_usable = rules(start, block), has_target(targets)
    is_usable &= ~np.ma.getmaskarray(features).any(axis=1)
    targets = targets.reshape(len(targets), -1)
    if has_labels:
        targets = np.column_stack([label_hashes(column) >> 11 for column in targets.T])
    return np.ma.getdata(features), np.where(is_usable[:, None], targets, 0.0), is_usable


def _drawn(
    reading: Reading, start: int, block: Any, targets: Array, positions: Array
) -> list[Array]:
    features, numbers, is_usable = reading(start, block, targets)
    taken = positions[slice(*np.searchsorted(positions, [start, start + len(block)]))] - start
    taken = taken[is_usable[taken]]
    return [features[taken], numbers[taken]]


def _copy_rule(
    drawn: list[Array], has_labels: bool, n_rows: int, sources: Array
) -> CopyRule | None:
    return find_copy_rule(drawn[0], drawn[1], has_labels, n_rows, sources)


def _marks(
    reading: Reading, rule: CopyRule, start: int, block: Any, targets: Array, keys: Array
) -> list[Array]:
    features, numbers, is_usable = reading(start, block, targets)
    return [rule.points(features), rule.outcomes(numbers), np.where(is_usable, 0, np.nan), keys]


def _originals_keys(marks: list[Array], rule: CopyRule) -> RowValues:
    points, outcomes, sides, keys = marks
    return RowValues(keys[find_originals(rule, points, outcomes, sides)])


def _ranked(_start: int, values: Array, curve: tuple[Array, Array]) -> Array:
    # A row with no time is never held out.
    return np.nan_to_num(np.interp(values, *curve))
