"""Describing any input from its headers: an array that can be sliced, or a table to load."""

import re
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
from upath import UPath

from dmelm.errors import InputError
from dmelm.kernels.preprocessing.names import listed
from dmelm.kernels.preprocessing.values import USUAL_GAPS, Spelling, is_numeric, is_vector
from dmelm.storage.inputs.failures import reading
from dmelm.storage.inputs.files import Files, is_txt
from dmelm.storage.inputs.group_files import open_hdf5, open_zarr
from dmelm.storage.inputs.matrix_market import open_matrix_market
from dmelm.storage.inputs.matrix_names import check_distinct_cells
from dmelm.storage.inputs.numpy_files import open_npy, open_npz
from dmelm.storage.inputs.parquet_files import Part, joined, matching_columns, open_part
from dmelm.storage.inputs.sheets import HEAD_ROWS, Sheet
from dmelm.storage.inputs.source import Source
from dmelm.storage.inputs.text_files import TextOpener
from dmelm.storage.inputs.text_layout import Dialect
from dmelm.storage.inputs.typed_cells import numbers_in_text, vectors_in_text
from dmelm.storage.inputs.views import stacked
from dmelm.storage.inputs.workbooks import open_workbook
from dmelm.storage.inputs.xarray_files import unpacked

_ARRAY_OPENERS = {
    "zarr": open_zarr,
    "npy": open_npy,
    "npz": open_npz,
    "hdf5": open_hdf5,
    "mtx": open_matrix_market,
}


def is_table(files: Files) -> bool:
    """Return whether the files hold named columns, and not arrays."""
    return files.format not in _ARRAY_OPENERS


def open_array(
    files: Files,
    name: str | None = None,
    missing: tuple[str, ...] = (),
    row_axes: Callable[[Source], Sequence[int]] | None = None,
) -> Source:
    """Return the files' arrays of this name, one after another, with `missing` read as NaN.

    With `row_axes`, the files must have the same labels along all the other axes.
    """
    if files.format == "mtx":
        check_distinct_cells(list(files.members))
    parts = []
    for path in files.members:
        with reading(path):
            source = _ARRAY_OPENERS[files.format](path, name)
            parts.append(unpacked(source, Spelling(missing).missing_numbers))
    places = range(parts[0].ndim)
    rows = row_axes(parts[0]) if row_axes and len(places) > 1 else places
    return stacked(parts, set(places) - set(rows))


@dataclass(frozen=True)
class TableFiles:
    """The files of a table that have rows, and the first of those rows with their likely types.

    `spelled_numbers` are columns that look like numbers, and that Parquet declares as text.
    """

    files: Files
    pieces: tuple[Sheet | Part, ...]
    head: Any
    spelling: Spelling
    notices: tuple[str, ...]
    spelled_numbers: tuple[str, ...]

    @cached_property
    def names(self) -> list[str]:
        return list(self.head.column_names)

    @property
    def passed_over(self) -> list[UPath]:
        others = self.files.members.keys() - {piece.path for piece in self.pieces}
        return [*self.files.passed_over, *sorted(others)]

    @property
    def index(self) -> list[str]:
        """The columns that hold the row names."""
        first = self.pieces[0]
        return [name for name in getattr(first, "index", ()) if name in self.names]

    @property
    def n_rows(self) -> int:
        """Exact for Parquet, and an estimate for text."""
        return sum(piece.n_rows for piece in self.pieces)

    def holds_numbers(self, name: str) -> bool:
        """Return whether the column is numbers or vectors, as far as its first rows show."""
        kind = self.head.schema.field(name).type
        return is_numeric(kind) or is_vector(kind)


