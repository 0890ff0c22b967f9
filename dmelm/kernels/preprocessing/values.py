"""Reading an Arrow column as numbers, vectors or words, with its gaps."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby
from typing import Any
from unicodedata import normalize

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dmelm.errors import InputError
from dmelm.kernels.arrays import Array

USUAL_GAPS: tuple[str, ...] = ("", "?", "NA", "N/A", "n/a", "NaN", "nan", "null", "NULL", "#N/A")
USUAL_GAPS += ("#DIV/0!", "#VALUE!", "#NUM!", "#REF!", "#NAME?", "#NULL!")
TRUTHS = ("TRUE", "True", "true", "FALSE", "False", "false")
CURRENCY = "[$€£¥₹]"
MINUS_SIGN = "\N{MINUS SIGN}"
# The overhead of a call to Arrow equals the work on this many cells, so short columns share one.
CALL_CELLS = 2**14


def number_pattern(decimal: str) -> str:
    """Return the regex of a number with this decimal mark and optional thousands separators."""
    apart = r"[,'\pZ]" if decimal == "." else r"[.'\pZ]"
    whole = rf"(\d+|[1-9]\d{{0,2}}({apart}\d{{3}})+)"
    return rf"^[-+]?({whole}([{decimal}]\d*)?|[{decimal}]\d+)([eE][-+]?\d+)?$|^[-+]?(?i:inf)$"


@dataclass(frozen=True)
class Spelling:
    """How gaps and numbers are written. With no `decimal`, only plain numbers are taken.

    `missing` is what the user named. `gaps` also stand for no label, unless text is declared.
    """

    missing: tuple[str, ...] = ()
    decimal: str | None = None
    gaps: tuple[str, ...] = USUAL_GAPS

    @property
    def missing_numbers(self) -> tuple[float, ...]:
        numbers = []
        for marker in self.missing:
            with suppress(ValueError):
                numbers.append(float(marker.replace(",", ".")))
        return tuple(numbers)

    def words(self, cells: Any) -> Any:
        """Return the cells as trimmed Arrow text in composed form, with null for a gap."""
        text = composed(pc.utf8_trim_whitespace(as_text(cells)))
        gaps = composed(pa.array(self.gaps + self.missing, pa.string()))
        return pc.if_else(pc.is_in(text, gaps), None, text)

    def numbers(self, cells: Any, column: str, first_row: int) -> Array:
        """Return the cells as floats, with NaN for a gap. Errors count rows from `first_row`."""
        values, is_stray = self.parse(cells)
        if is_stray.any():
            place = int(is_stray.argmax())
            raise InputError(stray_word(column, first_row + place, cells[place].as_py()))
        return values

    def parse(self, cells: Any, n_columns: int = 1) -> tuple[Array, Array]:
        """Return columns end to end as floats, and which NaNs are neither numbers nor gaps."""
        no_stray = np.zeros(len(cells), bool)
        # The patterns further down are several times slower than these two plain casts.
        if is_numeric(cells.type) or self.decimal != ",":
            with suppress(pa.ArrowInvalid):
                plain = cells if is_numeric(cells.type) else as_text(cells)
                return self.masked(_floats(plain)), no_stray
        words = Spelling(self.missing).words(cells)
        if self.decimal != "," or not pc.any(pc.match_substring(words, ".")).as_py():
            with suppress(pa.ArrowInvalid):
                plain = pc.replace_substring(words, self.decimal or ".", ".")
                return self.masked(_floats(plain)), no_stray
        text = bare_numbers(words)
        is_read = matches(text, number_pattern(self.decimal or "."))
        is_read = is_read & _has_first_unit(words, n_columns)
        if self.decimal is None:
            is_read = is_read & ~matches(text, ",")
        separators = r"[.'\pZ]" if self.decimal == "," else r"[,'\pZ]"
        text = pc.replace_substring_regex(pc.if_else(is_read, text, None), separators, "")
        values = _floats(pc.replace_substring(text, ",", "."))
        values = np.where(matches(words, "%$"), values / 100, values)
        is_stray = np.asarray(words.is_valid()) & ~is_read
        if is_stray.any():
            values, is_stray = _with_truths(words, values, is_stray, n_columns)
        return self.masked(values), is_stray

    def numeric_columns(self, columns: Sequence[Any]) -> Iterator[tuple[list[int], Array]]:
        """Yield the places of a few columns that declare numbers, and those as rows of floats."""
        for places, cells in end_to_end(columns, is_numeric):
            yield places, self.masked(_floats(cells)).reshape(len(places), -1)

    def masked(self, values: Array) -> Array:
        """Return floats with NaN for the numbers that stand for a gap."""
        for marker in self.missing_numbers:
            # A Python float is compared in the array's own precision.
            with np.errstate(over="ignore"):
                values = np.where(values == marker, np.nan, values)
        return values


def end_to_end(
    columns: Sequence[Any], takes: Callable[[Any], bool] = lambda _: True
) -> Iterator[tuple[list[int], Any]]:
    """Yield the places of a few columns of one type that `takes` accepts, and their cells."""
    by_type = defaultdict[Any, list[int]](list)
    # Hashing a type is slow, and its neighbour's is mostly the same.
    for kind, places in groupby(range(len(columns)), lambda place: columns[place].type):
        by_type[kind] += places
    for kind in filter(takes, by_type):
        alike, step = by_type[kind], CALL_CELLS // max(len(columns[0]), 1) + 1
        for some in (alike[at : at + step] for at in range(0, len(alike), step)):
            chunks = [part for at in some for part in getattr(columns[at], "chunks", [columns[at]])]
            yield some, pa.concat_arrays(chunks or [pa.nulls(0, kind)])


def stray_word(column: str, row: int, cell: object) -> str:
    """Return the message for a cell that is not a number, in a column of numbers."""
    return (
        f"column {column!r} holds numbers, but row {row:,} (counting from 1, below any header) "
        f"has {str(cell).strip()[:80]!r}; correct it, or name a gap with --missing, a column of "
        "labels with --categorical, or the mark with --decimal"
    )


def bare_numbers(words: Any) -> Any:
    """Return the text with no currency or percent sign, and with an accountant's minus in front."""
    text = pc.replace_substring(words, MINUS_SIGN, "-")
    text = pc.replace_substring_regex(text, rf"\pZ?%$|\pZ?{CURRENCY}\pZ?", "", max_replacements=1)
    return pc.replace_substring_regex(text, r"^\((.*)\)$|^(.*\d)-$", r"-\1\2")


