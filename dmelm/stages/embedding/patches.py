"""Neighbours and tangents of all rows, a pair of blocks at a time."""

from collections.abc import Sequence
from functools import partial

import dask.array as da
import numpy as np
from dask.delayed import Delayed

from dmelm.engine.adding import tree_reduce
from dmelm.engine.running import task
from dmelm.kernels.arrays import Array, spans
from dmelm.kernels.embedding.patches import Patches, fit_patches
from dmelm.kernels.neighbors import Neighbors, merge_neighbors, nearest, with_self_first

# Block sizes follow from the shape alone, so results are the same however the input is chunked.
REFERENCE_VALUES = 2**23
MAX_QUERY_ROWS = 2**16
MIN_QUERY_ROWS = 256
QUERIES_PER_BLOCK = 8


def reference_rows(n_columns: int) -> int:
    """Return the height of the blocks in which rows are searched."""
    return max(REFERENCE_VALUES // n_columns, MIN_QUERY_ROWS)


def reference_blocks(array: da.Array) -> da.Array:
    blocks: da.Array = array.rechunk({0: reference_rows(array.shape[1])})
    return blocks


def patch_tasks(
    blocks: Sequence[Delayed],
    heights: Sequence[int],
    n_columns: int,
    n_neighbors: int,
    n_components: int,
) -> list[Delayed]:
    """Return tasks for the patches of the rows in `blocks`, in order and in parts.

    A task holds one block and one part's neighbours, so its memory does not grow with the rows.
    """
    offsets = np.cumsum([0, *heights[:-1]]).tolist()
    count = n_neighbors + 1
    # A part's neighbours are at most `count` distinct rows for each of its rows.
    most = min(max(REFERENCE_VALUES // (count * n_columns), MIN_QUERY_ROWS), MAX_QUERY_ROWS)
    step = min(most, max(max(heights) // QUERIES_PER_BLOCK, MIN_QUERY_ROWS))
    parts = []
    for source, start, height in zip(blocks, offsets, heights, strict=True):
        for span in spans(height, step):
            queries = task(_cut, source, span=span)
            searches = [
                task(nearest, queries, block, count=count, offset=offset)
                for block, offset in zip(blocks, offsets, strict=True)
            ]
            found = tree_reduce(partial(task, merge_neighbors, count=count), searches)
            members = task(_members, found, first=start + span.start)
            gathered = [
                task(_take_members, block, members, offset=offset)
                for block, offset in zip(blocks, offsets, strict=True)
            ]
            parts.append(task(_tangents, members, *gathered, n_components=n_components))
    return parts


def _cut(block: Array, span: slice) -> Array:
    return block[span].astype(np.float64)


def _members(found: Neighbors, first: int) -> Array:
    return with_self_first(found, first + np.arange(len(found.positions))).positions


def _take_members(block: Array, members: Array, offset: int) -> Array:
    wanted = np.unique(members[(members >= offset) & (members < offset + len(block))])
    return np.asarray(block[wanted - offset])


def _tangents(members: Array, *gathered: Array, n_components: int) -> Patches:
    renumbered = np.unique(members, return_inverse=True)[1]
    fitted = fit_patches(np.concatenate(gathered), renumbered, n_components)
    return Patches(members, fitted.bases, fitted.extents, fitted.radii)
