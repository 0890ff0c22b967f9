"""Inner loops that numba compiles on first use and caches on disk.

Import this module only where it is needed: numba takes about a second to load. Arithmetic is not
reordered, so a row's result does not depend on the rows beside it, or on the processor.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import intrinsic

from dmelm.kernels.arrays import Array

Function = TypeVar("Function", bound=Callable[..., Any])

# References are compared with a query this many at a time, one in each SIMD lane.
LANES = 32

_lowest_bit: Any = trailing_zeros


def compiled(function: Function) -> Function:
    return cast(Function, numba.njit(cache=True, nogil=True, error_model="numpy")(function))


def inlined(function: Callable[..., Any]) -> Any:
    return numba.njit(inline="always")(function)


@compiled
def scan_regions(
    queries: Array, probes: Array, table: Array, starts: Array, count: int
) -> tuple[Array, Array]:
    """Return the slots of each query's nearest references in its regions, and squared distances.

    `table` has shape (n_blocks, n_columns, LANES), with infinity in unused slots, and region c has
    the blocks from ``starts[c]``. Other regions are searched if those probed hold too few.
    """
    slots = np.zeros((len(queries), count), np.intp)
    squares = np.full((len(queries), count), np.inf, np.float32)
    sums, n_probes = np.empty(LANES, np.float32), probes.shape[1]
    for row in range(len(queries)):
        best, found = squares[row], slots[row]
        for turn in range(n_probes + len(starts) - 1):
            region = probes[row, turn] if turn < n_probes else turn - n_probes
            if turn >= n_probes and best[-1] < np.inf:
                break
            if turn >= n_probes and region in probes[row]:
                continue
            for block in range(starts[region], starts[region + 1]):
                nearer = _compare(table, block, queries, row, sums, best[count - 1])
                while nearer:
                    lane = _lowest_bit(nearer)
                    nearer &= nearer - 1
                    at = count - 1
                    if sums[lane] < best[at]:
                        while at > 0 and best[at - 1] > sums[lane]:
                            best[at], found[at] = best[at - 1], found[at - 1]
                            at -= 1
                        best[at], found[at] = sums[lane], block * LANES + lane
    return slots, squares


@cast(Callable[[Any], Any], intrinsic)
def _compare(_: Any, table: Any, block: Any, queries: Any, row: Any, sums: Any, limit: Any) -> Any:
    """Put a query's squared distances to a block in `sums`; return a bit for each under `limit`.

    It is written with LLVM's vectors since numba leaves the plain loop scalar, ten times slower.
    """
    signature = numba.int64(table, block, queries, row, sums, limit)
    vector, lane = ir.VectorType(ir.FloatType(), LANES), ir.IntType(32)

    def generate(context: Any, build: Any, signature: Any, arguments: Any) -> Any:
        table, queries, sums = (
            context.make_array(signature.args[at])(context, build, arguments[at])
            for at in (0, 2, 4)
        )

        def in_every_lane(value: Any) -> Any:
            first = build.insert_element(vector(None), value, lane(0))
            return build.shuffle_vector(first, first, ir.VectorType(lane, LANES)(None))

        width = build.extract_value(queries.shape, 1)
        references = build.bitcast(table.data, vector.as_pointer())
        references = build.gep(references, [build.mul(arguments[1], width)])
        query = build.gep(queries.data, [build.mul(arguments[3], width)])
        total = cgutils.alloca_once_value(build, vector(None))
        with cgutils.for_range(build, width) as column:
            values = build.load(build.gep(references, [column.index]), align=4)
            gaps = build.fsub(values, in_every_lane(build.load(build.gep(query, [column.index]))))
            build.store(build.fadd(build.load(total), build.fmul(gaps, gaps)), total)
        build.store(build.load(total), build.bitcast(sums.data, vector.as_pointer()), align=4)
        under = build.fcmp_ordered("<", build.load(total), in_every_lane(arguments[5]))
        return build.zext(build.bitcast(under, ir.IntType(LANES)), ir.IntType(64))

    return signature, generate
