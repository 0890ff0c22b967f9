"""A text file or a worksheet as a table: where its rows start, and their cells typed."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from upath import UPath

from dmelm.errors import InputError
from dmelm.kernels.arrays import Array
from dmelm.kernels.preprocessing import values as kinds
from dmelm.kernels.preprocessing.values import Spelling
from dmelm.storage.inputs.files import reading
from dmelm.storage.inputs.text_layout import Dialect, Record, find_body, is_blank

HEAD_ROWS = 1000
# Each call to Arrow takes as long as this many cells do, so short columns go in one call.
CALL_CELLS = 2**14
LOOSE = "a quoted cell in row {:,} holds lines that look like rows; is a quote left open?"
TOTAL = re.compile(r"(grand )?(totals?|sum):?", re.IGNORECASE)


@dataclass(frozen=True)
class Needs:
    """The columns to parse: as numbers, as trimmed text with gaps, and exactly as written."""

    numbers: tuple[str, ...] = ()
    texts: tuple[str, ...] = ()
    verbatim: tuple[str, ...] = ()


def as_written(name: str) -> str:
    """Return what the verbatim copy of a column is stored as."""
    return f"{name} (as written)"


@dataclass(frozen=True)
class Sheet:
    """A table whose `layout` is settled: it skips all above the rows, and `cells` yields those.

    `n_rows` is an estimate. `keys` are the columns that folders such as ``year=2020`` stand for.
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

    def batches(self, needs: Needs, spelling: Spelling, found: dict[str, Any]) -> Iterator[Any]:
        """Yield Arrow tables of the needed columns, without the empty rows at the end.

        A column of numbers that holds words or codes goes into ``found["words"]``, with the
        message for its first word, and into ``found["codes"]``.
        """
        found |= {"words": {}, "codes": {}, "notices": {}}
        first_row, sums, ends_in_totals = 1, np.zeros(len(needs.numbers)), False
        for text in self._filled(found["notices"]):
            cells = dict(zip(self.columns, text.columns, strict=True))
            cells |= {name: pa.repeat(key, len(text)) for name, key in self.keys.items()}
            numbers, is_stray, is_code = parsed([cells[own] for own in needs.numbers], spelling)
            for place in np.flatnonzero(is_stray.any(axis=1)):
                name, row = needs.numbers[place], int(is_stray[place].argmax())
                message = kinds.stray_word(name, first_row + row, cells[name][row].as_py())
                found["words"].setdefault(name, f"{self.path}: {message}")
            found["codes"] |= {
                needs.numbers[at]: True for at in np.flatnonzero(is_code.any(axis=1))
            }
            columns = dict(zip(needs.numbers, map(pa.array, numbers), strict=True))
            for name in needs.texts:
                is_date = pa.types.is_temporal(cells[name].type)
                columns[name] = cells[name] if is_date else spelling.words(cells[name])
            yield pa.table(
                columns | {as_written(n): kinds.as_text(cells[n]) for n in needs.verbatim}
            )
            first_row += len(text)
            sums += numbers.sum(axis=1, where=np.isfinite(numbers))
            ends_in_totals = _is_totals(text, numbers[:, -1:].ravel(), sums)
        if ends_in_totals:
            raise InputError(f"{self.path}: the last row holds the totals of the others; delete it")

    def _filled(self, notices: dict[str, str]) -> Iterator[Any]:
        """Yield the cells. An empty row is held back until a row with values follows it."""
        held, n_rows = list[Any](), 0
        with reading(self.path):
            for batch in filter(len, self.cells(self)):
                text = pa.concat_tables([*held, batch]) if held else batch
                is_empty = _empty_rows(text)
                end = int(np.flatnonzero(~is_empty).max(initial=-1)) + 1
                if is_empty[:end].any():
                    row = n_rows + int(is_empty.argmax()) + 1
                    notice = f"{self.path} has empty rows, such as row {row:,}: they count as rows"
                    notices.setdefault("empty", notice)
                if (at := self._swallowing_row(text)) is not None:
                    notices.setdefault("quote", f"{self.path}: {LOOSE.format(n_rows + at + 1)}")
                held, n_rows = [text[end:]] * (end < len(text)), n_rows + end
                if end:
                    yield text[:end]

    def _swallowing_row(self, text: Any) -> int | None:
        """Return a row with a quoted cell whose lines have as many separators as rows would."""
        if not (self.has_quotes and (separator := self.layout.separator)):
            return None
        for _, cells in side_by_side(text.columns):
            for place in np.flatnonzero(pc.match_substring(cells, "\n"))[:100]:
                cell = cells[place].as_py().rstrip()
                if cell.count(separator) == cell.count("\n") * (len(self.columns) - 1) > 0:
                    return int(place % len(text))
        return None


