"""Writing a lazy result into zarr from the workers, and reading it back to check it."""

from collections.abc import Mapping
from functools import partial

import dask.array as da

from dmelm.errors import InputError
from dmelm.kernels.arrays import Array
from dmelm.stages.rows import as_rows, per_block
from dmelm.stages.running import Runner
from dmelm.storage.inputs import open_source
from dmelm.storage.outputs import Output


def write_rows(results: Mapping[str, da.Array], output: Output, key: str) -> None:
    """Compute the arrays into `output`, one task for each chunk, and mark it complete last."""
    height = max(max(result.chunks[0]) for result in results.values())
    output.create(results, height)
    first, *others = (result.rechunk({0: height}) for result in results.values())
    Runner().compute("apply", per_block(partial(_write, output, list(results)), first, *others))
    output.finish(key)


def _write(output: Output, names: list[str], start: int, *blocks: Array) -> None:
    for name, block in zip(names, blocks, strict=True):
        output.write(name, start, block)


def is_whole(output: Output, name: str, key: str) -> bool:
    """Whether `output` was finished for `key`, and every chunk of its array `name` still reads."""
    if not output.is_finished(key):
        return False
    try:
        rows = as_rows(open_source(output.path, name))
        rows.runner.compute("check", per_block(_read, rows.array))
    except InputError:
        return False
    return True


def _read(_start: int, _block: Array) -> None:
    return None
