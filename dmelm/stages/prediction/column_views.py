"""A table's own columns, read back from its features, and which hold its times and subjects."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dmelm.kernels.arrays import Array
from dmelm.kernels.examples import Examples
from dmelm.kernels.prediction.leaks import LeakTest
from dmelm.kernels.prediction.subjects import subject_strength
from dmelm.kernels.prediction.targets import Labels, Values
from dmelm.kernels.preprocessing.dates import DAY
from dmelm.kernels.tables.variables import LABEL, NUMBER, UNKNOWN
from dmelm.model.preprocessing import Rules

DATE = "date"


@dataclass(frozen=True)
class ColumnView:
    """A number, a date's days from its `origin` in seconds, or one of `n_labels` labels.

    Its value is the sum of a row's `features` times `factors`. A number or a date may have a
    `gap_flag`. A label's values run from `unknown`, which stands for any that training lacked.
    """

    name: str
    kind: str
    features: Array
    factors: Array
    gap_flag: int | None = None
    origin: float = 0.0
    n_labels: int = 0
    unknown: int = 0

    def values(self, rows: Array) -> Array:
        """Return the column, with NaN for a gap in a number or a date, and for an unknown label."""
        values = rows[:, self.features] @ self.factors
        if self.kind == LABEL:
            return np.where(values == self.unknown, np.nan, values)
        if self.gap_flag is None:
            return np.asarray(values)
        return np.where(rows[:, self.gap_flag] > 0, np.nan, values)


def column_views(rules: Rules) -> list[ColumnView]:
    """Return a view of each column of single numbers, labels or dates that the features show."""
    views, one = dict[str, ColumnView](), np.ones(1)
    start = rules.n_numbers
    for rule in rules.categories:
        count = len(rule.labels)
        places, factors = start + np.arange(count), 1.0 + np.arange(count)
        views[rule.name] = ColumnView(rule.name, LABEL, places, factors, n_labels=count)
        start += count
    whole = {one.name: one for one in rules.variables if one.name == one.column}
    for name, variable in whole.items():
        place, *flag = variable.features
        if variable.kind == LABEL:
            labels = {"n_labels": len(variable.labels), "unknown": UNKNOWN}
            views[name] = ColumnView(name, LABEL, np.array([place]), one, None, 0.0, **labels)
        elif variable.kind == NUMBER:
            views[name] = ColumnView(name, NUMBER, np.array([place]), one, *flag[:1])
    with_trend = (rule for rule in rules.dates if rule.has_trend)
    for dates, place in zip(with_trend, rules.trend_places, strict=True):
        gap_flag = views[dates.name].gap_flag if dates.name in views else None
        views[dates.name] = ColumnView(
            dates.name, DATE, np.array([place]), one, gap_flag, dates.origin
        )
    return list(views.values())


def find_time(views: Sequence[ColumnView]) -> ColumnView | None:
    """Return the column of the latest dates, since a row is recorded after its other events."""
    # A time of day goes round, and so is never later.
    dates = [view for view in views if view.kind == DATE and not 0 <= view.origin < DAY]
    return max(dates, key=lambda view: view.origin, default=None)


def find_subjects(
    views: Sequence[ColumnView], sample: Examples, leaking: Sequence[str]
) -> ColumnView | None:
    """Return the column that most clearly names repeated subjects, if any does."""
    best, best_strength = None, 0.0
    for view in views:
        if view.kind == DATE:
            continue
        values = view.values(sample.rows)
        strength = subject_strength(view.name, values, view.kind == LABEL, sample.targets)
        # A column that only repeats the target is no subject, unless it is named as one.
        if strength > best_strength and (strength > 1 or view.name not in leaking):
            best, best_strength = view, strength
    return best


def find_leaks(
    views: Sequence[ColumnView], sample: Examples, targets: Values | Labels
) -> list[str]:
    """Return the names of the columns that alone give any of the outputs away."""
    if isinstance(targets, Labels):
        tests = [LeakTest(part.argmax(axis=1), True) for part in targets.split(sample.targets)]
    else:
        tests = [LeakTest(column, False) for column in sample.targets.T]
    leaking = []
    for view in views:
        values = view.values(sample.rows)
        # A target may well grow with time, so only a date's gaps are suspect.
        values = np.isnan(values) if view.kind == DATE else values
        if any(test.is_leak(values, view.kind != NUMBER) for test in tests):
            leaking.append(view.name)
    return leaking
