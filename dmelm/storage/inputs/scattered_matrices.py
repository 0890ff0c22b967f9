"""Sparse matrices that are not stored by rows: scanning them, and copying them into row order.

A copy is an archive of plain CSR matrices, each with some of the entries of a range of rows. So
it is written in one pass, whatever the order of the entries, and a block reads only its own.
"""

import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from scipy import sparse
from upath import UPath

from dmelm.kernels.arrays import Array
from dmelm.storage.inputs.compressed_matrices import PIECE_BYTES, PIECE_ENTRIES, CompressedMatrix
from dmelm.storage.inputs.failures import reading
from dmelm.storage.inputs.numpy_files import SPARSE_ARRAYS, open_member
from dmelm.storage.inputs.source import Index, NonZeros, Source
from dmelm.storage.inputs.sparse_blocks import VALUES_PER_ENTRY, sparse_heights
from dmelm.storage.paths import replacing

Pieces = Callable[[], Iterator[sparse.coo_array]]
# A piece's first row, and its rows from there on.
CopiedPiece = tuple[int, CompressedMatrix]


def scattered_fields(
    pieces: Pieces, shape: tuple[int, ...], dtype: np.dtype[Any], n_entries: int
) -> dict[str, Any]:
    """Return the fields of a `Source` whose every read must go through all of its pieces."""
    return {
        "shape": shape,
        "dtype": dtype,
        "read": partial(_scanned, pieces, dtype),
        "stored_bytes": PIECE_BYTES,
        "non_zeros": NonZeros(n_entries, partial(_scanned_sizes, pieces, shape[0]), pieces),
    }


def pieces_of(source: Source) -> Iterator[sparse.coo_array]:
    """Yield matrices of a sparse source's shape that add up to it, each of a bounded size."""
    assert source.non_zeros is not None
    if source.non_zeros.pieces is not None:
        with reading(source.path):
            yield from source.non_zeros.pieces()
        return
    heights = sparse_heights(source.count_entries(), VALUES_PER_ENTRY * PIECE_ENTRIES)
    for start, stop in pairwise(accumulate(heights, initial=0)):
        yield moved_down(source.as_stored(slice(start, stop)).tocoo(), start, source.shape)


def moved_down(piece: sparse.coo_array, n_rows: int, shape: tuple[int, ...]) -> sparse.coo_array:
    """Return the entries this many rows further down, in a matrix of this shape."""
    return sparse.coo_array((piece.data, (piece.row + np.int64(n_rows), piece.col)), shape)


def transposed(source: Source) -> Source:
    assert source.non_zeros is not None
    pieces, shape = partial(_transposed_pieces, source), source.shape[::-1]
    return replace(source, **scattered_fields(pieces, shape, source.dtype, source.non_zeros.count))


def write_copy(source: Source, path: UPath) -> None:
    """Store a sparse source so that `open_copy` can read any of its rows directly."""
    with replacing(path) as scratch, scratch.open("wb") as stream:  # noqa: SIM117
        with zipfile.ZipFile(stream, "w") as archive:
            for number, piece in enumerate(piece for piece in pieces_of(source) if piece.nnz):
                first = int(piece.row.min())
                shape = (int(piece.row.max()) + 1 - first, source.shape[1])
                rows = moved_down(piece, -first, shape).tocsr()
                columns = rows.indices.astype(np.min_scalar_type(shape[1]))
                arrays = (rows.indptr, columns, _compact(rows.data))
                for key, values in zip(SPARSE_ARRAYS, arrays, strict=True):
                    with archive.open(f"{number}/{first}/{key}", "w", force_zip64=True) as member:
                        np.save(member, values)


def open_copy(source: Source, path: UPath) -> Source:
    """Return `source`, which now reads from its copy at `path`."""
    by_piece = dict[str, dict[str, Source]]()
    with reading(path), path.open("rb") as stream, zipfile.ZipFile(stream) as archive:
        for member in archive.infolist():
            piece, _, key = member.filename.rpartition("/")
            by_piece.setdefault(piece, {})[key] = open_member(path, key, stream, member)
    pieces = []
    for piece, arrays in by_piece.items():
        shape = (arrays["indptr"].shape[0] - 1, source.shape[1])
        matrix = CompressedMatrix(partial(nullcontext, arrays), shape, source.dtype, True)
        pieces.append((int(piece.partition("/")[2]), matrix))
    count = sum(arrays["data"].shape[0] for arrays in by_piece.values())
    return replace(
        source,
        read=partial(_read_copy, pieces, source.dtype),
        stored_bytes=0,
        non_zeros=NonZeros(count, partial(_copied_sizes, pieces, source.shape[0])),
    )


def _compact(values: Array) -> Array:
    """Return counts in the smallest type that holds them, and any other values as they are."""
    is_counts = values.dtype.kind in "iu" and values.min() >= 0
    return values.astype(np.min_scalar_type(values.max())) if is_counts else values


def _transposed_pieces(source: Source) -> Iterator[sparse.coo_array]:
    return (piece.T for piece in pieces_of(source))


def _scanned(pieces: Pieces, dtype: np.dtype[Any], index: Index) -> sparse.csr_array:
    shape = _shape_of(index)
    parts = [piece.tocsr()[index].tocoo() for piece in pieces()] if all(shape) else []
    return _added(parts, shape, dtype)


def _scanned_sizes(pieces: Pieces, n_rows: int) -> Array:
    counts = (np.bincount(piece.row, minlength=n_rows) for piece in pieces())
    return sum(counts, np.zeros(n_rows, np.int64))


def _read_copy(
    pieces: Sequence[CopiedPiece], dtype: np.dtype[Any], index: Index
) -> sparse.csr_array:
    (rows, columns), shape, parts = index, _shape_of(index), []
    for first, matrix in pieces:
        start, stop = max(rows.start, first), min(rows.stop, first + matrix.shape[0])
        if start < stop:
            block = matrix.read((slice(start - first, stop - first), columns))
            parts.append(moved_down(block.tocoo(), start - rows.start, shape))
    return _added(parts, shape, dtype)


def _copied_sizes(pieces: Sequence[CopiedPiece], n_rows: int) -> Array:
    sizes = np.zeros(n_rows, np.int64)
    for first, matrix in pieces:
        sizes[first : first + matrix.shape[0]] += matrix.row_sizes()
    return sizes


def _shape_of(index: Index) -> tuple[int, ...]:
    return tuple(max(span.stop - span.start, 0) for span in index)


def _added(
    parts: Sequence[sparse.coo_array], shape: tuple[int, ...], dtype: np.dtype[Any]
) -> sparse.csr_array:
    if not parts:
        return sparse.csr_array(shape, dtype=dtype)
    values = np.concatenate([part.data for part in parts])
    axes = zip(*(part.coords for part in parts), strict=True)
    index_type = sparse.get_index_dtype(maxval=max(shape))
    places = tuple(np.concatenate(axis, dtype=index_type) for axis in axes)
    return sparse.coo_array((values, places), shape, dtype).tocsr()
