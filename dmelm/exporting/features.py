"""A graph's inputs, and the features that a preprocessor's rules make of them."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from dmelm.exporting import dates, labels
from dmelm.exporting import functions as f
from dmelm.exporting.graph import Graph, Tensor
from dmelm.kernels.preprocessing.imputer import Imputer
from dmelm.kernels.preprocessing.normalization import COUNT_TOTAL
from dmelm.kernels.tables.variables import UNKNOWN
from dmelm.model.preprocessing import Rules

ARRAY_NAME = "X"
NUMBERS = "Numbers, with NaN for a gap."
TEXT = "Text, which is empty for a gap."
SECONDS = "Seconds since 1970 in UTC, or since midnight for a time of day, with NaN for a gap."


@dataclass(frozen=True)
class FeatureRows:
    """Rows of features, and a column that says which of them have no answer, if any can."""

    rows: Tensor
    is_skipped: Tensor | None = None


def input_features(graph: Graph, rules: Rules) -> FeatureRows:
    """Add the inputs that the rules take: one for each column of a table, or one matrix."""
    if not rules.columns:
        return array_features(rules, graph.input(ARRAY_NAME, float, [rules.n_inputs], NUMBERS))
    numbers = [
        graph.input(rule.name, float, [rule.width], NUMBERS)
        if rule.width
        else graph.input(rule.name, float, [], NUMBERS).with_axis()
        for rule in rules.numbers
    ]
    dated = {rule.name for rule in rules.dates}
    others = {
        name: graph.input(name, float, [], SECONDS)
        if name in dated
        else graph.input(name, object, [], TEXT)
        for name in rules.text_columns
    }
    return _features(rules, f.side_by_side(numbers) if numbers else None, others)


def array_features(rules: Rules, matrix: Tensor) -> FeatureRows:
    """Return the features of a matrix that has all the columns of the fit."""
    is_whole = np.array_equal(rules.places, np.arange(rules.n_inputs))
    return _features(rules, matrix if is_whole else matrix.take(rules.places), {})


def _features(rules: Rules, numbers: Tensor | None, others: Mapping[str, Tensor]) -> FeatureRows:
    spelling, parts, is_skipped = rules.spelling, [], None
    if numbers is not None:
        for marker in spelling.missing_numbers:
            numbers = f.where(numbers.equals(marker), np.nan, numbers)
        filled = _filled(rules.imputer, numbers) if rules.imputer else numbers
        parts.append(_normalized(filled, rules.normalize))
        if rules.skips:
            is_skipped = f.is_nan(numbers).astype(float).sum() > rules.n_numbers / 2
    parts += [labels.one_hot(rule, others[rule.name], spelling) for rule in rules.categories]
    for rule in rules.dates:
        parts += dates.trend_and_cycles(rule, others[rule.name])
    means = labels.target_means(rules.means, others, spelling) if rules.means else []
    parts += means + _layer_inputs(rules, numbers, others, means)
    return FeatureRows(f.side_by_side(parts), is_skipped)


def _layer_inputs(
    rules: Rules, numbers: Tensor | None, others: Mapping[str, Tensor], means: list[Tensor]
) -> list[Tensor]:
    """Return `LayerInputs.read`. `means` has the features of each term of target means."""
    inputs, spelling, parts = rules.layer_inputs, rules.spelling, []
    if inputs is None:
        return []
    if numbers is not None and inputs.has_gaps.any():
        parts.append(f.is_nan(numbers.take(np.flatnonzero(inputs.has_gaps))).astype(float))
    terms = rules.means.label_terms if rules.means else {}
    for rule in inputs.codes:
        parts.append(codes := labels.codes(rule, others[rule.name], spelling))
        if rule.is_capped and rule.name in terms:
            parts.append(f.where(codes.equals(UNKNOWN), means[terms[rule.name]], 0))
    for calendar in inputs.calendars:
        parts += dates.calendar_parts(calendar, others[calendar.name])
    return parts + [labels.words(rule, others[rule.name], spelling) for rule in inputs.words]


def _filled(imputer: Imputer, values: Tensor) -> Tensor:
    is_gap, (n_columns, rank) = f.is_nan(values), imputer.loadings.shape
    if not rank:
        return f.where(is_gap, np.clip(imputer.mean, imputer.low, imputer.high), values)
    known = f.where(is_gap, 0, (values - imputer.mean) / imputer.scale)
    outer = np.einsum("ij,ik->ijk", imputer.loadings, imputer.loadings).reshape(n_columns, -1)
    precision = (is_gap.apply("Not").astype(float) @ outer).reshaped_rows(rank, rank)
    factors = f.solved(precision + imputer.noise * np.eye(rank), known @ imputer.loadings, rank)
    guesses = factors @ imputer.loadings.T * imputer.scale + imputer.mean
    return f.where(is_gap, f.clip(guesses, imputer.low, imputer.high), values)


def _normalized(values: Tensor, how: str | None) -> Tensor:
    if how is None:
        return values
    if how == "l2":
        return f.unit_length(values)
    totals = values.sum() / COUNT_TOTAL
    return f.log(values / f.where(totals > 0, totals, 1) + 1)
