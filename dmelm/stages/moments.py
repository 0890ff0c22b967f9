"""One pass over the rows that reduces them to moments."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import dask.array as da
from dask.delayed import Delayed

from dmelm.kernels.arrays import Array
from dmelm.kernels.layers import Features
from dmelm.kernels.moments import Moments, accumulate, merge
from dmelm.stages.rows import Rows, per_block
from dmelm.stages.running import shared, task

FAN_IN = 4


def tree_reduce(combine: Callable[..., Any], leaves: Sequence[Delayed]) -> Delayed:
    """Combine in a fixed tree over positions, so that the sums round alike in every run."""
    while len(leaves) > 1:
        leaves = [
            task(combine, *leaves[first : first + FAN_IN])
            for first in range(0, len(leaves), FAN_IN)
        ]
    return leaves[0]


def moments_of(
    features: Features,
    rows: Rows,
    targets: da.Array,
    weights: da.Array | None = None,
    dtype: str = "float64",
) -> Moments:
    """The moments of ``[features(rows), targets]``; the arrays may be chunked differently."""
    function = partial(_block_moments, dtype=dtype)
    leaves = per_block(function, rows.array, targets, weights, shared(features))
    moments: Moments = rows.runner.compute("moments", [tree_reduce(merge, leaves)], leaves)[0]
    return moments


def _block_moments(
    _start: int, rows: Array, targets: Array, weights: Array | None, features: Features, dtype: str
) -> Moments:
    return accumulate(features, rows, targets, weights, dtype)
