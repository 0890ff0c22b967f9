"""`--split`: which rows a fit holds out, and a check that the last rows are the latest."""

from collections.abc import Sequence
from dataclasses import dataclass

import dask.array as da
import numpy as np

from dmelm.engine.passes import Pass
from dmelm.engine.rows import map_with_starts
from dmelm.engine.running import Runner
from dmelm.engine.sample import gather_together
from dmelm.errors import InputError
from dmelm.jobs.columns import Column
from dmelm.jobs.inputs import OpenInput
from dmelm.kernels.arrays import Array
from dmelm.kernels.preprocessing.conversions import as_arrow
from dmelm.kernels.preprocessing.date_layouts import (
    extreme_dates,
    find_layout,
    is_layout_of,
    joined_extremes,
)
from dmelm.kernels.preprocessing.dates import DAY, Dates
from dmelm.kernels.preprocessing.values import Spelling
from dmelm.stages.prediction.training import KEPT_SHARE

# Enough rows to measure the share that is out of order to within 1%.
CHECKED_ROWS = 20_000
# Of the held-out rows, a few may be early: late entries, or the rest of a day.
MAX_EARLY_SHARE = 0.1


@dataclass(frozen=True)
class Split:
    """A split by time or not, and any column that holds the times or the groups."""

    by_time: bool
    column: str = ""

    @classmethod
    def parse(cls, text: str) -> "Split":
        kind, colon, column = text.partition(":")
        is_whole = kind in ("time", "group") and column if colon else kind in ("random", "time")
        if not is_whole:
            raise InputError(f"--split {text} must be random, time, time:COLUMN or group:COLUMN")
        return cls(kind == "time", column)

    @property
    def parameter(self) -> str:
        """The estimators' `split`."""
        return "time" if self.by_time else "random"


def times_of(
    column: Column, spelling: Spelling, known: Sequence[Dates], date_format: str | None = None
) -> da.Array:
    """Return a column of numbers or dates as numbers. `known` rules say how dates are written."""
    if column.width:
        raise InputError(f"--split time:{column.name} needs one time a row, not vectors")
    if column.is_numeric:
        numbers: da.Array = column.lazy().astype(np.float64)
        return numbers
    rule = next((rule for rule in known if rule.name == column.name), None)
    rule = rule or Dates(column.name, _layout_of(column, spelling, date_format))
    return map_with_starts(_seconds, column.lazy(), rule, spelling, like=np.empty(0))


def _layout_of(column: Column, spelling: Spelling, date_format: str | None) -> str:
    runner = Runner()
    finding = Pass(_extremes, column.lazy(), spelling).reduce(runner, "dates", joined_extremes)
    [extremes] = runner.fetch(finding)
    if date_format is not None and is_layout_of(date_format, extremes):
        return date_format
    layout = find_layout(column.name, extremes) if extremes else None
    if layout is None:
        raise InputError(
            f"--split time:{column.name} needs numbers, or dates that are all written alike"
        )
    return layout


def _extremes(_start: int, words: Array, spelling: Spelling) -> tuple[str, ...]:
    return extreme_dates(spelling.words(as_arrow(words)))


def order_warnings(source: OpenInput, dates: Sequence[Dates]) -> list[str]:
    """Return a warning if there are dates, and by none of them the last rows are the latest."""
    times = [times_of(source.column(rule.name), source.spelling, dates) for rule in dates]
    shares, samples = {}, gather_together(Runner(), "order", times, CHECKED_ROWS, 0)
    for rule, some in zip(dates, samples, strict=True):
        some = some[~np.isnan(some)]
        # A time of day goes round, and is in no order.
        if len(some) >= 5 and not 0 <= some.min() <= some.max() < DAY:
            kept, held_out = np.split(some, [int(KEPT_SHARE * len(some))])
            shares[rule.name] = np.mean(held_out < np.quantile(kept, 0.99, method="lower"))
    if not shares or min(shares.values()) <= MAX_EARLY_SHARE:
        return []
    name = min(shares, key=lambda name: shares[name])
    return [
        f"--split time holds out the last rows, but {name!r} is out of order: {shares[name]:.0%} "
        f"of them are earlier than rows before them; use --split time:{name}"
    ]


def _seconds(start: int, words: Array, rule: Dates, spelling: Spelling) -> Array:
    return rule.seconds(as_arrow(words), spelling, start + 1)
