"""What each parsing task notices in its cells, and the messages once all tasks are done."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from dmelm.errors import InputError
from dmelm.kernels.preprocessing.values import stray_word

TOTAL = re.compile(r"(grand )?(totals?|sum):?", re.IGNORECASE)
DOUBTS = {
    "empty": "{} has empty rows, such as row {:,}: they count as rows",
    "quote": "{}: a quoted cell in row {:,} holds lines that look like rows; is a quote left open?",
}


@dataclass
class Findings:
    """What one task found in its files, or in its range of one file. It counts rows from 1.

    Attributes
    ----------
    words : by column, the file, row and text of the first cell that is not a number
    codes : the columns with cells such as 007, which a float would not preserve
    doubts : by key of `DOUBTS`, the file and row of its first occurrence
    heights : by file, the number of rows
    sums : by file, the sums of the number columns, if they may be needed to check `totals`
    totals : by file, the numbers of a last row that is labelled "Total"
    """

    words: dict[str, tuple[str, int, str]] = field(default_factory=dict)
    codes: dict[str, bool] = field(default_factory=dict)
    doubts: dict[str, tuple[str, int]] = field(default_factory=dict)
    heights: dict[str, int] = field(default_factory=dict)
    sums: dict[str, list[float]] = field(default_factory=dict)
    totals: dict[str, list[float]] = field(default_factory=dict)


def summarize_findings(all_found: Iterable[Findings]) -> tuple[dict[str, str], set[str], list[str]]:
    """Return each column's message for a stray word, the columns that hold codes, and notices.

    The findings are in the order of the rows. A file that ends in its totals is refused.
    """
    strays, codes, notices = dict[str, str](), set[str](), dict[tuple[str, str], str]()
    rows_before, sums = Counter[str](), dict[str, Any]()
    for found in all_found:
        for name, (path, row, cell) in found.words.items():
            strays.setdefault(name, f"{path}: {stray_word(name, rows_before[path] + row, cell)}")
        for kind, (path, row) in found.doubts.items():
            notices.setdefault((path, kind), DOUBTS[kind].format(path, rows_before[path] + row))
        codes.update(found.codes)
        rows_before.update(found.heights)
        for path, column_sums in found.sums.items():
            sums[path] = np.add(sums.get(path, 0), column_sums)
        for path, totals in found.totals.items():
            # The sums include the last row, so they are twice a true total.
            last = np.array(totals)
            if (np.isclose(2 * last, sums[path], rtol=1e-3, atol=0) & (last != 0)).any():
                raise InputError(f"{path}: the last row holds the totals of the others; delete it")
    return strays, codes, list(notices.values())
