"""Reading rows of a matrix that is stored as the three arrays of CSR or CSC."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from scipy import sparse
from upath import UPath

from dmelm.kernels.arrays import Array
from dmelm.storage.inputs.source import Index, NonZeros, Source
from dmelm.storage.inputs.sparse_blocks import VALUES_PER_ENTRY, sparse_heights

# A matrix that is not stored by rows is read in pieces of this many non-zeros.
PIECE_ENTRIES = 2**22
# A piece with its 8-byte numbers, and its copy in the order of the rows.
PIECE_BYTES = 32 * PIECE_ENTRIES


@dataclass(frozen=True)
class CompressedMatrix:
    """A matrix in a file. `open` gives a mapping with ``indptr``, ``indices`` and ``data``.

    A line is a row if `is_by_rows`, and else a column.
    """

    open: Callable[[], AbstractContextManager[Any]]
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    is_by_rows: bool

    def source(self, path: UPath, name: str, n_entries: int, chunk_bytes: int = 0) -> Source:
        """Return the matrix as a source. `chunk_bytes` is what reading any entry may take."""
        return Source(
            path,
            name,
            self.shape,
            self.dtype,
            self.read,
            stored_bytes=chunk_bytes + (0 if self.is_by_rows else PIECE_BYTES),
            non_zeros=NonZeros(n_entries, self.row_sizes, None if self.is_by_rows else self.pieces),
        )

    def read(self, index: Index) -> Any:
        rows, columns = index
        if self.is_by_rows:
            block = self._lines(rows)
            return block if columns == slice(0, self.shape[1]) else block[:, columns]
        if rows.start >= rows.stop or columns.start >= columns.stop:
            shape = tuple(max(span.stop - span.start, 0) for span in index)
            return sparse.csr_array(shape, dtype=self.dtype)
        parts = [self._lines(span)[:, rows] for span in self._spans(columns)]
        return sparse.vstack(parts, "csr").T.tocsr()

    def row_sizes(self) -> Array:
        """Return each row's count of non-zeros."""
        if self.is_by_rows:
            return self._line_sizes()
        sizes = np.zeros(self.shape[0], np.int64)
        for span in self._spans(slice(0, self.shape[1])):
            sizes += np.bincount(self._lines(span).indices, minlength=len(sizes))
        return sizes

    def pieces(self) -> Iterator[sparse.coo_array]:
        """Yield matrices of the whole shape that add up to a matrix that is stored by columns."""
        for span in self._spans(slice(0, self.shape[1])):
            lines = self._lines(span).tocoo()
            yield sparse.coo_array((lines.data, (lines.col, lines.row + span.start)), self.shape)

    def _line_sizes(self) -> Array:
        with self.open() as arrays:
            sizes = np.diff(arrays["indptr"][:].astype(np.int64))
        n_lines = self.shape[0 if self.is_by_rows else 1]
        if len(sizes) != n_lines or (sizes < 0).any():
            raise ValueError(f"its indptr must have {n_lines + 1:,} numbers, which never decrease")
        return np.asarray(sizes)

    def _spans(self, lines: slice) -> list[slice]:
        heights = sparse_heights(self._line_sizes()[lines], VALUES_PER_ENTRY * PIECE_ENTRIES)
        return [slice(*edges) for edges in pairwise(accumulate(heights, initial=lines.start))]

    def _lines(self, lines: slice) -> sparse.csr_array:
        """Return these lines as the rows of a matrix."""
        with self.open() as arrays:
            ends = arrays["indptr"][lines.start : max(lines.stop, lines.start) + 1].astype(np.int64)
            entries = slice(int(ends[0]), int(ends[-1]))
            values, places = arrays["data"][entries], arrays["indices"][entries]
        length = self.shape[1 if self.is_by_rows else 0]
        # SciPy's loops trust the places, and would crash on a damaged file.
        if len(places) and not 0 <= places.min() <= places.max() < length:
            raise ValueError(f"its indices must lie between 0 and {length - 1:,}")
        if len(places) != ends[-1] - ends[0] or (np.diff(ends) < 0).any():
            raise ValueError("its indptr does not match its indices")
        index_type = sparse.get_index_dtype(maxval=max(length, len(places)))
        parts = (
            values.astype(self.dtype, copy=False),
            places.astype(index_type, copy=False),
            (ends - ends[0]).astype(index_type),
        )
        return sparse.csr_array(parts, (len(ends) - 1, length))


def sparse_dtype(stored: np.dtype[Any]) -> np.dtype[Any]:
    """Return the type in which SciPy can hold values of the stored type."""
    native = stored.newbyteorder("=")
    return np.dtype(np.float32) if native == np.float16 else native
