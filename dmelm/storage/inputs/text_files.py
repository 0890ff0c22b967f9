"""CSV and other delimited text: its encoding, its first lines, and its cells in batches."""

import bz2
import codecs
import gzip
import io
import lzma
import zipfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from charset_normalizer import from_bytes
from pyarrow import csv
from upath import UPath

from dmelm.errors import InputError
from dmelm.kernels.preprocessing.names import listed, numbered
from dmelm.storage.inputs import text_layout as layout
from dmelm.storage.inputs.listing import HIDDEN_NAME
from dmelm.storage.inputs.sheets import HEAD_ROWS, Sheet, find_rows, text_table
from dmelm.storage.inputs.text_layout import MAX_LINE_CHARACTERS, Dialect, Record
from dmelm.storage.inputs.text_ranges import CUTTABLE_ENCODINGS, RangeStream, without_sentinel

# Long rows are judged on fewer than `HEAD_ROWS`: on about this much text, or this many lines.
HEAD_CHARACTERS, MIN_HEAD_LINES = 2**19, 8
BATCH_CELLS = 2**17
# Only for an estimate of the rows.
USUAL_COMPRESSION_RATIO = 3
# What Excel saves. Other code pages cannot be told apart from the last with any certainty.
ENCODINGS = ["utf_8", "utf_16", "cp1252"]
REMEDY = "name its encoding with --encoding, such as cp1252, utf-16-le or shift_jis"


def _only_member(stream: Any) -> Any:
    archive = zipfile.ZipFile(stream)
    names = [
        name for name in archive.namelist() if not (name[-1] == "/" or HIDDEN_NAME.search(name))
    ]
    if len(names) != 1:
        raise InputError(f"a .zip must hold one table, and this holds {listed(names)}; unpack it")
    return archive.open(names[0])


DECOMPRESSORS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
DECOMPRESSORS |= {".zst": lambda stream: pa.input_stream(stream, "zstd"), ".zip": _only_member}


@contextmanager
def opened_text(path: UPath, encoding: str | None = None) -> Iterator[Any]:
    """Yield the file's bytes, or with an encoding its text."""
    with ExitStack() as stack:
        stream = stack.enter_context(path.open("rb"))
        if decompress := DECOMPRESSORS.get(path.suffix.lower()):
            stream = stack.enter_context(decompress(stream))
        try:
            yield io.TextIOWrapper(stream, encoding, newline="") if encoding else stream
        except UnicodeError as error:
            raise InputError(f"{path} does not decode ({error}); {REMEDY}") from None


def _encoding_of(path: UPath) -> str:
    with opened_text(path) as stream:
        head = stream.read(MAX_LINE_CHARACTERS)
        # A character that is cut in two would rule out UTF-8.
        while head[-1:] >= b"\x80" and (more := stream.read(2)):
            head += more
    # Tables do not read like prose, so only whether the bytes decode is to count.
    options: Any = {"steps": 1, "chunk_size": 1, "threshold": 1e9, "preemptive_behaviour": False}
    if not (best := from_bytes(head, cp_isolation=ENCODINGS, **options).best()):
        raise InputError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252; {REMEDY}")
    return best.encoding


def _first_lines(path: UPath, encoding: str, skip: int) -> tuple[list[str], bool]:
    """Return the first lines below the skipped ones, and whether they are all."""
    with opened_text(path, encoding) as stream:
        for _ in islice(stream, skip):
            pass
        lines, size, n_rows, n_quotes = list[str](), 0, 0, 0
        while (n_rows < HEAD_ROWS and size < HEAD_CHARACTERS) or len(lines) < MIN_HEAD_LINES:
            if not (line := stream.readline(MAX_LINE_CHARACTERS)):
                return lines, True
            if "\0" in line:
                raise InputError(
                    f"{path} has a NUL character in line {skip + len(lines) + 1:,}; remove it, or "
                    f"if the file is UTF-16, {REMEDY}"
                )
            if len(line) == MAX_LINE_CHARACTERS:
                raise InputError(f"{path} has a line of over {MAX_LINE_CHARACTERS:,} characters")
            lines.append(line.lstrip("\ufeff"))
            # A quoted cell may span many lines, as a vector that NumPy printed does.
            size, n_quotes = size + len(line), n_quotes + line.count('"')
            n_rows += n_quotes % 2 == 0
    return lines, False


@dataclass(frozen=True)
class _Preamble:
    """A file's lines above its rows, what they were found to mean, and the rows under them."""

    lines: list[str]
    separator: str
    names: tuple[str, ...]
    notices: tuple[str, ...]
    body: list[Record]


def _find_preamble(
    path: UPath, lines: list[str], is_all: bool, dialect: Dialect
) -> _Preamble | None:
    separator = dialect.separator or layout.find_separator(lines)
    reader = layout.split_lines(lines, separator)
    ends, records = [0], []
    for record in reader:
        ends.append(reader.line_num)
        records.append(record)
    if not is_all and len(records) > 2 and ends[-1] - ends[-2] > 1:
        # The first lines may end in the middle of this row.
        del records[-1]
    if not (found := find_rows(path, records, dialect)):
        return None
    names, first, notices = found
    body = [record for record in records[first:] if len(record) == len(names)]
    return _Preamble(lines[: ends[first]], separator, names, notices, body)


