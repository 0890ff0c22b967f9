"""Keeping rows that were costly to make, so that later passes read them and not their input."""

import io
from dataclasses import replace
from functools import partial
from itertools import accumulate, pairwise

import numpy as np
from dask import threaded
from upath import UPath

from dmelm.engine.passes import Pass
from dmelm.engine.rows import Rows, empty_block, map_with_starts, row_placeholder
from dmelm.engine.running import shared
from dmelm.errors import DamagedError
from dmelm.kernels.arrays import Array
from dmelm.storage.checksums import matches_seal, seal
from dmelm.storage.paths import entries, read_bytes, write_bytes
from dmelm.storage.work import Stage, WorkStore

# With no store, rows stay in memory if they take at most this share of one worker's, and 1 GiB.
MEMORY_SHARE, MAX_HELD_BYTES = 1 / 8, 2**30


def kept_rows(rows: Rows, store: WorkStore, stage: Stage) -> Rows | None:
    """Return the same dense rows, computed once, or None if there is no room to keep them.

    Rows with a fingerprint go to the store, as one file for each block. A block that an earlier
    attempt left intact is not computed again.
    """
    runner = rows.runner
    if store.path is None or rows.fingerprint is None:
        if rows.array.nbytes > min(MEMORY_SHARE * runner.capacity().memory, MAX_HELD_BYTES):
            return None
        with runner.blas_limit():
            held = rows.array.persist(scheduler=threaded.get if runner.in_process else None)
        return replace(rows, array=held)
    names, present = _file_names(rows, stage), set(entries(store.path))
    blocks, named = row_placeholder(rows.array.chunks[0]), shared(names)
    is_intact = [False] * len(names)
    if not present.isdisjoint(names.values()):
        is_intact = Pass(partial(_check, store.path), blocks, named).each(runner, "check")
    lacking = [place for place, intact in enumerate(is_intact) if not intact]
    Pass(partial(_write, store.path), rows.array, named).each(runner, stage.name, lacking)
    store.used.update(names.values())
    return rows_if_kept(rows, store, stage)


def rows_if_kept(rows: Rows, store: WorkStore, stage: Stage) -> Rows | None:
    """Return the rows as they are read from the store, if this fit has put them there."""
    names = _file_names(rows, stage)
    if store.path is None or not store.used.issuperset(names.values()):
        return None
    blocks, like = row_placeholder(rows.array.chunks[0]), empty_block(rows.array)
    reading = map_with_starts(partial(_read, store.path), blocks, shared(names), like=like)
    return replace(rows, array=reading)


def _file_names(rows: Rows, stage: Stage) -> dict[int, str]:
    """Return the name of each block's file, by its first row."""
    edges = pairwise(map(int, accumulate(rows.array.chunks[0], initial=0)))
    about = (rows.fingerprint, rows.n_rows)
    return {start: f"{stage.key((about, start, stop))}.npy" for start, stop in edges}


def _check(folder: UPath, start: int, _placeholder: Array, names: dict[int, str]) -> bool:
    return matches_seal(folder / names[start])


def _write(folder: UPath, start: int, block: Array, names: dict[int, str]) -> None:
    # A plain file is read ten times as quickly as a zarr array of this size.
    np.save(content := io.BytesIO(), block)
    write_bytes(folder / names[start], content.getvalue())
    seal(folder / names[start])


def _read(folder: UPath, start: int, _placeholder: Array, names: dict[int, str]) -> Array:
    if (content := read_bytes(folder / names[start])) is None:
        raise DamagedError(f"{folder / names[start]} is missing; run the same command again")
    return np.asarray(np.load(io.BytesIO(content)))
