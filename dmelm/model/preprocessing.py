"""The learnt rules that turn a block of a table or an array into finite features."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import accumulate, compress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from dmelm.errors import InputError
from dmelm.kernels.arrays import Array, dense, tiles
from dmelm.kernels.preprocessing.dates import Dates
from dmelm.kernels.preprocessing.imputer import Imputer
from dmelm.kernels.preprocessing.labels import labels_of, meanings
from dmelm.kernels.preprocessing.names import listed, numbered, require_places
from dmelm.kernels.preprocessing.target_means import TargetMeans
from dmelm.kernels.preprocessing.text_vectors import text_as_vectors
from dmelm.kernels.preprocessing.values import Spelling, composed, is_text, vectors
from dmelm.kernels.sparse_rows import (
    moved_columns,
    row_of_entry,
    row_sums,
    scaled_rows,
    with_values,
)

NORMALIZATIONS = ("l2", "log1p")
# What `log1p` scales each row's counts to, as is usual for single cells.
COUNT_TOTAL = 10_000


@dataclass(frozen=True)
class Numbers:
    """A column of numbers, or of vectors if it has a `width`. `gaps` is a share of the rows."""

    name: str
    width: int | None = None
    gaps: float = 0.0

    def read(self, cells: Any, spelling: Spelling, first_row: int) -> Array:
        if self.width is None:
            return spelling.numbers(cells, self.name, first_row)[:, None]
        if is_text(cells.type):
            cells = text_as_vectors(Spelling(spelling.missing).words(cells), self.name, first_row)
        return spelling.masked(vectors(cells, self.width, self.name, first_row))


@dataclass(frozen=True)
class Categories:
    """A column of zeros and ones for each label. A gap or any other label is all zeros."""

    name: str
    labels: tuple[str, ...]

    def read(self, cells: Any, spelling: Spelling) -> Array:
        known = meanings(self.labels)
        labels, stored = labels_of(cells, spelling, known), pa.array(known, pa.string())
        codes = pc.coalesce(
            # An older model may keep two spellings of one label apart.
            pc.index_in(spelling.words(cells), composed(pa.array(self.labels, pa.string()))),
            pc.index_in(labels, stored),
            pc.index_in(pc.utf8_lower(labels), pc.utf8_lower(stored)),
        )
        return np.asarray(np.asarray(codes.fill_null(-1))[:, None] == np.arange(len(known)))


@dataclass(frozen=True)
class Rules:
    """Rules that make features: numbers, filled and normalised; categories; dates; means.

    `places` are those of the number columns among the fit's `n_inputs`. Rules from an array have
    no named columns. With `skips`, a row that is mostly gaps comes out wholly masked.
    """

    n_inputs: int
    places: Array
    numbers: tuple[Numbers, ...]
    categories: tuple[Categories, ...]
    left_out: tuple[tuple[str, str], ...]
    spelling: Spelling
    imputer: Imputer | None = None
    normalize: str | None = None
    skips: bool = False
    dates: tuple[Dates, ...] = ()
    means: TargetMeans | None = None

    @property
    def columns(self) -> list[str]:
        """The names of the columns that a table must have."""
        return [rule.name for rule in self.numbers] + self.text_columns

    @property
    def text_columns(self) -> list[str]:
        rules: Any = (*self.categories, *self.dates, *(self.means.factors if self.means else ()))
        return list(dict.fromkeys(rule.name for rule in rules))

    @property
    def has_vectors(self) -> bool:
        return any(rule.width for rule in self.numbers)

    @property
    def keeps_sparse(self) -> bool:
        """Whether the features of sparse rows are sparse: zeros stay, and no row is masked."""
        return not (self.columns or self.skips or self.spelling.missing)

    @property
    def n_numbers(self) -> int:
        return sum(rule.width or 1 for rule in self.numbers) or len(self.places)

    @property
    def width(self) -> int:
        n_labels = sum(len(rule.labels) for rule in self.categories)
        n_dated = sum(len(rule.feature_names) for rule in self.dates)
        return self.n_numbers + n_labels + n_dated + (self.means.width if self.means else 0)

    @property
    def feature_names(self) -> list[str]:
        names = [] if self.columns else [f"x{place}" for place in self.places]
        for rule in self.numbers:
            names += [f"{rule.name}[{at}]" for at in numbered(rule.width or 0)] or [rule.name]
        names += [f"{rule.name}={label}" for rule in self.categories for label in rule.labels]
        names += [name for rule in self.dates for name in rule.feature_names]
        return names + (self.means.feature_names if self.means else [])

    @property
    def sources(self) -> list[tuple[str, ...]]:
        """The columns that each feature is made from."""
        names = [] if self.columns else list(map(str, self.places))
        names += [rule.name for rule in self.numbers for _ in range(rule.width or 1)]
        names += [rule.name for rule in self.categories for _ in rule.labels]
        names += [rule.name for rule in self.dates for _ in rule.feature_names]
        return [(name,) for name in names] + (self.means.sources if self.means else [])

    @property
    def trend_places(self) -> list[int]:
        """The places of the dates' trends among the features."""
        first = self.n_numbers + sum(len(rule.labels) for rule in self.categories)
        starts = accumulate((len(rule.feature_names) for rule in self.dates), initial=first)
        return [start for rule, start in zip(self.dates, starts, strict=False) if rule.has_trend]

    def without(self, is_dropped: Array, reason: str) -> "Rules":
        """Return the rules without these features, which are single numbers or dates' trends."""
        pairs = zip(self.dates, is_dropped[self.trend_places].tolist(), strict=True)
        rules = replace(
            self, dates=tuple(replace(rule, has_trend=not dropped) for rule, dropped in pairs)
        )
        if (is_kept := ~is_dropped[: self.n_numbers]).all():
            return rules
        left_out = tuple((rule.name, reason) for rule in compress(self.numbers, ~is_kept))
        return replace(
            rules,
            places=self.places[is_kept],
            numbers=tuple(compress(self.numbers, is_kept)),
            imputer=self.imputer.of_columns(is_kept) if self.imputer else None,
            left_out=self.left_out + left_out,
        )

    def renamed(self, names: Mapping[str, str]) -> "Rules":
        """Return the rules for a table that spells their columns in another way."""

        def each(rules: tuple[Any, ...]) -> tuple[Any, ...]:
            return tuple(replace(rule, name=names[rule.name]) for rule in rules)

        means = replace(self.means, factors=each(self.means.factors)) if self.means else None
        numbers, categories, dates = map(each, (self.numbers, self.categories, self.dates))
        return replace(self, numbers=numbers, categories=categories, dates=dates, means=means)

    def with_layouts(self, layouts: Mapping[str, str]) -> "Rules":
        """Return the rules for a table that writes the dates of each column in these layouts."""
        dates = {rule.name: replace(rule, layout=layouts[rule.name]) for rule in self.dates}
        means = self.means
        if means is not None:
            factors = (replace(one, dates=dates.get(one.name)) for one in means.factors)
            means = replace(means, factors=tuple(factors))
        return replace(self, dates=tuple(dates.values()), means=means)

    def __call__(self, start: int, block: Any) -> Array:
        """Return the features of an Arrow table or an array, whose first row is row `start`."""
        if sparse.issparse(block):
            return self._sparse_features(start, block)
        values = self.numbers_of(start, block)
        if np.isinf(values).any():
            row, column = np.argwhere(np.isinf(values))[0]
            raise InputError(
                f"column {self.feature_names[column]!r} holds infinity in row {start + row + 1:,} "
                "(counting from 1); correct it, or make it a gap with --missing inf"
            )
        is_skipped = mostly_gaps(values) & self.skips
        values = self.imputer(values) if self.imputer else values
        values = _normalized(values, self.normalize, start)
        if self.categories:
            cells = _columns(block, [rule.name for rule in self.categories])
            pairs = zip(self.categories, cells, strict=True)
            values = np.hstack([values, *(rule.read(text, self.spelling) for rule, text in pairs)])
        if self.dates:
            cells = _columns(block, [rule.name for rule in self.dates])
            dated = zip(self.dates, cells, strict=True)
            parts = (rule.read(text, self.spelling, start + 1) for rule, text in dated)
            values = np.hstack([values, *parts])
        if self.means:
            values = np.hstack([values, self.means.read(block, self.spelling, start + 1)])
        if not is_skipped.any():
            return values
        # A scikit-learn transformer drops the mask, and then needs the filled values beneath it.
        return np.ma.MaskedArray(values, np.repeat(is_skipped[:, None], values.shape[1], axis=1))

    def _sparse_features(self, start: int, block: Any) -> Any:
        self.check_array(block.shape[1])
        if block.dtype.kind == "f" and not np.isfinite(block.data).all():
            # Filling a gap, or naming a bad value, takes dense rows.
            parts = (self(start + rows.start, dense(block[rows])) for rows in tiles(*block.shape))
            return sparse.vstack([sparse.csr_array(part) for part in parts], "csr")
        if block.shape[1] != self.n_numbers:
            block = moved_columns(block, self.places, np.arange(self.n_numbers), self.n_numbers)
        return _normalized_sparse(block, self.normalize, start)

    def numbers_of(self, start: int, block: Any) -> Array:
        """Return the number columns as float64, with NaN for a gap."""
        if isinstance(block, pa.Table):
            cells = _columns(block, [rule.name for rule in self.numbers])
            known = dict[int, Array]()
            for places, values in self.spelling.numeric_columns(cells):
                known |= zip(places, values[:, :, None], strict=True)
            columns = [
                known[at]
                if at in known and not rule.width
                else rule.read(cells[at], self.spelling, start + 1)
                for at, rule in enumerate(self.numbers)
            ]
            return np.ascontiguousarray(np.hstack([np.empty((len(block), 0)), *columns]))
        self.check_array(block.shape[1])
        block = block if block.shape[1] == self.n_numbers else block[:, self.places]
        floats = np.ma.filled(block.astype(np.result_type(block.dtype, np.float32)), np.nan)
        return np.ascontiguousarray(self.spelling.masked(floats), np.float64)

    def check_array(self, n_columns: int) -> None:
        """Raise unless an array holds the number columns alone, or all of the fit's columns."""
        if self.text_columns:
            names = listed(self.text_columns)
            raise InputError(f"the model needs a table with the text columns {names}, not an array")
        has_all = n_columns == self.n_inputs and len(self.places) == self.n_numbers
        if n_columns != self.n_numbers and not has_all:
            raise InputError(
                f"the input has {n_columns:,} columns, but the model was fitted on "
                f"{self.n_numbers:,}"
            )


