"""An array in a file that can be sliced, and its lazy blocks of rows."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
from scipy import sparse
from upath import UPath

from dmelm.errors import InputError
from dmelm.kernels.arrays import Array, dense
from dmelm.kernels.preprocessing.axes import Axis
from dmelm.kernels.preprocessing.names import listed, numbered, places_of
from dmelm.kernels.sparse_rows import canonical
from dmelm.storage.inputs.failures import reading
from dmelm.storage.inputs.sparse_blocks import lazy_sparse_blocks, sparse_heights, sparse_like
from dmelm.storage.retries import reread

DEFAULT_ARRAY = "X"
# 32 MB of floats: enough to repay a task's overhead, and small beside a worker's memory.
BLOCK_VALUES = 2**22
MAX_BLOCK_ROWS = 2**18
MAX_COLUMNS = 1_000_000

Index = tuple[slice, ...]


def block_rows(shape: Sequence[int], chunk_rows: int = 1, values: int = BLOCK_VALUES) -> int:
    """Return the rows in a block of about this many values: whole chunks, unless those are huge."""
    target = min(max(values // max(math.prod(shape[1:]), 1), 1), MAX_BLOCK_ROWS)
    if chunk_rows > 2 * target:
        return math.ceil(chunk_rows / math.ceil(chunk_rows / (2 * target)))
    return max(target // chunk_rows, 1) * chunk_rows


def check_width(n_columns: int, limit: int = MAX_COLUMNS) -> None:
    if n_columns > limit:
        raise InputError(f"the input has {n_columns:,} columns; the limit is {limit:,}")


@dataclass(frozen=True)
class NonZeros:
    """The entries of a sparse matrix: their `count`, and a function that counts each row's.

    If the matrix is not stored by rows, `pieces` yields matrices that add up to it, in one pass.
    """

    count: int
    row_sizes: Callable[[], Array]
    pieces: Callable[[], Iterator[sparse.coo_array]] | None = None


@dataclass(frozen=True)
class Source:
    """An array in a file, cheap to pickle and with nothing open. `read` takes a slice of each axis.

    `stored_bytes` is what reading any row may take, however small the block. `coordinates` hold
    the row names, feature names or positions along named `axes`, and a coordinate's `attributes`
    its units. `auxiliaries` are further coordinates, as stored, which only pass on to results.
    `has_gaps` says that the file declares missing values, which read as NaN. `linked` are other
    files that hold its values, and `doubts` what the user should be told of them. `order` has the
    labels of an ordered categorical.

    A sparse matrix has `non_zeros`, and its `read` gives sparse blocks.
    """

    path: UPath
    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    read: Callable[[Index], Any]
    chunk_rows: int = 1
    stored_bytes: int = 0
    is_read_whole: bool = False
    is_netcdf: bool = False
    axes: tuple[str, ...] = ()
    coordinates: Mapping[str, "Source"] = field(default_factory=dict)
    auxiliaries: Mapping[str, "Source"] = field(default_factory=dict)
    attributes: Mapping[str, Any] = field(default_factory=dict)
    has_gaps: bool = False
    linked: tuple[UPath, ...] = ()
    doubts: tuple[str, ...] = ()
    order: tuple[str, ...] = ()
    non_zeros: NonZeros | None = None

    def __post_init__(self) -> None:
        # Arrow, numba and SciPy's sparse arrays refuse numbers in the other byte order.
        if not self.dtype.isnative:
            object.__setattr__(self, "dtype", self.dtype.newbyteorder("="))

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def is_sparse(self) -> bool:
        return self.non_zeros is not None

    def __getitem__(self, index: slice | Index) -> Array:
        return dense(self.as_stored(index))

    def as_stored(self, index: slice | Index) -> Any:
        """Return a slice, which is sparse if the source is."""
        given = index if isinstance(index, tuple) else (index,)
        spans = zip((*given, *[slice(None)] * self.ndim), self.shape, strict=False)
        with reading(self.path):
            values = self.read(tuple(slice(*span.indices(size)[:2]) for span, size in spans))
        return values if values.dtype.isnative else values.astype(values.dtype.newbyteorder("="))

    def lazy(self, block_values: int = BLOCK_VALUES) -> da.Array:
        height = block_rows(self.shape, 1 if self.is_read_whole else self.chunk_rows, block_values)
        blocks: da.Array = lazy_blocks(self, -1 if self.is_read_whole else height)
        return blocks.rechunk({0: height}) if self.is_read_whole else blocks

    def count_entries(self) -> Array:
        """Return the count of non-zeros in each row of a sparse matrix."""
        assert self.non_zeros is not None
        with reading(self.path):
            return reread(self.path, self.non_zeros.row_sizes)

    def lazy_sparse(self, block_values: int = BLOCK_VALUES) -> da.Array:
        """Return a sparse matrix as canonical CSR blocks, which are cut by their non-zeros."""
        heights = sparse_heights(self.count_entries(), block_values)
        like = sparse_like(self.shape[1], self.dtype)
        return lazy_sparse_blocks(partial(_sparse_block, self), heights, like)

    def is_time(self, place: int) -> bool:
        """Return whether an axis has a coordinate with CF's units of time."""
        coordinate = self.coordinates.get(self.axes[place]) if self.axes else None
        return coordinate is not None and " since " in str(coordinate.attributes.get("units"))

    def axis(self, place: int, has_labels: bool = True) -> Axis:
        """Return an axis with its coordinate as labels. One that counts 0, 1, 2 ... gives none."""
        name = self.axes[place] if self.axes else ""
        values = self.coordinates[name][:] if has_labels and name in self.coordinates else ()
        return Axis(name, axis_labels(values))


