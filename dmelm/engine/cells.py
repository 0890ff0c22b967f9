"""Work by cell on the workers: sums over all rows, and neighbour search."""

from collections.abc import Callable
from typing import Any

import numpy as np
from dask.delayed import Delayed

from dmelm.engine.passes import Pass
from dmelm.engine.rows import Rows
from dmelm.engine.running import task
from dmelm.kernels.arrays import Array, spans
from dmelm.kernels.cells import CellIndex, CellSums, sums_by_cell
from dmelm.kernels.neighbors import Neighbors, with_self_first

# Rows whose neighbours one task finds.
QUERY_ROWS = 2**13
MAX_QUERY_TASKS = 64

Points = Callable[[Any], Array]


def summing_by_cell(rows: Rows, points_of: Delayed, cells: Delayed) -> Pass:
    """Return the pass whose total is the `CellSums` of ``points_of(rows)`` in the index `cells`."""
    return Pass(_sums, rows.array, points_of, cells)


def _sums(_start: int, block: Any, points_of: Points, cells: CellIndex) -> CellSums:
    points = points_of(block)
    return sums_by_cell(cells.cell_of(points), points, len(cells.points))


def neighbor_tasks(index: Delayed, n_points: int, n_neighbors: int) -> list[Delayed]:
    """Return tasks for the `Neighbors` of an index's own points, in order, each itself first."""
    step = max(QUERY_ROWS, -(-n_points // MAX_QUERY_TASKS))
    return [
        task(_search, index, span=span, count=n_neighbors + 1) for span in spans(n_points, step)
    ]


def _search(index: CellIndex, span: slice, count: int) -> Neighbors:
    found = with_self_first(
        index.query(index.points[span], count), np.arange(span.start, span.stop)
    )
    return Neighbors(found.positions.astype(np.int32), found.distances)
