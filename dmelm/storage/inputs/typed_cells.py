"""The cells of text files and worksheets as numbers, vectors and words, many at a time."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dmelm.errors import InputError
from dmelm.kernels.arrays import Array
from dmelm.kernels.preprocessing import values as kinds
from dmelm.kernels.preprocessing.numerals import is_code, is_number
from dmelm.kernels.preprocessing.text_vectors import (
    BRACKETED,
    holds_vectors,
    parse_vectors,
    stray_vector_message,
)
from dmelm.kernels.preprocessing.values import CALL_CELLS, Spelling, end_to_end
from dmelm.storage.inputs.findings import TOTAL, Findings
from dmelm.storage.inputs.sheets import Sheet, empty_rows

# A spreadsheet counts days from 1900, and saves that count if a cell has lost its date format.
# These are the years 1954 to 2064. Only a column's name can suggest that its numbers are such.
SERIAL_DAYS = (20_000, 60_000)
DATE_NAME = re.compile(r"(?i:(?<![a-z])(date|datum|fecha|day)(?![a-z]))|(?<=[a-z])Date")


@dataclass(frozen=True)
class Needs:
    """The columns to parse: as numbers, as trimmed text with gaps, exactly as written, as lists.

    Callers may leave vectors among the numbers or the texts: `load_table` sets them apart.
    """

    numbers: tuple[str, ...] = ()
    texts: tuple[str, ...] = ()
    verbatim: tuple[str, ...] = ()
    vectors: tuple[str, ...] = ()


def as_written(name: str) -> str:
    """Return the name under which the verbatim copy of a column is stored."""
    return f"{name} (as written)"


def typed_batches(
    sheets: Sequence[Sheet], needs: Needs, spelling: Spelling, found: Findings
) -> Iterator[Any]:
    """Yield Arrow tables of the needed columns of sheets that are laid out alike."""
    paths = [str(sheet.path) for sheet in sheets]
    keys = {name: pa.array([sheet.keys[name] for sheet in sheets]) for name in sheets[0].keys}
    sums = np.zeros((len(sheets), len(needs.numbers)))
    totals: list[Any] = [None] * len(sheets)
    for text, sheet_of_row, rows in _gathered(sheets):
        written = text.columns
        cells = dict(zip(sheets[0].columns, written, strict=True))
        cells |= {name: values.take(sheet_of_row) for name, values in keys.items()}
        numbers, is_stray, has_code = _parsed(
            [cells[n] for n in needs.numbers], len(text), spelling
        )
        for place in np.flatnonzero(is_stray.any(axis=1)):
            name, at = needs.numbers[place], int(is_stray[place].argmax())
            word = str(cells[name][at].as_py())
            found.words.setdefault(name, (paths[sheet_of_row[at]], int(rows[at]), word))
        found.codes |= {needs.numbers[at]: True for at in np.flatnonzero(has_code.any(axis=1))}
        for kind, at in _first_doubts(sheets[0], text, written).items():
            found.doubts.setdefault(kind, (paths[sheet_of_row[at]], int(rows[at])))
        starts = np.flatnonzero(np.diff(sheet_of_row, prepend=-1))
        finite = np.where(np.isfinite(numbers), numbers, 0)
        sums[sheet_of_row[starts]] += np.add.reduceat(finite, starts, axis=1).T
        for last in np.append(starts[1:], len(text)) - 1:
            found.heights[paths[sheet_of_row[last]]] = int(rows[last])
            is_total = any(
                TOTAL.fullmatch(str(column[last].as_py()).strip()) for column in written[:3]
            )
            totals[sheet_of_row[last]] = numbers[:, last].tolist() if is_total else None
        columns = dict(zip(needs.numbers, map(pa.array, numbers), strict=True))
        for name in needs.texts:
            is_date = pa.types.is_temporal(cells[name].type)
            columns[name] = cells[name] if is_date else spelling.words(cells[name])
        for name in needs.vectors:
            columns[name] = _vectors(name, cells[name], spelling, paths, sheet_of_row, rows)
        yield pa.table(columns | {as_written(n): kinds.as_text(cells[n]) for n in needs.verbatim})
    for sheet, path, column_sums, last_row in zip(sheets, paths, sums, totals, strict=True):
        if last_row or sheet.has_later_range:
            found.sums[path] = column_sums.tolist()
        if last_row and not sheet.has_later_range:
            found.totals[path] = last_row


def _vectors(
    name: str,
    cells: Any,
    spelling: Spelling,
    paths: Sequence[str],
    sheet_of_row: Array,
    rows: Array,
) -> Any:
    lists, is_stray = parse_vectors(Spelling(spelling.missing).words(cells))
    if is_stray.any():
        at = int(is_stray.argmax())
        message = stray_vector_message(name, int(rows[at]), str(cells[at].as_py()))
        raise InputError(f"{paths[sheet_of_row[at]]}: {message}")
    return lists


def _gathered(sheets: Sequence[Sheet]) -> Iterator[tuple[Any, Array, Array]]:
    """Yield batches that are large enough for Arrow, with each row's sheet and its number there."""

    def together() -> tuple[Any, Array, Array]:
        texts, sheet_of_row, rows = zip(*waiting, strict=True)
        text = pa.concat_tables(texts).combine_chunks() if len(texts) > 1 else texts[0]
        return text, np.concatenate(sheet_of_row), np.concatenate(rows)

    waiting, n_cells = list[tuple[Any, Array, Array]](), 0
    for place, sheet in enumerate(sheets):
        first = 1
        for text in sheet.batches():
            waiting.append((text, np.full(len(text), place), first + np.arange(len(text))))
            first, n_cells = first + len(text), n_cells + len(text) * text.num_columns
            if n_cells >= CALL_CELLS:
                yield together()
                waiting, n_cells = [], 0
    if waiting:
        yield together()


