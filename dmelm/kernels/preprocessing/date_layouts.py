"""Finding how a column of text writes its dates, as a pattern for `strptime`."""

import re
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dmelm.errors import InputError
from dmelm.kernels.arrays import Array
from dmelm.kernels.preprocessing.values import matches

DAY = 86_400
TICKS_A_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}
ISO = "ISO8601"
CLOCK_LAYOUTS = ("%H:%M:%S", "%H:%M", "%H.%M.%S", "%I:%M %p", "%I:%M:%S %p")
# pandas does not guess a year of two digits.
SHORT_YEAR_LAYOUTS = tuple(
    mark.join(parts) + time
    for mark in "/-. "
    for parts in (("%d", "%m", "%y"), ("%d", "%b", "%y"))
    for time in ("", " %H:%M", " %H:%M:%S")
)
# Dates in one layout have fewer shapes than this, even with the names of days and months.
MAX_SHAPES = 256
FIRST_NUMBERS = r"^\D*(?P<a>\d{0,9})\D*(?P<b>\d{0,9})\D*(?P<c>\d{0,9})\D*(?P<d>\d{0,9})"


def typed_seconds(cells: Any) -> Array:
    """Return Arrow dates or times as seconds since 1970 or since midnight, with NaN for a gap."""
    if pa.types.is_date(cells.type):
        cells = cells.cast(pa.timestamp("ms"))
    ticks = cells.cast(pa.int32() if cells.type.bit_width == 32 else pa.int64())
    floats = np.asarray(ticks.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False))
    # Whole microseconds, so that an hour's start falls in that hour whatever the file's unit.
    return np.asarray(np.round(floats / TICKS_A_SECOND[cells.type.unit], 6))


def parse_seconds(words: Any, layout: str) -> Array:
    """Return the seconds that the words spell, with NaN where they do not fit the layout.

    ISO 8601 is always read, since a library may have rewritten some rows of a file that way.
    """
    import pandas as pd

    codes, distinct = pd.factorize(words.to_numpy(zero_copy_only=False))

    def in_layout(pattern: str) -> Array:
        times = pd.to_datetime(distinct, format=pattern, errors="coerce", utc=True)
        return typed_seconds(pa.array(times))

    seconds = in_layout(layout) % DAY if layout in CLOCK_LAYOUTS else in_layout(layout)
    if layout != ISO and np.isnan(seconds).any():
        seconds = np.where(np.isnan(seconds), in_layout(ISO), seconds)
    return np.asarray(np.append(seconds, np.nan)[codes])


def reads_all(layout: str, words: Sequence[str]) -> bool:
    return not np.isnan(parse_seconds(pa.array(words, pa.string()), layout)).any()


def is_layout_of(pattern: str, words: Sequence[str]) -> bool:
    """Return whether the pattern reads all the words, and not only as ISO 8601 would."""
    text = pa.array(words, pa.string())
    seconds = parse_seconds(text, pattern)
    return not (np.isnan(seconds).any() or np.array_equal(seconds, parse_seconds(text, ISO)))


def require_use(pattern: str, columns: Mapping[str, Sequence[str]]) -> None:
    """Raise if the pattern reads none of these columns, though one of them needs a pattern."""
    if any(is_layout_of(pattern, words) for words in columns.values()):
        return
    for name, words in columns.items():
        for word in (word for word in words if not reads_all(pattern, [word])):
            raise InputError(
                f"--date-format {pattern!r} fits no column of dates: {name!r} has {word!r}; "
                "correct the pattern, or leave it out"
            )


def check_date_format(pattern: str) -> None:
    """Raise unless `pattern` is one that dates can be read with."""
    try:
        is_valid = isinstance(pattern, str) and "%" in pattern and not reads_all(pattern, ["?"])
    except (ValueError, re.error):
        is_valid = False
    if not is_valid:
        raise InputError(f"--date-format {pattern!r} must be a strftime pattern, such as %d/%m/%Y")


