"""A text file or a worksheet as a table: where its rows start, and their cells as written."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from upath import UPath

from dmelm.errors import InputError
from dmelm.kernels.arrays import Array
from dmelm.kernels.preprocessing.values import as_text
from dmelm.storage.inputs.failures import reading
from dmelm.storage.inputs.text_layout import Dialect, Record, find_body, is_blank

# The layout of a table, and the likely types of its columns, are judged on this many rows.
HEAD_ROWS = 1000


@dataclass(frozen=True)
class Sheet:
    """A text table or a worksheet whose `layout` is known. `cells` yields its rows, unparsed.

    `n_rows` is an estimate. `keys` are the columns that folders such as ``year=2020`` stand for.
    `cuttable_bytes` is the file's size if several tasks may parse it, and else 0. `span` is then
    roughly the range of bytes that this one stands for.
    """

    path: UPath
    columns: tuple[str, ...]
    layout: Dialect
    cells: Callable[["Sheet"], Iterator[Any]]
    n_rows: int
    notices: tuple[str, ...]
    worksheet: str | None = None
    has_quotes: bool = True
    keys: Mapping[str, Any] = field(default_factory=dict)
    cuttable_bytes: int = 0
    span: range | None = None

    @property
    def has_later_range(self) -> bool:
        """Whether a later range of the file has rows."""
        return self.span is not None and self.span.stop < self.cuttable_bytes

    def batches(self) -> Iterator[Any]:
        """Yield the cells, without the empty rows at the end of the file."""
        empty_tail = list[Any]()
        with reading(self.path):
            for text in filter(len, self.cells(self)):
                end, last_row = len(text), (cells[-1].as_py() for cells in text.itercolumns())
                if not self.has_later_range and is_blank(str(cell or "") for cell in last_row):
                    end = int(np.flatnonzero(~empty_rows(text)).max(initial=-1)) + 1
                if end:
                    yield from (*empty_tail, text if end == len(text) else text[:end])
                    empty_tail = []
                if end < len(text):
                    empty_tail.append(text[end:])


def find_rows(
    path: UPath, records: Sequence[Record], dialect: Dialect
) -> tuple[tuple[str, ...], int, tuple[str, ...]] | None:
    """Return the columns' names, the place of the first row, and notices; or None for no rows."""
    places = [place for place, record in enumerate(records) if not is_blank(record)]
    if not places:
        return None
    gaps = (np.flatnonzero(np.diff(places) > 1) + 1).tolist()
    try:
        names, header, first = find_body([records[at] for at in places], gaps, dialect)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    if first == len(places):
        return None
    n_titles = first if header is None else header
    notices = [f"passed over {n_titles} title lines above the table"] if n_titles else []
    if header is None:
        notices.append(f"the columns are named 0 to {len(names) - 1}")
    return names, places[first] if header is None else places[header] + 1, tuple(notices)


def text_table(records: Sequence[Record], names: Sequence[str]) -> Any:
    """Return rows of equal length as an Arrow table of text."""
    cells = pa.array(
        [cell for column in zip(*records, strict=True) for cell in column], pa.string()
    )
    columns = [cells.slice(place * len(records), len(records)) for place in range(len(names))]
    return pa.table(columns, names=list(names))


def empty_rows(text: Any) -> Array:
    """Return a mask of the rows of an Arrow table that hold only white space."""
    is_empty = np.ones(len(text), bool)
    for cells in text.itercolumns():
        trimmed = pc.utf8_trim_whitespace(as_text(cells))
        is_empty &= np.asarray(pc.equal(trimmed, "").fill_null(True))
        if not is_empty.any():
            break
    return is_empty
