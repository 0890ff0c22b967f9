"""Cutting a large text file at the ends of rows, so that many tasks can parse it.

Nothing near a line's end shows for certain whether it is inside quotes, so a cut is a guess. To
check it, a sentinel row is appended to the range: it is parsed as a row only if no quote is open.
The first range starts outside quotes, so if every check passes, all of them do.
"""

import io
import math
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from typing import Any

from dmelm.storage.inputs.sheets import Sheet

# About a second of parsing.
RANGE_BYTES = 2**25
# A parsed copy has a cost for each column, so ranges grow with each so many columns.
RANGE_COLUMNS = 2000
# A cut is sought within this many bytes, at a line that is followed by so many well-formed rows.
SEARCHED_BYTES = 2**20
TRIED_ROWS = 8
SENTINEL = "end-of-range"
# In these a line's end is one byte, and what follows it decodes alone.
CUTTABLE_ENCODINGS = re.compile(r"utf-8|ascii|cp125\d|iso8859")


def ranges_of(sheet: Sheet) -> list[Sheet]:
    """Return the sheet as ranges of equal length, which depend on the file alone."""
    count = math.ceil(sheet.cuttable_bytes / (RANGE_BYTES * _scale(sheet)))
    if count < 2:
        return [sheet]
    edges = (sheet.cuttable_bytes * place // count for place in range(count + 1))
    return [replace(sheet, span=range(*ends)) for ends in pairwise(edges)]


def _scale(sheet: Sheet) -> int:
    return 1 + len(sheet.columns) // RANGE_COLUMNS


class RangeStream(io.RawIOBase):
    """The bytes of a sheet's range between its cuts, and then the sentinel row."""

    def __init__(self, stream: Any, sheet: Sheet) -> None:
        assert sheet.span
        start, stop = (_cut(stream, sheet, at) for at in (sheet.span.start, sheet.span.stop))
        stream.seek(start)
        sentinel = (sheet.layout.separator or "") * (len(sheet.columns) - 1) + SENTINEL + "\n"
        self._stream, self._n_left = stream, stop - start
        self._sentinel = io.BytesIO(sentinel.encode() if sheet.has_later_range else b"")

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        content: bytes = self._stream.read(min(size, self._n_left))
        self._n_left -= len(content)
        return content + self._sentinel.read(size - len(content))


def _cut(stream: Any, sheet: Sheet, near: int) -> int:
    """Return where the first likely row after `near` starts. That row is not empty."""
    if near in (0, sheet.cuttable_bytes):
        return near
    stream.seek(near)
    # Every range is at least half of the full length, so two cuts never meet.
    window = stream.read(min(SEARCHED_BYTES, RANGE_BYTES // 2) * _scale(sheet))
    separator = re.escape(sheet.layout.separator or "")
    cell = rf'(?:"(?:[^"]++|"")*+"|[^"{separator}\r\n]*+)'
    row = rf"{cell}(?:{separator}{cell}){{{len(sheet.columns) - 1}}}+[\r\n]++"
    line = rf"[\r\n]++(?=[^\r\n]*?(?!{separator})\w)"
    # Where stray quotes leave no run of well-formed rows, any line is as good a guess.
    for pattern in (rf"{line}(?=(?:{row}){{{TRIED_ROWS}}})", line):
        if found := re.search(pattern.encode(), window):
            return near + found.end()
    raise ValueError(f"no row starts near byte {near:,}")


def without_sentinel(batches: Iterator[Any]) -> Iterator[Any]:
    """Yield the rows of a `RangeStream` without the sentinel, or raise if that is missing."""
    last, n_rows = None, 0
    for batch in filter(len, batches):
        if last is not None:
            yield last
        last, n_rows = batch, n_rows + len(batch)
    if last is None or n_rows < 2 or last.columns[-1][-1].as_py() != SENTINEL:
        raise ValueError("a range ends inside quotes, or above the first row")
    yield last[:-1]
