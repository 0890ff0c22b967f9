"""Neighbour recall: sampled rows' neighbours among all rows, in the data and in an embedding."""

from functools import partial, reduce

import dask.array as da
import numpy as np
from dask.delayed import Delayed

from dmelm.engine.apply import lazily_applied
from dmelm.engine.passes import Pass
from dmelm.engine.rows import Rows, as_rows
from dmelm.engine.running import Runner, task
from dmelm.engine.sample import gather_sample
from dmelm.kernels.arrays import Array, spans
from dmelm.kernels.neighbors import Neighbors, is_among, merge_neighbors, nearest, with_self_first
from dmelm.kernels.sample import Sample
from dmelm.model.embedding import Manifold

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


def recall_of(manifold: Manifold, held: Delayed, rows: Rows, sample: Delayed) -> tuple[float, int]:
    """Return a fitted map's mean recall, in its metric, and the number of rows searched.

    `held` is the workers' copy of it. A large input is not read again: the `Sample` stands for it.
    """
    embedder, is_large = manifold.embedder, rows.n_rows > min(MAX_ROWS, MAX_VALUES / rows.n_columns)
    if is_large and rows.n_rows > manifold.summary.sample_size:
        rows = as_rows(rows.runner.fetch(sample.rows)[0])
    arrays = (
        lazily_applied(embedder.projection.uncentred, rows),
        lazily_applied(manifold, rows, None if rows.runner.in_process else held),
    )
    n_neighbors = min(N_NEIGHBORS, max(rows.n_rows // 4, 1))
    recalls = neighbor_recalls(rows.runner, arrays, n_neighbors, N_QUERIES, seed=0)
    return float(recalls.mean()), rows.n_rows


def _search(start: int, block: Array, queries: Sample, count: int) -> Neighbors:
    rows = queries.rows.astype(np.float64)
    parts = (
        nearest(rows, block[span], count, start + span.start)
        for span in spans(len(block), REFERENCE_ROWS)
    )
    nothing = Neighbors(np.empty((len(rows), 0), np.intp), np.empty((len(rows), 0)))
    return reduce(partial(merge_neighbors, count=count), parts, nothing)