def mostly_gaps(values: Array) -> Array:
    """Return which rows have NaN in more than half their columns."""
    return np.asarray(2 * np.isnan(values).sum(axis=1) > values.shape[1])


def _columns(table: Any, names: list[str]) -> list[Any]:
    places = require_places(names, table.column_names, "the model's column")
    return list(table.select(places).columns)


def _negative_count(row: int) -> InputError:
    return InputError(f"log1p needs counts, but row {row + 1:,} (counting from 1) has a negative")


def _normalized_sparse(rows: sparse.csr_array, how: str | None, start: int) -> sparse.csr_array:
    values = rows.data.astype(np.float64, copy=False)
    rows = with_values(rows, values)
    if how is None:
        return rows
    if how == "l2":
        return scaled_rows(rows, np.sqrt(row_sums(rows, values**2)))
    if values.min(initial=0) < 0:
        raise _negative_count(start + row_of_entry(rows, int(np.argmax(values < 0))))
    scaled = scaled_rows(rows, row_sums(rows, values) / COUNT_TOTAL)
    np.log1p(scaled.data, out=scaled.data)
    return scaled


def _normalized(values: Array, how: str | None, start: int) -> Array:
    if how is None:
        return values
    if how == "log1p" and (values < 0).any():
        raise _negative_count(start + np.argwhere(values < 0)[0, 0])
    sizes = np.linalg.norm(values, axis=1) if how == "l2" else values.sum(axis=1) / COUNT_TOTAL
    scaled = values / np.where(sizes > 0, sizes, 1)[:, None]
    return np.asarray(scaled if how == "l2" else np.log1p(scaled, out=scaled))
