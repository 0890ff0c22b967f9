"""Dates and times as seconds, and as a trend and cycles."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from dmelm.errors import InputError
from dmelm.kernels.arrays import Array
from dmelm.kernels.preprocessing.values import Spelling

HOUR, DAY, WEEK, YEAR = 3600, 86_400, 604_800, 31_556_952
CYCLES = {DAY: "day", WEEK: "week", YEAR: "year"}
ISO = "ISO8601"
CLOCK_LAYOUTS = ("%H:%M:%S", "%H:%M", "%H.%M.%S", "%I:%M %p", "%I:%M:%S %p")
TICKS_A_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}
# Layouts are guessed from this many cells, since one such as 05/05/2020 may fit several.
GUESSED_CELLS = 8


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
        return ["trend"] * self.has_trend + [f"cycle of the {CYCLES[one]}" for one in self.cycles]

    @property
    def feature_names(self) -> list[str]:
        waves = [f"{wave} {CYCLES[cycle]}" for cycle in self.cycles for wave in ("sin", "cos")]
        return [f"{self.name}:{part}" for part in ["trend"] * self.has_trend + waves]

    def seconds(self, cells: Any, spelling: Spelling, first_row: int) -> Array:
        """Return the seconds since 1970 in UTC, or since midnight, with NaN for a gap."""
        if pa.types.is_temporal(cells.type):
            return _typed_seconds(cells)
        words = spelling.words(cells)
        seconds = _parsed(words, self.layout)
        if (is_bad := np.isnan(seconds) & np.asarray(words.is_valid())).any():
            # A spreadsheet or a library may have written the same column in the standard way.
            seconds = np.where(is_bad, _parsed(words, ISO), seconds)
            is_bad &= np.isnan(seconds)
        if is_bad.any():
            place = int(is_bad.argmax())
            raise InputError(
                f"column {self.name!r} holds dates as {self.layout}, but row "
                f"{first_row + place:,} (counting from 1, below any header) has "
                f"{words[place].as_py()!r}; mend it, or name a gap with --missing"
            )
        return seconds

    def read(self, cells: Any, spelling: Spelling, first_row: int) -> Array:
        seconds = self.seconds(cells, spelling, first_row)
        angles = [2 * np.pi * (seconds % cycle / cycle) for cycle in self.cycles]
        waves = [wave(angle) for angle in angles for wave in (np.sin, np.cos)]
        features = np.nan_to_num(np.column_stack([(seconds - self.origin) / DAY, *waves]))
        return features if self.has_trend else features[:, 1:]


def fit_dates(name: str, cells: Any, spelling: Spelling) -> Dates | None:
    """Return the rule for a sample of a column, or None if no one layout reads all of it."""
    layout = ISO if pa.types.is_temporal(cells.type) else _layout_of(spelling.words(cells))
    if layout is None:
        return None
    seconds = Dates(name, layout).seconds(cells, spelling, 1)
    seconds = np.unique(seconds[~np.isnan(seconds)])
    if not len(seconds):
        return None
    span, step = np.ptp(seconds), np.diff(seconds).min(initial=np.inf)
    # A cycle must come round again, or it is only the trend; and steps must resolve it.
    cycles = [cycle for cycle in CYCLES if span > 1.5 * cycle and step < 0.6 * cycle]
    is_clock = seconds[0] >= 0 and seconds[-1] < DAY and span > 0
    return Dates(name, layout, float(np.median(seconds)), (DAY,) if is_clock else tuple(cycles))


def _typed_seconds(cells: Any) -> Array:
    if pa.types.is_date(cells.type):
        cells = cells.cast(pa.timestamp("ms"))
    ticks = cells.cast(pa.int32() if cells.type.bit_width == 32 else pa.int64())
    floats = np.asarray(ticks.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False))
    # Whole microseconds, so that an hour's start falls in that hour whatever the file's unit.
    return np.asarray(np.round(floats / TICKS_A_SECOND[cells.type.unit], 6))


def _parsed(words: Any, layout: str) -> Array:
    """Return the seconds that the words spell, with NaN where they do not fit the layout."""
    import pandas as pd

    codes, distinct = pd.factorize(words.to_numpy(zero_copy_only=False))
    times = pd.to_datetime(distinct, format=layout, errors="coerce", utc=True)
    seconds = np.append(_typed_seconds(pa.array(times)), np.nan)[codes]
    return np.asarray(seconds % DAY if layout in CLOCK_LAYOUTS else seconds)


def _layout_of(words: Any) -> str | None:
    """Return the first layout that reads every word. Only with dots does the day come first."""
    from pandas.tseries.api import guess_datetime_format

    distinct = words.drop_null().unique()
    some = distinct[:: len(distinct) // GUESSED_CELLS + 1].to_pylist()
    orders = (True, False) if some and "." in some[0][:3] else (False, True)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Parsing dates in")
        guesses = [guess_datetime_format(word, order) for order in orders for word in some]
    short_years = [f"%{a}{mark}%{b}{mark}%y" for a, b in ("md", "dm") for mark in "/-."]
    layouts = dict.fromkeys([ISO, *CLOCK_LAYOUTS, *filter(None, guesses), *short_years])
    return next((one for one in layouts if not np.isnan(_parsed(distinct, one)).any()), None)
