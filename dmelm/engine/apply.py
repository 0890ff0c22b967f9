"""Applying a fitted function of one row to every row."""

from collections.abc import Callable
from typing import Any

import dask.array as da
import numpy as np
from dask.delayed import Delayed
from scipy import sparse

from dmelm.engine.passes import Pass
from dmelm.engine.rows import (
    MIN_BLOCK_ROWS,
    Rows,
    as_rows,
    checked,
    is_lazy,
    map_with_starts,
    may_skip,
)
from dmelm.engine.running import shared
from dmelm.kernels.arrays import Array, masking_rows, stacked

RowFunction = Callable[[Array], Array]


def apply_to_rows(function: RowFunction, data: Any, keep_sparse: bool = False) -> Array | da.Array:
    """Return `function` of every row: lazily for lazy `data`, else as a NumPy array.

    A wholly masked row gives NaN, or a masked entry where the results are no floats.
    """
    if isinstance(data, np.ndarray) and len(data) <= MIN_BLOCK_ROWS:
        # One block has nothing to share out, and building a graph would take longer than the work.
        return _apply(0, checked(0, data, skipping=True), function)
    rows = as_rows(data, skipping=True, keep_sparse=keep_sparse)
    if is_lazy(data):
        return lazily_applied(function, rows)
    return stacked(Pass(_apply, rows.array, shared(function)).each(rows.runner, "apply"))


def lazily_applied(function: RowFunction, rows: Rows, held: Delayed | None = None) -> da.Array:
    """`held` is a copy of `function` that the workers have already."""
    like = function(np.zeros((1, rows.n_columns), rows.array.dtype))[:0]
    like = np.ma.array(like) if may_skip(rows.array) and like.dtype.kind != "f" else like
    held = shared(function) if held is None else held
    return map_with_starts(_apply, rows.array, held, like=like)


def apply_to_pairs(
    function: Callable[[Array, Array], Array], data: Any, beside: Any
) -> Array | da.Array:
    """Return `function` of every row and the matching row of `beside`, as `apply_to_rows` does."""
    rows, others = as_rows(data), as_rows(beside)
    result = map_with_starts(
        _apply_to_pair, rows.array, others.array, shared(function), like=np.empty(0)
    )
    if is_lazy(data) or is_lazy(beside):
        return result
    return stacked(rows.runner.compute("apply", list(result.to_delayed())))


def _apply_to_pair(
    _start: int, block: Array, beside: Array, function: Callable[[Array, Array], Array]
) -> Array:
    return function(block, beside)


def _apply(_start: int, block: Array, function: RowFunction) -> Array:
    if not np.ma.is_masked(block):
        return function(block if sparse.issparse(block) else np.asarray(block))
    results = masking_rows(function(np.ma.filled(block, 0)), np.ma.getmaskarray(block)[:, 0])
    return np.ma.filled(results, np.nan) if results.dtype.kind == "f" else results
