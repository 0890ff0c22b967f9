"""Learning what each column is, and which columns are not features.

A summary of all rows decides. A sample shows only what the summary has no room for: how columns
vary together, and the commonest of thousands of labels.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from dmelm.errors import InputError
from dmelm.kernels.arrays import Array
from dmelm.kernels.preprocessing import date_layouts
from dmelm.kernels.preprocessing import values as kinds
from dmelm.kernels.preprocessing.dates import ISO, Dates, fit_dates
from dmelm.kernels.preprocessing.ids import ID_NAME, MIN_ID_VALUES, is_shuffled_counter
from dmelm.kernels.preprocessing.imputer import fit_imputer
from dmelm.kernels.preprocessing.names import listed, numbered, require_places
from dmelm.kernels.preprocessing.numerals import DATE_LIKE, holds_numbers
from dmelm.kernels.preprocessing.ranges import Ranges, side_by_side
from dmelm.kernels.preprocessing.summaries import LabelCounts, Summary, summarize
from dmelm.kernels.preprocessing.text_vectors import holds_vectors, parse_vectors
from dmelm.kernels.preprocessing.values import Spelling
from dmelm.model.layer_inputs import LayerInputs
from dmelm.model.preprocessing import AN_ID, Categories, Numbers, Rules, mostly_gaps
from dmelm.stages.drift.profiling import array_profile, table_profile
from dmelm.stages.preprocessing.layer_inputs import with_layer_inputs

# Each label is a feature, so this bounds what one column adds to a row's width.
MAX_CATEGORIES = 100
ONE_HOT, LAYERS, ADDITIVE = "onehot", "layers", "additive"
# The encodings of `Regressor` and `Classifier`, which have `LayerInputs`.
LAYERED = (LAYERS, ADDITIVE)
A_DATE, EMPTY = "a date or time", "empty"
# A column's rule, or else the reason why it is not a feature.
Verdict = Numbers | Categories | Dates | str


@dataclass(frozen=True)
class Options:
    """What the user said of the columns. No `columns` means all that look like features.

    With `is_typed`, a reader has found the numbers already, so text stays text. `encoding` is as in
    `Preprocessor`. `date_format` is a strftime pattern, for the columns of text that it reads.
    Without `skips_rows`, a row of an array is kept though it is mostly gaps.
    """

    columns: tuple[str, ...] = ()
    drop: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    spelling: Spelling = Spelling()  # noqa: RUF009  It is frozen.
    normalize: str | None = None
    is_typed: bool = False
    encoding: str = ONE_HOT
    date_format: str | None = None
    skips_rows: bool = True

    def __post_init__(self) -> None:
        if self.date_format is not None:
            date_layouts.check_date_format(self.date_format)

    @property
    def encodes(self) -> bool:
        """Whether dates are features, and ids may yet become some by their targets."""
        return self.encoding != ONE_HOT

    @property
    def for_layers(self) -> bool:
        return self.encoding in LAYERED

    def chosen(self, names: Sequence[str]) -> list[int]:
        """Return the places of the columns that may be features."""
        dropped = set(require_places(self.drop, names, "--drop"))
        wanted = require_places(self.columns, names, "--columns") or range(len(names))
        places = [place for place in dict.fromkeys(wanted) if place not in dropped]
        if not places:
            raise InputError("no column is left as a feature")
        return places

    def labelled(self, names: Sequence[str]) -> set[int]:
        """Return the places of the columns that the user declared to be labels."""
        return set(require_places(self.categorical, names, "--categorical"))


def summary_of(block: Any, options: Options) -> Summary | Ranges:
    """Return what `learn_rules` needs of some rows of a table or an array. Results add up."""
    if isinstance(block, pa.Table):
        return _table_summary(block, options)
    values = _array_rules(block.shape[1], options).numbers_of(0, block)
    ranges = Ranges.of(values[~(mostly_gaps(values) & options.skips_rows)])
    return replace(ranges, n_gaps=np.isnan(values).sum(axis=0))


def learn_rules(
    sample: Any, n_rows: int, options: Options, summary: Summary | Ranges | None = None
) -> Rules:
    """Return the rules for `n_rows` of a table or an array, from a sample and their summary.

    With no summary, the sample stands for all rows.
    """
    summary = summary or summary_of(sample, options)
    if isinstance(summary, Summary):
        rules, ranges = table_rules(sample, n_rows, options, summary)
        # A row without its vector is left out, unless the model can go by its other columns.
        has_others = len(rules.columns) > 1 if options.for_layers else rules.text_columns
        rules = replace(rules, skips=rules.has_vectors and not has_others)
        values = _sampled_numbers(sample, rules)
        rules = replace(rules, profile=table_profile(sample, values, rules))
    else:
        rules, ranges = _array_rules(sample.shape[1], options), summary
        has_gaps = bool(options.spelling.missing or ranges.n_gaps.any())
        rules = replace(rules, skips=has_gaps and options.skips_rows)
        if options.for_layers:
            rules = replace(rules, layer_inputs=LayerInputs(ranges.n_gaps > 0))
        values = rules.numbers_of(0, sample)
        if options.encodes:
            # An embedding's array gets no profile: each new batch of cells would raise notices.
            rules = replace(rules, profile=array_profile(values, list(map(str, rules.places))))
    if rules.skips and not ranges.count.any() and ranges.n_gaps.any():
        raise InputError("every row is mostly gaps; is the marker of gaps right?")
    values = values[~mostly_gaps(values)] if rules.skips else values
    return replace(rules, imputer=fit_imputer(values, ranges), normalize=options.normalize)


def require_features(rules: Rules) -> Rules:
    if not rules.width:
        reasons = listed([f"{name!r} is {reason}" for name, reason in rules.left_out])
        raise InputError(f"no column is left as a feature: {reasons}; name some with --columns")
    return rules


def table_rules(
    sample: Any, n_rows: int, options: Options, summary: Summary | None = None
) -> tuple[Rules, Ranges]:
    """Return the columns' rules with no imputer, and the ranges of their numbers."""
    summary = summary or _table_summary(sample, options)
    names, labelled = sample.column_names, options.labelled(sample.column_names)
    columns, found = sample.columns, dict[int, Verdict]()
    for place in options.chosen(names):
        column = _Column(names[place], place, columns[place], summary, n_rows, options)
        found[place] = column.verdict(place in labelled)
    vectors = {place for place, rule in found.items() if isinstance(rule, Numbers) and rule.width}
    # Other columns would be lost among a vector's elements, except in layers that weigh each one.
    if vectors and not (options.columns or options.for_layers):
        for place in found.keys() - vectors - labelled:
            if not isinstance(found[place], str):
                found[place] = "beside a column of vectors"
    numbers = {place: rule for place, rule in found.items() if isinstance(rule, Numbers)}
    rules = Rules(
        len(names),
        np.array(list(numbers), int),
        tuple(numbers.values()),
        tuple(rule for rule in found.values() if isinstance(rule, Categories)),
        tuple((names[place], why) for place, why in found.items() if isinstance(why, str)),
        options.spelling,
        dates=tuple(rule for rule in found.values() if isinstance(rule, Dates)),
    )
    ranges = side_by_side(
        [summary.vectors[at] if at in vectors else summary.numbers[at : at + 1] for at in numbers]
    )
    if options.for_layers:
        is_additive = options.encoding == ADDITIVE
        rules = with_layer_inputs(rules, ranges, sample, summary, n_rows, labelled, is_additive)
    if options.date_format and options.encodes:
        as_dates = [at for at in summary.dates if isinstance(found[at], Dates)]
        date_layouts.require_use(
            options.date_format, {names[at]: summary.dates[at] for at in as_dates}
        )
    if not (options.encodes and AN_ID in found.values()):
        require_features(rules)
    return rules, ranges


