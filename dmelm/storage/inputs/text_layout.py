"""What the first lines of a table say: its separator, its header and its decimal mark."""

import codecs
import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import dropwhile
from typing import Any

import numpy as np
import pyarrow as pa

from dmelm.errors import InputError
from dmelm.kernels.arrays import Array
from dmelm.kernels.preprocessing.names import numbered
from dmelm.kernels.preprocessing.numerals import is_number
from dmelm.kernels.preprocessing.text_vectors import is_vector_text
from dmelm.kernels.preprocessing.values import Spelling, bare_numbers, matches, number_pattern
from dmelm.storage.inputs.source import check_width

SPACES = " "
# In order of preference: commas and spaces also turn up inside the cells of other separators.
SEPARATORS = ("\t", ";", "|", ",", SPACES)
SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": SPACES}
MAX_TABLE_COLUMNS = 50_000
MAX_LINE_CHARACTERS = 2**22
# Fewer numbers than this may well rise by chance, and are not taken for a header.
MIN_RISING_NAMES = 5
# A blank line further down than this is inside the table, and does not end a title.
MAX_TITLES = 30
# A cell between tabs that opens a quote, and does not end by closing it.
LOOSE_QUOTE = re.compile(r'(?<![^\t])(?!"([^"\t]|"")*"(\t|\r?$))"[^\t\r\n]*')
PLAIN_NUMBER = re.compile(r"\s*[-+]?\d+([.,]\d*)?([eE][-+]?\d+)?\s*")
Record = Sequence[str]


@dataclass(frozen=True)
class Dialect:
    """The layout of a text table or a workbook. What is None is still to be detected."""

    separator: str | None = None
    decimal: str | None = None
    header: bool | None = None
    skip: int | None = None
    missing: tuple[str, ...] = ()
    encoding: str | None = None

    def __post_init__(self) -> None:
        separator = SEPARATOR_NAMES.get(self.separator or "", self.separator)
        if separator is not None and (
            len(separator) != 1 or not separator.isascii() or separator in '"\r\n'
        ):
            raise InputError(f"--separator {self.separator} must be one character, tab or space")
        if self.decimal not in (None, ".", ","):
            raise InputError(f"--decimal {self.decimal} must be a point or a comma")
        try:
            "".encode(codecs.lookup(self.encoding or "utf-8").name)
        except LookupError:
            raise InputError(
                f"--encoding {self.encoding} is not an encoding that Python knows"
            ) from None
        object.__setattr__(self, "separator", separator)


