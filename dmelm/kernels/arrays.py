"""The array type, and small habits that the kernels share."""

from collections.abc import Iterator
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

Array = NDArray[Any]

# 2 MB of float64: temporaries of this size stay in cache.
TILE_VALUES = 2**18


def spans(n_rows: int, step: int) -> Iterator[slice]:
    """Yield consecutive slices of at most `step` rows."""
    for start in range(0, n_rows, step):
        yield slice(start, min(start + step, n_rows))


def effective_count(weights: Array) -> float:
    """Return Kish's effective number of rows with these weights, or 0 if all are 0."""
    # Relative weights keep the squares of tiny and huge ones in range.
    relative = weights / (weights.max() or 1.0)
    return float(relative.sum() ** 2 / (relative @ relative or 1.0))


def tile_height(values_per_row: int, min_rows: int = 1) -> int:
    """Return how many rows' temporaries fit in cache."""
    return max(1, min_rows, TILE_VALUES // max(values_per_row, 1))


def tiles(n_rows: int, values_per_row: int, min_rows: int = 1) -> Iterator[slice]:
    return spans(n_rows, tile_height(values_per_row, min_rows))


def squared_norms(rows: Array) -> Array:
    """Return squared lengths along the last axis."""
    return cast(Array, np.einsum("...i,...i->...", rows, rows))


def rms_radius(rows: Array) -> float:
    """Return the root mean square distance of the rows from their mean."""
    return float(np.sqrt(rows.var(axis=0, dtype=np.float64).sum()))


def first_near_minimum(values: Array, tolerance: float = 1e-6) -> int:
    """Return the first position within a relative tolerance of the least value; NaN never wins.

    Rounding differs between machines and chunkings, and must not decide between candidates.
    """
    values = np.where(np.isnan(values), np.inf, values)
    least = values.min()
    return int(np.argmax(values <= least + tolerance * abs(least)))


def stacked(blocks: list[Array]) -> Array:
    """Return the blocks as one array, which is masked only if one of them is."""
    if sparse.issparse(blocks[0]):
        return cast(Array, sparse.vstack(blocks, "csr"))
    joined: Array = (np.ma if any(map(np.ma.is_masked, blocks)) else np).concatenate(blocks)
    return joined


def concatenated(*parts: list[Array]) -> list[Array]:
    """Return the first arrays of all parts as one, then the second arrays, and so on."""
    return [np.concatenate(arrays) for arrays in zip(*parts, strict=True)]


def masking_rows(values: Array, is_skipped: Array) -> Array:
    """Return `values` with these rows wholly masked, or as they are if there are none."""
    if not is_skipped.any():
        return values
    mask = np.zeros(values.shape, bool)
    mask[is_skipped] = True
    return np.ma.MaskedArray(
        np.where(mask, np.nan, values) if values.dtype.kind == "f" else values, mask
    )


def dense(rows: Any) -> Array:
    return np.asarray(rows.toarray() if sparse.issparse(rows) else rows)


def median_radius(rows: Array) -> float:
    """Return the median distance from the rows' median, which no outlier moves, or else the RMS."""
    some = rows[:: len(rows) // 2000 + 1].astype(np.float64)
    radius = np.median(np.linalg.norm(some - np.median(some, axis=0), axis=1))
    return float(radius) or rms_radius(rows)