def _table_summary(table: Any, options: Options) -> Summary:
    names = table.column_names
    places, labelled = options.chosen(names), options.labelled(names)
    kinds_of_text = {
        "parses_text": not options.is_typed,
        "has_date_format": bool(options.date_format),
    }
    return summarize(table, places, labelled, options.spelling, **kinds_of_text)


def _array_rules(n_columns: int, options: Options) -> Rules:
    if options.categorical:
        raise InputError("--categorical needs a table, and the input is an array")
    places = np.array(options.chosen(numbered(n_columns)))
    return Rules(n_columns, places, (), (), (), options.spelling)


def _sampled_numbers(sample: Any, rules: Rules) -> Array:
    """Return the sample's numbers, with NaN for a bad cell. A later pass knows that cell's row."""
    columns, parsed = sample.columns, []
    for place, rule in zip(rules.places, rules.numbers, strict=True):
        cells = columns[place]
        if kinds.is_text(cells.type) and rule.width:
            cells = parse_vectors(Spelling(rules.spelling.missing).words(cells))[0]
        elif kinds.is_text(cells.type):
            cells = pa.array(rules.spelling.parse(cells)[0])
        parsed.append(kinds.only_of_width(cells, rule.width) if rule.width else cells)
    if not parsed:
        return np.empty((len(sample), 0))
    return rules.numbers_of(0, pa.table(parsed, [rule.name for rule in rules.numbers]))


