"""Rows with their targets, weights and groups, as aligned and checked blocks."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import dask.array as da
import numpy as np

from dmelm.engine.passes import Pass
from dmelm.engine.rows import Rows, as_blocks, as_rows, checked, is_lazy
from dmelm.engine.running import task_name
from dmelm.engine.subset import complete_rows
from dmelm.errors import InputError
from dmelm.kernels.arrays import Array
from dmelm.kernels.prediction.labels import label_array
from dmelm.kernels.preprocessing.labels import label_hashes
from dmelm.kernels.randomness import derive_seed, uniform_at
from dmelm.kernels.sample import Sample
from dmelm.storage.work import WorkStore


@dataclass(frozen=True)
class Splitter:
    """Gives each row a split key in [0, 1): by its group, its time, or its hashed position."""

    by_time: bool
    n_rows: int
    first_position: int
    seed: int

    def __call__(self, start: int, height: int, groups: Array | None) -> Array:
        positions = np.arange(start, start + height)
        if self.by_time:
            return (positions + 1) / self.n_rows
        if groups is None:
            return uniform_at(self.first_position + positions, derive_seed(self.seed, "fold"))
        return uniform_at(label_hashes(groups), derive_seed(self.seed, "fold"))


@dataclass(frozen=True)
class Table:
    """Aligned blocks. Any `split_keys` take the place of a `Splitter`'s, and ask for a fold.

    `sources` numbers the input column behind each feature, for the search for near-copies.
    `n_copies` counts those that were merged into other rows, and is None before that search.
    """

    rows: Rows
    targets: da.Array
    weights: da.Array | None
    groups: da.Array | None
    has_labels: bool
    split_keys: da.Array | None = None
    sources: Array | None = None
    n_copies: int | None = None

    @property
    def has_own_split(self) -> bool:
        return self.groups is not None or self.split_keys is not None

    def per_batch(self, function: Callable[..., Any], splitter: Splitter, *others: Any) -> Pass:
        """Return one task of ``function(first_row_position, batch, *others)`` for each block."""
        call = partial(_on_batch, function, splitter, self.has_labels)
        arrays = (self.rows.array, self.targets, self.weights, self.groups, self.split_keys)
        return Pass(call, *arrays, *others, name=task_name(function))


def as_table(
    X: Any, y: Any, weights: Any, groups: Any, has_labels: bool, keep_sparse: bool = False
) -> Table:
    rows = as_rows(X, skipping=True, keep_sparse=keep_sparse)
    n_rows = rows.n_rows
    if has_labels and not is_lazy(y):
        y = label_array(y)
    beside = (
        beside_rows("y", y, n_rows, 2, None if has_labels else "float64"),
        None if weights is None else beside_rows("sample_weight", weights, n_rows, 1, "float64"),
        None if groups is None else beside_rows("groups", groups, n_rows, 1, None),
    )
    usable, [y, weights, groups], _ = complete_rows(rows, WorkStore(), beside=beside)
    return Table(usable, y, weights, groups, has_labels)


def beside_rows(name: str, data: Any, n_rows: int, most_axes: int, dtype: str | None) -> da.Array:
    """Return blocks with an entry for each row. `dtype` is what a dask frame is cast to."""
    array = as_blocks(data if is_lazy(data) else np.atleast_1d(np.asarray(data)), dtype)
    if array.ndim > most_axes or len(array) != n_rows or 0 in array.shape:
        raise InputError(
            f"{name} has shape {array.shape}, but needs an entry for each of the {n_rows:,} rows"
        )
    return array


def _on_batch(
    function: Callable[..., Any], splitter: Splitter, has_labels: bool, start: int, *blocks: Any
) -> Any:
    rows, targets, weights, groups, split_keys, *others = blocks
    height = rows.shape[0]
    targets = np.asarray(targets).reshape(height, -1)
    targets = _checked_labels(start, targets) if has_labels else _numbers(start, targets, "target")
    if weights is None:
        weights = np.ones(height)
    else:
        weights = _numbers(start, weights[:, None], "sample_weight")[:, 0]
    if (weights < 0).any():
        raise InputError(f"sample_weight is negative in row {start + np.argmax(weights < 0):,}")
    if split_keys is None:
        split_keys = splitter(start, height, None if groups is None else np.asarray(groups))
    batch = Sample(rows, start + np.arange(height), targets, weights, split_keys)
    return function(start, batch, *others)


def _numbers(start: int, values: Array, name: str) -> Array:
    if values.dtype.kind in "cMm":
        raise InputError(f"the {name} holds {values.dtype}, but must be real numbers")
    try:
        numbers = values.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"the {name} must be numbers: {error}") from error
    return checked(start, numbers, name)


def _checked_labels(start: int, labels: Array) -> Array:
    if labels.dtype.kind in "OM":
        from pandas import isna

        if (missing := isna(labels)).any():
            raise InputError(
                f"the target has no label in row {start + np.argwhere(missing)[0, 0]:,}"
            )
    if labels.dtype.kind == "f" and (checked(start, labels, "target") % 1).any():
        raise InputError("Unknown label type: the target is continuous, so fit a regressor")
    return labels
