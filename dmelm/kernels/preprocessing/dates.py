"""Dates and times as seconds, and as a trend and cycles."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from dmelm.errors import InputError
from dmelm.kernels.arrays import Array
from dmelm.kernels.preprocessing.date_layouts import (
    CLOCK_LAYOUTS,
    DAY,
    ISO,
    find_layout,
    parse_seconds,
    reads_all,
    typed_seconds,
)
from dmelm.kernels.preprocessing.values import Spelling

__all__ = ["DAY", "HOUR", "ISO", "WEEK", "Dates", "distinct_times", "fit_dates"]

HOUR, WEEK, YEAR = 3600, 604_800, 31_556_952
CYCLES = {DAY: "day", WEEK: "week", YEAR: "year"}


@dataclass(frozen=True)
class Dates:
    """A column of dates or times: the days since `origin`, then a sine and a cosine a cycle.

    `origin` and `cycles` are in seconds. `layout` is how text spells them. A gap is all zeros.
    """

    name: str
    layout: str
    origin: float = 0.0
    cycles: tuple[int, ...] = ()
    has_trend: bool = True

    @property
    def parts(self) -> list[str]:
        trend = ["trend"] if self.has_trend else []
        return trend + [f"cycle of the {CYCLES[cycle]}" for cycle in self.cycles]

    @property
    def feature_names(self) -> list[str]:
        trend = ["trend"] if self.has_trend else []
        waves = [f"{wave} {CYCLES[cycle]}" for cycle in self.cycles for wave in ("sin", "cos")]
        return [f"{self.name}:{part}" for part in trend + waves]

    def layout_for(self, extremes: Sequence[str]) -> str:
        """Return the layout of a new column with these `extreme_dates`.

        If no layout reads them, the fitted one is returned, and `seconds` names a row that fails.
        """
        if reads_all(self.layout, extremes):
            return self.layout
        is_daily = DAY in self.cycles or WEEK in self.cycles
        layout = find_layout(self.name, extremes, self.layout, is_daily)
        is_time_of_day = 0 <= self.origin < DAY
        return layout if layout and (layout in CLOCK_LAYOUTS) == is_time_of_day else self.layout

    def seconds(self, cells: Any, spelling: Spelling, first_row: int) -> Array:
        """Return the seconds since 1970 in UTC, or since midnight, with NaN for a gap."""
        if pa.types.is_temporal(cells.type):
            return typed_seconds(cells)
        words = spelling.words(cells)
        seconds = parse_seconds(words, self.layout)
        if (is_bad := np.isnan(seconds) & np.asarray(words.is_valid())).any():
            place = int(is_bad.argmax())
            raise InputError(
                f"column {self.name!r} holds dates as {self.layout}, but row "
                f"{first_row + place:,} (counting from 1, below any header) has "
                f"{words[place].as_py()!r}; correct it, name a gap with --missing, or give the "
                "layout with --date-format"
            )
        return seconds

    def features(self, seconds: Array) -> Array:
        seconds, positions = distinct_times(seconds)
        angles = [2 * np.pi * (seconds % cycle / cycle) for cycle in self.cycles]
        waves = [wave(angle) for angle in angles for wave in (np.sin, np.cos)]
        features = np.nan_to_num(np.column_stack([(seconds - self.origin) / DAY, *waves]))
        return (features if self.has_trend else features[:, 1:]).take(positions, axis=0)


def distinct_times(seconds: Array) -> tuple[Array, Array]:
    """Return the distinct times, NaN among them, and each row's position among those.

    Rows often share a date, whose features are then worked out once.
    """
    from pandas import factorize

    positions, distinct = factorize(seconds, use_na_sentinel=False)
    return distinct, positions


def fit_dates(name: str, layout: str, seconds: Array) -> Dates:
    """Return the rule for a column, from some of its times that include the first and the last."""
    seconds = np.unique(seconds[~np.isnan(seconds)])
    span, step = np.ptp(seconds), np.diff(seconds).min(initial=np.inf)
    # A cycle that does not come round again only repeats the trend, and long steps would miss it.
    cycles = [cycle for cycle in CYCLES if span > 1.5 * cycle and step < 0.6 * cycle]
    is_time_of_day = seconds[0] >= 0 and seconds[-1] < DAY and span > 0
    origin = float(np.median(seconds))
    return Dates(name, layout, origin, (DAY,) if is_time_of_day else tuple(cycles))
