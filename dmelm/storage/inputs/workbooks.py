"""Worksheets, read whole, with the types that their cells declare."""

import datetime
import re
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from itertools import islice, zip_longest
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


def open_workbook(
    name: str | None, dialect: Dialect, path: UPath
) -> tuple[Sheet, Callable[[], Any]] | None:
    """Return the named worksheet or the only visible table, and a function for its first rows."""
    name, rows = _worksheet(path, name)
    _require_calculated(path, name)
    rows = rows[dialect.skip :]
    head = [list(map(_as_text, row)) for row in rows[:HEAD_ROWS]]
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
    if counts[width:].any():
        notices += ("passed over a note to the right of the table",)
    texts = [[cell for cell in row[:width] if isinstance(cell, str)] for row in rows[first:]]
    decimal = dialect.decimal or find_decimal(path, texts)
    layout = replace(dialect, decimal=decimal, skip=(dialect.skip or 0) + first)
    sheet = Sheet(path, names[:width], layout, _cells, len(rows) - first, notices, name)
    return sheet, lambda: _table(sheet, rows[first:])[:HEAD_ROWS]


def _cells(sheet: Sheet) -> Iterator[Any]:
    yield _table(sheet, _worksheet(sheet.path, sheet.worksheet)[1][sheet.layout.skip :])


def _worksheet(path: UPath, name: str | None) -> tuple[str | None, list[Sequence[Any]]]:
    """Return a worksheet's title and its rows of values, all of one length."""
    with _opened(path, data_only=True) as book:
        sheets = [sheet for sheet in book.worksheets if any(map(_n_values, _rows(sheet)))]
        if not name:
            sheets = [sheet for sheet in sheets if sheet.sheet_state == "visible"] or sheets
            # A sheet of notes has one column.
            heads = (map(_n_values, islice(_rows(sheet), HEAD_ROWS)) for sheet in sheets)
            wide = [sheet for sheet, row in zip(sheets, heads, strict=True) if max(row) > 1]
            sheets = wide or sheets
        titles = [sheet.title for sheet in sheets]
        [place] = places_of([name], titles) if name else [0 if len(titles) == 1 else None]
        if not titles:
            return None, []
        if place is None:
            raise InputError(f"{path} has the sheets {listed(titles)}; pick one with --array")
        return titles[place], list(zip(*zip_longest(*_rows(sheets[place])), strict=True))


def _require_calculated(path: UPath, title: str | None) -> None:
    """Refuse formulas that were never calculated. Libraries store nothing for those, or 0."""
    with path.open("rb") as stream, zipfile.ZipFile(stream) as parts:
        names = [name for name in parts.namelist() if re.search("/work(book|sheets/)", name)]
        if not (title and any(re.search(rb"[<:]f[ >]", parts.read(name)) for name in names)):
            return
        is_pending = any(b'fullCalcOnLoad="1"' in parts.read(name) for name in names)
    with _opened(path, data_only=True) as stored, _opened(path, data_only=False) as written:
        rows = zip(_rows(stored[title], False), _rows(written[title], False), strict=True)
        pairs = (pair for row in rows for pair in zip(*row, strict=True))
        cells = (cell for cell, formula in pairs if formula.data_type == "f")
        values = {cell.coordinate: cell.value if cell.data_type == "n" else "" for cell in cells}
    is_zero = is_pending and set(values.values()) == {0}
    if places := [place for place, value in values.items() if value is None or is_zero]:
        raise InputError(
            f"{path} has formulas with no stored value, such as that in {places[0]}; "
            "open it in a spreadsheet and save it, which calculates them"
        )


@contextmanager
def _opened(path: UPath, data_only: bool) -> Iterator[Any]:
    load = optional_library("openpyxl", "xlsx", "reading a workbook").load_workbook
    with path.open("rb") as file, closing(load(file, read_only=True, data_only=data_only)) as book:
        yield book


def _rows(worksheet: Any, values_only: bool = True) -> Any:
    # The size that a sheet states is often wrong.
    worksheet.reset_dimensions()
    return worksheet.iter_rows(values_only=values_only)


def _n_values(row: Sequence[Any]) -> int:
    return sum(bool(_as_text(cell).strip()) for cell in row)


def _table(sheet: Sheet, rows: Sequence[Sequence[Any]]) -> Any:
    columns = zip(sheet.columns, zip(*rows, strict=True), strict=False)
    return pa.table({name: _column(cells, sheet.layout.decimal or ".") for name, cells in columns})


def _column(cells: Sequence[Any], decimal: str) -> Any:
    """Return numbers or dates as such. Among text, a number gets that text's decimal mark."""
    kinds = {type(cell) for cell in cells if cell is not None}
    if kinds and kinds <= {int, float}:
        is_whole = kinds == {int} and all(abs(cell or 0) < 2**63 for cell in cells)
        return pa.array(
            cells if is_whole else [cell if cell is None else float(cell) for cell in cells]
        )
    if kinds == {datetime.datetime}:
        times = [cell.time() for cell in cells if cell]
        unit = "us" if any(time.microsecond for time in times) else "s"
        return pa.array(cells, pa.date32() if max(times) == datetime.time() else pa.timestamp(unit))
    texts = (
        _as_text(c).replace(".", decimal) if isinstance(c, float) else _as_text(c) for c in cells
    )
    return pa.array(texts, pa.string())


def _as_text(value: Any) -> str:
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return str(value.date())
    return "" if value is None else str(value)
