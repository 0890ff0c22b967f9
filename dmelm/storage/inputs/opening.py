"""Describing any input from its headers: an array that can be sliced, or a table to load."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from dmelm.errors import InputError
from dmelm.kernels.preprocessing.values import (
    Spelling,
    holds_numbers,
    is_numeric,
    is_text,
    is_vector,
)
from dmelm.storage.inputs.files import Files, reading
from dmelm.storage.inputs.hdf5_files import open_hdf5
from dmelm.storage.inputs.numpy_files import open_npy, open_npz
from dmelm.storage.inputs.parquet_files import Part, joined, matching_columns, open_part
from dmelm.storage.inputs.source import Source, check_width
from dmelm.storage.inputs.text_files import HEAD_ROWS, Sheet, open_text, open_workbook
from dmelm.storage.inputs.text_layout import Dialect
from dmelm.storage.inputs.views import flattened, row_axes_of, stacked, unpacked
from dmelm.storage.inputs.zarr_files import open_zarr
from dmelm.storage.outputs import COLUMN_AXES

_ARRAY_OPENERS = {"zarr": open_zarr, "npy": open_npy, "npz": open_npz, "hdf5": open_hdf5}


def is_table(files: Files) -> bool:
    return files.format not in _ARRAY_OPENERS


def open_array(files: Files, name: str | None = None, missing: tuple[str, ...] = ()) -> Source:
    """The files' arrays of this name, one after another, with `missing` read as NaN."""
    parts = []
    for path in files.members:
        with reading(path):
            if files.format == "zarr" or path.stat().st_size:
                parts.append(_ARRAY_OPENERS[files.format](path, name))
    if not parts:
        raise InputError(f"{files.path} is empty")
    return unpacked(stacked(parts), {"missing_value": Spelling(missing).missing_numbers})


def rows_of(
    cube: Source, feature_axes: Sequence[int | str] | None
) -> tuple[Source, tuple[int, ...]]:
    """The array as a matrix, and which of its axes count the rows."""
    is_result = bool(cube.axes) and cube.axes[-1] in COLUMN_AXES.values()
    axes = row_axes_of(cube, feature_axes or ((-1,) if is_result else None))
    rows = flattened(cube, axes)
    check_width(rows.shape[1])
    return rows, axes


@dataclass(frozen=True)
class TableFiles:
    """The files of a table that have rows, and the first of those rows."""

    pieces: tuple[Sheet | Part, ...]
    head: Any
    spelling: Spelling

    @property
    def names(self) -> list[str]:
        return list(self.head.column_names)

    @property
    def n_rows(self) -> int:
        """Exact for Parquet, and an estimate for text."""
        return sum(piece.n_rows for piece in self.pieces)

    def holds_numbers(self, name: str) -> bool:
        """Whether the column's first rows are numbers."""
        cells = self.head[name]
        if is_text(cells.type):
            return holds_numbers(self.spelling.words(cells))
        return is_numeric(cells.type) or is_vector(cells.type)


def open_table(files: Files, sheet: str | None, dialect: Dialect) -> TableFiles:
    if files.format == "parquet":
        parts = [part for path in files.members if (part := open_part(path, files.path))]
        if parts:
            table = joined(parts)
            head = table[: min(HEAD_ROWS, table.height())]
            return TableFiles(table.parts, head, Spelling(dialect.missing, dialect.decimal))
    elif found := _open_sheets(files, sheet, dialect):
        return found
    raise InputError(f"{files.path} is empty: it has no rows of data")


def _open_sheets(files: Files, name: str | None, dialect: Dialect) -> TableFiles | None:
    sheets, head = list[Sheet](), None
    for path in files.members:
        with reading(path):
            is_text = files.format == "text"
            found = open_text(path, dialect) if is_text else open_workbook(path, name, dialect)
        if found is None:
            continue
        sheet = found[0]
        if head is None:
            head = found[1]
        else:
            places = matching_columns(head.column_names, sheet.names, path, sheets[0].path)
            names = dict(zip(places, head.column_names, strict=True))
            sheet = replace(sheet, names=tuple(names[place] for place in sorted(names)))
        sheets.append(sheet)
    return TableFiles(tuple(sheets), head, sheets[0].spelling) if sheets else None
