"""Compiling inner loops with numba, on first use, with a cache on disk.

Import this module only where it is needed: numba takes about a second to load. Arithmetic is not
reordered, so a row's result does not depend on the rows beside it, or on the processor.

A fresh install compiles each loop that it uses, so the loops are written to compile quickly. They
index arrays that their callers allocate, and have no slices, array expressions or NumPy functions:
numba would compile each of those too.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numba.extending
from llvmlite import ir

Function = TypeVar("Function", bound=Callable[..., Any])

# The decorator for a function that writes LLVM instructions into the compiled loop that calls it.
intrinsic = cast(Callable[[Any], Any], numba.extending.intrinsic)
FLOAT, INT32, INT64 = ir.FloatType(), ir.IntType(32), ir.IntType(64)


def compiled(function: Function) -> Function:
    """Return the function compiled, to run without the GIL."""
    try:
        loop = numba.njit(cache=True, nogil=True, error_model="numpy")(function)
    except RuntimeError:
        # numba found no folder that it can write to, as in a read-only container.
        loop = numba.njit(nogil=True, error_model="numpy")(function)
    return cast(Function, loop)


def inlined(function: Callable[..., Any]) -> Any:
    """Return the function compiled, to be copied into its compiled callers."""
    return numba.njit(forceinline=True, error_model="numpy")(function)


def in_every_lane(build: Any, value: Any, n_lanes: int) -> Any:
    """Return an LLVM vector that repeats `value`."""
    first = build.insert_element(ir.VectorType(value.type, n_lanes)(None), value, INT32(0))
    return build.shuffle_vector(first, first, ir.VectorType(INT32, n_lanes)(None))


def pointer_to(build: Any, address: Any, kind: Any, position: Any) -> Any:
    """Return an LLVM pointer to a value of this kind, `position` 4-byte words after `address`."""
    offset = build.mul(position, INT64(4))
    return build.inttoptr(build.add(address, offset), kind.as_pointer())


def store(build: Any, address: Any, value: Any, position: Any) -> None:
    """Write an LLVM value at `pointer_to`."""
    build.store(value, pointer_to(build, address, value.type, position), align=4)


def load(build: Any, address: Any, kind: Any, position: Any) -> Any:
    """Return the LLVM value at `pointer_to`."""
    return build.load(pointer_to(build, address, kind, position), align=4)


def vector_loop(
    build: Any, first: Any, stop: Any, step: int, state: list[Any], body: Callable[..., list[Any]]
) -> list[Any]:
    """Write the LLVM loop ``state = body(index, *state)``, and return its last state.

    The index runs from `first` to before `stop`, but the body always runs once.
    """
    before, loop, end = build.block, build.append_basic_block(), build.append_basic_block()
    build.branch(loop)
    build.position_at_end(loop)
    index, *values = variables = [build.phi(value.type) for value in (first, *state)]
    following, results = build.add(index, INT64(step)), body(index, *values)
    for variable, start, later in zip(
        variables, (first, *state), (following, *results), strict=True
    ):
        variable.add_incoming(start, before)
        variable.add_incoming(later, loop)
    build.cbranch(build.icmp_signed("<", following, stop), loop, end)
    build.position_at_end(end)
    return results
