"""The rows that a map draws, gathered from an embedding of any size."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import dask.array as da
import numpy as np

from dmelm.engine.passes import Pass
from dmelm.engine.running import Runner, shared
from dmelm.engine.sample import gather_together
from dmelm.errors import InputError
from dmelm.kernels.arrays import Array, concatenated
from dmelm.kernels.embedding.picture_axes import PictureAxes, picture_axes
from dmelm.kernels.embedding.strata import (
    GRID,
    BinCounts,
    Chances,
    ColumnKey,
    as_labels,
    count_bins,
    drawing_chances,
    picture_limits,
)
from dmelm.kernels.randomness import uniform_at

# A browser redraws this many in about a second.
DRAWN_ROWS = 200_000
# The sample that sets the picture's axes and limits.
FRAMING_ROWS = 20_000
# This bounds the size of the page, so long texts leave room for fewer rows.
MAX_TEXT_CHARACTERS = 30_000_000
# More entries of a vector would crowd the tooltip.
MAX_VECTOR_COLUMNS = 3
STAGE = "report"


@dataclass(frozen=True)
class Drawing:
    """Some rows of an embedding, the rarest first, and counts over all that have coordinates.

    Attributes
    ----------
    points : (n, at most 3)
        The rows along the picture's `axes`.
    weights : (n,)
        How many rows each one stands for.
    classes
        For each of `columns` that holds classes, a pandas series of their sizes.
    density : (GRID, GRID)
        The rows in each bin of the first two axes within `limits`, the second along axis 0.
    """

    positions: Array
    points: Array
    axes: PictureAxes
    weights: Array
    columns: dict[ColumnKey, Array]
    classes: dict[ColumnKey, Any]
    density: Array
    limits: Array

    @property
    def n_rows(self) -> int:
        return int(self.density.sum())


def single_columns(arrays: Mapping[str, da.Array]) -> dict[str, da.Array]:
    """Return the arrays with each matrix replaced by its first few columns."""
    columns = {}
    for name, array in arrays.items():
        if array.ndim == 1 or array.shape[1] == 1:
            columns[name] = array if array.ndim == 1 else array[:, 0]
        else:
            places = range(min(array.shape[1], MAX_VECTOR_COLUMNS))
            columns |= {f"{name}[{place}]": array[:, place] for place in places}
    return columns


def draw_rows(runner: Runner, coordinates: da.Array, columns: Mapping[Any, da.Array]) -> Drawing:
    """Return the `Drawing` of an embedding and columns by `ColumnKey`, less the rows with NaN."""
    # Numbers move between workers far quicker than text, so the coordinates are the ones cut anew.
    heights = next(iter(columns.values()), coordinates).chunks[0]
    keys, coordinates = tuple(columns), coordinates.rechunk((heights, -1))
    [sample] = gather_together(runner, STAGE, [coordinates], FRAMING_ROWS, seed=0)
    axes = picture_axes(sample)
    limits = picture_limits(axes(sample))

    counting = Pass(partial(_count_bins, axes, keys, limits), coordinates, *columns.values())
    [total] = runner.fetch(counting.reduce(runner, STAGE))
    if not total.bins.any():
        raise InputError("no row has coordinates to draw")
    # A column in which most rows have a different value holds names, not classes.
    classes = {
        key: sizes
        for key, sizes in total.classes.items()
        if isinstance(key, int) or len(sizes) <= max(total.bins.sum() / 2, 20)
    }

    chances = shared(drawing_chances(total, limits, DRAWN_ROWS))
    choosing = Pass(partial(_choose, axes, keys), coordinates, chances, *columns.values())
    ranks, chance, positions, points, *values = concatenated(*choosing.each(runner, STAGE))
    drawn = dict(zip(keys, values, strict=True))
    texts = [
        column for key, column in drawn.items() if key not in classes and column.dtype.hasobject
    ]
    order, share = _rows_that_fit(ranks, texts)
    return Drawing(
        positions[order],
        points[order],
        axes,
        1 / np.minimum(share * chance[order], 1),
        {key: column[order] for key, column in drawn.items()},
        classes,
        total.bins.reshape(GRID, GRID),
        limits,
    )


def _rows_that_fit(ranks: Array, texts: Sequence[Array]) -> tuple[Array, float]:
    """Return the rows of lowest rank whose texts fit in a page, and the rank that they stop at."""
    order, lengths = np.argsort(ranks, kind="stable"), np.zeros(len(ranks), int)
    for column in texts:
        lengths += np.fromiter(map(len, column), int)
    count = np.searchsorted(lengths[order].cumsum(), MAX_TEXT_CHARACTERS) + 1
    return order[:count], ranks[order[count]] if count < len(order) else 1.0


def _placed(
    axes: PictureAxes, keys: Sequence[ColumnKey], coordinates: Array, blocks: Sequence[Array]
) -> tuple[Array, Array, dict[ColumnKey, Array]]:
    """Return the places in a block of the rows that have coordinates, their points and labels."""
    at = np.flatnonzero(np.isfinite(coordinates).all(axis=1))
    labels = {key: as_labels(block[at]) for key, block in zip(keys, blocks, strict=True)}
    return at, axes(coordinates[at]), labels


def _count_bins(
    axes: PictureAxes,
    keys: Sequence[ColumnKey],
    limits: Array,
    _start: int,
    coordinates: Array,
    *blocks: Array,
) -> BinCounts:
    _, points, columns = _placed(axes, keys, coordinates, blocks)
    return count_bins(points, columns, limits)


def _choose(
    axes: PictureAxes,
    keys: Sequence[ColumnKey],
    start: int,
    coordinates: Array,
    chances: Chances,
    *blocks: Array,
) -> list[Array]:
    """Return the rank, chance, position, point and labels of each row whose rank is under 1."""
    at, points, columns = _placed(axes, keys, coordinates, blocks)
    chance = chances(points, columns)
    ranks = uniform_at(start + at, seed=0) / chance
    chosen = np.flatnonzero(ranks < 1)
    return [part[chosen] for part in (ranks, chance, start + at, points, *columns.values())]
