"""Counting a block of rows in the way of a profile. The counts of blocks add up."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dmelm.kernels.arrays import Array, dense
from dmelm.kernels.drift.edges import count_below
from dmelm.kernels.preprocessing.date_layouts import parse_seconds, typed_seconds
from dmelm.kernels.preprocessing.labels import labels_of
from dmelm.kernels.preprocessing.values import decoded
from dmelm.kernels.randomness import uniform_at
from dmelm.model.preprocessing import Rules, mostly_gaps
from dmelm.model.profile import DATES, LABELS, TEXTS, ColumnProfile, Profile

# So many rows measure a share to half a percent. Wide rows are fewer, to bound the work.
MOST_ROWS, FEWEST_ROWS, MOST_VALUES = 10_000, 500, 2**20
# A notice quotes this many new labels.
N_EXAMPLES = 3


@dataclass(frozen=True)
class Counts:
    """`n_rows`, those that are not gaps, and those that each of a profile's counts takes in.

    `n_unseen` rows have a label, or only words, that the model does not know: the `examples`.
    """

    n_rows: int
    n_filled: Any
    counts: Array
    n_unseen: int = 0
    examples: tuple[str, ...] = ()

    def __add__(self, later: "Counts") -> "Counts":
        return Counts(
            self.n_rows + later.n_rows,
            self.n_filled + later.n_filled,
            self.counts + later.counts,
            self.n_unseen + later.n_unseen,
            tuple(dict.fromkeys(self.examples + later.examples))[:N_EXAMPLES],
        )


# Those of all columns of numbers together, and then those of each other column.
BlockCounts = list[Counts]


def added(*blocks: BlockCounts) -> BlockCounts:
    return [sum(later, first) for first, *later in zip(*blocks, strict=True)]


def checked_rows(n_columns: int) -> int:
    """Return how many rows of this width are compared with a profile."""
    return min(max(MOST_VALUES // max(n_columns, 1), FEWEST_ROWS), MOST_ROWS)


def count_block(start: int, block: Any, rules: Rules, n_rows: int) -> BlockCounts:
    """Return the counts of a block of a table or an array that has `n_rows` in all.

    Labels are counted in every row, and the other columns in a sample that no blocks affect.
    """
    profile = rules.profile
    assert profile is not None
    keys = uniform_at(start + np.arange(block.shape[0]), 0)
    chosen = np.flatnonzero(keys * n_rows < checked_rows(len(profile.numbers)))
    if not isinstance(block, pa.Table):
        rows = block[chosen]
        values = rules.numbers_of(0, rows if np.ma.isMaskedArray(rows) else dense(rows))
        return [count_numbers(without_skipped(values), profile)]
    # All rows are read, so that an error about a cell names its row.
    counts = [count_numbers(rules.numbers_of(start, block)[chosen], profile)]
    for column in profile.others:
        cells = block[column.name]
        counts.append(
            count_column(cells if column.kind == LABELS else cells.take(chosen), column, rules)
        )
    return counts


def without_skipped(values: Array) -> Array:
    """Return an array's rows less those that are mostly gaps, which a model leaves out."""
    is_skipped = mostly_gaps(values)
    return values[~is_skipped] if is_skipped.any() else values


def count_numbers(values: Array, profile: Profile) -> Counts:
    n_filled = len(values) - np.count_nonzero(np.isnan(values), axis=0)
    return Counts(len(values), n_filled, count_below(values, profile.edges))


def count_column(cells: Any, column: ColumnProfile, rules: Rules) -> Counts:
    """Return the counts of a column of labels, dates or texts."""
    if column.kind == LABELS:
        return _count_labels(cells, column.name, column.labels, rules)
    values = as_numbers(cells, column.name, column.kind, rules)
    is_filled = ~np.isnan(values)
    counts = np.count_nonzero(values[:, None] < np.array(column.edges), axis=0)
    is_known = rules.known_labels(column.name, cells) if column.kind == TEXTS else None
    n_unseen = 0 if is_known is None else int((is_filled & ~is_known).sum())
    return Counts(len(values), int(is_filled.sum()), counts, n_unseen)


def as_numbers(cells: Any, name: str, kind: str, rules: Rules) -> Array:
    """Return dates as seconds, or texts as their lengths, with NaN for a gap."""
    if kind == DATES and pa.types.is_temporal(cells.type):
        return typed_seconds(cells)
    words = rules.spelling.words(cells)
    if kind == DATES:
        return parse_seconds(words, next(rule.layout for rule in rules.dates if rule.name == name))
    return np.asarray(pc.utf8_length(words).cast(pa.float64()).to_numpy(zero_copy_only=False))


def _count_labels(cells: Any, name: str, common: Sequence[str], rules: Rules) -> Counts:
    distinct, sizes = pc.value_counts(decoded(cells)).flatten()
    labels, sizes = labels_of(distinct, rules.spelling, common), np.asarray(sizes)
    is_filled = np.asarray(labels.is_valid())
    # The rules take a label in another letter case for the known one.
    places = pc.index_in(pc.utf8_lower(labels), pc.utf8_lower(pa.array(common, pa.string())))
    counts = np.bincount(np.asarray(places.fill_null(-1)) + 1, sizes, len(common) + 1)[1:]
    is_unseen = is_filled & np.asarray(places.is_null())
    if is_unseen.any():
        is_known = rules.known_labels(name, distinct)
        is_unseen &= False if is_known is None else ~is_known
    examples = tuple(labels.filter(is_unseen).unique()[:N_EXAMPLES].to_pylist())
    n_filled, n_unseen = int(sizes[is_filled].sum()), int(sizes[is_unseen].sum())
    return Counts(len(cells), n_filled, counts.astype(np.int64), n_unseen, examples)