def _same_preamble(lines: list[str], other: _Preamble) -> _Preamble | None:
    """Return another file's preamble with this one's rows, if both start alike and are as wide."""
    if not other.body or lines[: len(other.lines)] != other.lines:
        return None
    body = list(filter(None, layout.split_lines(lines[len(other.lines) :], other.separator)))
    if set(map(len, body)) != {len(other.names)} or layout.is_blank(body[0]):
        return None
    has_header = other.names != numbered(len(other.names))
    is_alike = has_header or layout.starts_with_data(body, other.body[0])
    return replace(other, body=body) if is_alike else None


class TextOpener:
    """Opens a folder's files in turn, and reuses the last one's layout where they start alike."""

    def __init__(self, dialect: Dialect) -> None:
        self._dialect, self._decimal = dialect, dialect.decimal
        self._preamble: _Preamble | None = None

    def __call__(self, path: UPath) -> tuple[Sheet, Callable[[], Any]] | None:
        """Return the file's layout and a function for its first rows, or None if it is empty."""
        dialect = self._dialect
        encoding = codecs.lookup(dialect.encoding or _encoding_of(path)).name
        lines, is_all = _first_lines(path, encoding, dialect.skip or 0)
        same = self._preamble and _same_preamble(lines, self._preamble)
        if not (preamble := same or _find_preamble(path, lines, is_all, dialect)):
            return None
        self._preamble, names, separator, notices = (
            preamble,
            preamble.names,
            preamble.separator,
            preamble.notices,
        )
        if not (same and layout.keeps_decimal(preamble.body, self._decimal, is_all)):
            self._decimal = dialect.decimal or layout.find_decimal(path, preamble.body)
        skip = (dialect.skip or 0) + len(preamble.lines)
        settled = Dialect(separator, self._decimal, dialect.header, skip, dialect.missing, encoding)
        is_packed, n_bytes, n_rows = path.suffix.lower() in DECOMPRESSORS, 0, len(preamble.body)
        if not is_all:
            n_bytes, ratio = path.stat().st_size, USUAL_COMPRESSION_RATIO if is_packed else 1
            n_rows = n_bytes * ratio * (len(preamble.lines) + n_rows) // sum(map(len, lines))
        if encoding == ENCODINGS[-1] and not dialect.encoding:
            notices += ("read as Windows-1252; if letters are wrong, name another with --encoding",)
        # A block holds the longest row, and enough rows to repay the calls for each column.
        block_bytes = max(2**20, 1024 * len(names), 4 * max(map(len, lines)))
        cells: Any = (
            _cells_between_spaces
            if separator == layout.SPACES
            else partial(_cells_by_arrow, block_bytes)
        )
        if is_packed or cells is _cells_between_spaces or not CUTTABLE_ENCODINGS.match(encoding):
            n_bytes = 0
        sheet = Sheet(
            path,
            names,
            settled,
            cells,
            n_rows,
            notices,
            has_quotes=separator != "\t",
            cuttable_bytes=n_bytes,
        )
        return sheet, partial(text_table, preamble.body, names)


def _cells_between_spaces(sheet: Sheet) -> Iterator[Any]:
    width = len(sheet.columns)
    with opened_text(sheet.path, sheet.layout.encoding) as stream:
        lines = (line.lstrip("\ufeff") for line in islice(stream, sheet.layout.skip, None))
        records = filter(None, layout.split_lines(lines, layout.SPACES))
        while batch := list(islice(records, max(BATCH_CELLS // width, 64))):
            if odd := next((record for record in batch if len(record) != width), None):
                raise ValueError(f"expected {width} columns, got {len(odd)}: {' '.join(odd)[:80]}")
            yield text_table(batch, sheet.columns)


def _cells_by_arrow(size: int, sheet: Sheet) -> Iterator[Any]:
    def on_odd_row(row: Any) -> str:
        return "error" if row.text.strip(f" \t{separator}") else "skip"

    names, separator = sheet.columns, sheet.layout.separator
    skip = 0 if sheet.span and sheet.span.start else sheet.layout.skip
    # Arrow would pass bytes that it has not checked to `on_odd_row`, and print a traceback if they
    # do not decode. Under this name of UTF-8, Python decodes them first.
    encoding = "utf-8-sig" if sheet.layout.encoding == "utf-8" else sheet.layout.encoding
    reading = {"skip_rows": skip, "encoding": encoding}
    parsing = {"delimiter": separator, "quote_char": '"' if sheet.has_quotes else False}
    options = (
        csv.ReadOptions(use_threads=False, column_names=names, block_size=size, **reading),
        csv.ParseOptions(newlines_in_values=True, invalid_row_handler=on_odd_row, **parsing),
        csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
    )
    with opened_text(sheet.path) as stream:
        source = RangeStream(stream, sheet) if sheet.span else stream
        with csv.open_csv(source, *options) as reader:
            for batch in without_sentinel(reader) if sheet.has_later_range else reader:
                if not sheet.has_quotes:
                    batch = pa.record_batch(list(map(_unquoted, batch.columns)), batch.schema)
                yield pa.Table.from_batches([batch])


def _unquoted(cells: Any) -> Any:
    """Return the cells without the quotes around those that are quoted from end to end."""
    if b'"' not in cells.buffers()[2].to_pybytes():
        return cells
    inner = pc.replace_substring(pc.utf8_slice_codeunits(cells, 1, -1), '""', '"')
    return pc.if_else(pc.match_substring_regex(cells, '^"([^"]|"")*"$'), inner, cells)
