"""The targets of a dataset, and the rows of it that a fit can use."""

from dataclasses import replace
from typing import Any

import dask.array as da
import numpy as np

from dmelm.engine.rows import Rows, as_blocks, is_lazy, map_with_starts
from dmelm.engine.subset import Census, complete_rows
from dmelm.errors import InputError
from dmelm.kernels.arrays import Array
from dmelm.kernels.prediction.labels import label_array
from dmelm.notices import notify
from dmelm.stages.dataset import ArrayDataset, Dataset
from dmelm.stages.prediction.copies import compared_sources
from dmelm.stages.prediction.table import Table, as_table, beside_rows
from dmelm.stages.preprocessing.task import REGRESSION, Task, find_task, spelled_as


def table_targets(dataset: Dataset, y: Any, given: str | None) -> tuple[da.Array, Task]:
    """Return the targets with one spelling for each class, and the task, if it is not `given`."""
    values = y if is_lazy(y) else np.atleast_1d(np.asarray(label_array(y)))
    targets = as_blocks(values, "float64" if given == REGRESSION else None)
    task = find_task(dataset.runner, targets, given, dataset.store, dataset.fingerprint)
    notify(*task.notices)
    return spelled_as(targets, task.classes), task


def usable_table(
    dataset: ArrayDataset, rows: Rows, y: Any, weights: Any, groups: Any, has_labels: bool
) -> tuple[Table, Census]:
    """Return the `rows` that a fit can use, and the count of the others.

    Those are mostly gaps, have no target, or have a weight of 0.
    """
    targets = beside_rows("y", y, rows.n_rows, 2, None if has_labels else "float64")
    if weights is not None:
        weights = beside_rows("sample_weight", weights, rows.n_rows, 1, "float64")
    if groups is not None:
        groups = beside_rows("groups", groups, rows.n_rows, 1, None)
    beside = [targets, weights, groups, dataset.split_keys]
    rows, [targets, weights, groups, keys], census = complete_rows(
        rows, dataset.store, lacking_targets(targets, weights), beside
    )
    notify_left_out(census, has_weights=weights is not None)
    if has_labels and targets.dtype.kind == "f" and dataset.rules and dataset.rules.columns:
        like = np.empty((0, *targets.shape[1:]), np.int64)
        targets = map_with_starts(_whole_numbers, targets, like=like)
    sources = compared_sources(dataset.rules) if dataset.rules and dataset.rules.columns else None
    table = as_table(rows, targets, weights, groups, has_labels, keep_sparse=True)
    return replace(table, split_keys=keys, sources=sources), census


def lacking_targets(targets: da.Array, weights: da.Array | None) -> da.Array | None:
    """Return an array with a gap for each row that has no target or no weight, if any may.

    A rate over no exposure is NaN or infinite, so a row of weight 0 may have any target.
    """
    if weights is None:
        return targets if targets.dtype.kind in "fO" else None
    if not weights.any().compute():
        raise InputError("every sample weight is zero; give some rows a weight above zero")
    return map_with_starts(_nan_if_unused, weights, targets, like=np.empty(0))


def _nan_if_unused(_start: int, weights: Array, targets: Array) -> Array:
    from pandas import isna

    has_gap = isna(targets).reshape(len(targets), -1).any(axis=1)
    return np.where(has_gap | (weights == 0), np.nan, 0.0)


def notify_left_out(census: Census, has_weights: bool = False) -> None:
    """Give a notice for each kind of row that a fit leaves out."""
    unused = "have no target or a weight of 0" if has_weights else "have no target"
    counts = {"are mostly gaps": census.n_masked, unused: census.n_unlabelled}
    notify(*(f"left out of the fit: {n:,} rows that {flaw}" for flaw, n in counts.items() if n))


def _whole_numbers(_start: int, labels: Array) -> Array:
    """Return labels as integers. In a table, one gap makes floats of a whole column."""
    if (is_fraction := labels != np.round(labels)).any():
        raise InputError(
            f"the target holds {labels[is_fraction][0]}, which is not a class label; "
            "add --task regression, or name the column in --categorical"
        )
    return labels.astype(np.int64)
