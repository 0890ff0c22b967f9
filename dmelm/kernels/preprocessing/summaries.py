"""What all the rows of a table show about its columns, in a bounded form that blocks add up to."""

from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dmelm.kernels.arrays import Array
from dmelm.kernels.preprocessing import values as kinds
from dmelm.kernels.preprocessing.date_layouts import extreme_dates, joined_extremes, typed_seconds
from dmelm.kernels.preprocessing.labels import TRUTH_DIGITS, labels_of
from dmelm.kernels.preprocessing.numerals import DATE_LIKE, is_number
from dmelm.kernels.preprocessing.ranges import Ranges
from dmelm.kernels.preprocessing.text_vectors import holds_vectors, parse_vectors
from dmelm.kernels.preprocessing.values import Spelling

T = TypeVar("T")

# Up to this many labels are counted exactly, and so many estimate the number of more to within 1%.
COUNTED_LABELS = 2**14
# So many of a block's cells show whether a column of text holds vectors.
FIRST_CELLS = 4096
# The earliest and the latest times give the span of a column, and so many give its step as well.
END_TIMES = 256


@dataclass(frozen=True)
class LabelCounts:
    """The rows with each label, of a column with `n_filled` cells that are not gaps.

    Of more than `COUNTED_LABELS`, those with the least hashes are kept. Every block keeps these,
    so their counts are exact. They fill the `share` of all hashes, and so of all labels.
    """

    labels: Any
    counts: Array
    n_filled: int
    share: float = 1.0

    @classmethod
    def of(cls, cells: Any, spelling: Spelling) -> "LabelCounts":
        words, counts = pc.value_counts(kinds.decoded(cells)).flatten()
        labels = labels_of(words, spelling)
        counts = np.asarray(counts.filter(labels.is_valid()))
        return _counted(labels.drop_null(), counts, int(counts.sum()), 1.0)

    @classmethod
    def of_words(cls, words: Any) -> "LabelCounts":
        """Return the counts of Arrow text that has no gaps and one spelling already."""
        return _counted(words, np.ones(len(words)), len(words), 1.0)

    @property
    def n_distinct(self) -> float:
        return len(self.labels) / self.share

    def commonest(self, sample: Any, spelling: Spelling, min_count: int = 1) -> list[str]:
        """Return the labels, commonest first: those of a `sample`, if not all were counted."""
        counts = Counter(labels_of(sample, spelling).drop_null().to_pylist())
        if self.share == 1 or not counts:
            counts |= dict(zip(self.labels.to_pylist(), self.counts.tolist(), strict=True))
        ranked = sorted(counts, key=lambda label: (-counts[label], label))
        labels = [label for label in ranked if counts[label] >= min_count]
        truths = {digit: truth for truth, digit in TRUTH_DIGITS.items()}
        if {*labels} <= {*truths, *truths.values()} and not {*labels} <= {*truths}:
            return list(dict.fromkeys(truths.get(label, label) for label in labels))
        return labels

    def __add__(self, other: "LabelCounts") -> "LabelCounts":
        labels = pa.concat_arrays([self.labels, other.labels])
        counts = np.concatenate([self.counts, other.counts])
        return _counted(
            labels, counts, self.n_filled + other.n_filled, min(self.share, other.share)
        )


def _counted(labels: Any, counts: Array, n_filled: int, share: float) -> LabelCounts:
    """Return the counts of labels that may repeat, added up and cut to the limit."""
    from pandas.util import hash_array

    codes = labels.dictionary_encode()
    labels = codes.dictionary
    counts = np.bincount(np.asarray(codes.indices), counts, len(labels)).astype(np.int64)
    if len(labels) > COUNTED_LABELS:
        hashes = hash_array(labels.to_numpy(zero_copy_only=False), categorize=False)
        kept = np.argpartition(hashes, COUNTED_LABELS - 1)[:COUNTED_LABELS]
        labels, counts, share = labels.take(kept), counts[kept], float(hashes[kept].max()) / 2**64
    order = np.asarray(pc.sort_indices(labels))
    return LabelCounts(labels.take(order), counts[order], n_filled, share)


