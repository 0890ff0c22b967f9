"""Learning the codes, date parts and words that the layers of a table's model take."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from dmelm.kernels.preprocessing.calendar import Calendar, fit_calendar
from dmelm.kernels.preprocessing.date_layouts import parse_seconds, typed_seconds
from dmelm.kernels.preprocessing.dates import Dates
from dmelm.kernels.preprocessing.ranges import Ranges
from dmelm.kernels.preprocessing.summaries import COUNTED_LABELS, LabelCounts, Summary
from dmelm.kernels.preprocessing.values import Spelling, decoded, is_text
from dmelm.kernels.preprocessing.words import are_texts, fit_words, split_words, with_rare_words
from dmelm.model.layer_inputs import Codes, LayerInputs
from dmelm.model.preprocessing import AN_ID, Rules

# Each label is a unit of the additive layer. Up to this many, all rows' labels are counted exactly.
MAX_CODES = COUNTED_LABELS
# Fewer different texts than this are labels, each of which can be learnt by itself.
MIN_TEXTS = 50


def with_layer_inputs(
    rules: Rules,
    ranges: Ranges,
    sample: Any,
    summary: Summary,
    n_rows: int,
    categorical: Collection[int],
    is_additive: bool,
) -> Rules:
    """Return a table's rules with their `LayerInputs`. `ranges` are those of its numbers.

    An id gets codes for its values that repeat, until the targets show whether they matter.
    """
    spelling, places = rules.spelling, {name: at for at, name in enumerate(sample.column_names)}
    ids = [name for name, reason in rules.left_out if reason == AN_ID]
    codes, words, texts = [], [], set[str]()
    for name in [*(rule.name for rule in rules.categories), *ids]:
        place = places[name]
        cells = decoded(sample[place])
        counted = summary.labels.get(place) or LabelCounts.of(cells, spelling)
        is_varied = name in ids or counted.n_distinct >= MIN_TEXTS
        if is_text(cells.type) and place not in categorical and is_varied:
            distinct = spelling.words(cells).drop_null().unique()
            if are_texts(distinct):
                words.append(fit_words(name, distinct))
                if 2 * counted.n_distinct > counted.n_filled:
                    texts.add(name)
                    continue
        # A value that one row has would identify that row in a model that promises to hold none.
        must_repeat = name in ids or (is_additive and is_varied)
        labels = counted.commonest(cells, spelling, min_count=2 if must_repeat else 1)[:MAX_CODES]
        if labels:
            has_gaps = counted.n_filled < (n_rows if place in summary.labels else len(cells))
            is_partial = counted.n_distinct > MAX_CODES or (
                place not in summary.labels and len(cells) < n_rows
            )
            codes.append(Codes(name, tuple(labels), has_gaps, is_partial))
    calendars = tuple(
        _calendar(rule, sample[places[rule.name]], places[rule.name], summary, n_rows, spelling)
        for rule in rules.dates
    )
    # A vector is absent as a whole, so the flag of its first element serves for all.
    is_first = [at == 0 for rule in rules.numbers for at in range(rule.width or 1)]
    has_flag = (ranges.n_gaps > 0) & np.array(is_first, bool)
    inputs = LayerInputs(has_flag, tuple(codes), calendars, tuple(words))
    return replace(
        rules,
        categories=tuple(rule for rule in rules.categories if rule.name not in texts),
        left_out=tuple(pair for pair in rules.left_out if pair[0] not in texts),
        layer_inputs=inputs,
    )


def _calendar(
    rule: Dates, cells: Any, place: int, summary: Summary, n_rows: int, spelling: Spelling
) -> Calendar:
    """Return the calendar of a column, from its sampled `cells` and the ends of all its dates."""
    if pa.types.is_temporal(cells.type):
        seconds = np.append(typed_seconds(cells), summary.times[place])
        return fit_calendar(rule.name, seconds, bool(summary.n_nulls[place]))
    texts = (spelling.words(cells), pa.array(summary.dates.get(place, ()), pa.string()))
    seconds = np.concatenate([parse_seconds(words, rule.layout) for words in texts])
    has_gaps = place in summary.labels and summary.labels[place].n_filled < n_rows
    return fit_calendar(rule.name, seconds, has_gaps)


def count_words(rules: Rules, _start: int, table: Any) -> list[LabelCounts]:
    """Return the counts of the words in each of a block's columns of texts."""
    assert rules.layer_inputs is not None
    texts = (rules.spelling.words(table[rule.name]) for rule in rules.layer_inputs.words)
    return [LabelCounts.of_words(split_words(cells)[1]) for cells in texts]


def with_counted_words(rules: Rules, counts: Sequence[LabelCounts]) -> Rules:
    """Return the rules with the words that repeat in all rows, where every word could be counted.

    Where there were too many, the sample has filled the vocabulary with commoner ones.
    """
    assert rules.layer_inputs is not None
    words = tuple(
        with_rare_words(rule, counted.labels.filter(counted.counts > 1).to_pylist())
        if counted.share == 1
        else rule
        for rule, counted in zip(rules.layer_inputs.words, counts, strict=True)
    )
    return replace(rules, layer_inputs=replace(rules.layer_inputs, words=words))
