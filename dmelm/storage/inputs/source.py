"""An array in a file that can be sliced, and its lazy blocks of rows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import dask.array as da
import numpy as np
from upath import UPath

from dmelm.errors import InputError
from dmelm.kernels.arrays import Array
from dmelm.kernels.preprocessing.names import listed, places_of
from dmelm.storage.inputs.files import reading
from dmelm.storage.retries import reread

DEFAULT_ARRAY = "X"
BLOCK_VALUES = 2**22
MAX_BLOCK_ROWS = 2**18
MAX_COLUMNS = 1_000_000

Index = tuple[slice, ...]


def block_rows(shape: Sequence[int], chunk_rows: int = 1, values: int = BLOCK_VALUES) -> int:
    """Rows in a block of about this many values: whole stored chunks, unless those are huge."""
    target = min(max(values // max(math.prod(shape[1:]), 1), 1), MAX_BLOCK_ROWS)
    if chunk_rows > 2 * target:
        return math.ceil(chunk_rows / math.ceil(chunk_rows / (2 * target)))
    return max(target // chunk_rows, 1) * chunk_rows


def check_width(n_columns: int, limit: int = MAX_COLUMNS) -> None:
    if n_columns > limit:
        raise InputError(f"the input has {n_columns:,} columns; the limit is {limit:,}")


@dataclass(frozen=True, kw_only=True)
class Source:
    """It is small to send, and holds nothing open.

    `stored_bytes` is what reading any row may take, however small the block.
    `has_gaps` says that the file declares missing values, which read as NaN.
    """

    path: UPath
    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    chunk_rows: int = 1
    stored_bytes: int = 0
    axes: tuple[str, ...] = ()
    has_gaps: bool = False

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __getitem__(self, index: slice | Index) -> Array:
        given = index if isinstance(index, tuple) else (index,)
        whole = (*given, *[slice(None)] * (self.ndim - len(given)))
        with reading(self.path):
            return self._read(tuple(map(_bounded, whole, self.shape)))

    def _read(self, index: Index) -> Array:
        raise NotImplementedError

    def lazy(self, block_values: int = BLOCK_VALUES) -> da.Array:
        return lazy_blocks(self, block_rows(self.shape, self.chunk_rows, block_values))


def _bounded(span: slice, size: int) -> slice:
    return slice(*span.indices(size)[:2])


def lazy_blocks(array: Any, height: int) -> da.Array:
    """Row blocks of anything that can be sliced, under a name that no other array has."""
    blocks: da.Array = da.from_array(
        array,
        (height, *[-1] * (array.ndim - 1)),
        name=False,
        meta=np.empty((0,) * array.ndim, array.dtype),
        asarray=False,
        fancy=False,
        # dask would otherwise hand later slices, with their steps, to the reader.
        getitem=_block,
    )
    return blocks


def _block(array: Any, index: Index) -> Any:
    return reread(getattr(array, "path", "the input"), array.__getitem__, index)


def pick_array(path: UPath, ranks: dict[str, int], name: str | None) -> str:
    """The array that `name` means. By default it is X, the only one, or the only matrix."""
    names = list(ranks)
    if name is None and DEFAULT_ARRAY not in ranks:
        for candidates in (names, [own for own in names if ranks[own] > 1]):
            if len(candidates) == 1:
                return candidates[0]
    wanted = (name or DEFAULT_ARRAY).strip("/")
    for spellings in (names, [own.rpartition("/")[2] for own in names]):
        [place] = places_of([wanted], spellings)
        if place is not None and spellings.count(spellings[place]) == 1:
            return names[place]
    flag = "" if name else "; pick one with --array"
    raise InputError(
        f"{path} has no array named {wanted!r}; its arrays are: {listed(sorted(names))}{flag}"
    )
