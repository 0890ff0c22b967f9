"""CSV files and their kin, read as text a batch at a time."""

import bz2
import codecs
import gzip
import io
import lzma
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from charset_normalizer import from_bytes
from pyarrow import csv
from upath import UPath

from dmelm.errors import InputError
from dmelm.kernels.preprocessing.names import listed
from dmelm.storage.inputs import text_layout as layout
from dmelm.storage.inputs.files import HIDDEN
from dmelm.storage.inputs.sheets import HEAD_ROWS, Sheet, find_rows, text_table
from dmelm.storage.inputs.text_layout import MAX_LINE_CHARACTERS, Dialect

HEAD_CHARACTERS = 2**19
MIN_HEAD_ROWS = 8
BATCH_CELLS = 2**17
USUAL_COMPRESSION_RATIO = 3
# What Excel saves. Other code pages cannot be told apart from the last with any certainty.
ENCODINGS = ["utf_8", "utf_16", "cp1252"]
REMEDY = "name its encoding with --encoding, such as cp1252, utf-16-le or shift_jis"


def _only_member(stream: Any) -> Any:
    archive = zipfile.ZipFile(stream)
    names = [own for own in archive.namelist() if not (own[-1] == "/" or HIDDEN.search(own))]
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
        except UnicodeError as error:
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


def open_text(path: UPath, _name: str | None, dialect: Dialect) -> tuple[Sheet, Any] | None:
    """Return the file's layout and its first rows as text, or None if it has no rows."""
    encoding = codecs.lookup(dialect.encoding or _encoding_of(path)).name
    encoding += "-sig" * (encoding == "utf-8")
    with _opened(path, encoding) as stream:
        for _ in islice(stream, dialect.skip or 0):
            pass
        lines, size = list[str](), 0
        while len(lines) < (HEAD_ROWS if size < HEAD_CHARACTERS else MIN_HEAD_ROWS):
            if not (line := stream.readline(MAX_LINE_CHARACTERS)):
                break
            if "\0" in line:
                raise InputError(f"{path} holds zero bytes, as UTF-16 does; {REMEDY}")
            if len(line) == MAX_LINE_CHARACTERS:
                raise InputError(f"{path} has a line of over {MAX_LINE_CHARACTERS:,} characters")
            lines.append(line.removeprefix("\ufeff"))
            size += len(line)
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
    decimal = dialect.decimal or layout.find_decimal(path, body)
    skip = (dialect.skip or 0) + ends[first]
    settled = replace(dialect, separator=separator, decimal=decimal, skip=skip, encoding=encoding)
    ratio = USUAL_COMPRESSION_RATIO if path.suffix.lower() in DECOMPRESSORS else 1
    n_rows = path.stat().st_size * ratio * len(lines) // size if line else len(body)
    if encoding == ENCODINGS[-1] and not dialect.encoding:
        notices += ("read as Windows-1252; if letters are wrong, name another with --encoding",)
    # A block holds the longest row, and enough rows to repay the calls for each column.
    block_bytes = max(2**20, 1024 * len(names), 4 * max(map(len, lines)))
    cells: Any = _by_spaces if separator == layout.SPACES else partial(_by_arrow, block_bytes)
    sheet = Sheet(path, names, settled, cells, n_rows, notices, has_quotes=separator != "\t")
    return sheet, text_table(body, names)


def _by_spaces(sheet: Sheet) -> Iterator[Any]:
    width = len(sheet.columns)
    with _opened(sheet.path, sheet.layout.encoding) as stream:
        lines = islice(stream, sheet.layout.skip, None)
        records = filter(None, layout.split_lines(lines, layout.SPACES))
        while batch := list(islice(records, max(BATCH_CELLS // width, 64))):
            for odd in (own for own in batch if len(own) != width):
                raise ValueError(f"expected {width} columns, got {len(odd)}: {' '.join(odd)[:80]}")
            yield text_table(batch, sheet.columns)


def _by_arrow(size: int, sheet: Sheet) -> Iterator[Any]:
    def on_odd_row(row: Any) -> str:
        return "error" if row.text.strip(f" \t{separator}") else "skip"

    names, separator = sheet.columns, sheet.layout.separator
    reading = {"skip_rows": sheet.layout.skip, "encoding": sheet.layout.encoding}
    parsing = {"delimiter": separator, "quote_char": sheet.has_quotes and '"'}
    options = (
        csv.ReadOptions(use_threads=False, column_names=names, block_size=size, **reading),
        csv.ParseOptions(newlines_in_values=True, invalid_row_handler=on_odd_row, **parsing),
        csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
    )
    with _opened(sheet.path) as stream, csv.open_csv(stream, *options) as reader:
        for batch in reader:
            columns = batch.columns if sheet.has_quotes else list(map(_unquoted, batch.columns))
            yield pa.table(columns, names=list(names))


def _unquoted(cells: Any) -> Any:
    """Return the cells without the quotes around those that are quoted from end to end."""
    if b'"' not in cells.buffers()[2].to_pybytes():
        return cells
    inner = pc.replace_substring(pc.utf8_slice_codeunits(cells, 1, -1), '""', '"')
    return pc.if_else(pc.match_substring_regex(cells, '^"([^"]|"")*"$'), inner, cells)
