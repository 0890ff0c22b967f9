"""Dates, given as seconds since 1970, as a trend, cycles and the parts of the calendar."""

from collections.abc import Callable

import numpy as np

from dmelm.exporting import functions as f
from dmelm.exporting.graph import Tensor
from dmelm.kernels.arrays import Array
from dmelm.kernels.preprocessing import calendar
from dmelm.kernels.preprocessing.dates import DAY, HOUR, Dates
from dmelm.kernels.tables.variables import UNKNOWN

# The calendar repeats after 400 years, and one such era began this many days before 1970, in March.
ERA_DAYS, DAYS_BEFORE_1970 = 146_097, 719_468
LEAP_YEAR = np.arange(len(calendar.DAYS))
MONTHS = np.repeat(np.arange(12), calendar.MONTH_LENGTHS)
WEEKS = (np.searchsorted(calendar.WEEK_STARTS, LEAP_YEAR, "right") - 1) % len(calendar.WEEK_STARTS)


def trend_and_cycles(rule: Dates, seconds: Tensor) -> list[Tensor]:
    """Return `Dates.features`, a column at a time."""
    seconds = seconds.with_axis()
    features = [(seconds - rule.origin) / DAY] if rule.has_trend else []
    for cycle in rule.cycles:
        angle = f.modulo(seconds, cycle) / cycle * (2 * np.pi)
        features += [angle.apply("Sin"), angle.apply("Cos")]
    return [f.where(f.is_nan(seconds), 0, feature) for feature in features]


def calendar_parts(rule: calendar.Calendar, seconds: Tensor) -> list[Tensor]:
    """Return `Calendar.read`, a column at a time."""
    is_gap = f.is_nan(seconds.with_axis())
    known = f.where(is_gap, 0, seconds.with_axis())
    parts = [f.where(is_gap, UNKNOWN, PARTS[part](known)) for part in rule.parts]
    return [*parts, is_gap.astype(float)] if rule.has_gaps else parts


def _day_of_year(seconds: Tensor) -> Tensor:
    """Return the date's position among the days of a leap year."""
    day = f.modulo(f.floor(seconds / DAY) + DAYS_BEFORE_1970, ERA_DAYS)
    leap_days = f.floor(day / 1460) - f.floor(day / 36_524) + f.floor(day / (ERA_DAYS - 1))
    year = f.floor((day - leap_days) / 365)
    since_march = day - (365 * year + f.floor(year / 4) - f.floor(year / 100))
    return f.modulo(since_march + int(calendar.MONTH_STARTS[2]), len(LEAP_YEAR))


def _by_day(table: Array, seconds: Tensor) -> Tensor:
    return f.rows_of(table.astype(float), _day_of_year(seconds).astype(np.int64))


def _weekday(seconds: Tensor) -> Tensor:
    return f.modulo(f.floor(seconds / DAY) + 3, 7)


PARTS: dict[str, Callable[[Tensor], Tensor]] = {
    "time of year": _day_of_year,
    "month": lambda seconds: _by_day(MONTHS, seconds),
    "week of the year": lambda seconds: _by_day(WEEKS, seconds - (_weekday(seconds) - 3) * DAY),
    "day of the year": _day_of_year,
    "day of the month": lambda seconds: _by_day(LEAP_YEAR - calendar.MONTH_STARTS[MONTHS], seconds),
    "weekday": _weekday,
    "hour": lambda seconds: f.floor(f.modulo(seconds, DAY) / HOUR),
    "time of day": lambda seconds: f.modulo(seconds, DAY) / HOUR,
}