def open_table(
    files: Files, sheet: str | None, dialect: Dialect, gaps: tuple[str, ...] | None = None
) -> TableFiles:
    """Open Parquet, text or workbooks. `gaps` are the words for no label, if a model knows them."""
    is_parquet = files.format == "parquet"
    pieces, head, notices = (
        _open_parts(files) if is_parquet else _open_sheets(files, sheet, dialect)
    )
    decimal = dialect.decimal if isinstance(pieces[0], Part) else pieces[0].layout.decimal
    spelling = Spelling(dialect.missing, decimal, gaps or (("",) if is_parquet else USUAL_GAPS))
    head = head if is_parquet else vectors_in_text(head, spelling)
    numbers, spelled = numbers_in_text(head, spelling), tuple[str, ...]()
    # Text that Parquet declares stays text, unless a decimal mark says that it spells numbers.
    if is_parquet and not decimal:
        spelled = tuple(head.field(at).name for at in numbers if head[at].null_count < len(head))
    else:
        columns = (numbers[at] if at in numbers else head[at] for at in range(head.num_columns))
        head = pa.table(list(columns), names=head.column_names)
    return TableFiles(files, tuple(pieces), head, spelling, tuple(dict.fromkeys(notices)), spelled)


def _open_parts(files: Files) -> tuple[Sequence[Part], Any, list[str]]:
    table = joined(_with_partition_keys(files, list(filter(None, map(open_part, files.members)))))
    lacking = [part.path.name for part in table.parts if len(part.names) < len(table.schema)]
    notices = [f"columns that these files lack are gaps: {listed(lacking)}"] if lacking else []
    return table.parts, table[: min(HEAD_ROWS, table.height())], notices


def _open_sheets(
    files: Files, name: str | None, dialect: Dialect
) -> tuple[Sequence[Sheet], Any, list[str]]:
    sheets, first, head = dict[UPath, Sheet](), None, None
    has_others = not all(map(is_txt, files.members))
    opener = (
        TextOpener(dialect) if files.format == "text" else partial(open_workbook, name, dialect)
    )
    for path in sorted(files.members, key=is_txt):
        # Among other tables, a .txt that is unlike them is taken for documentation.
        may_skip = has_others and is_txt(path)
        with suppress(InputError) if may_skip else nullcontext(), reading(path):
            if found := opener(path):
                sheet, first_rows = found
                first, head = (first, head) if first else (sheet, first_rows())
                columns = matching_columns(sheet.columns, first.columns, path, first.path, False)
                sheets[path] = replace(sheet, columns=columns)
    pieces = _with_partition_keys(files, [sheets[path] for path in files.members if path in sheets])
    assert head is not None
    for key, value in pieces[0].keys.items():
        head = head.append_column(key, pa.repeat(value, len(head)))
    return pieces, head, [notice for sheet in pieces for notice in sheet.notices]


def _with_partition_keys(files: Files, pieces: list[Any]) -> list[Any]:
    """Return the pieces with the columns that folders such as ``year=2020`` stand for."""
    if not pieces:
        raise InputError(f"{files.path} is empty: it has no rows of data")
    root = files.path.parent.path if files.path in files.members else files.path.path
    folders = [piece.path.parent.path.removeprefix(root) + "/" for piece in pieces]
    names = [unquote(key) for folder in folders for key in re.findall(r"/([^/=]+)=", folder)]
    stored = pieces[0].names if isinstance(pieces[0], Part) else pieces[0].columns
    if not (names := [name for name in dict.fromkeys(names) if name not in stored]):
        return pieces
    from pyarrow import dataset

    hive = dataset.HivePartitioning(pa.schema([(name, pa.string()) for name in names]))
    keys = [dataset.get_partition_keys(hive.parse(folder)) for folder in folders]
    columns = {name: pa.array([found.get(name) for found in keys], pa.string()) for name in names}
    for name, text in columns.items():
        # Whole numbers are numbers, unless they would lose a leading zero.
        with suppress(pa.ArrowInvalid):
            if (numbers := text.cast(pa.int64())).cast(pa.string()) == text:
                columns[name] = numbers
    rows = ({name: cells[at] for name, cells in columns.items()} for at in range(len(pieces)))
    return [replace(piece, keys=row) for piece, row in zip(pieces, rows, strict=True)]