@dataclass(frozen=True)
class _Column:
    """A column's sampled `cells`, and its `place` in the summary of all `n_rows`."""

    name: str
    place: int
    cells: Any
    summary: Summary
    n_rows: int
    options: Options

    def verdict(self, is_labelled: bool) -> Verdict:
        kind, spelling = self.cells.type, self.options.spelling
        if kinds.is_numeric(kind) and not is_labelled:
            return self._numbers() if self._gap_share() < 1 else EMPTY
        if kinds.is_vector(kind) or self._is_text_of_vectors():
            ranges = self.summary.vectors.get(self.place)
            return Numbers(self.name, len(ranges.mean)) if ranges else EMPTY
        if not kinds.has_words(kind):
            return "neither numbers nor text"
        if pa.types.is_temporal(kind) and not is_labelled:
            ends = self.summary.times[self.place]
            return self._dates(ISO, np.append(date_layouts.typed_seconds(self.cells), ends))
        sampled = LabelCounts.of(self.cells, spelling)
        counted = self.summary.labels.get(self.place, sampled)
        is_text = kinds.is_text(kind) and not is_labelled
        if is_text and (verdict := self._numbers_or_dates(sampled, counted)):
            return verdict
        is_named = is_labelled or bool(self.options.columns)
        if not is_named and counted.n_distinct > max(counted.n_filled / 2, MIN_ID_VALUES):
            return AN_ID
        return self._categories(counted)

    def _numbers_or_dates(self, sampled: LabelCounts, counted: LabelCounts) -> Verdict | None:
        """Return the verdict on a column of text, or None if it holds labels."""
        words = self.options.spelling.words(self.cells).drop_null().combine_chunks()
        # Beyond its limit the summary has a fair sample of the labels, but not of the rows.
        if counted.share == 1 or not len(words):
            unsampled = counted.labels.filter(~kinds.is_among(counted.labels, sampled.labels))
            words = pa.concat_arrays([words, unsampled])
        if self._has_given_layout():
            return self._text_dates(words)
        if not (self.options.is_typed or self._holds_codes(words)) and holds_numbers(words):
            return self._numbers()
        if 2 * kinds.matches(words, DATE_LIKE).sum() > len(words):
            return self._text_dates(words)
        return None

    def _holds_codes(self, words: Any) -> bool:
        """Return whether the text is digits alone, and no decimal mark was given.

        Any reader would have made numbers of those, so they were declared as text, like postcodes.
        """
        is_digits = all(
            kinds.matches(text, r"^\d+$").all() for text in (self.cells.drop_null(), words)
        )
        return is_digits and self.options.spelling.decimal is None

    def _gap_share(self) -> float:
        ranges = self.summary.numbers
        n_gaps, count = ranges.n_gaps[self.place], ranges.count[self.place]
        # Infinities are in neither count, and must reach the pass that refuses them.
        is_infinite = not count and not self.summary.is_whole[self.place]
        return 0.0 if is_infinite else float(n_gaps / max(n_gaps + count, 1))

    def _numbers(self) -> Verdict:
        may_be_id = self.summary.is_whole[self.place] and not self.options.columns
        if may_be_id and (ID_NAME.search(self.name) or self._counts_rows()):
            return AN_ID
        return Numbers(self.name, None, self._gap_share())

    def _counts_rows(self) -> bool:
        numbers, place = self.summary.numbers, self.place
        low, high = numbers.low[place], numbers.high[place]
        if numbers.count[place] < MIN_ID_VALUES:
            return False
        if self.summary.is_rising[place] and low >= 0 and high <= self.n_rows:
            return True
        sample = self.options.spelling.parse(self.cells)[0]
        if (np.diff(sample) > 0).all() and not self.summary.is_rising[place]:
            # The rows are in its order, and all of them show a repeat that the sample missed.
            return False
        return is_shuffled_counter(self.name, sample, low, high, self.n_rows)

    def _is_text_of_vectors(self) -> bool:
        if not kinds.is_text(self.cells.type) or self.place not in self.summary.vectors:
            return False
        words = self.options.spelling.words(self.cells)
        return bool(words.null_count == len(words) or holds_vectors(words))

    def _has_given_layout(self) -> bool:
        pattern, extremes = self.options.date_format, self.summary.dates.get(self.place, ())
        return pattern is not None and date_layouts.is_layout_of(pattern, extremes)

    def _text_dates(self, words: Any) -> Verdict:
        if not self.options.encodes:
            return A_DATE
        layout = self.options.date_format
        extremes = self.summary.dates.get(self.place, ())
        extremes = date_layouts.joined_extremes(extremes, date_layouts.extreme_dates(words))
        if not self._has_given_layout():
            layout = date_layouts.find_layout(self.name, extremes)
        if layout is None:
            return "dates that no one layout reads"
        words = pa.concat_arrays([words, pa.array(extremes, pa.string())])
        return self._dates(layout, date_layouts.parse_seconds(words, layout))

    def _dates(self, layout: str, seconds: Array) -> Verdict:
        if not self.options.encodes:
            return A_DATE
        return EMPTY if np.isnan(seconds).all() else fit_dates(self.name, layout, seconds)

    def _categories(self, counted: LabelCounts) -> Verdict:
        commonest = counted.commonest(self.cells, self.options.spelling)[:MAX_CATEGORIES]
        return Categories(self.name, tuple(sorted(commonest))) if commonest else EMPTY
