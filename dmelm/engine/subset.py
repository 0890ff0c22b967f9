"""Leaving out rows that are wholly masked, or whose target is missing."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import dask.array as da
import numpy as np
from scipy import sparse

from dmelm.engine.passes import Pass
from dmelm.engine.rows import Rows, empty_block, map_with_starts, may_skip, row_placeholder
from dmelm.engine.running import shared
from dmelm.errors import InputError
from dmelm.kernels.arrays import Array
from dmelm.storage.work import Stage, WorkStore


@dataclass(frozen=True)
class Census:
    """For each block, its rows that are masked, and its other rows that have no target."""

    counts: Array

    @property
    def n_masked(self) -> int:
        return int(self.counts[:, 0].sum())

    @property
    def n_unlabelled(self) -> int:
        return int(self.counts[:, 1].sum())


CENSUS = Stage("census", Census)


def complete_rows(
    rows: Rows, store: WorkStore, targets: da.Array | None = None, beside: Sequence[Any] = ()
) -> tuple[Rows, list[Any], Census]:
    """Return the usable rows, the same rows of each array `beside` them, and their census.

    NaN or None in `targets` leaves its row out. Counting reads only what can leave a row out.
    """
    heights = rows.array.chunks[0]
    deciding = (rows.array if may_skip(rows.array) else None, targets)
    if all(array is None for array in deciding):
        return rows, list(beside), Census(np.zeros((0, 2), int))

    def counting() -> Any:
        counts = Pass(_count, row_placeholder(heights), *deciding).each(rows.runner, "count")
        return shared(Census(np.array(counts)))

    store = store if rows.fingerprint else WorkStore()
    work = store.get_or_compute(CENSUS, (rows.fingerprint, heights), counting)
    [census] = rows.runner.fetch(work.value)
    kept = np.array(heights) - census.counts.sum(axis=1)
    if not kept.any():
        raise InputError("every row is mostly gaps or has no target")
    is_used = map_with_starts(_is_used, row_placeholder(heights), *deciding)

    def subset(array: da.Array) -> da.Array:
        like = empty_block(array)
        if not census.counts.any() and not may_skip(array):
            return array
        taken = map_with_starts(_taken, is_used, array, like=like)
        chunks = (tuple(kept.tolist()), *taken.chunks[1:])
        sized = da.Array(taken.dask, taken.name, chunks, meta=like)
        filled: da.Array = sized if kept.all() else sized.blocks[np.flatnonzero(kept)]
        return filled

    others = [None if array is None else subset(array) for array in beside]
    return replace(rows, array=subset(rows.array)), others, census


def _unusable(places: Array, rows: Array | None, targets: Array | None) -> tuple[Array, Array]:
    from pandas import isna

    none = np.zeros(len(places), bool)
    is_masked = (
        np.ma.getmaskarray(rows)[:, 0] if rows is not None and np.ma.is_masked(rows) else none
    )
    is_unlabelled = none if targets is None else isna(targets).reshape(len(places), -1).any(axis=1)
    return is_masked, is_unlabelled & ~is_masked


def _count(_start: int, *blocks: Any) -> list[int]:
    return [int(flags.sum()) for flags in _unusable(*blocks)]


def _is_used(_start: int, *blocks: Any) -> Array:
    return np.asarray(~np.logical_or(*_unusable(*blocks)))


def _taken(_start: int, is_used: Array, block: Array) -> Array:
    taken = block if is_used.all() else block[is_used]
    return taken if sparse.issparse(taken) else np.asarray(taken)
