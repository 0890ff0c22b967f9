"""Worksheets, read whole, with the types that their cells declare."""

import datetime
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import zip_longest
from typing import Any

import numpy as np
import pyarrow as pa
from upath import UPath

from dmelm.errors import InputError, optional_library
from dmelm.kernels.preprocessing.names import listed, places_of
from dmelm.storage.inputs.sheets import HEAD_ROWS, Sheet, find_rows
from dmelm.storage.inputs.text_layout import Dialect, find_decimal

# A column beside the table that fills no more than this share of the rows may be a note.
MAX_NOTE_SHARE = 0.25


def open_workbook(path: UPath, name: str | None, dialect: Dialect) -> tuple[Sheet, Any] | None:
    """Return the named worksheet or the only visible one with cells, and its first rows."""
    name, rows = _worksheet(path, name)
    rows = rows[dialect.skip :]
    head = [list(map(_shown, row)) for row in rows[:HEAD_ROWS]]
    if not (found := find_rows(path, head, dialect)):
        return None
    names, first, notices = found
    is_filled = np.array([[cell is not None for cell in row] for row in rows[max(first - 1, 0) :]])
    counts = is_filled.sum(axis=0)
    # A note is sparse, and has no name or lies past an empty column.
    is_apart = np.maximum.accumulate((counts == 0) & (counts.cumsum() > 0)) | ~is_filled[0]
    is_note = is_apart & (counts <= MAX_NOTE_SHARE * counts.max())
    width = int(np.flatnonzero(~is_note).max()) + 1
    notices += (f"read the sheet {name!r}",)
    notices += ("passed over a note to the right of the table",) * bool(counts[width:].any())
    texts = [[cell for cell in row[:width] if isinstance(cell, str)] for row in rows[first:]]
    decimal = dialect.decimal or find_decimal(path, texts)
    layout = replace(dialect, decimal=decimal, skip=(dialect.skip or 0) + first)
    sheet = Sheet(path, names[:width], layout, _cells, len(rows) - first, notices, name)
    return sheet, _table(sheet, rows[first:])[:HEAD_ROWS]


def _cells(sheet: Sheet) -> Iterator[Any]:
    yield _table(sheet, _worksheet(sheet.path, sheet.worksheet)[1][sheet.layout.skip :])


def _worksheet(path: UPath, name: str | None) -> tuple[str | None, list[Sequence[Any]]]:
    """Return a worksheet's title and its rows of values, all of one length."""
    load = optional_library("openpyxl", "xlsx", "reading a workbook").load_workbook
    with path.open("rb") as stream, closing(load(stream, read_only=True, data_only=True)) as book:
        filled = [own for own in book.worksheets if any(map(_has_values, _rows(own)))]
        shown = [own for own in filled if name or own.sheet_state == "visible"] or filled
        titles = [own.title for own in shown]
        [place] = places_of([name], titles) if name else [0 if len(titles) == 1 else None]
        if not titles:
            return None, []
        if place is None:
            raise InputError(f"{path} has the sheets {listed(titles)}; pick one with --array")
        rows = list(_rows(shown[place]))
        # Libraries that write formulas store nothing or 0 for them, and ask for a calculation.
        with zipfile.ZipFile(stream) as parts, closing(load(stream, read_only=True)) as written:
            is_pending = b'fullCalcOnLoad="1"' in parts.read("xl/workbook.xml")
            both = zip(rows, _rows(written[titles[place]], values_only=False), strict=True)
            cells = (pair for pairs in both for pair in zip(*pairs, strict=True))
            formulas = {own.coordinate: value for value, own in cells if own.data_type == "f"}
    if formulas and {*formulas.values()} <= ({None, 0} if is_pending else {None}):
        raise InputError(
            f"{path} has formulas with no stored value, such as that in {next(iter(formulas))}; "
            "open it in a spreadsheet and save it, which calculates them"
        )
    return titles[place], list(zip(*zip_longest(*rows), strict=True))


def _rows(worksheet: Any, values_only: bool = True) -> Any:
    # The size that a sheet states is often wrong.
    worksheet.reset_dimensions()
    return worksheet.iter_rows(values_only=values_only)


def _has_values(row: Sequence[Any]) -> bool:
    return any(_shown(cell).strip() for cell in row)


def _table(sheet: Sheet, rows: Sequence[Sequence[Any]]) -> Any:
    columns = zip(sheet.columns, zip(*rows, strict=True), strict=False)
    return pa.table({name: _column(cells, sheet.layout.decimal or ".") for name, cells in columns})


def _column(cells: Sequence[Any], decimal: str) -> Any:
    """Return numbers or dates as such. Among text, a number is written as that text writes one."""
    kinds = {type(cell) for cell in cells if cell is not None}
    if kinds and kinds <= {int, float}:
        return pa.array([cell if cell is None else float(cell) for cell in cells])
    if kinds == {datetime.datetime}:
        times = [cell.time() for cell in cells if cell]
        unit = "us" if any(own.microsecond for own in times) else "s"
        return pa.array(cells, pa.date32() if max(times) == datetime.time() else pa.timestamp(unit))
    texts = (_shown(c).replace(".", decimal) if isinstance(c, float) else _shown(c) for c in cells)
    return pa.array(texts, pa.string())


def _shown(value: Any) -> str:
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return str(value.date())
    return "" if value is None else str(value)
