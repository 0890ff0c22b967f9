"""Choosing rows to draw, so that small islands of the picture and rare labels stay in."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from dmelm.kernels.arrays import Array

# The name of one of the user's columns, or the number of a level of the clusters.
ColumnKey = str | int

# The bins along each side of the picture. A bin is about two pixels wide.
GRID = 400
# A column with more distinct values than this is free text, or a quantity.
MAX_TEXT_CLASSES, MAX_NUMBER_CLASSES = 1000, 300
# Stands for a gap among floats, since NaN is unequal to itself and so cannot be looked up.
NO_NUMBER = -np.inf


def as_labels(values: Array) -> Array:
    """Return a column with one spelling of a gap: "" in text, and `NO_NUMBER` among floats."""
    if values.dtype.kind == "f":
        return np.where(np.isnan(values), NO_NUMBER, values)
    if values.dtype.kind in "biu":
        return values
    cells = values.astype(object)
    if pd.api.types.infer_dtype(cells, skipna=False) == "string":
        return cells
    return np.where(pd.isna(cells), "", values.astype("T")).astype(object)


def label_codes(values: Array, labels: Array) -> Array:
    """Return each value's place among the labels, or -1."""
    # Threads must not share an index, whose hash table is filled on first use.
    return np.asarray(pd.Index(labels).get_indexer(values))


def picture_limits(coordinates: Array) -> Array:
    """Return the (2, 2) ranges of the first two coordinates, which a few far rows do not widen."""
    placed = _plane(coordinates[np.isfinite(coordinates).all(axis=1)])
    low, high = np.quantile(placed if len(placed) else np.zeros((1, 2)), [1e-3, 1 - 1e-3], axis=0)
    margin = 0.15 * np.where(high > low, high - low, 1)
    return np.column_stack([low - margin, high + margin])


def _plane(coordinates: Array) -> Array:
    return np.column_stack([coordinates[:, :2], np.zeros(len(coordinates))])[:, :2]


def _bins(coordinates: Array, limits: Array) -> Array:
    """Return each row's bin of the grid. Rows beyond the limits fall in its outermost bins."""
    steps = (_plane(coordinates) - limits[:, 0]) / np.ptp(limits, axis=1) * GRID
    return np.asarray(steps.clip(0, GRID - 1).astype(np.intp) @ [1, GRID])


@dataclass(frozen=True)
class BinCounts:
    """The rows in each bin of the grid and, as a pandas series, in each class of each column."""

    bins: Array
    classes: dict[ColumnKey, Any]

    def __add__(self, other: "BinCounts") -> "BinCounts":
        both = (key for key in self.classes if key in other.classes)
        added = {key: self.classes[key].add(other.classes[key], fill_value=0) for key in both}
        return BinCounts(self.bins + other.bins, _only_classes(added))


def count_bins(coordinates: Array, columns: Mapping[ColumnKey, Array], limits: Array) -> BinCounts:
    counts = {
        key: _value_counts(key, values)
        for key, values in columns.items()
        if values.dtype.kind != "f" or (values == np.floor(values)).all()
    }
    bins = np.bincount(_bins(coordinates, limits), minlength=GRID**2)
    return BinCounts(bins, _only_classes(counts))


def _value_counts(key: ColumnKey, values: Array) -> Any:
    if isinstance(key, int):
        return pd.Series(np.bincount(values))
    return pd.Series(values, dtype=values.dtype).value_counts()


def _only_classes(counts: Mapping[ColumnKey, Any]) -> dict[ColumnKey, Any]:
    """Return the counts of the levels, and of the columns that have few distinct values."""
    kept = {}
    for key, sizes in counts.items():
        most = MAX_NUMBER_CLASSES if sizes.index.dtype.kind in "biuf" else MAX_TEXT_CLASSES
        if isinstance(key, int) or len(sizes) <= most:
            kept[key] = sizes.astype(np.int64).sort_index()
    return kept


@dataclass(frozen=True)
class Chances:
    """A row's chance to be drawn is the greatest of its bin's and its labels'. It may exceed 1.

    `classes` holds each column's labels and their chances.
    """

    limits: Array
    bins: Array
    classes: dict[ColumnKey, tuple[Array, Array]]

    def __call__(self, coordinates: Array, columns: Mapping[ColumnKey, Array]) -> Array:
        chances = self.bins[_bins(coordinates, self.limits)]
        for key, (labels, by_label) in self.classes.items():
            chances = np.maximum(chances, by_label[label_codes(columns[key], labels)])
        return np.asarray(chances)


def drawing_chances(total: BinCounts, limits: Array, n_wanted: int) -> Chances:
    """Return chances that draw about `n_wanted` rows: all of a small stratum, a share of the rest.

    The strata are the classes of each column, the finest clusters, and the islands, which are the
    connected parts of the picture. They share a third of the rows, and the rest are uniform.
    """
    # Only the driver needs it, and it is slow to load.
    from scipy import ndimage

    finest = max((key for key in total.classes if isinstance(key, int)), default=None)
    classes = {
        key: sizes for key, sizes in total.classes.items() if isinstance(key, str) or key == finest
    }
    islands = ndimage.label(total.bins.reshape(GRID, GRID), np.ones((3, 3)))[0].ravel()
    strata = [np.bincount(islands, total.bins), *(sizes.to_numpy() for sizes in classes.values())]
    quotas = [_quota(sizes, n_wanted / 3 / len(strata)) for sizes in strata]
    uniform = n_wanted / max(total.bins.sum(), 1)
    n_extra = sum(
        (np.minimum(sizes, quota) - uniform * sizes).clip(0).sum()
        for sizes, quota in zip(strata, quotas, strict=True)
    )
    by_island, *by_label = (
        quota / np.maximum(sizes, 1) for sizes, quota in zip(strata, quotas, strict=True)
    )
    by_bin = np.maximum(by_island, uniform * (1 - n_extra / n_wanted))[islands]
    labelled = zip(classes.items(), by_label, strict=True)
    by_column = {key: (sizes.index.to_numpy(), chances) for (key, sizes), chances in labelled}
    return Chances(limits, by_bin, by_column)


def _quota(counts: Array, budget: float) -> float:
    """Return the q for which ``sum(min(count, q))`` is the budget, or more if that takes all."""
    counts = np.sort(counts)
    return float(
        ((budget - counts.cumsum() + counts) / np.arange(len(counts), 0, -1)).max(initial=0)
    )
