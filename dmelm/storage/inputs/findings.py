"""What parsing notes in a table's cells, and the messages that come of it once all are parsed."""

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
    """What one task found in its files, or in its range of one, whose rows it counts from 1.

    `words` has the file, row and cell of each column's first stray word, and `doubts` the file and
    row of the first of each kind. The rest are by file. `totals` is a last row that is so labelled,
    and `sums` are the columns' sums, where this task or another may need them to check it.
    """

    words: dict[str, tuple[str, int, str]] = field(default_factory=dict)
    codes: dict[str, bool] = field(default_factory=dict)
    doubts: dict[str, tuple[str, int]] = field(default_factory=dict)
    heights: dict[str, int] = field(default_factory=dict)
    sums: dict[str, list[float]] = field(default_factory=dict)
    totals: dict[str, list[float]] = field(default_factory=dict)


def told(all_found: Iterable[Findings]) -> tuple[dict[str, str], set[str], list[str]]:
    """Return each column's message for a stray word, the columns that hold codes, and notices.

    The findings are in the order of the rows. A file that ends in its totals is refused.
    """
    strays, codes, notices = dict[str, str](), set[str](), dict[tuple[str, str], str]()
    above, sums = Counter[str](), dict[str, Any]()
    for found in all_found:
        for name, (path, row, cell) in found.words.items():
            strays.setdefault(name, f"{path}: {stray_word(name, above[path] + row, cell)}")
        for kind, (path, row) in found.doubts.items():
            notices.setdefault((path, kind), DOUBTS[kind].format(path, above[path] + row))
        codes.update(found.codes)
        above.update(found.heights)
        sums |= {path: np.add(sums.get(path, 0), own) for path, own in found.sums.items()}
        for path, own in found.totals.items():
            last = np.array(own)
            if (np.isclose(2 * last, sums[path], rtol=1e-3, atol=0) & (last != 0)).any():
                raise InputError(f"{path}: the last row holds the totals of the others; delete it")
    return strays, codes, list(notices.values())
