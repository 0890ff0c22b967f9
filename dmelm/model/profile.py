"""What a model remembers of its training columns, in order to notice drift.

It holds counts of a sample's rows, and no row's own value: no minimum, maximum or rare label.
"""

from collections.abc import Collection
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from dmelm.kernels.arrays import Array

LABELS, DATES, TEXTS = "labels", "dates", "texts"


@dataclass(frozen=True)
class ColumnProfile:
    """A column of labels, dates or texts, in which `n_filled` sampled rows are not gaps.

    `counts` are the rows with each of the common `labels`, or else those whose date in seconds,
    or text in characters, is below each of the `edges`. Of as many new rows, `n_rare` would have
    a label that no other row has, and `n_unknown` one that the first rules had no room for.
    A column `is_closed` if every label is common, so that any other label is news.
    """

    name: str
    kind: str
    n_filled: int
    counts: tuple[int, ...]
    labels: tuple[str, ...] = ()
    edges: tuple[float, ...] = ()
    n_rare: int = 0
    n_unknown: int = 0
    is_closed: bool = False


@dataclass(frozen=True)
class Profile:
    """A sample of `n_rows`: its columns of `numbers`, and its `others`.

    Attributes
    ----------
    n_filled : (n_numbers,)
        The rows that are not gaps.
    edges, counts : (n_numbers, n_edges)
        Round numbers between the values, and the rows below each.
    """

    n_rows: int
    numbers: tuple[str, ...]
    n_filled: Array
    edges: Array
    counts: Array
    others: tuple[ColumnProfile, ...] = ()

    def of_columns(self, numbers: Collection[str], others: Collection[str]) -> "Profile":
        """Return the profile of these columns alone."""
        is_kept = np.array([name in numbers for name in self.numbers], bool)
        return replace(
            self,
            numbers=tuple(compress(self.numbers, is_kept)),
            n_filled=self.n_filled[is_kept],
            edges=self.edges[is_kept],
            counts=self.counts[is_kept],
            others=tuple(column for column in self.others if column.name in others),
        )
