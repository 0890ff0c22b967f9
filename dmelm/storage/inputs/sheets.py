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

HEAD_ROWS = 1000


@dataclass(frozen=True)
class Sheet:
    """A table whose `layout` is settled: it skips all above the rows, and `cells` yields those.

    `n_rows` is an estimate. `keys` are the columns that folders such as ``year=2020`` stand for.
    `cuttable_bytes` is the size of a file that may be cut, and `span` about the bytes of one range.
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
    def goes_on(self) -> bool:
        """Whether a later range of the file has rows."""
        return self.span is not None and self.span.stop < self.cuttable_bytes

    def filled(self) -> Iterator[Any]:
        """Yield the cells, without the empty rows at the end of the file."""
        held = list[Any]()
        with reading(self.path):
            for text in filter(len, self.cells(self)):
                end, last_row = len(text), (own[-1].as_py() for own in text.itercolumns())
                if not self.goes_on and is_blank(str(cell or "") for cell in last_row):
                    end = int(np.flatnonzero(~empty_rows(text)).max(initial=-1)) + 1
                if end:
                    yield from (*held, text if end == len(text) else text[:end])
                    held = []
                if end < len(text):
                    held.append(text[end:])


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
    notices = [f"passed over {n_titles} title lines above the table"] * bool(n_titles)
    notices += [f"the columns are named 0 to {len(names) - 1}"] * (header is None)
    return names, places[first] if header is None else places[header] + 1, tuple(notices)


def text_table(records: Sequence[Record], names: Sequence[str]) -> Any:
    cells = pa.array([cell for own in zip(*records, strict=True) for cell in own], pa.string())
    columns = [cells.slice(place * len(records), len(records)) for place in range(len(names))]
    return pa.table(columns, names=list(names))


def empty_rows(text: Any) -> Array:
    is_empty = np.ones(len(text), bool)
    for cells in text.itercolumns():
        trimmed = pc.utf8_trim_whitespace(as_text(cells))
        is_empty &= np.asarray(pc.equal(trimmed, "").fill_null(True))
        if not is_empty.any():
            break
    return is_empty
