"""The compiled loop of the search by regions."""

from typing import Any

import numba
from llvmlite import ir

from dmelm.kernels.arrays import Array
from dmelm.kernels.compiled import (
    FLOAT,
    INT32,
    INT64,
    compiled,
    in_every_lane,
    intrinsic,
    load,
    store,
    vector_loop,
)

# References are compared with a query this many at a time, one in each SIMD lane.
LANES = 32
# So many queries and their nearest references fit in the first cache beside a block.
RUN_QUERIES = 32
# A query's list of nearest references is a multiple of this long, and is updated so many at a time.
LIST_LANES = 8


@compiled
def scan_regions(
    queries: Array,
    rows: Array,
    regions: Array,
    table: Array,
    starts: Array,
    count: int,
    slots: Array,
    squares: Array,
    sums: Array,
) -> None:
    """Search region ``regions[i]`` for nearer references to query ``rows[i]``, for each i in turn.

    The first `count` of each query's int32 `slots` and squared distances are kept nearest first.
    `table` has shape (n_blocks, n_columns, LANES), with infinity in unused slots, and region c has
    the blocks from ``starts[c]``. `sums` is room for LANES numbers. Arrays are C-contiguous, and
    numbers are float32.
    """
    n_columns, width, stop = queries.shape[1], squares.shape[1], 0
    while stop < rows.shape[0]:
        # A run of queries meets one block after another, each while it is in the first cache.
        first, region = stop, regions[stop]
        while stop < rows.shape[0] and stop < first + RUN_QUERIES and regions[stop] == region:
            stop += 1
        for block in range(starts[region], starts[region + 1]):
            references = (table.ctypes.data, block * n_columns * LANES)
            for position in range(first, stop):
                row = rows[position]
                query, limit = (queries.ctypes.data, row * n_columns), squares[row, count - 1]
                nearer = _compare(references, query, n_columns, sums.ctypes.data, limit)
                while nearer:
                    lane = _lowest_bit(nearer)
                    nearer &= nearer - 1
                    lists = (squares.ctypes.data, slots.ctypes.data)
                    _insert(lists, row * width, width, sums[lane], block * LANES + lane)


@intrinsic
def _compare(_: Any, block: Any, query: Any, n_columns: Any, sums: Any, limit: Any) -> Any:
    """Put a query's squared distances to a block in `sums`; return a bit for each under `limit`.

    `sums` is an address. `block` and `query` are each an array's address and a position in it.
    The case `search_kernel` of the benchmark `scale.py` times these vectors against plain loops.
    """
    signature = numba.int64(block, query, n_columns, sums, limit)
    vector = ir.VectorType(FLOAT, LANES)

    def generate(_context: Any, build: Any, _signature: Any, arguments: Any) -> Any:
        block, query, n_columns, sums, limit = arguments
        table, block_start = (build.extract_value(block, part) for part in range(2))
        queries, query_start = (build.extract_value(query, part) for part in range(2))

        def add_column(column: Any, so_far: Any) -> list[Any]:
            value = load(build, queries, FLOAT, build.add(query_start, column))
            at = build.add(block_start, build.mul(column, INT64(LANES)))
            gaps = build.fsub(load(build, table, vector, at), in_every_lane(build, value, LANES))
            return [build.fadd(so_far, build.fmul(gaps, gaps))]

        [total] = vector_loop(build, INT64(0), n_columns, 1, [vector(None)], add_column)
        store(build, sums, total, INT64(0))
        under = build.fcmp_ordered("<", total, in_every_lane(build, limit, LANES))
        return build.zext(build.bitcast(under, ir.IntType(LANES)), INT64)

    return signature, generate


@intrinsic
def _insert(_: Any, lists: Any, start: Any, width: Any, square: Any, slot: Any) -> Any:
    """Insert a reference into a query's sorted `lists` of squares and slots, after any equal one.

    Every entry is rewritten. That is quicker than a loop whose end the processor cannot predict.
    """
    signature = numba.void(lists, start, width, square, slot)
    kinds = [ir.VectorType(FLOAT, LIST_LANES), ir.VectorType(INT32, LIST_LANES)]
    shifted_by_one = kinds[1](list(range(LIST_LANES - 1, 2 * LIST_LANES - 1)))

    def generate(_context: Any, build: Any, _signature: Any, arguments: Any) -> None:
        lists, start, width, square, slot = arguments
        addresses = [build.extract_value(lists, part) for part in range(2)]
        new = [
            in_every_lane(build, part, LIST_LANES) for part in (square, build.trunc(slot, INT32))
        ]

        def rewrite(at: Any, *earlier: Any) -> list[Any]:
            old = [load(build, addresses[part], kinds[part], at) for part in range(2)]
            left = [
                build.shuffle_vector(earlier[part], old[part], shifted_by_one) for part in (0, 1)
            ]
            stays, left_stays = (build.fcmp_ordered("<=", side[0], new[0]) for side in (old, left))
            for part, address in enumerate(addresses):
                arriving = build.select(left_stays, new[part], left[part])
                store(build, address, build.select(stays, old[part], arriving), at)
            return old

        # To the left of the list stand zeros, which no square is under.
        zeros = [kind(None) for kind in kinds]
        vector_loop(build, start, build.add(start, width), LIST_LANES, zeros, rewrite)

    return signature, generate


@intrinsic
def _lowest_bit(_: Any, bits: Any) -> Any:
    """Return the position of the lowest bit that is set."""

    def generate(_context: Any, build: Any, _signature: Any, arguments: Any) -> Any:
        return build.cttz(arguments[0], ir.IntType(1)(0))

    return bits(bits), generate
