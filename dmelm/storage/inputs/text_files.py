"""CSV files and their kin, read as text a batch at a time."""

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
from dmelm.storage.inputs.text_ranges import CUTTABLE_ENCODINGS, RangeStream, proven

HEAD_CHARACTERS = 2**19
MIN_HEAD_ROWS = 8
BATCH_CELLS = 2**17
USUAL_COMPRESSION_RATIO = 3
# What Excel saves. Other code pages cannot be told apart from the last with any certainty.
ENCODINGS = ["utf_8", "utf_16", "cp1252"]
REMEDY = "name its encoding with --encoding, such as cp1252, utf-16-le or shift_jis"


def _only_member(stream: Any) -> Any:
    archive = zipfile.ZipFile(stream)
    names = [own for own in archive.namelist() if not (own[-1] == "/" or HIDDEN_NAME.search(own))]
    if len(names) != 1:
        raise InputError(f"a .zip must hold one table, and this holds {listed(names)}; unpack it")
    return archive.open(names[0])


DECOMPRESSORS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
DECOMPRESSORS |= {".zst": lambda stream: pa.input_stream(stream, "zstd"), ".zip": _only_member}


@contextmanager
def _opened(path: UPath, encoding: str | None = None) -> Iterator[Any]:
    """Yield the file's bytes, or with an encoding its text."""
    with ExitStack() as stack:
        stream = stack.enter_context(path.open("rb"))
        if decompress := DECOMPRESSORS.get(path.suffix.lower()):
            stream = stack.enter_context(decompress(stream))
        try:
            yield io.TextIOWrapper(stream, encoding, newline="") if encoding else stream
        except (UnicodeError, pa.ArrowInvalid) as error:
            if not (isinstance(error, UnicodeError) or "invalid UTF8" in str(error)):
                raise
            raise InputError(f"{path} does not decode ({error}); {REMEDY}") from None


def _encoding_of(path: UPath) -> str:
    with _opened(path) as stream:
        head = stream.read(MAX_LINE_CHARACTERS)
        # A character that is cut in two would rule out UTF-8.
        while head[-1:] >= b"\x80" and (more := stream.read(2)):
            head += more
    # Tables do not read like prose, so only whether the bytes decode is to count.
    options: Any = {"steps": 1, "chunk_size": 1, "threshold": 1e9, "preemptive_behaviour": False}
    if not (best := from_bytes(head, cp_isolation=ENCODINGS, **options).best()):
        raise InputError(f"{path} is no text in UTF-8, UTF-16 or Windows-1252; {REMEDY}")
    return best.encoding


def _first_lines(path: UPath, encoding: str, skip: int) -> tuple[list[str], bool]:
    """Return the first lines below the skipped ones, and whether they are all."""
    with _opened(path, encoding) as stream:
        for _ in islice(stream, skip):
            pass
        lines, size = list[str](), 0
        while len(lines) < (HEAD_ROWS if size < HEAD_CHARACTERS else MIN_HEAD_ROWS):
            if not (line := stream.readline(MAX_LINE_CHARACTERS)):
                return lines, True
            if "\0" in line:
                raise InputError(f"{path} holds zero bytes, as UTF-16 does; {REMEDY}")
            if len(line) == MAX_LINE_CHARACTERS:
                raise InputError(f"{path} has a line of over {MAX_LINE_CHARACTERS:,} characters")
            lines.append(line.lstrip("\ufeff"))
            size += len(line)
    return lines, False


@dataclass(frozen=True)
class _Top:
    """A file's lines above its rows, what they were found to mean, and the rows under them."""

    lines: list[str]
    separator: str
    names: tuple[str, ...]
    notices: tuple[str, ...]
    body: list[Record]


def _find_top(path: UPath, lines: list[str], dialect: Dialect) -> _Top | None:
    separator = dialect.separator or layout.find_separator(lines)
    reader = layout.split_lines(lines, separator)
    ends, records = [0], []
    for record in reader:
        ends.append(reader.line_num)
        records.append(record)
    if not (found := find_rows(path, records, dialect)):
        return None
    names, first, notices = found
    body = [own for own in records[first:] if len(own) == len(names)]
    return _Top(lines[: ends[first]], separator, names, notices, body)


def _same_top(lines: list[str], other: _Top) -> _Top | None:
    """Return another file's top with this one's rows, if it starts alike and has rows as wide."""
    if not other.body or lines[: len(other.lines)] != other.lines:
        return None
    body = list(filter(None, layout.split_lines(lines[len(other.lines) :], other.separator)))
    if set(map(len, body)) != {len(other.names)} or layout.is_blank(body[0]):
        return None
    has_header = other.names != numbered(len(other.names))
    is_alike = has_header or layout.starts_with_data(body, other.body[0])
    return replace(other, body=body) if is_alike else None