def _first_doubts(sheet: Sheet, text: Any, columns: Sequence[Any]) -> dict[str, int]:
    """Return the first row of a batch with each kind of doubt that it has."""
    places: dict[str, Any] = {
        "empty": np.flatnonzero(empty_rows(text)),
        "quote": _rows_inside_quotes(sheet, columns),
    }
    return {kind: int(rows[0]) for kind, rows in places.items() if len(rows)}


def _rows_inside_quotes(sheet: Sheet, columns: Sequence[Any]) -> list[int]:
    """Return a row with a quoted cell whose lines have as many separators as rows would, if any."""
    if not (sheet.has_quotes and (separator := sheet.layout.separator)):
        return []
    for places, cells in end_to_end(columns):
        # One look at all the bytes is many times faster than one at each cell.
        if b"\n" not in cells.buffers()[2].to_pybytes():
            continue
        for place in np.flatnonzero(pc.match_substring(cells, "\n"))[:100]:
            cell = cells[place].as_py().rstrip()
            if cell.count(separator) == cell.count("\n") * (len(columns) - 1) > 0:
                return [place % (len(cells) // len(places))]
    return []


def _parsed(columns: Sequence[Any], n_rows: int, spelling: Spelling) -> tuple[Array, Array, Array]:
    """Return the columns as rows of floats, and which cells are stray words, and which codes."""
    shape = (len(columns), n_rows)
    values, is_stray, has_code = np.empty(shape), np.zeros(shape, bool), np.zeros(shape, bool)
    for places, cells in end_to_end(columns):
        parsed, strays = spelling.parse(cells, len(places))
        values[places] = parsed.reshape(len(places), -1)
        is_stray[places] = strays.reshape(len(places), -1)
        if kinds.is_text(cells.type):
            has_code[places] = is_code(cells).reshape(len(places), -1)
    return values, is_stray, has_code


def vectors_in_text(head: Any, spelling: Spelling) -> Any:
    """Return a table's first rows, with each column of text that holds vectors as lists."""
    for places, cells in end_to_end(head.columns, kinds.is_text):
        has_bracket = kinds.matches(cells, BRACKETED).reshape(len(places), -1).any(axis=1)
        for place in np.array(places)[has_bracket].tolist():
            if holds_vectors(words := Spelling(spelling.missing).words(head[place])):
                head = head.set_column(place, head.field(place).name, parse_vectors(words)[0])
    return head


def serial_date_notices(head: Any, names: Sequence[str]) -> list[str]:
    """Return a notice for each of these columns that seems to be a spreadsheet's dates."""
    notices = []
    for name in filter(DATE_NAME.search, names):
        if kinds.is_numeric(head[name].type):
            days = np.asarray(head[name].cast(pa.float64(), safe=False))
            days = days[~np.isnan(days)]
            if len(days) and SERIAL_DAYS[0] <= days.min() and days.max() <= SERIAL_DAYS[1]:
                notices.append(
                    f"{name!r} is read as numbers; if those are a "
                    "spreadsheet's dates, give the column a date format and save it again"
                )
    return notices


def numbers_in_text(head: Any, spelling: Spelling) -> dict[int, Array]:
    """Return, by place, the floats of each column of text that is mostly numbers, or empty."""
    found = dict[int, Array]()
    for places, cells in end_to_end(head.columns, kinds.is_text):
        words = Spelling(spelling.missing).words(cells)
        masks = (words.is_valid(), is_number(words), is_code(words))
        n_filled, n_numbers, n_codes = (np.reshape(m, (len(places), -1)).sum(1) for m in masks)
        numbers = spelling.parse(cells, len(places))[0].reshape(len(places), -1)
        is_numeric = ((2 * n_numbers > n_filled) | (n_filled == 0)) & (n_codes == 0)
        found |= {places[at]: numbers[at] for at in np.flatnonzero(is_numeric)}
    return dict(sorted(found.items()))