@dataclass(frozen=True)
class Summary:
    """The columns of a table's rows. Arrays have an entry for each, and dicts are by place.

    `numbers` are the cells that are single numbers. A column `is_rising` if each row's number is
    above the last one's. `times` holds the ends of typed dates, and `dates` the `extreme_dates`
    of text. `n_nulls` counts the cells that Arrow holds as null.
    """

    numbers: Ranges
    is_whole: Array
    is_rising: Array
    labels: dict[int, LabelCounts]
    vectors: dict[int, Ranges]
    times: dict[int, Array]
    dates: dict[int, tuple[str, ...]]
    n_nulls: Array

    def __add__(self, later: "Summary") -> "Summary":
        return Summary(
            self.numbers + later.numbers,
            self.is_whole & later.is_whole,
            self.is_rising & later.is_rising & (self.numbers.high < later.numbers.low),
            _merged(self.labels, later.labels, LabelCounts.__add__),
            _merged(self.vectors, later.vectors, _added_vectors),
            _merged(self.times, later.times, lambda *parts: _ends(np.concatenate(parts))),
            _merged(self.dates, later.dates, joined_extremes),
            self.n_nulls + later.n_nulls,
        )


def summarize(
    table: Any,
    places: Collection[int],
    categorical: Collection[int],
    spelling: Spelling,
    parses_text: bool,
    has_date_format: bool,
) -> Summary:
    """Return the summary of these columns. With `parses_text`, text may be numbers or vectors."""
    columns, values = table.columns, np.full((table.num_columns, len(table)), np.nan)
    plain = [place for place in places if place not in categorical]
    for some, floats in spelling.numeric_columns([columns[place] for place in plain]):
        values[[plain[at] for at in some]] = floats
    labels, vectors, times, dates = {}, {}, {}, {}
    for place in places:
        cells, is_plain = columns[place], place not in categorical
        if is_plain and kinds.is_numeric(cells.type):
            continue
        is_text = is_plain and kinds.is_text(cells.type)
        if is_text and parses_text and holds_vectors(spelling.words(cells[:FIRST_CELLS])):
            cells = parse_vectors(Spelling(spelling.missing).words(cells))[0]
        if kinds.is_vector(cells.type) and (width := kinds.vector_width(cells)):
            # The pass that makes the features names the row of a vector of another length.
            matrix = kinds.vectors(kinds.only_of_width(cells, width), width, "", 0)
            vectors[place] = Ranges.of(spelling.masked(matrix))
        elif is_plain and pa.types.is_temporal(cells.type):
            times[place] = _ends(typed_seconds(cells))
        elif kinds.has_words(cells.type):
            labels[place] = LabelCounts.of(cells, spelling)
            words = labels[place].labels
            if is_text and parses_text and is_number(words).any():
                distinct = cells.unique()
                values[place] = spelling.parse(distinct)[0][pc.index_in(cells, distinct)]
            if is_text and (has_date_format or kinds.matches(words, DATE_LIKE).any()):
                dates[place] = extreme_dates(spelling.words(cells.unique()))
    is_whole = (np.isnan(values) | (np.isfinite(values) & (values == np.floor(values)))).all(axis=1)
    is_rising = (values[:, 1:] > values[:, :-1]).all(axis=1) & ~np.isnan(values[:, :1]).any(axis=1)
    numbers = Ranges.of(values.T)
    n_nulls = np.array([cells.null_count for cells in columns])
    return Summary(numbers, is_whole, np.asarray(is_rising), labels, vectors, times, dates, n_nulls)


def _ends(seconds: Array) -> Array:
    distinct = np.unique(seconds[~np.isnan(seconds)])
    return np.union1d(distinct[:END_TIMES], distinct[-END_TIMES:])


def _added_vectors(first: Ranges, second: Ranges) -> Ranges:
    return first + second if len(first.mean) == len(second.mean) else first


def _merged(first: dict[int, T], second: dict[int, T], add: Callable[[T, T], T]) -> dict[int, T]:
    return first | second | {at: add(first[at], second[at]) for at in first.keys() & second.keys()}