class TextOpener:
    """Opens a folder's files in turn. One that starts as the last did needs no long look."""

    def __init__(self, dialect: Dialect) -> None:
        self._dialect, self._decimal = dialect, dialect.decimal
        self._top: _Top | None = None

    def __call__(self, path: UPath) -> tuple[Sheet, Callable[[], Any]] | None:
        """Return the file's layout and what gives its first rows, or None if it has no rows."""
        dialect = self._dialect
        encoding = codecs.lookup(dialect.encoding or _encoding_of(path)).name
        lines, is_all = _first_lines(path, encoding, dialect.skip or 0)
        same = self._top and _same_top(lines, self._top)
        if not (top := same or _find_top(path, lines, dialect)):
            return None
        self._top, names, separator, notices = top, top.names, top.separator, top.notices
        if not (same and layout.keeps_decimal(top.body, self._decimal, is_all)):
            self._decimal = dialect.decimal or layout.find_decimal(path, top.body)
        skip = (dialect.skip or 0) + len(top.lines)
        settled = Dialect(separator, self._decimal, dialect.header, skip, dialect.missing, encoding)
        is_packed, n_bytes, n_rows = path.suffix.lower() in DECOMPRESSORS, 0, len(top.body)
        if not is_all:
            n_bytes, ratio = path.stat().st_size, USUAL_COMPRESSION_RATIO if is_packed else 1
            n_rows = n_bytes * ratio * len(lines) // sum(map(len, lines))
        if encoding == ENCODINGS[-1] and not dialect.encoding:
            notices += ("read as Windows-1252; if letters are wrong, name another with --encoding",)
        # A block holds the longest row, and enough rows to repay the calls for each column.
        block_bytes = max(2**20, 1024 * len(names), 4 * max(map(len, lines)))
        cells: Any = _by_spaces if separator == layout.SPACES else partial(_by_arrow, block_bytes)
        if is_packed or cells is _by_spaces or not CUTTABLE_ENCODINGS.match(encoding):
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
        return sheet, partial(text_table, top.body, names)


def _by_spaces(sheet: Sheet) -> Iterator[Any]:
    width = len(sheet.columns)
    with _opened(sheet.path, sheet.layout.encoding) as stream:
        lines = (own.lstrip("\ufeff") for own in islice(stream, sheet.layout.skip, None))
        records = filter(None, layout.split_lines(lines, layout.SPACES))
        while batch := list(islice(records, max(BATCH_CELLS // width, 64))):
            for odd in (own for own in batch if len(own) != width):
                raise ValueError(f"expected {width} columns, got {len(odd)}: {' '.join(odd)[:80]}")
            yield text_table(batch, sheet.columns)


def _by_arrow(size: int, sheet: Sheet) -> Iterator[Any]:
    def on_odd_row(row: Any) -> str:
        return "error" if row.text.strip(f" \t{separator}") else "skip"

    names, separator = sheet.columns, sheet.layout.separator
    skip = 0 if sheet.span and sheet.span.start else sheet.layout.skip
    reading = {"skip_rows": skip, "encoding": sheet.layout.encoding}
    parsing = {"delimiter": separator, "quote_char": sheet.has_quotes and '"'}
    options = (
        csv.ReadOptions(use_threads=False, column_names=names, block_size=size, **reading),
        csv.ParseOptions(newlines_in_values=True, invalid_row_handler=on_odd_row, **parsing),
        csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
    )
    with _opened(sheet.path) as stream:
        source = RangeStream(stream, sheet) if sheet.span else stream
        with csv.open_csv(source, *options) as reader:
            for batch in proven(reader) if sheet.goes_on else reader:
                if not sheet.has_quotes:
                    batch = pa.record_batch(list(map(_unquoted, batch.columns)), batch.schema)
                yield pa.Table.from_batches([batch])


def _unquoted(cells: Any) -> Any:
    """Return the cells without the quotes around those that are quoted from end to end."""
    if b'"' not in cells.buffers()[2].to_pybytes():
        return cells
    inner = pc.replace_substring(pc.utf8_slice_codeunits(cells, 1, -1), '""', '"')
    return pc.if_else(pc.match_substring_regex(cells, '^"([^"]|"")*"$'), inner, cells)
