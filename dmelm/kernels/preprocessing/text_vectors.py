"""Vectors that were saved as text, such as ``[0.1, 0.2]`` in a CSV cell."""

from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dmelm.errors import InputError
from dmelm.kernels.arrays import Array

# Lists of many lengths, such as tags, are labels. A few odd cells among vectors are mistakes.
MIN_VECTOR_SHARE = 0.9
# A column's kind is judged on this many cells, since matching a long cell is slow.
JUDGED_CELLS = 200

# A quick test that every vector passes.
BRACKETED = r"^\s*(array|tensor)?[\[{(]"

_GAP = r"\b(None|null|NULL|NA)\b"
_ELEMENT = rf"([-+]?((\d+\.?\d*|\.\d+)([eE][-+]?\d+)?|(?i:nan|inf|infinity))|{_GAP})"
# NumPy prints "..." in the place of most of a long array.
_ELEMENTS = rf"\s*{_ELEMENT}((\s*,\s*|\s+)({_ELEMENT}|\.\.\.))*[\s,]*"
# A tuple needs a space after each comma, since an accountant's -1,234 is written (1,234).
_VECTOR = rf"^(\[{_ELEMENTS}\]|\{{{_ELEMENTS}\}}|\({_ELEMENT}(, {_ELEMENT})+\))$"
# What `repr` puts around a list: array([...], dtype=float32) and tensor([...]).
_CALL = r"(?s)^(?:array|tensor)\((\[.*\])[^\]]*\)$"
# What NumPy 2 puts around each number of a list: np.float32(0.5).
_SCALAR = r"np\.\w+\(([^()]*)\)"


def holds_vectors(text: Any) -> bool:
    """Return whether nearly all cells are bracketed lists of numbers, of one length above 1.

    `text` is trimmed Arrow text, with null for a gap.
    """
    cells = _contiguous(text.drop_null()[:JUDGED_CELLS])
    if not pc.any(pc.match_substring_regex(cells, BRACKETED)).as_py():
        return False
    cells = _unwrapped(cells)
    lists = cells.filter(pc.match_substring_regex(cells, _VECTOR))
    lengths = np.asarray(pc.list_value_length(_split(lists)))
    n_alike = np.bincount(lengths[lengths > 1], minlength=1).max()
    return bool(n_alike >= min(MIN_VECTOR_SHARE * len(cells), max(len(cells) - 1, 2)))


def is_vector_text(text: Any) -> Array:
    """Return, for each trimmed cell, whether it is a list of two or more numbers."""
    cells = _contiguous(text)
    found = np.array(pc.match_substring_regex(cells, BRACKETED).fill_null(False))
    if found.any():
        lists = _unwrapped(cells.filter(found))
        has_several = pc.greater(pc.list_value_length(_split(lists)), 1)
        found[found] = np.asarray(pc.and_(pc.match_substring_regex(lists, _VECTOR), has_several))
    return found


def parse_vectors(text: Any) -> tuple[Any, Array]:
    """Return the cells as Arrow lists of floats, and a mask of those that are not vectors.

    Gaps and the masked cells are null. The lengths are not checked.
    """
    cells = _contiguous(text)
    # Plain lists need no pattern, and are several times faster without.
    if pc.all(pc.and_(pc.starts_with(cells, "["), pc.ends_with(cells, "]"))).as_py():
        with suppress(pa.ArrowInvalid):
            return _split(cells).cast(pa.list_(pa.float64())), np.zeros(len(cells), bool)
    cells = _unwrapped(cells)
    is_vector = pc.and_not(
        pc.match_substring_regex(cells, _VECTOR), pc.match_substring(cells, "...")
    )
    lists = pc.replace_substring_regex(pc.if_else(is_vector, cells, None), _GAP, "nan")
    is_stray = np.asarray(pc.invert(is_vector).fill_null(False))
    return _split(lists).cast(pa.list_(pa.float64())), is_stray


def text_as_vectors(text: Any, column: str, first_row: int) -> Any:
    """Return the cells as Arrow lists of floats. Errors count rows from `first_row`."""
    lists, is_stray = parse_vectors(text)
    if is_stray.any():
        place = int(is_stray.argmax())
        raise InputError(stray_vector_message(column, first_row + place, text[place].as_py()))
    return lists


def stray_vector_message(column: str, row: int, cell: str) -> str:
    """Return the message for a cell that is not a vector, in a column of vectors."""
    where = f"column {column!r} holds vectors, but row {row:,} (counting from 1, below any header)"
    if "..." in cell:
        return (
            f"{where} has '...' in the place of most of its numbers, as NumPy prints a long "
            "array; save the vectors again, as lists or as Parquet"
        )
    return f"{where} has {cell[:80]!r}; correct it, or name it as a gap with --missing"


def _contiguous(text: Any) -> Any:
    return text.combine_chunks() if isinstance(text, pa.ChunkedArray) else text


def _unwrapped(cells: Any) -> Any:
    bare = pc.replace_substring_regex(cells, _CALL, r"\1")
    return pc.replace_substring_regex(bare, _SCALAR, r"\1")


def _split(cells: Any) -> Any:
    """Return the words between each cell's first and last character, as lists of text."""
    inner = pc.replace_substring(pc.utf8_slice_codeunits(cells, 1, -1), ",", " ")
    return pc.ascii_split_whitespace(pc.ascii_trim_whitespace(inner))
