"""Writing lazy results into zarr from the workers, and finding the chunks that are damaged."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

import dask.array as da
import numpy as np

from dmelm.engine.passes import Pass
from dmelm.engine.rows import may_skip, row_placeholder
from dmelm.engine.running import Runner
from dmelm.kernels.arrays import Array
from dmelm.storage.outputs import Chunks, Grid, Output


def write_rows(
    results: Mapping[str, da.Array],
    output: Output,
    grid: Grid,
    key: str,
    has_gaps: bool = False,
    flags: Mapping[str, da.Array] | None = None,
) -> dict[str, Any]:
    """Compute the arrays into `output`, one task for each chunk, and mark it complete last.

    `key` identifies all that decides the results. Intact chunks from the same key are kept.
    Return the sums over all rows of `flags`, which are counted on the way and not written.
    An array of objects among them is mostly None, and gives the list of its other entries.
    """
    results = {name: _nan_for_masked(result) for name, result in results.items()}
    coordinates = {name: item for name, item in grid.coordinates.items() if name not in results}
    grid, missing = replace(grid, coordinates=coordinates), None
    if output.is_for(key):
        missing = [place for place, fault in enumerate(faults_of(output)) if fault]
    else:
        output.create(results, grid, max(next(iter(results.values())).chunks[0]), key, has_gaps)
    if missing:
        output.mark("incomplete")
    output.write_coordinates(coordinates)
    chunks = output.chunks()
    arrays = (results[name] for name in chunks.names)
    rows, flags = row_placeholder(chunks.heights), flags or {}
    writing = Pass(partial(_write, chunks), rows, *arrays, *flags.values())
    counts = writing.each(Runner(), "apply", missing)
    output.mark("complete")
    if flags and missing is not None:
        kept = sorted(set(range(len(chunks.heights))) - set(missing))
        counts += Pass(_count, rows, *flags.values()).each(Runner(), "count", kept)
    return {name: _total([block[at] for block in counts]) for at, name in enumerate(flags)}


def faults_of(output: Output) -> list[str | None]:
    """Return each chunk's fault, or None where it is intact."""
    chunks = output.chunks()
    return Pass(partial(_check, chunks), row_placeholder(chunks.heights)).each(Runner(), "check")


def _nan_for_masked(result: da.Array) -> da.Array:
    """Return masked integers as floats with NaN, and any other result as it is."""
    is_masked = may_skip(result) and result.dtype.kind in "biu"
    filled: da.Array = da.ma.filled(result.astype(np.float64), np.nan) if is_masked else result
    return filled


def _write(chunks: Chunks, start: int, _placeholder: Array, *blocks: Array) -> list[Any]:
    for name, block in zip(chunks.names, blocks, strict=False):
        chunks.write(name, start, block)
    return _count(start, _placeholder, *blocks[len(chunks.names) :])


def _count(_start: int, _placeholder: Array, *flags: Array) -> list[Any]:
    return [
        list(filter(None, block)) if block.dtype == object else block.sum(axis=0) for block in flags
    ]


def _total(counts: list[Any]) -> Any:
    return list(chain(*counts)) if isinstance(counts[0], list) else np.sum(counts, axis=0)


def _check(chunks: Chunks, start: int, _placeholder: Array) -> str | None:
    return chunks.fault(start)