def _has_first_unit(words: Any, n_columns: int) -> Array:
    """Return which cells have no currency or percent sign, or the first one of their column."""
    signs = pc.struct_field(pc.extract_regex(words, f"(?P<sign>%|{CURRENCY})"), 0)
    units = np.asarray(pc.index_in(signs, signs.drop_null().unique()).fill_null(-1))
    units = units.reshape(n_columns, -1)
    first = np.take_along_axis(units, (units >= 0).argmax(axis=1)[:, None], 1)
    return np.asarray((units < 0) | (units == first)).ravel()


def _with_truths(words: Any, values: Array, is_stray: Array, n_columns: int) -> tuple[Array, Array]:
    """Return `values` and `is_stray`, with true and false as 1 and 0 in columns of only those."""
    is_truth = np.asarray(pc.is_in(words, pa.array(TRUTHS)))
    is_flag = is_truth | (values == 0) | (values == 1) | np.asarray(words.is_null())
    is_truth = is_truth & is_flag.reshape(n_columns, -1).all(axis=1).repeat(len(words) // n_columns)
    return np.where(is_truth, matches(words, "^[tT]"), values), is_stray & ~is_truth


def composed(text: Any) -> Any:
    """Return Arrow text in Unicode's form NFC, which Arrow's own function long failed to give."""
    if pc.all(pc.string_is_ascii(text), min_count=0).as_py():
        return text
    distinct = text.drop_null().unique()
    forms = pa.array([normalize("NFC", word) for word in distinct.to_pylist()], pa.string())
    return forms.take(pc.index_in(text, distinct))


def as_text(cells: Any) -> Any:
    return cells.cast(pa.string())


def decoded(cells: Any) -> Any:
    """Return the values of a dictionary-encoded column, and any other column as it is."""
    return cells.cast(cells.type.value_type) if pa.types.is_dictionary(cells.type) else cells


def is_numeric(kind: Any) -> bool:
    return bool(
        pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)
    )


def is_text(kind: Any) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def has_words(kind: Any) -> bool:
    """Return whether cells of this type can be cast to text, as lists and bytes cannot."""
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    is_bytes = kind in (pa.binary(), pa.large_binary(), pa.binary_view())
    is_special = isinstance(kind, pa.BaseExtensionType | pa.FixedSizeBinaryType)
    return is_numeric(kind) or not (pa.types.is_nested(kind) or is_bytes or is_special)


def is_vector(kind: Any) -> bool:
    is_list = pa.types.is_nested(kind) and kind.num_fields == 1 and not pa.types.is_struct(kind)
    return is_list and is_numeric(kind.field(0).type)


def vector_width(cells: Any) -> int:
    """Return the length of the first vector, or 1 for a column of single values."""
    if not is_vector(cells.type):
        return 1
    lengths = pc.list_value_length(cells).drop_null()
    return int(lengths[0].as_py()) if len(lengths) else 0


def vectors(cells: Any, width: int, column: str, first_row: int) -> Array:
    """Return a column of lists as a matrix, with NaN for a row that has none."""
    if cells.null_count == len(cells):
        return np.full((len(cells), width), np.nan)
    if not is_vector(cells.type):
        raise InputError(
            f"column {column!r} must hold vectors of {width} numbers, not {cells.type}"
        )
    lengths = pc.list_value_length(cells)
    if (place := pc.index(pc.not_equal(lengths, width), True).as_py()) >= 0:
        raise InputError(
            f"column {column!r} holds vectors of {width} numbers, but row {first_row + place:,} "
            f"(counting from 1) has {lengths[place]}"
        )
    values = np.full((len(cells), width), np.nan)
    values[np.asarray(cells.is_valid())] = _floats(pc.list_flatten(cells)).reshape(-1, width)
    return values


def only_of_width(cells: Any, width: int) -> Any:
    """Return a column of lists with null for those of another length."""
    if not is_vector(cells.type):
        return cells
    return pc.if_else(pc.equal(pc.list_value_length(cells), width), cells, None)


def _floats(cells: Any) -> Array:
    return np.asarray(cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False))


def matches(words: Any, pattern: str) -> Array:
    """Return, for each cell, whether it is no gap and fits the pattern."""
    found = pc.match_substring_regex(words, pattern).fill_null(False)
    return np.asarray(found.to_numpy(zero_copy_only=False))


def is_among(words: Any, known: Any) -> Array:
    return np.asarray(pc.is_in(words, known))


def markers(missing: Any) -> tuple[str, ...]:
    """Return one marker of gaps or several, numbers or text, as text."""
    several: Sequence[Any] = () if missing is None else np.ravel(np.array(missing, object)).tolist()
    return tuple(str(marker).strip() for marker in several)
