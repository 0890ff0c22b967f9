"""Writing a lazy result into zarr from the workers, and reading it back to check it."""

from functools import partial

import dask.array as da

from dmelm.errors import InputError
from dmelm.kernels.arrays import Array
from dmelm.stages.rows import as_rows, per_block
from dmelm.stages.running import Runner
from dmelm.storage.inputs import open_source
from dmelm.storage.outputs import OutputArray


def write_rows(result: da.Array, output: OutputArray, key: str) -> None:
    """Compute `result` into `output`, one task for each chunk, and mark it complete last."""
    height = max(result.chunks[0])
    output.create(result.shape, result.dtype, height)
    Runner().compute("apply", per_block(partial(_write, output), result.rechunk({0: height})))
    output.finish(key)


def _write(output: OutputArray, start: int, block: Array) -> None:
    output.write(start, block)


def is_whole(output: OutputArray, key: str) -> bool:
    """Whether `output` was finished for `key`, and every chunk of it still reads."""
    if not output.is_finished(key):
        return False
    try:
        rows = as_rows(open_source(output.path, output.name))
        rows.runner.compute("check", per_block(_read, rows.array))
    except InputError:
        return False
    return True


def _read(_start: int, _block: Array) -> None:
    return None
