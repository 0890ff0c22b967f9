"""The parts of a date that come round again, such as its weekday and its week of the year."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from dmelm.kernels.arrays import Array
from dmelm.kernels.preprocessing.dates import DAY, HOUR, WEEK, distinct_times
from dmelm.kernels.tables.variables import UNKNOWN

MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
MONTH_LENGTHS = (31, 29, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31)
MONTH_STARTS = np.cumsum((0, *MONTH_LENGTHS[:-1]))
# The days of a leap year, so that a date has the same position in every year.
DAYS = tuple(
    f"{month} {day + 1}"
    for month, length in zip(MONTHS, MONTH_LENGTHS, strict=True)
    for day in range(length)
)
# A week runs from Monday to Sunday, and is named for the stretch of `DAYS` that holds its
# Thursday. The stretches start so that the weeks of Thanksgiving (22 to 28 November), of Christmas
# and of New Year keep their names every year, which ISO's week numbers do not.
WEEK_STARTS = np.array([*range(4, 334, 7), 342, 349, 356, 363])
WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")


def _days(seconds: Array) -> Array:
    return np.floor(seconds / DAY).astype(np.int64).astype("datetime64[D]")


def _month(seconds: Array) -> Array:
    return _days(seconds).astype("datetime64[M]").astype(np.int64) % 12


def _day_of_month(seconds: Array) -> Array:
    days = _days(seconds)
    return np.asarray((days - days.astype("datetime64[M]")).astype(np.int64))


def _day_of_year(seconds: Array) -> Array:
    return np.asarray(MONTH_STARTS[_month(seconds)] + _day_of_month(seconds))


def _weekday(seconds: Array) -> Array:
    # 1 January 1970 was a Thursday.
    return (_days(seconds).astype(np.int64) + 3) % 7


def _week_of_year(seconds: Array) -> Array:
    thursday = _day_of_year(seconds + (3 - _weekday(seconds)) * DAY)
    return np.asarray((np.searchsorted(WEEK_STARTS, thursday, "right") - 1) % len(WEEK_STARTS))


@dataclass(frozen=True)
class CalendarPart:
    """A function of the seconds since 1970: a position among `labels`, or a number if it has none.

    It serves dates that span `min_span` seconds, and whose closest two are `steps` apart: more
    than the first of those, and at most the second.
    """

    read: Callable[[Array], Array]
    labels: tuple[str, ...]
    min_span: float
    steps: tuple[float, float]


# A part is used once it has come round, since until then it only repeats the trend.
PARTS = {
    "time of year": CalendarPart(_day_of_year, (), 365 * DAY, (0, 2 * WEEK)),
    "month": CalendarPart(_month, MONTHS, 365 * DAY, (WEEK + HOUR, 200 * DAY)),
    "week of the year": CalendarPart(
        _week_of_year, tuple(DAYS[start] for start in WEEK_STARTS), 365 * DAY, (0, WEEK + HOUR)
    ),
    "day of the year": CalendarPart(_day_of_year, DAYS, 730 * DAY, (0, DAY)),
    "day of the month": CalendarPart(
        _day_of_month, tuple(str(day + 1) for day in range(31)), 90 * DAY, (0, DAY)
    ),
    "weekday": CalendarPart(_weekday, WEEKDAYS, 10 * DAY, (0, 4 * DAY)),
    "hour": CalendarPart(
        lambda seconds: seconds % DAY // HOUR,
        tuple(f"{hour}:00" for hour in range(24)),
        DAY,
        (0, DAY / 2),
    ),
    "time of day": CalendarPart(lambda seconds: seconds % DAY / HOUR, (), DAY, (0, HOUR / 2)),
}


@dataclass(frozen=True)
class Calendar:
    """A column of dates as a feature for each of its `parts`, and then a flag if it `has_gaps`."""

    name: str
    parts: tuple[str, ...]
    has_gaps: bool

    @property
    def feature_names(self) -> list[str]:
        flag = ["is missing"] if self.has_gaps else []
        return [f"{self.name}:{part}" for part in (*self.parts, *flag)]

    def read(self, seconds: Array) -> Array:
        """Return the features. A gap has `UNKNOWN` in every part."""
        seconds, positions = distinct_times(seconds)
        is_gap, known = np.isnan(seconds), np.nan_to_num(seconds)
        columns = [np.where(is_gap, UNKNOWN, PARTS[part].read(known)) for part in self.parts]
        if self.has_gaps:
            columns.append(is_gap)
        return np.column_stack([np.empty((len(seconds), 0)), *columns]).take(positions, axis=0)


def fit_calendar(name: str, seconds: Array, has_gaps: bool) -> Calendar:
    """Return the parts that a column supports, from times that include its first and its last."""
    seconds = np.unique(seconds[~np.isnan(seconds)])
    span, step = np.ptp(seconds), np.diff(seconds).min(initial=np.inf)
    parts = tuple(
        title
        for title, part in PARTS.items()
        if span >= part.min_span and part.steps[0] < step <= part.steps[1]
    )
    return Calendar(name, parts, has_gaps)
