"""The attraction of t-SNE, ``sum_j p_ij w (y_i - y_j)``, in any number of dimensions.

Each pair is listed under both of its points. That doubles the arithmetic, but a point's force is
then one sum that no other point writes to, so it can be vectorised and given to any thread.
"""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from scipy import sparse

from dmelm.kernels.arrays import Array, spans
from dmelm.kernels.compiled import (
    FLOAT,
    INT32,
    INT64,
    compiled,
    in_every_lane,
    intrinsic,
    load,
    pointer_to,
    store,
    vector_loop,
)
from dmelm.kernels.threads import Threads

# A point's edges are taken this many at a time, one in each SIMD lane.
LANES = 8
# A thread claims this many rows at a time, so all threads finish within microseconds of each other.
CLAIMED_ROWS = 256
# The graph is reordered this many rows at a time, which bounds the copies.
COPIED_ROWS = 4096


class Attraction:
    """The attraction among points that stand in this `order`, from the symmetric P."""

    def __init__(self, pairs: sparse.csr_array, order: Array, threads: Threads) -> None:
        self._threads = threads
        self._starts = np.r_[0, np.diff(pairs.indptr)[order].cumsum(dtype=np.int64)]
        # The last row's lanes read past its edges.
        self._others = np.zeros(pairs.nnz + LANES, np.uint32)
        self._affinities = np.zeros(pairs.nnz + LANES, np.float32)
        slots = np.empty(len(order), np.uint32)
        slots[order] = np.arange(len(order))

        def copy(span: slice) -> None:
            rows = pairs[order[span]]
            edges = slice(self._starts[span.start], self._starts[span.stop])
            self._others[edges], self._affinities[edges] = slots.take(rows.indices), rows.data

        threads.map(copy, list(spans(len(order), COPIED_ROWS)))

    def start(self, places: Array, forces: Array) -> Callable[[], object]:
        """Begin to write the `forces` at `places`, and return a function that finishes that.

        Both are C-contiguous float32.
        """
        graph = (self._starts, self._others, self._affinities)
        axes, n_claimed = (0,) * places.shape[1], np.zeros(1, np.int64)
        return self._threads.start(
            lambda _: _attract(*graph, places, axes, n_claimed, forces), range(self._threads.count)
        )


@compiled
def _attract(
    starts: Array,
    others: Array,
    affinities: Array,
    places: Array,
    axes: tuple[int, ...],
    n_claimed: Array,
    forces: Array,
) -> None:
    """Write the forces on rows that no other thread has claimed, until none is left.

    Claiming them in here spares a thread from waiting for the GIL between its pieces.
    """
    count = places.shape[0]
    graph = (others.ctypes.data, affinities.ctypes.data)
    while True:
        first = _claim(n_claimed.ctypes.data)
        for row in range(first, first + CLAIMED_ROWS):
            if row >= count:
                return
            edges = (starts[row], starts[row + 1])
            _attract_row(row, edges, graph, places.ctypes.data, forces.ctypes.data, axes)


@intrinsic
def _claim(_: Any, counter: Any) -> Any:
    """Add CLAIMED_ROWS to the int64 at this address, atomically, and return its earlier value."""

    def generate(_context: Any, build: Any, _signature: Any, arguments: Any) -> Any:
        pointer = pointer_to(build, arguments[0], INT64, INT64(0))
        return build.atomic_rmw("add", pointer, INT64(CLAIMED_ROWS), "monotonic")

    return numba.int64(counter), generate


@intrinsic
def _attract_row(
    _: Any, row: Any, edges: Any, graph: Any, places: Any, forces: Any, axes: Any
) -> Any:
    """Write the force on one row, from a range of edges. Arrays are given by their addresses.

    numba vectorises neither the gathering of neighbours nor a sum whose order is fixed, so this
    uses LLVM's vectors. Python's loops over `axes` and lanes are unrolled as it is compiled.
    """
    n_axes, vector = len(axes), ir.VectorType(FLOAT, LANES)

    def generate(_context: Any, build: Any, _signature: Any, arguments: Any) -> None:
        row, edges, graph, places, forces, _ = arguments
        first, stop = (build.extract_value(edges, position) for position in range(2))
        others, affinities = (build.extract_value(graph, position) for position in range(2))
        at = [build.add(build.mul(row, INT64(n_axes)), INT64(axis)) for axis in range(n_axes)]
        centre = [in_every_lane(build, load(build, places, FLOAT, word), LANES) for word in at]

        def add_edges(edge: Any, *so_far: Any) -> list[Any]:
            offsets = list(map(build.fsub, centre, _gather(build, others, edge, places, n_axes)))
            squares = reduce(build.fadd, map(build.fmul, offsets, offsets), vector([1.0] * LANES))
            n_left = in_every_lane(build, build.trunc(build.sub(stop, edge), INT32), LANES)
            is_edge = build.icmp_signed("<", n_left.type(list(range(LANES))), n_left)
            weights = build.select(is_edge, load(build, affinities, vector, edge), vector(None))
            pulls = build.fdiv(weights, squares)
            return list(map(build.fadd, so_far, [build.fmul(pulls, offset) for offset in offsets]))

        totals = vector_loop(build, first, stop, LANES, [vector(None)] * n_axes, add_edges)
        for word, total in zip(at, totals, strict=True):
            store(build, forces, _sum_of_lanes(build, total), word)

    return numba.void(row, edges, graph, places, forces, axes), generate


def _gather(build: Any, others: Any, edge: Any, places: Any, n_axes: int) -> list[Any]:
    """Return the places at the ends of the edges from `edge` on, as an LLVM vector an axis."""
    columns = [ir.VectorType(FLOAT, LANES)(None)] * n_axes
    for lane in range(LANES):
        other = build.zext(load(build, others, INT32, build.add(edge, INT64(lane))), INT64)
        place = load(build, places, ir.VectorType(FLOAT, n_axes), build.mul(other, INT64(n_axes)))
        columns = [
            build.insert_element(column, build.extract_element(place, INT32(axis)), INT32(lane))
            for axis, column in enumerate(columns)
        ]
    return columns


def _sum_of_lanes(build: Any, values: Any) -> Any:
    """Return the sum of an LLVM vector, by adding its halves until one lane is left."""
    while half := values.type.count // 2:
        lanes = ir.VectorType(INT32, half)
        low, high = (
            build.shuffle_vector(values, values, lanes(list(range(start, start + half))))
            for start in (0, half)
        )
        values = build.fadd(low, high)
    return build.extract_element(values, INT32(0))
