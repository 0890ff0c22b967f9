"""The learnt rules that turn a block of a table or an array into finite features."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import accumulate, compress
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import sparse

from dmelm.errors import InputError
from dmelm.kernels.arrays import Array, dense, tiles
from dmelm.kernels.preprocessing.dates import Dates
from dmelm.kernels.preprocessing.imputer import Imputer
from dmelm.kernels.preprocessing.labels import label_codes
from dmelm.kernels.preprocessing.names import listed, require_places
from dmelm.kernels.preprocessing.normalization import normalized, normalized_sparse
from dmelm.kernels.preprocessing.target_means import TargetMeans
from dmelm.kernels.preprocessing.text_vectors import text_as_vectors
from dmelm.kernels.preprocessing.values import Spelling, is_text, vectors
from dmelm.kernels.sparse_rows import (
    moved_columns,
)
from dmelm.kernels.tables.variables import Variable
from dmelm.model.layer_inputs import Codes, FeatureLayout, LayerInputs
from dmelm.model.profile import Profile

# The reason for leaving out a column that target means may yet find a use for.
AN_ID = "an id"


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
        codes, _ = label_codes(cells, spelling, self.labels)
        return np.asarray(codes[:, None] == np.arange(len(self.labels)))


@dataclass(frozen=True)
class Rules:
    """Rules that make features: numbers, filled and normalised; categories; dates; means.

    `places` are those of the number columns among the fit's `n_inputs`. Rules from an array have
    no named columns. With `skips`, a row that is mostly gaps comes out wholly masked. Any
    `layer_inputs` make further features, which only `Regressor` and `Classifier` read. The
    `profile` makes none: new rows are compared with it, to notice drift.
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
    layer_inputs: LayerInputs | None = None
    profile: Profile | None = None

    @property
    def columns(self) -> list[str]:
        """The names of the columns that a table must have."""
        return [rule.name for rule in self.numbers] + self.text_columns

    @property
    def text_columns(self) -> list[str]:
        rules: list[Any] = [*self.categories, *self.dates]
        if self.means:
            rules += self.means.factors
        if self.layer_inputs:
            rules += [*self.layer_inputs.codes, *self.layer_inputs.words]
        return list(dict.fromkeys(rule.name for rule in rules))

    @property
    def has_vectors(self) -> bool:
        return any(rule.width for rule in self.numbers)

    @property
    def keeps_sparse(self) -> bool:
        """Whether the features of sparse rows are sparse: zeros stay, and no row is masked."""
        has_flags = self.width > self.n_plain
        return not (self.columns or self.skips or self.spelling.missing or has_flags)

    @property
    def n_numbers(self) -> int:
        return sum(rule.width or 1 for rule in self.numbers) or len(self.places)

    @property
    def n_plain(self) -> int:
        """The number of features that any estimator can take, which come first."""
        n_labels = sum(len(rule.labels) for rule in self.categories)
        n_dated = sum(len(rule.feature_names) for rule in self.dates)
        return self.n_numbers + n_labels + n_dated + (self.means.width if self.means else 0)

    @property
    def width(self) -> int:
        return self.n_plain + (len(self._layout().names) if self.layer_inputs else 0)

    @property
    def variables(self) -> tuple[Variable, ...]:
        """The views of the columns that the layers of a table's model take."""
        return tuple(self._layout().variables)

    @property
    def feature_names(self) -> list[str]:
        names = [name for name, _ in self._number_features()]
        names += [f"{rule.name}={label}" for rule in self.categories for label in rule.labels]
        names += [name for rule in self.dates for name in rule.feature_names]
        names += self.means.feature_names if self.means else []
        return names + (self._layout().names if self.layer_inputs else [])

    @property
    def sources(self) -> list[tuple[str, ...]]:
        """The columns that each feature is made from."""
        names = [column for _, column in self._number_features()]
        names += [rule.name for rule in self.categories for _ in rule.labels]
        names += [rule.name for rule in self.dates for _ in rule.feature_names]
        sources = [(name,) for name in names] + (self.means.sources if self.means else [])
        return sources + [(name,) for name in (self._layout().columns if self.layer_inputs else ())]

    def _number_features(self) -> list[tuple[str, str]]:
        """Return the name of each number feature, and that of its column."""
        if not self.columns:
            return [(f"x{place}", str(place)) for place in self.places]
        return [
            (f"{rule.name}[{at}]" if rule.width else rule.name, rule.name)
            for rule in self.numbers
            for at in range(rule.width or 1)
        ]

    def _layout(self) -> FeatureLayout:
        inputs = self.layer_inputs or LayerInputs(np.zeros(self.n_numbers, bool))
        with_trend = (rule.name for rule in self.dates if rule.has_trend)
        trends = dict(zip(with_trend, self.trend_places, strict=True))
        return inputs.layout(self.n_plain, self._number_features(), trends, self.means)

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
        inputs = self.layer_inputs
        return replace(
            rules,
            places=self.places[is_kept],
            numbers=tuple(compress(self.numbers, is_kept)),
            imputer=self.imputer.of_columns(is_kept) if self.imputer else None,
            left_out=self.left_out + left_out,
            layer_inputs=replace(inputs, has_gaps=inputs.has_gaps[is_kept]) if inputs else None,
        )

    def renamed(self, names: Mapping[str, str]) -> "Rules":
        """Return the rules for a table that spells their columns in another way."""

        def each(rules: tuple[Any, ...]) -> tuple[Any, ...]:
            return tuple(replace(rule, name=names[rule.name]) for rule in rules)

        means = replace(self.means, factors=each(self.means.factors)) if self.means else None
        numbers, categories, dates = map(each, (self.numbers, self.categories, self.dates))
        rules = replace(self, numbers=numbers, categories=categories, dates=dates, means=means)
        if inputs := self.layer_inputs:
            renamed = map(each, (inputs.codes, inputs.calendars, inputs.words))
            return replace(rules, layer_inputs=LayerInputs(inputs.has_gaps, *renamed))
        return rules

    def with_layouts(self, layouts: Mapping[str, str]) -> "Rules":
        """Return the rules for a table that writes the dates of each column in these layouts."""
        dates = {rule.name: replace(rule, layout=layouts[rule.name]) for rule in self.dates}
        means = self.means
        if means is not None:
            factors = (replace(one, dates=dates.get(one.name)) for one in means.factors)
            means = replace(means, factors=tuple(factors))
        return replace(self, dates=tuple(dates.values()), means=means)

    def __call__(self, start: int, block: Any, means: Array | None = None) -> Array:
        """Return the features of an Arrow table or an array, whose first row is row `start`.

        Training rows bring their own target `means`, which are cross-fitted.
        """
        if sparse.issparse(block):
            features: Array = self._sparse_features(start, block)
            return features
        values = self.numbers_of(start, block)
        if np.isinf(values).any():
            row, column = np.argwhere(np.isinf(values))[0]
            raise InputError(
                f"column {self.feature_names[column]!r} holds infinity in row {start + row + 1:,} "
                "(counting from 1); correct it, or make it a gap with --missing inf"
            )
        is_skipped = mostly_gaps(values) & self.skips
        filled = self.imputer(values) if self.imputer else values
        parts = [normalized(filled, self.normalize, start)]
        names, spelling = self.text_columns, self.spelling
        cells = dict(zip(names, _columns(block, names), strict=True)) if names else {}
        seconds = {
            rule.name: rule.seconds(cells[rule.name], spelling, start + 1) for rule in self.dates
        }
        parts += [rule.read(cells[rule.name], spelling) for rule in self.categories]
        parts += [rule.features(seconds[rule.name]) for rule in self.dates]
        if self.means:
            means = self.means.read(block, spelling, start + 1) if means is None else means
            parts.append(means)
        if self.layer_inputs:
            by_column = self.means.by_column(means) if self.means and means is not None else {}
            parts += self.layer_inputs.read(values, cells, seconds, by_column, spelling)
        values = np.hstack(parts) if len(parts) > 1 else parts[0]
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
        return normalized_sparse(block, self.normalize, start)

    def known_labels(self, name: str, cells: Any) -> Array | None:
        """Return which cells hold a label, or a word, that the model has something for.

        The answer is None for a column that holds neither labels nor texts.
        """
        inputs, spelling = self.layer_inputs or LayerInputs(np.empty(0, bool)), self.spelling
        labelled: list[Categories | Codes] = [*self.categories, *inputs.codes]
        found = [
            label_codes(cells, spelling, rule.labels)[0] >= 0
            for rule in labelled
            if rule.name == name
        ]
        found += [
            rule.read(cells, spelling)[:, 0] >= 0 for rule in inputs.words if rule.name == name
        ]
        if self.means and (has_mean := self.means.has_mean(name, cells, spelling)) is not None:
            found.append(has_mean)
        return np.any(found, axis=0) if found else None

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
