"""The rows that a map draws, gathered from an embedding of any size."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
from dask.delayed import Delayed
from natsort import index_natsorted

from dmelm.engine.passes import Pass
from dmelm.engine.running import Runner, shared
from dmelm.engine.sample import gather_together
from dmelm.errors import InputError
from dmelm.kernels.arrays import Array, concatenated
from dmelm.kernels.embedding.strata import (
    GRID,
    BinCounts,
    Chances,
    as_labels,
    count_bins,
    drawing_chances,
    picture_limits,
)
from dmelm.kernels.randomness import uniform_at
from dmelm.model.embedding import Manifold

DRAWN_ROWS, LIMIT_ROWS = 200_000, 20_000
# These bound the page. Long texts leave room for fewer rows, and wide inputs for fewer profiles.
MAX_TEXT_CHARACTERS = 30_000_000
MAX_PROFILE_VALUES, MAX_PROFILE_COLUMNS = 5_000_000, 1000
MAX_VECTOR_COLUMNS = 3
STAGE = "report"


@dataclass(frozen=True)
class Drawing:
    """Some rows of an embedding, the rarest first, and counts over all that have coordinates.

    Attributes
    ----------
    weights : (n,)
        How many rows each one stands for.
    classes
        For each of `columns` that holds classes, a pandas series of their sizes.
    density : (GRID, GRID)
        Rows in each bin of the first two coordinates within `limits`, the second along axis 0.
    profiles : (at most n, len(profile_names))
        The input's values for the first rows.
    """

    positions: Array
    coordinates: Array
    weights: Array
    columns: dict[str, Array]
    classes: dict[str, Any]
    density: Array
    limits: Array
    trust: Array | None = None
    profiles: Array | None = None
    profile_names: Sequence[str] = ()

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


def draw_rows(runner: Runner, coordinates: da.Array, columns: Mapping[str, da.Array]) -> Drawing:
    """Return the `Drawing` of up to three coordinates. Rows with NaN take no part."""
    # Numbers move between workers far quicker than text, so the coordinates are the ones cut anew.
    heights = next(iter(columns.values()), coordinates).chunks[0]
    names, arrays = tuple(columns), (coordinates[:, :3].rechunk((heights, -1)), *columns.values())
    limits = picture_limits(gather_together(runner, STAGE, arrays[:1], LIMIT_ROWS, seed=0)[0])
    [total] = runner.fetch(Pass(partial(_count_bins, names, limits), *arrays).reduce(runner, STAGE))
    if not total.bins.any():
        raise InputError("no row has coordinates to draw")
    chances = shared(drawing_chances(total, limits, DRAWN_ROWS))
    chosen = Pass(partial(_choose, names), arrays[0], chances, *arrays[1:]).each(runner, STAGE)
    keys, chance, positions, places, *values = concatenated(*chosen)
    order = np.argsort(keys, kind="stable")
    lengths = np.zeros(len(keys), int)
    for name, column in zip(names, values, strict=True):
        if name not in total.classes and column.dtype.hasobject:
            lengths += np.fromiter(map(len, column), int)
    n_fitting = np.searchsorted(lengths[order].cumsum(), MAX_TEXT_CHARACTERS) + 1
    order, share = order[:n_fitting], keys[order[n_fitting]] if n_fitting < len(order) else 1
    # A column in which most rows have a value of their own holds names, not classes.
    classes = {
        name: sizes.iloc[index_natsorted(sizes.index)]
        for name, sizes in total.classes.items()
        if len(sizes) <= max(total.bins.sum() / 2, 20)
    }
    return Drawing(
        positions[order],
        places[order],
        1 / np.minimum(share * chance[order], 1),
        {name: column[order] for name, column in zip(names, values, strict=True)},
        classes,
        total.bins.reshape(GRID, GRID),
        limits,
    )


def with_inputs(
    runner: Runner,
    drawing: Drawing,
    rows: da.Array,
    names: Sequence[str],
    variances: Array,
    manifold: Delayed,
) -> Drawing:
    """Return the drawing with its rows' trust, and profiles in the columns that vary most."""
    columns = np.sort(np.argsort(-variances, kind="stable")[:MAX_PROFILE_COLUMNS])
    ranks = np.argsort(drawing.positions)
    wanted = (drawing.positions[ranks], ranks < MAX_PROFILE_VALUES // len(columns), columns)
    trusts, profiles = concatenated(
        *Pass(_look_up, rows, shared(wanted), manifold).each(runner, STAGE)
    )
    return replace(
        drawing,
        trust=trusts[np.argsort(ranks)],
        profiles=profiles[np.argsort(ranks[wanted[1]])],
        profile_names=[names[column] for column in columns],
    )


def _placed(
    names: Sequence[str], coordinates: Array, blocks: Sequence[Array]
) -> tuple[Array, dict[str, Array]]:
    at = np.flatnonzero(np.isfinite(coordinates).all(axis=1))
    return at, {name: as_labels(block[at]) for name, block in zip(names, blocks, strict=True)}


def _count_bins(
    names: Sequence[str], limits: Array, _: int, coordinates: Array, *blocks: Array
) -> BinCounts:
    at, columns = _placed(names, coordinates, blocks)
    return count_bins(coordinates[at], columns, limits)


def _choose(
    names: Sequence[str], start: int, coordinates: Array, chances: Chances, *blocks: Array
) -> list[Array]:
    at, columns = _placed(names, coordinates, blocks)
    chance = chances(coordinates[at], columns)
    keys = uniform_at(start + at, seed=0) / chance
    return [
        part[keys < 1] for part in (keys, chance, start + at, coordinates[at], *columns.values())
    ]


def _look_up(
    start: int, block: Array, wanted: tuple[Array, Array, Array], manifold: Manifold
) -> list[Array]:
    positions, has_profile, columns = wanted
    span = slice(*np.searchsorted(positions, [start, start + len(block)]))
    rows = np.asarray(block[positions[span] - start])
    return [manifold.trust(rows) if len(rows) else np.empty(0), rows[has_profile[span]][:, columns]]
