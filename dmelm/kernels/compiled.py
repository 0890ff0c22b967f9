"""Inner loops that numba compiles on first use and caches on disk.

Import this module only where it is needed: numba takes about a second to load. Arithmetic is not
reordered, so a row's result does not depend on the rows beside it, or on the processor.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from dmelm.kernels.arrays import Array

Function = TypeVar("Function", bound=Callable[..., Any])

# References are compared with a query this many at a time, one in each SIMD lane.
LANES = 32


def compiled(function: Function) -> Function:
    """Return the function compiled, to run without the GIL."""
    return cast(Function, numba.njit(cache=True, nogil=True, error_model="numpy")(function))


def inlined(function: Callable[..., Any]) -> Any:
    """Return the function compiled, to be copied into its compiled callers."""
    return numba.njit(inline="always")(function)


@compiled
def scan_regions(
    queries: Array, probes: Array, table: Array, starts: Array, count: int
) -> tuple[Array, Array]:
    """Return the slots of each query's nearest references in its regions, and squared distances.

    `table` has shape (n_blocks, n_columns, LANES), with infinity in unused slots, and region c has
    the blocks from ``starts[c]``. Other regions are searched if those probed hold too few.
    `table` and `queries` are C-contiguous float32.
    """
    slots = np.zeros((len(queries), count), np.intp)
    squares = np.full((len(queries), count), np.inf, np.float32)
    sums, n_probes = np.empty(LANES, np.float32), probes.shape[1]
    for row in range(len(queries)):
        best, found, query = squares[row], slots[row], queries[row]
        for turn in range(n_probes + len(starts) - 1):
            region = probes[row, turn] if turn < n_probes else turn - n_probes
            if turn >= n_probes and best[-1] < np.inf:
                break
            if turn >= n_probes and region in probes[row]:
                continue
            for block in range(starts[region], starts[region + 1]):
                nearer = _compare(
                    table[block].ctypes.data,
                    query.ctypes.data,
                    len(query),
                    sums.ctypes.data,
                    best[count - 1],
                )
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
def _compare(_: Any, block: Any, query: Any, n_columns: Any, sums: Any, limit: Any) -> Any:
    """Put a query's squared distances to a block in `sums`; return a bit for each under `limit`.

    `block`, `query` and `sums` are addresses. This uses LLVM's vectors because the best plain loop
    makes a search 1.5 to 2 times slower: see the case `search_kernel` of the benchmark `scale.py`.
    """
    signature = numba.int64(block, query, n_columns, sums, limit)
    vector, lane = ir.VectorType(ir.FloatType(), LANES), ir.IntType(32)

    def generate(_context: Any, build: Any, _signature: Any, arguments: Any) -> Any:
        block, query, n_columns, sums, limit = arguments

        def in_every_lane(value: Any) -> Any:
            first = build.insert_element(vector(None), value, lane(0))
            return build.shuffle_vector(first, first, ir.VectorType(lane, LANES)(None))

        def entry(address: Any, kind: Any, position: Any) -> Any:
            first = build.inttoptr(address, kind.as_pointer())
            return build.load(build.gep(first, [position]), align=4)

        before, loop, end = build.block, build.append_basic_block(), build.append_basic_block()
        build.branch(loop)
        build.position_at_end(loop)
        column, so_far = build.phi(n_columns.type), build.phi(vector)
        value = in_every_lane(entry(query, ir.FloatType(), column))
        gaps = build.fsub(entry(block, vector, column), value)
        total = build.fadd(so_far, build.fmul(gaps, gaps))
        following = build.add(column, column.type(1))
        for variable, first, later in ((column, 0, following), (so_far, None, total)):
            variable.add_incoming(variable.type(first), before)
            variable.add_incoming(later, loop)
        build.cbranch(build.icmp_signed("<", following, n_columns), loop, end)

        build.position_at_end(end)
        build.store(total, build.inttoptr(sums, vector.as_pointer()), align=4)
        under = build.fcmp_ordered("<", total, in_every_lane(limit))
        return build.zext(build.bitcast(under, ir.IntType(LANES)), ir.IntType(64))

    return signature, generate


@cast(Callable[[Any], Any], intrinsic)
def _lowest_bit(_: Any, bits: Any) -> Any:
    """Return the position of the lowest bit that is set."""

    def generate(_context: Any, build: Any, _signature: Any, arguments: Any) -> Any:
        return build.cttz(arguments[0], ir.IntType(1)(0))

    return bits(bits), generate