def axis_labels(values: Any) -> tuple[str, ...]:
    """Return a coordinate's values as text, or nothing if they only count 0, 1, 2 ..."""

    def label(value: object) -> str:
        # One number has one label, whether it was stored as an integer or a float of any width.
        if isinstance(value, float) and value % 1:
            return f"{value:.7g}"
        return str(value).removesuffix(".0")

    labels = tuple(map(label, np.asarray(values).tolist()))
    return () if labels == numbered(len(labels)) else labels


def chunked(chunks: Sequence[int] | None, dtype: Any) -> dict[str, Any]:
    """Return the fields of a `Source` that is stored in chunks of this shape."""
    sides = chunks or (1,)
    return {"chunk_rows": max(sides[0], 1), "stored_bytes": 2 * math.prod(sides) * dtype.itemsize}


def lazy_blocks(array: Any, height: int) -> da.Array:
    """Return anything that can be sliced as a dask array of row blocks, with a unique name."""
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


def _sparse_block(source: Source, rows: slice) -> sparse.csr_array:
    return canonical(reread(source.path, source.as_stored, rows))


def pick_array(path: UPath, ranks: dict[str, int], name: str | None) -> str:
    """Return the array that `name` means. By default it is X, the only one, or the only matrix.

    Callers give a coordinate the rank 0, so that it is taken only by name.
    """
    names = [key for key, rank in ranks.items() if rank or name]
    if name is None and DEFAULT_ARRAY not in names:
        for candidates in (names, [key for key in names if ranks[key] > 1]):
            if len(candidates) == 1:
                return candidates[0]
    wanted = (name or DEFAULT_ARRAY).strip("/")
    # In AnnData, `obs` and `var` may each have a column of that name, and the rows' is meant.
    of_rows = [key.removeprefix("obs/") for key in names]
    for spellings in (names, of_rows, [key.rpartition("/")[2] for key in names]):
        [place] = places_of([wanted], spellings)
        if place is not None and spellings.count(spellings[place]) == 1:
            return names[place]
    flag = "" if name else "; pick one with --array"
    raise InputError(
        f"{path} has no array named {wanted!r}; its arrays are: {listed(sorted(ranks))}{flag}"
    )