def split_lines(lines: Iterable[str], separator: str) -> Any:
    """Return a csv reader. For `SPACES`, any run of spaces and tabs separates."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARACTERS))
    if separator == SPACES:
        lines = (line.replace("\t", SPACES).strip() for line in lines)
    elif separator == "\t":
        # Where every line has all its tabs, no quote joins two lines. A title or a note has none,
        # but neither has the last line of a quoted cell in the last column.
        lines = list(lines)
        rows = list(dropwhile(lambda line: "\t" not in line, lines))
        counts = {line.count("\t") for line in rows if "\t" in line or line.rstrip().endswith('"')}
        if len(counts) == 1:
            lines = [LOOSE_QUOTE.sub(_quoted, line) if "\t" in line else line for line in lines]
    return csv.reader(lines, delimiter=separator, skipinitialspace=separator == SPACES)


def _quoted(cell: re.Match[str]) -> str:
    return '"' + cell[0].replace('"', '""') + '"'


def is_blank(record: Iterable[str]) -> bool:
    return not any(cell.strip() for cell in record)


def find_separator(lines: Sequence[str]) -> str:
    """Return the first separator that gives most lines one width and some numbers.

    If none gives numbers, it is the one that gives the most lines one width.
    """
    ranks, for_one_column = {}, None
    for separator in SEPARATORS:
        try:
            records = [record for record in split_lines(lines, separator) if not is_blank(record)]
        except csv.Error:
            continue
        body = records[len(records) // 2 :]
        [(width, count)] = Counter(map(len, body)).most_common(1) or [(0, 0)]
        if 2 * count <= len(body):
            continue
        cells = pa.array([cell.strip() for record in body for cell in record], pa.string())
        n_vectors = is_vector_text(cells).sum()
        if width == 1:
            # A lone column of vectors must not be cut at its commas or spaces. A later separator
            # is better here, since between tabs a quote is not taken to join lines.
            for_one_column = separator if 2 * n_vectors > len(body) else for_one_column
        elif n_vectors:
            return separator
        elif matches(cells, f"{number_pattern('.')}|{number_pattern(',')}").any():
            return for_one_column or separator
        else:
            ranks[separator] = count
    return for_one_column or max(ranks, key=ranks.__getitem__, default=",")


def find_body(
    records: Sequence[Record], gaps: Sequence[int], dialect: Dialect
) -> tuple[tuple[str, ...], int | None, int]:
    """Return the columns' names, and the places of the header and of the first row of data.

    No record is blank, and those that `dialect` skips are gone. `gaps` are the places of the
    records that follow a blank line.
    """
    [(width, _)] = Counter(map(len, records[len(records) // 2 :])).most_common(1)
    check_width(width, MAX_TABLE_COLUMNS)
    cells = [cell for row in records for cell in [*row[:width], *[""] * (width - len(row))]]
    words = Spelling(dialect.missing).words(pa.array(cells, pa.string()))
    is_filled = np.asarray(words.is_valid()).reshape(-1, width)
    is_numeral = (is_number(words) | is_vector_text(words)).reshape(-1, width)
    later = slice(len(records) // 2, None)
    is_numeric = 2 * is_numeral[later].sum(axis=0) > is_filled[later].sum(axis=0)
    n_words = (is_filled & ~is_numeral)[:, is_numeric].sum(axis=1)
    n_numerals, n_filled = is_numeral[:, is_numeric].sum(axis=1), is_filled.sum(axis=1)

    # A title ends at a blank line above a header, or fills fewer cells than the lines under it.
    is_full = n_filled == n_filled.max()
    is_heading = (n_words > n_numerals) & (2 * n_filled > width)
    is_heading = is_heading if is_numeric.any() else is_full & ~is_full[0]
    below_gaps = (at for at in gaps if at <= min(later.start, MAX_TITLES) and is_heading[at])
    first = next((at for at in below_gaps if records[at] not in records[:at]), 0)
    is_table_above = is_heading[0] and (is_full & (n_numerals > n_words))[:first].any()
    first = 0 if dialect.skip is not None or is_table_above else first
    while dialect.skip is None and first < later.start:
        fullest = n_filled[first + 1 :][:3].max()
        is_above_words = n_words[first + 1 :][:3].max() > 0 and n_filled[first] < fullest
        ahead = first + np.argmax(n_filled[first:] > 1)
        leads_to_header = n_filled[ahead] > 2 and n_words[ahead] > n_numerals[ahead]
        is_lone = n_filled[first] == 1 and (
            len(records[first]) < width or (fullest > 2 and n_words[first] > 0) or leads_to_header
        )
        if not (is_lone or (is_above_words and n_words[first + 1] > n_numerals[first + 1])):
            break
        first += 1
    has_header = dialect.header
    if has_header is None and is_numeric.any():
        has_header = n_words[first] > n_numerals[first] or _numbers_name_columns(
            records[first:], is_numeral[first]
        )
        if not has_header and n_words[first]:
            raise InputError(
                "its first row has both words and numbers above columns of numbers; "
                "say what it is with --header or --no-header"
            )
    elif has_header is None:
        below = zip(*records[first + 1 :], strict=False)
        has_header = not any(
            name in column for name, column in zip(records[first], below, strict=False)
        )
    if not has_header:
        return numbered(width), None, first
    is_last_empty = not is_filled[later, -1].any()
    return _names(records[first], width, is_last_empty), first, first + 1


def _numbers_name_columns(records: Sequence[Record], is_numeral: Array) -> bool:
    """Return whether the first row alone is 0, 1, 2 ..., or rises all the way as wavelengths do."""

    def rises(record: Record) -> bool:
        try:
            values = [
                float(cell.replace(",", "."))
                for cell, is_used in zip(record, is_numeral, strict=False)
                if is_used
            ]
        except ValueError:
            return False
        return bool((np.diff(values) > 0).all())

    numerals = tuple(
        cell.strip() for cell, is_used in zip(records[0], is_numeral, strict=False) if is_used
    )
    if len(numerals) > 1 and numerals == numbered(len(numerals)):
        # Among rows of whole numbers it may be data, unless a name stands beside it.
        is_whole = all(cell.strip().isdecimal() for record in records for cell in record)
        return not is_whole or len(numerals) >= MIN_RISING_NAMES
    return (
        len(numerals) >= MIN_RISING_NAMES and rises(records[0]) and not any(map(rises, records[1:]))
    )


def _names(header: Record, width: int, is_last_empty: bool) -> tuple[str, ...]:
    names = [name.strip() for name in header]
    # NumPy writes its header as a comment.
    if len(names) == width + 1 and names[0] == "#":
        del names[0]
    names[0] = names[0].removeprefix("# ")
    # R leaves its row names without a header; other programs end each row with a separator.
    if len(names) == width - 1:
        names.insert(width if is_last_empty else 0, "")
    if len(names) < width or any(names[width:]):
        raise InputError(
            f"its header has {len(header)} cells and its rows have {width}; check --separator, "
            "or pass over the lines above the header with --skip"
        )
    return tuple(_distinct(name or f"Unnamed: {at}" for at, name in enumerate(names[:width])))


def _distinct(names: Iterable[str]) -> Iterator[str]:
    """Yield the names, with repeated ones numbered as pandas does."""
    seen = set()
    for name in names:
        unique, copies = name, 0
        while unique in seen:
            copies += 1
            unique = f"{name}.{copies}"
        seen.add(unique)
        yield unique


def starts_with_data(records: Sequence[Record], row: Record) -> bool:
    """Return whether the first record has numbers just where this row has, and is not a header."""
    is_numeral, expected = (
        [bool(PLAIN_NUMBER.fullmatch(cell)) for cell in record] for record in (records[0], row)
    )
    is_alike = any(is_numeral) and is_numeral == expected
    return is_alike and not _numbers_name_columns(records, np.array(is_numeral))


def keeps_decimal(records: Sequence[Record], decimal: str | None, is_all: bool) -> bool:
    """Return whether the rows fit this decimal mark. Unless they are all, one must use it."""
    text = "\n".join(map("\n".join, records))
    others = (re.escape(mark) for mark in ".," if mark != decimal and mark in text)
    # A number has one mark, and a date two.
    lone = (rf"(?<![\d{mark}])(\d+{mark}\d*|{mark}\d+)(?![\d{mark}])" for mark in others)
    return (is_all or (decimal or "") in text) and not any(
        re.search(pattern, text) for pattern in lone
    )


def find_decimal(path: object, records: Sequence[Record]) -> str | None:
    """Return the decimal mark that most numbers use, or None if no number has one."""
    cells = bare_numbers(
        pa.array([cell.strip() for record in records for cell in record], pa.string())
    )
    point, comma = (matches(cells, number_pattern(mark)) for mark in ".,")
    need_point, need_comma = (point & ~comma).sum(), (comma & ~point).sum()
    if need_point or need_comma:
        return "." if need_point >= need_comma else ","
    if (is_unclear := point & matches(cells, ",")).any():
        example = cells[int(is_unclear.argmax())].as_py()
        raise InputError(
            f"{path}: the comma in {example!r} may mark decimals or thousands; "
            "give the decimal mark with --decimal , or --decimal ."
        )
    return None
