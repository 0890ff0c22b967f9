"""Choosing rows to draw, so that small islands of the picture and rare labels stay in."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from dmelm.kernels.arrays import Array

GRID = 400
# A column with more distinct values than this is free text, or a quantity.
MAX_TEXT_CLASSES, MAX_NUMBER_CLASSES = 1000, 300
NO_NUMBER = -np.inf


def as_labels(values: Array) -> Array:
    """Return a column with one spelling of a gap: "" in text, and `NO_NUMBER` among floats."""
    if values.dtype.kind in "biuf":
        return np.where(np.isnan(values), NO_NUMBER, values) if values.dtype.kind == "f" else values
    if pd.api.types.infer_dtype(cells := values.astype(object), skipna=False) == "string":
        return cells
    return np.where(pd.isna(cells), "", values.astype("T")).astype(object)


def picture_limits(coordinates: Array) -> Array:
    """Return the (2, 2) ranges of the first two coordinates, which a few far rows do not widen."""
    placed = _plane(coordinates[np.isfinite(coordinates).all(axis=1)])
    low, high = np.quantile(placed if len(placed) else np.zeros((1, 2)), [1e-3, 1 - 1e-3], axis=0)
    margin = 0.15 * np.where(high > low, high - low, 1)
    return np.column_stack([low - margin, high + margin])


def _plane(coordinates: Array) -> Array:
    return np.column_stack([coordinates[:, :2], np.zeros(len(coordinates))])[:, :2]


def _bins(coordinates: Array, limits: Array) -> Array:
    """Return each row's bin of the grid. Rows beyond the limits fall in its rim."""
    steps = (_plane(coordinates) - limits[:, 0]) / np.ptp(limits, axis=1) * GRID
    return np.asarray(steps.clip(0, GRID - 1).astype(np.intp) @ [1, GRID])


@dataclass(frozen=True)
class BinCounts:
    """Rows in each bin of the grid, and with each label of each column that holds classes."""

    bins: Array
    classes: dict[str, Any]

    def __add__(self, other: "BinCounts") -> "BinCounts":
        both = (name for name in self.classes if name in other.classes)
        added = {name: self.classes[name].add(other.classes[name], fill_value=0) for name in both}
        return BinCounts(self.bins + other.bins, _few(added))


def count_bins(coordinates: Array, columns: dict[str, Array], limits: Array) -> BinCounts:
    counts = {
        name: pd.Series(values, dtype=values.dtype).value_counts()
        for name, values in columns.items()
        if values.dtype.kind != "f" or (values == np.floor(values)).all()
    }
    return BinCounts(np.bincount(_bins(coordinates, limits), minlength=GRID**2), _few(counts))


def _few(counts: dict[str, Any]) -> dict[str, Any]:
    return {
        name: count.astype(np.int64).sort_index()
        for name, count in counts.items()
        if len(count)
        <= (MAX_NUMBER_CLASSES if count.index.dtype.kind in "biuf" else MAX_TEXT_CLASSES)
    }


@dataclass(frozen=True)
class Chances:
    """A row's chance to be drawn is the greatest of its bin's and its labels'. It may pass 1."""

    limits: Array
    bins: Array
    classes: dict[str, tuple[Array, Array]]

    def __call__(self, coordinates: Array, columns: dict[str, Array]) -> Array:
        chances = self.bins[_bins(coordinates, self.limits)]
        for name, (labels, by_label) in self.classes.items():
            # Threads must not share an index, whose hash table is filled on first use.
            chances = np.maximum(chances, by_label[pd.Index(labels).get_indexer(columns[name])])
        return np.asarray(chances)


def drawing_chances(total: BinCounts, limits: Array, n_wanted: int) -> Chances:
    """Return chances that draw about `n_wanted` rows: all of a small stratum, a share of the rest.

    The strata are the classes of each column, and the islands: the connected parts of the picture.
    """
    # Only the driver needs it, and it is slow to load.
    from scipy import ndimage

    islands = ndimage.label(total.bins.reshape(GRID, GRID), np.ones((3, 3)))[0].ravel()
    sizes, budget = np.bincount(islands, total.bins), n_wanted / 3 / (1 + len(total.classes))
    uniform = n_wanted / max(total.bins.sum(), 1)
    strata = [sizes, *(counts.to_numpy() for counts in total.classes.values())]
    quotas = [_quota(counts, budget) for counts in strata]
    extra = sum(
        (np.minimum(counts, quota) - uniform * counts).clip(0).sum()
        for counts, quota in zip(strata, quotas, strict=True)
    )
    by_island = np.maximum(quotas[0] / np.maximum(sizes, 1), uniform * (1 - extra / n_wanted))
    by_label = {
        name: (counts.index.to_numpy(), quota / counts.to_numpy())
        for (name, counts), quota in zip(total.classes.items(), quotas[1:], strict=True)
    }
    return Chances(limits, by_island[islands], by_label)


def _quota(counts: Array, budget: float) -> float:
    """Return the q for which ``sum(min(count, q))`` is the budget, or more if that takes all."""
    counts = np.sort(counts)
    return float(
        ((budget - counts.cumsum() + counts) / np.arange(len(counts), 0, -1)).max(initial=0)
    )
