"""Making a model's profile from a sample that its fit has drawn anyway."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dmelm.kernels.arrays import Array, dense
from dmelm.kernels.drift.edges import count_below, find_edges
from dmelm.kernels.preprocessing.date_layouts import DAY
from dmelm.kernels.preprocessing.labels import labels_of
from dmelm.kernels.preprocessing.names import numbered
from dmelm.kernels.randomness import sample_positions
from dmelm.model.preprocessing import AN_ID, Rules
from dmelm.model.profile import DATES, LABELS, TEXTS, ColumnProfile, Profile
from dmelm.stages.dataset import ArrayDataset
from dmelm.stages.drift.counting import as_numbers, checked_rows, count_column, without_skipped

# A label in fewer rows might identify someone, so it is not stored.
MIN_LABEL_ROWS = 10
# Of labels beyond the commonest few, none can lose a large share of the rows.
MAX_LABELS = 20


def array_profile(sample: Any, names: Sequence[str]) -> Profile:
    """Return the profile of some rows of an array, which may be sparse or have NaN for gaps."""
    return _number_profile(without_skipped(dense(sample[_some_rows(sample)])), names)


def input_profile(X: Any, sample: Array | None, n_columns: int) -> Profile | None:
    """Return the profile of a predictor's input `X`, from the `sample` that its fit drew.

    There is none if a preprocessor has one already, or if a first layer narrowed the sample.
    """
    rules = X.rules if isinstance(X, ArrayDataset) else None
    if sample is None or sample.shape[1] != n_columns or (rules and rules.profile):
        return None
    return array_profile(sample, list(map(str, rules.places)) if rules else numbered(n_columns))


def table_profile(sample: Any, values: Array, rules: Rules) -> Profile:
    """Return the profile of an Arrow table, whose columns of numbers are `values`."""
    chosen = _some_rows(values)
    sample = sample if len(chosen) == len(sample) else sample.take(chosen)
    # Target means may yet make labels of the columns that look like ids.
    ids = [name for name, reason in rules.left_out if reason == AN_ID]
    kinds = dict.fromkeys([*rules.text_columns, *ids], LABELS)
    kinds |= {rule.name: DATES for rule in rules.dates}
    if rules.layer_inputs:
        kinds |= {rule.name: TEXTS for rule in rules.layer_inputs.words}
    others = tuple(_column_profile(sample[name], name, kind, rules) for name, kind in kinds.items())
    numbers = _number_profile(values[chosen], rules.feature_names[: values.shape[1]])
    return replace(numbers, others=others)


def with_final_profile(rules: Rules) -> Rules:
    """Return the rules with a profile of just the columns that they use in the end."""
    if rules.profile is None or not rules.columns:
        return rules
    numbers = set(rules.feature_names[: rules.n_numbers])
    return replace(rules, profile=rules.profile.of_columns(numbers, rules.text_columns))


def with_any_profile(rules: Rules) -> Rules:
    """Return the rules of a table with a profile, which is of no rows if they were stored without.

    That one shows no movement and no gaps, but every label that the rules do not know is new.
    """
    dated = {rule.name for rule in rules.dates}
    labelled = [name for name in rules.text_columns if name not in dated]
    if rules.profile or not labelled:
        return rules
    numbers = _number_profile(
        np.empty((0, rules.n_numbers)), rules.feature_names[: rules.n_numbers]
    )
    others = tuple(ColumnProfile(name, LABELS, 0, (), is_closed=True) for name in labelled)
    return replace(rules, profile=replace(numbers, others=others))


def _some_rows(sample: Any) -> Array:
    # A second sample that is larger than the new rows' adds little to the comparison.
    return sample_positions(sample.shape[0], 2 * checked_rows(sample.shape[1]), 0)


def _number_profile(values: Array, names: Sequence[str]) -> Profile:
    edges, n_filled = find_edges(values), np.count_nonzero(~np.isnan(values), axis=0)
    return Profile(len(values), tuple(names), n_filled, edges, count_below(values, edges))


def _column_profile(cells: Any, name: str, kind: str, rules: Rules) -> ColumnProfile:
    column = ColumnProfile(name, kind, 0, ())
    if kind == LABELS:
        column = _with_labels(column, labels_of(cells, rules.spelling).drop_null())
    else:
        values = as_numbers(cells, name, kind, rules)
        [edges] = find_edges(values[:, None])
        # Later dates are expected, so dates have only the lower fence.
        edges = edges if kind == TEXTS else np.floor(edges[:1] / DAY) * DAY
        column = replace(column, edges=tuple(np.unique(edges[np.isfinite(edges)]).tolist()))
    found = count_column(cells, column, rules)
    counts = tuple(found.counts.tolist())
    return replace(column, n_filled=found.n_filled, counts=counts, n_unknown=found.n_unseen)


def _with_labels(column: ColumnProfile, labels: Any) -> ColumnProfile:
    counted = pa.table(pc.value_counts(labels).flatten(), ["label", "size"])
    counted = counted.sort_by([("size", "descending"), ("label", "ascending")])
    sizes = np.asarray(counted["size"])
    n_common = int((sizes >= MIN_LABEL_ROWS).sum())
    return replace(
        column,
        labels=tuple(counted["label"][: min(n_common, MAX_LABELS)].to_pylist()),
        # By Good and Turing, new rows have an unseen label as often as these have a lone one.
        n_rare=int((sizes == 1).sum()),
        is_closed=n_common == len(sizes),
    )
