"""What a column of text stands for: gaps, numbers, dates or words."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dmelm.errors import InputError
from dmelm.kernels.arrays import Array

USUAL_GAPS = ("", "?", "NA", "N/A", "n/a", "NaN", "nan", "null", "NULL", "#N/A")
MINUS_SIGN = "\N{MINUS SIGN}"
# Generous, so that a price or a percentage is refused as a number and not taken for a word.
NUMBER_LIKE = (
    rf"^[-+{MINUS_SIGN}(]?[$€£]?\s?[-+]?[.,]?\d[\d.,'\pZ]*([eE][-+]?\d+)?\s?[%$€£)]?$"
    r"|^[-+]?(?i:inf)$"
)
DATE_LIKE = (
    r"^\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}($|[ T])|^\d{1,2}:\d\d|^\d{4}-\d\d$"
    r"|^(\d{1,2}[- ])?(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?[- ]\d"
)
# A float would lose a leading zero, or digits past the fifteenth.
CODE_LIKE = r"^(0\d+|\d{16,})$"


def number_pattern(decimal: str) -> str:
    """Return the regex of a number with this decimal mark and optional thousands separators."""
    apart = r"[,'\pZ]" if decimal == "." else r"[.'\pZ]"
    whole = rf"(\d+|[1-9]\d{{0,2}}({apart}\d{{3}})+)"
    return rf"^[-+]?({whole}([{decimal}]\d*)?|[{decimal}]\d+)([eE][-+]?\d+)?$|^[-+]?(?i:inf)$"


@dataclass(frozen=True)
class Spelling:
    """How gaps and numbers are written. With no `decimal`, only plain numbers are taken."""

    missing: tuple[str, ...] = ()
    decimal: str | None = None

    @property
    def missing_numbers(self) -> tuple[float, ...]:
        numbers = []
        for marker in self.missing:
            with suppress(ValueError):
                numbers.append(float(marker.replace(",", ".")))
        return tuple(numbers)

    def words(self, cells: Any) -> Any:
        """Return the cells as trimmed Arrow text, with null for a gap."""
        text = pc.utf8_trim_whitespace(as_text(cells))
        return pc.if_else(pc.is_in(text, pa.array(USUAL_GAPS + self.missing)), None, text)

    def numbers(self, cells: Any, column: str, first_row: int) -> Array:
        """Return the cells as floats, with NaN for a gap. Errors count rows from `first_row`."""
        if is_numeric(cells.type):
            return self.masked(_floats(cells))
        # The patterns further down are several times slower than these two plain casts.
        if self.decimal != ",":
            with suppress(pa.ArrowInvalid):
                return self.masked(_floats(as_text(cells)))
        words = self.words(cells)
        if self.decimal != "," or not pc.any(pc.match_substring(words, ".")).as_py():
            with suppress(pa.ArrowInvalid):
                return self.masked(_floats(pc.replace_substring(words, self.decimal or ".", ".")))
        text = pc.replace_substring(words, MINUS_SIGN, "-")
        is_number = pc.match_substring_regex(text, number_pattern(self.decimal or "."))
        if self.decimal is None:
            is_number = pc.and_not(is_number, pc.match_substring(text, ","))
        if (place := pc.index(is_number, False).as_py()) >= 0:
            raise InputError(
                f"column {column!r} holds numbers, but row {first_row + place:,} (counting from 1, "
                f"below any header) has {words[place].as_py()!r}; mend it, or name a gap with "
                "--missing, a column of labels with --categorical, or the mark with --decimal"
            )
        separators = r"[.'\pZ]" if self.decimal == "," else r"[,'\pZ]"
        text = pc.replace_substring_regex(text, separators, "")
        return self.masked(_floats(pc.replace_substring(text, ",", ".")))

    def masked(self, values: Array) -> Array:
        """Return floats with NaN for the numbers that stand for a gap."""
        for marker in self.missing_numbers:
            # A Python float is compared in the array's own precision.
            with np.errstate(over="ignore"):
                values = np.where(values == marker, np.nan, values)
        return values


def as_text(cells: Any) -> Any:
    return cells.cast(pa.string())


def as_arrow(values: Any) -> Any:
    """Return a pandas or NumPy column as an Arrow one. Objects of several types become text."""
    try:
        return pa.array(values, from_pandas=True)
    except (pa.ArrowInvalid, pa.ArrowTypeError):
        from pandas import Series

        return pa.array(Series(values).astype("string"))


def is_numeric(kind: Any) -> bool:
    return bool(
        pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)
    )


def is_text(kind: Any) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view())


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


def _floats(cells: Any) -> Array:
    return np.asarray(cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False))


def matches(words: Any, pattern: str) -> Array:
    """Return, for each cell, whether it is no gap and fits the pattern."""
    found = pc.match_substring_regex(words, pattern).fill_null(False)
    return np.asarray(found.to_numpy(zero_copy_only=False))


def is_number(words: Any) -> Array:
    return np.asarray(matches(words, NUMBER_LIKE) & ~matches(words, DATE_LIKE))


def holds_numbers(words: Any) -> bool:
    """Return whether most cells are numbers, so that a stray word does not make categories."""
    n_filled = len(words) - words.null_count
    return bool(2 * is_number(words).sum() > n_filled and not matches(words, CODE_LIKE).any())


def markers(missing: Any) -> tuple[str, ...]:
    """Return one marker of gaps or several, numbers or text, as text."""
    several: Sequence[Any] = () if missing is None else np.ravel(np.array(missing, object)).tolist()
    return tuple(str(marker).strip() for marker in several)