def parsed(columns: Sequence[Any], spelling: Spelling) -> tuple[Array, Array, Array]:
    """Return the columns as rows of floats, and which cells are stray words, and which codes."""
    shape = (len(columns), len(columns[0]) if columns else 0)
    values, is_stray, is_code = np.empty(shape), np.zeros(shape, bool), np.zeros(shape, bool)
    for places, cells in side_by_side(columns):
        values[places], is_stray[places] = (
            o.reshape(len(places), -1) for o in spelling.parse(cells, len(places))
        )
        if kinds.is_text(cells.type):
            is_code[places] = kinds.is_code(cells).reshape(len(places), -1)
    return values, is_stray, is_code


def side_by_side(columns: Sequence[Any]) -> Iterator[tuple[list[int], Any]]:
    """Yield the places of a few columns of one type, and those columns end to end."""
    types = [cells.type for cells in columns]
    for kind in set(types):
        places = [place for place, own in enumerate(types) if own == kind]
        step = CALL_CELLS // max(len(columns[0]), 1) + 1
        for some in (places[at : at + step] for at in range(0, len(places), step)):
            chunks = (getattr(columns[at], "chunks", [columns[at]]) for at in some)
            yield some, pa.concat_arrays(list(chain(*chunks)))


def with_numbers(head: Any, spelling: Spelling) -> Any:
    """Return the first rows, with floats for each text column that is mostly numbers, or empty."""
    columns = head.columns
    for places, cells in side_by_side(head.columns):
        if kinds.is_text(cells.type):
            words = Spelling(spelling.missing).words(cells)
            masks = (words.is_valid(), kinds.is_number(words), kinds.is_code(words))
            n_filled, n_numbers, n_codes = (np.reshape(o, (len(places), -1)).sum(1) for o in masks)
            numbers = spelling.parse(cells, len(places))[0].reshape(len(places), -1)
            for at in np.flatnonzero(
                ((2 * n_numbers > n_filled) | (n_filled == 0)) & (n_codes == 0)
            ):
                columns[places[at]] = pa.array(numbers[at])
    return pa.table(columns, names=head.column_names)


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
    columns = zip(*records, strict=True)
    return pa.table([pa.array(own, pa.string()) for own in columns], names=list(names))


def _is_totals(text: Any, last: Array, sums: Array) -> bool:
    """Return whether the last row says so, and adds up. `sums` include its numbers, `last`."""
    says_so = any(TOTAL.fullmatch(str(own[-1].as_py()).strip()) for own in text.columns[:3])
    return says_so and bool((np.isclose(2 * last, sums, rtol=1e-3, atol=0) & (last != 0)).any())


def _empty_rows(text: Any) -> Array:
    is_empty = np.ones(len(text), bool)
    for cells in text.itercolumns():
        trimmed = pc.utf8_trim_whitespace(kinds.as_text(cells))
        is_empty &= np.asarray(pc.equal(trimmed, "").fill_null(True))
        if not is_empty.any():
            break
    return is_empty
