"""Work by region on the workers: sums over all rows, and neighbour search."""

from collections.abc import Callable
from typing import Any

import numpy as np
from dask.delayed import Delayed

from dmelm.engine.passes import Pass
from dmelm.engine.rows import Rows
from dmelm.engine.running import task
from dmelm.kernels.arrays import Array, spans
from dmelm.kernels.neighbors import Neighbors, with_self_first
from dmelm.kernels.regions import RegionIndex, RegionSums, sums_by_region

# Rows whose neighbours one task finds.
QUERY_ROWS = 2**13
MAX_QUERY_TASKS = 64

Points = Callable[[Any], Array]


def summing_by_region(rows: Rows, points_of: Delayed, regions: Delayed) -> Pass:
    """Return the pass that sums ``points_of(rows)`` by region, into `RegionSums`."""
    return Pass(_sums, rows.array, points_of, regions)


def _sums(_start: int, block: Any, points_of: Points, regions: RegionIndex) -> RegionSums:
    points = points_of(block)
    return sums_by_region(regions.region_of(points), points, len(regions.points))


def neighbor_tasks(index: Delayed, n_points: int, n_neighbors: int) -> list[Delayed]:
    """Return tasks for the `Neighbors` of an index's points, in order. Each point comes first."""
    step = max(QUERY_ROWS, -(-n_points // MAX_QUERY_TASKS))
    return [
        task(_search, index, span=span, count=n_neighbors + 1) for span in spans(n_points, step)
    ]


def _search(index: RegionIndex, span: slice, count: int) -> Neighbors:
    found = with_self_first(
        index.query(index.points[span], count), np.arange(span.start, span.stop)
    )
    return Neighbors(found.positions.astype(np.int32), found.distances)