def extreme_dates(words: Any) -> tuple[str, ...]:
    """Return a few of the words, which fit the same layouts as all of them do.

    Words have the same shape if they differ only in which digits and letters they have. Of each
    shape, those are kept with the least and the greatest of each of their first four numbers. So
    the extremes of several blocks' extremes are those of the whole column.
    """
    distinct = words.drop_null().unique()
    # The order of dates that start with the year is never in doubt, and they are the usual kind.
    is_standard = matches(distinct, r"^\d{4}-\d\d-\d\d($|[ T]\d)")
    kept = set(pc.min_max(distinct.filter(is_standard)).as_py().values()) - {None}
    others = distinct.filter(~is_standard).sort()
    shapes = pc.replace_substring_regex(pc.replace_substring_regex(others, r"\pL", "a"), r"\d", "9")
    fields = pc.extract_regex(others, FIRST_NUMBERS).flatten()
    numbers = np.column_stack([pc.utf8_lpad(field, 1, "0").cast(pa.int64()) for field in fields])
    codes = np.asarray(pc.index_in(shapes, shapes.unique().sort()[:MAX_SHAPES]).fill_null(-1))
    for code in range(codes.max(initial=-1) + 1):
        rows = np.flatnonzero(codes == code)
        ends = np.concatenate([numbers[rows].argmin(axis=0), numbers[rows].argmax(axis=0)])
        kept.update(others.take(rows[ends]).to_pylist())
    return tuple(sorted(kept))


def joined_extremes(*parts: Sequence[str]) -> tuple[str, ...]:
    return extreme_dates(pa.array([word for part in parts for word in part], pa.string()))


def find_layout(
    column: str, words: Sequence[str], fitted: str | None = None, is_daily: bool = False
) -> str | None:
    """Return the layout that reads all of a column's `extreme_dates`, or None.

    Raise if day and month could be either way round. `fitted` is the layout that a model's column
    had, and `is_daily` says that its dates were days apart or closer.
    """
    if reads_all(ISO, words):
        return ISO
    others = [word for word in words if not reads_all(ISO, [word])]
    layout = next((layout for layout in _guesses(others) if reads_all(layout, others)), None)
    if layout is None or not re.search("%d.*%m", layout) or not reads_all(_swapped(layout), others):
        return layout
    day_first, month_first = layout, _swapped(layout)
    text = pa.array(others, pa.string())
    as_day_first, as_month_first = (parse_seconds(text, one) for one in (day_first, month_first))
    # Nobody writes the month first with dots.
    if "%d.%m" in layout or np.array_equal(as_day_first, as_month_first):
        return day_first
    for order, seconds in ((day_first, as_day_first), (month_first, as_month_first)):
        if fitted and fitted[:5] == order[:5]:
            return order
        if _are_months(seconds, is_daily):
            return order
    example = others[int((as_day_first != as_month_first).argmax())]
    raise InputError(
        f"column {column!r} holds dates such as {example!r}, and none shows whether the day or the "
        f"month comes first; add --date-format '{day_first}' or --date-format '{month_first}' "
        "(date_format in Python)"
    )


def _guesses(words: Sequence[str]) -> list[str]:
    """Return layouts that may read the words. Each comes with the day first before its twin."""
    from pandas.tseries.api import guess_datetime_format

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Parsing dates in")
        guessed = [layout for word in words if (layout := guess_datetime_format(word))]
        # pandas guesses nothing for some times, such as 12:00 AM.
        days = {guess_datetime_format(re.sub(r" \d+:.*", "", word)) for word in words}
    guessed += [f"{day} {time}" for day in sorted(filter(None, days)) for time in CLOCK_LAYOUTS]
    layouts = list[str]()
    for layout in (*guessed, *SHORT_YEAR_LAYOUTS):
        layout = layout.replace("%H", "%I") if "%p" in layout else layout
        if re.search("%[Yy].*%m", layout):
            layouts.append(layout)
        else:
            layouts += sorted([layout, _swapped(layout)]) if "%m" in layout else [layout]
    # A day alone is no date, and pandas takes some times of day for dates.
    return list(dict.fromkeys([*(one for one in layouts if "%y" in one.lower()), *CLOCK_LAYOUTS]))


def _swapped(layout: str) -> str:
    """Return the layout with day and month exchanged, if it has both."""
    if "%d" not in layout:
        return layout
    return re.sub("%[dm]", lambda found: "%m" if found[0] == "%d" else "%d", layout)


def _are_months(seconds: Array, is_daily: bool) -> bool:
    """Return whether these are monthly dates, which the other order crowds into a few days.

    Those of one year could be the first days of January, so they must start the months, and
    span more than the week that would give.
    """
    moments = seconds.astype("datetime64[s]")
    months, years = moments.astype("datetime64[M]"), moments.astype("datetime64[Y]")
    offsets = np.unique(moments - months)
    if len(offsets) > 1 or len(np.unique(months - years)) < 2:
        return False
    if len(np.unique(years)) > 1:
        return True
    return bool(not is_daily and not offsets[0] and np.ptp(months.astype(int)) >= 7)
