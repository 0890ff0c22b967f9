"""Merging a table's near-copies into their originals, so that no row is validated by its copy."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import dask.array as da
import numpy as np
from dask.delayed import Delayed

from dmelm.engine.rows import map_with_starts, row_placeholder
from dmelm.engine.running import one_blas_thread, task
from dmelm.engine.subset import complete_rows
from dmelm.kernels.arrays import Array, concatenated
from dmelm.kernels.prediction.near_copies import CopyRule, find_copy_rule, find_originals
from dmelm.kernels.prediction.targets import Classes
from dmelm.kernels.sample import Sample
from dmelm.kernels.tables.variables import NUMBER
from dmelm.model.preprocessing import Rules
from dmelm.notices import notify
from dmelm.stages.prediction.survey import Survey
from dmelm.stages.prediction.table import Splitter, Table
from dmelm.storage.records import digest
from dmelm.storage.work import Stage, WorkStore

# One task holds about 150 bytes for each row. A sample of a longer table shows few pairs anyway,
# and a model has units at few of its rows.
MAX_SEARCHED_ROWS = 2**22


@dataclass(frozen=True)
class RowValues:
    """A number for each row of a table."""

    values: Array


MERGED_WEIGHTS = Stage("copies", RowValues)


def merge_copies(
    table: Table, splitter: Splitter, threshold: float, found: Survey, key: str, store: WorkStore
) -> Table:
    """Return the table without its near-copies, whose weights go to their originals.

    Only a table whose sample shows copies is read for them. `key` is that of the survey `found`.
    A split by time or by group keeps its meaning: no row moves to another group, or across the
    split key `threshold`.
    """
    rows, runner, rule = table.rows, table.rows.runner, None
    if rows.n_rows <= MAX_SEARCHED_ROWS:
        used = np.flatnonzero(found.sample.weights > 0)
        n_used = round(rows.n_rows * len(used) / len(found.sample.weights))
        sampled = found.sample.rows if found.sample.weights.all() else found.sample.rows[used]
        targets = _as_numbers(found.sample.targets[used], found.classes)
        # A member may be given the first features alone.
        sources = None if table.sources is None else table.sources[: rows.n_columns]
        with one_blas_thread:
            rule = find_copy_rule(sampled, targets, table.has_labels, n_used, sources)
    if rule is None:
        return replace(table, n_copies=0)

    def merging() -> Delayed:
        boundary = threshold if splitter.by_time else np.inf
        by_group, classes = table.groups is not None, found.classes
        marking = partial(_marks, rule=rule, classes=classes, by_group=by_group, boundary=boundary)
        marks = table.per_batch(marking, splitter).reduce(runner, "copies", concatenated)
        return task(_merged_weights, marks, rule=rule)

    work = runner.persist_pass("copies", store.get_or_compute(MERGED_WEIGHTS, key, merging))
    places, keys = row_placeholder(rows.array.chunks[0]), table.split_keys
    weights = in_blocks(work.value, places)
    if splitter.by_time and keys is None:
        keys = map_with_starts(_time_keys, places, splitter, like=np.empty(0))
    rows = replace(rows, fingerprint=rows.fingerprint and digest([rows.fingerprint, work.key]))
    beside = [table.targets, weights, table.groups, keys]
    # A copy's weight is NaN, which leaves its row out.
    rows, [targets, weights, groups, keys], census = complete_rows(rows, store, weights, beside)
    if not (n_copies := census.n_unlabelled):
        return replace(table, n_copies=0)
    notify(
        f"{n_copies:,} of {table.rows.n_rows:,} rows are copies or near-copies of others, with the "
        "same target; each counts as its original, so that no row is scored against its own copy"
    )
    return Table(rows, targets, weights, groups, table.has_labels, keys, table.sources, n_copies)


def compared_sources(rules: Rules) -> Array:
    """Return a number for the column that each feature is made from, or -1 to pass it over.

    Target means differ between folds. A label's code is compared only if it has no other features.
    """
    names = [columns[0] for columns in rules.sources]
    is_compared = np.arange(len(names)) < rules.n_plain - (rules.means.width if rules.means else 0)
    covered = set(names[: is_compared.sum()])
    for variable in rules.variables:
        if variable.kind != NUMBER and variable.column not in covered:
            is_compared[list(variable.features)] = True
    return np.where(is_compared, np.unique(names, return_inverse=True)[1], -1)


def in_blocks(row_values: Delayed, places: da.Array) -> da.Array:
    """Return lazy `RowValues`, cut into blocks as `places` is."""
    return map_with_starts(_block_values, places, row_values, like=np.empty(0))


def _block_values(start: int, places: Array, row_values: RowValues) -> Array:
    return row_values.values[start : start + len(places)]


def _time_keys(start: int, places: Array, splitter: Splitter) -> Array:
    return splitter(start, len(places), None)


def _as_numbers(targets: Array, classes: Sequence[Classes]) -> Array:
    codes = [output.codes(targets[:, place]) for place, output in enumerate(classes)]
    return np.column_stack(codes) if codes else targets


def _marks(
    _start: int,
    batch: Sample,
    rule: CopyRule,
    classes: Sequence[Classes],
    by_group: bool,
    boundary: float,
) -> list[Array]:
    """Return the rows' points, outcomes, sides and weights."""
    sides = batch.split_keys if by_group else batch.split_keys >= boundary
    outcomes = rule.outcomes(_as_numbers(batch.targets, classes))
    sides = np.where(batch.weights > 0, sides, np.nan)
    return [rule.points(batch.rows), outcomes, sides, batch.weights]


def _merged_weights(marks: list[Array], rule: CopyRule) -> RowValues:
    points, outcomes, sides, weights = marks
    originals = find_originals(rule, points, outcomes, sides)
    totals = np.bincount(originals, weights, len(weights))
    return RowValues(np.where(originals == np.arange(len(weights)), totals, np.nan))
