"""Neighbour recall: sampled rows' neighbours among all rows, in the data and in an embedding."""

from functools import partial, reduce
from typing import Any

import dask.array as da
import numpy as np
from scipy import sparse

from dmelm.engine.passes import Pass
from dmelm.engine.rows import Rows, empty_block, map_with_starts
from dmelm.engine.running import Runner, shared, task
from dmelm.engine.sample import gather_sample
from dmelm.kernels.arrays import Array, dense, spans
from dmelm.kernels.neighbors import Neighbors, is_among, merge_neighbors, nearest, with_self_first
from dmelm.kernels.projection import Projection
from dmelm.kernels.sample import Sample
from dmelm.kernels.sparse_rows import row_sums

# References are searched this many at a time, which bounds the matrix of distances.
REFERENCE_ROWS = 8192
N_NEIGHBORS, N_QUERIES = 10, 500
# Past these sizes, a pass over all rows would add noticeably to the time of a command.
MAX_ROWS, MAX_VALUES = 250_000, 10**8


def neighbor_recalls(
    runner: Runner, arrays: tuple[da.Array, da.Array], n_neighbors: int, n_queries: int, seed: int
) -> Array:
    """Return, for each sampled row, the share of its nearest rows that both arrays agree on."""
    found, count = [], n_neighbors + 1
    for array in arrays:
        queries = gather_sample(runner, "recall", array, n_queries, seed)
        searching = Pass(partial(_search, count=count), array, queries)
        merged = searching.reduce(runner, "recall", partial(merge_neighbors, count=count))
        found += runner.fetch(task(with_self_first, merged, queries.positions))
    first, second = (neighbors.positions[:, 1:] for neighbors in found)
    return np.asarray(is_among(first, second).mean(axis=1))


def is_too_large(rows: Rows) -> bool:
    """Return whether the rows are so many that a sample should stand for them."""
    return rows.n_rows > min(MAX_ROWS, MAX_VALUES / rows.n_columns)


def recall_of(rows: Rows, projection: Projection, coordinates: da.Array) -> float:
    """Return the mean recall of the rows' coordinates, in the metric of their `projection`."""
    like = empty_block(rows.array).astype(np.float64)
    scaled = map_with_starts(_scaled, rows.array, shared(projection), like=like)
    n_neighbors = min(N_NEIGHBORS, max(rows.n_rows // 4, 1))
    recalls = neighbor_recalls(rows.runner, (scaled, coordinates), n_neighbors, N_QUERIES, seed=0)
    return float(recalls.mean())


def _scaled(_start: int, block: Any, projection: Projection) -> Any:
    return projection.uncentred(block)


def _search(start: int, block: Any, queries: Sample, count: int) -> Neighbors:
    rows = queries.rows.astype(np.float64)
    search = _nearest_sparse if sparse.issparse(block) else nearest
    parts = (
        search(rows, block[span], count, start + span.start)
        for span in spans(block.shape[0], REFERENCE_ROWS)
    )
    nothing = Neighbors(np.empty((rows.shape[0], 0), np.intp), np.empty((rows.shape[0], 0)))
    return reduce(partial(merge_neighbors, count=count), parts, nothing)


def _nearest_sparse(queries: Any, references: Any, count: int, offset: int) -> Neighbors:
    squares = np.add.outer(*(row_sums(rows, rows.data**2) for rows in (queries, references)))
    squares -= 2 * dense(references @ queries.T).T
    positions = np.argsort(squares, axis=1, kind="stable")[:, :count]
    distances = np.sqrt(np.take_along_axis(squares, positions, 1).clip(0))
    return Neighbors(positions + offset, distances)
