"""CSV files and worksheets, read as text a batch at a time and typed as a job needs them."""

import datetime
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv
from upath import UPath

from dmelm.errors import InputError, optional_library
from dmelm.kernels.arrays import Array
from dmelm.kernels.preprocessing.names import listed, places_of
from dmelm.kernels.preprocessing.values import Spelling
from dmelm.storage.inputs import text_layout as layout
from dmelm.storage.inputs.files import reading
from dmelm.storage.inputs.text_layout import Dialect, Record
from dmelm.storage.paths import is_url

HEAD_ROWS = 1000
HEAD_CHARACTERS = 2**19
MIN_HEAD_ROWS = 8
MAX_LINE_CHARACTERS = 2**22
BATCH_CELLS = 2**17
USUAL_GZIP_RATIO = 3
TOTAL = re.compile(r"(grand )?(totals?|sum):?", re.IGNORECASE)


@dataclass(frozen=True)
class Needs:
    """The columns to parse: as numbers, as trimmed text with gaps, and exactly as written."""

    numbers: tuple[str, ...] = ()
    texts: tuple[str, ...] = ()
    verbatim: tuple[str, ...] = ()


def as_written(name: str) -> str:
    """What the verbatim copy of a column is stored as."""
    return f"{name} (as written)"


@dataclass(frozen=True, kw_only=True)
class Sheet:
    """One text file, or one worksheet if it has no `separator`. `n_rows` is an estimate."""

    path: UPath
    names: tuple[str, ...]
    spelling: Spelling
    n_lines_above: int
    n_titles: int
    n_rows: int = 0
    separator: str | None = None
    worksheet: str | None = None

    def batches(self, needs: Needs) -> Iterator[Any]:
        """Arrow tables of the needed columns, without the blank rows."""
        first_row, sums, ends_in_totals = 1, np.zeros(len(needs.numbers)), False
        for text in self._texts():
            text = _without_blank_rows(text)
            with _naming(self.path):
                numbers = [
                    self.spelling.numbers(text[own], own, first_row) for own in needs.numbers
                ]
            columns = dict(zip(needs.numbers, map(pa.array, numbers), strict=True))
            columns |= {own: self.spelling.words(text[own]) for own in needs.texts}
            yield pa.table(columns | {as_written(own): text[own] for own in needs.verbatim})
            if len(text):
                first_row += len(text)
                sums += [own.sum(where=np.isfinite(own)) for own in numbers]
                ends_in_totals = _is_totals(text, np.array([own[-1] for own in numbers]), sums)
        if ends_in_totals:
            raise InputError(f"{self.path}: the last row holds the totals of the others; delete it")

    def _texts(self) -> Iterator[Any]:
        with reading(self.path):
            if self.separator is None:
                with _workbook(self.path) as book:
                    rows = islice(_cells(book[self.worksheet]), self.n_lines_above, None)
                    yield from self._tables(_padded(rows, len(self.names)))
            elif self.separator == layout.SPACES:
                with _lines(self.path) as lines:
                    body = islice(lines, self.n_lines_above, None)
                    yield from self._tables(layout.split_lines(body, self.separator))
            else:
                yield from self._by_arrow()

    def _tables(self, records: Iterable[Record]) -> Iterator[Any]:
        filled = (own for own in records if not layout.is_blank(own))
        while batch := list(islice(filled, BATCH_CELLS // len(self.names) + 1)):
            for record in batch:
                if len(record) != len(self.names):
                    row = " ".join(record)[:80]
                    raise ValueError(
                        f"expected {len(self.names)} columns, got {len(record)}: {row}"
                    )
            yield _text_table(batch, self.names)

    def _by_arrow(self) -> Iterator[Any]:
        def on_odd_row(row: Any) -> str:
            return "error" if row.text.strip(f" \t{self.separator}") else "skip"

        file = self.path.open("rb") if is_url(self.path) else self.path.path
        with pa.input_stream(file, _compression(self.path)) as stream:
            size = max(2**20, 256 * len(self.names))
            reader = csv.open_csv(
                stream,
                csv.ReadOptions(
                    use_threads=False,
                    block_size=size,
                    skip_rows=self.n_lines_above,
                    column_names=self.names,
                ),
                csv.ParseOptions(
                    delimiter=self.separator,
                    newlines_in_values=True,
                    invalid_row_handler=on_odd_row,
                ),
                csv.ConvertOptions(column_types=dict.fromkeys(self.names, pa.string())),
            )
            yield from map(pa.table, reader)


def open_text(path: UPath, dialect: Dialect) -> tuple[Sheet, Any] | None:
    """The file's layout and its first rows as text, or None if it has no rows."""
    with _lines(path) as stream:
        for _ in islice(stream, dialect.skip or 0):
            pass
        lines, size = list[str](), 0
        while len(lines) < (HEAD_ROWS if size < HEAD_CHARACTERS else MIN_HEAD_ROWS):
            if not (line := stream.readline(MAX_LINE_CHARACTERS)):
                break
            if len(line) == MAX_LINE_CHARACTERS or "\0" in line:
                raise InputError(
                    f"{path} is no UTF-8 table: it holds zero bytes as UTF-16 does, "
                    f"or a line of over {MAX_LINE_CHARACTERS:,} characters"
                )
            lines.append(line)
            size += len(line)
    separator = dialect.separator or layout.find_separator(lines)
    reader = layout.split_lines(lines, separator)
    records = [(reader.line_num, record) for record in reader]
    found = _open(path, dict(records), dialect)
    if found is None:
        return None
    total = path.stat().st_size * (USUAL_GZIP_RATIO if _compression(path) else 1)
    n_rows = total * len(lines) // size if line else len(found[1])
    return replace(found[0], separator=separator, n_rows=n_rows), found[1]


def open_workbook(path: UPath, name: str | None, dialect: Dialect) -> tuple[Sheet, Any] | None:
    """As `open_text`, for the worksheet of this name or the only one that is not empty."""
    with _workbook(path) as book:
        sizes = {own.title: own.max_row or 0 for own in book.worksheets}
        heads = {
            own.title: list(islice(_cells(own), dialect.skip, (dialect.skip or 0) + HEAD_ROWS))
            for own in book.worksheets
        }
    titles = [title for title, rows in heads.items() if not all(map(layout.is_blank, rows))]
    [place] = places_of([name], titles) if name else [0 if len(titles) == 1 else None]
    if not titles:
        return None
    if place is None:
        raise InputError(f"{path} has the sheets {listed(titles)}; pick one with --array")
    rows = heads[titles[place]]
    found = _open(path, dict(enumerate(_padded(rows, max(map(len, rows))), 1)), dialect)
    return found and (
        replace(found[0], worksheet=titles[place], n_rows=sizes[titles[place]]),
        found[1],
    )


def _open(
    path: UPath, by_last_line: dict[int, Record], dialect: Dialect
) -> tuple[Sheet, Any] | None:
    filled = {line: own for line, own in by_last_line.items() if not layout.is_blank(own)}
    lines, records = list(filled), list(filled.values())
    if not records:
        return None
    with _naming(path):
        names, header, first = layout.find_body(records, dialect)
        body = [record for record in records[first:] if len(record) == len(names)]
        spelling = Spelling(dialect.missing, dialect.decimal or layout.find_decimal(body))
    if first == len(records):
        return None
    sheet = Sheet(
        path=path,
        names=names,
        spelling=spelling,
        n_lines_above=(dialect.skip or 0) + (lines[first - 1] if first else 0),
        n_titles=first if header is None else header,
    )
    return sheet, _text_table(body, names)


@contextmanager
def _naming(path: UPath) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _compression(path: UPath) -> str | None:
    return "gzip" if path.suffix.lower() == ".gz" else None


def _lines(path: UPath) -> Any:
    return path.fs.open(
        path.path, "r", compression=_compression(path), encoding="utf-8-sig", newline=""
    )


@contextmanager
def _workbook(path: UPath) -> Iterator[Any]:
    openpyxl = optional_library("openpyxl", "xlsx", "reading a workbook")
    with (
        path.open("rb") as stream,
        closing(openpyxl.load_workbook(stream, read_only=True, data_only=True)) as book,
    ):
        yield book


def _cells(worksheet: Any) -> Iterator[Record]:
    # The size that a sheet states is often wrong.
    worksheet.reset_dimensions()
    for row in worksheet.iter_rows(values_only=True):
        cells = list(map(_shown, row))
        while cells and not cells[-1]:
            cells.pop()
        yield cells


def _shown(value: Any) -> str:
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return str(value.date())
    return "" if value is None else str(value)


def _padded(rows: Iterable[Record], width: int) -> Iterator[Record]:
    return ([*row, *[""] * (width - len(row))] for row in rows)


def _text_table(records: Sequence[Record], names: Sequence[str]) -> Any:
    columns = zip(*records, strict=True) if records else [()] * len(names)
    return pa.table([pa.array(own, pa.string()) for own in columns], names=list(names))


def _is_totals(text: Any, last: Array, sums: Array) -> bool:
    """Whether the last row says so, and adds up. `sums` include its numbers, `last`."""
    says_so = any(TOTAL.fullmatch(own[-1].as_py().strip()) for own in text.columns[:3])
    return says_so and bool((np.isclose(2 * last, sums, rtol=1e-3, atol=0) & (last != 0)).any())


def _without_blank_rows(text: Any) -> Any:
    is_blank = pa.scalar(True)
    for column in text.columns:
        is_blank = pc.and_(is_blank, pc.equal(pc.utf8_trim_whitespace(column), ""))
        if not pc.any(is_blank).as_py():
            return text
    return text.filter(pc.invert(is_blank))
