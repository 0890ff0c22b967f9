"""A date has one meaning in any layout, and a real doubt is an error."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

from dmelm.engine.frames import frame_blocks
from dmelm.engine.running import Runner
from dmelm.errors import InputError
from dmelm.stages.preprocessing.inference import Options
from dmelm.stages.preprocessing.rules import learn, prepared, with_date_layouts
from dmelm.storage.work import WorkStore

DAYS = pd.date_range("2024-01-01", periods=60)
LAYOUTS = ["%Y-%m-%d", "%d.%m.%Y", "%d %b %Y", "%m/%d/%Y", "%d/%m/%Y", "%B %d, %Y", "%d-%b-%y"]
LAYOUTS += ["%d.%m.%y", "%m/%d/%y %H:%M", "%Y/%m/%d", "%m/%d/%Y %I:%M %p", None]


def blocks_of(dates, n_blocks=1):
    table = pd.DataFrame({"when": dates})
    return frame_blocks(dd.from_pandas(table, n_blocks) if n_blocks > 1 else table, [0], 1)


def fitted(dates, date_format=None):
    options = Options(encoding="auto", date_format=date_format)
    return learn(Runner(in_process=True), blocks_of(dates), 1, options, WorkStore())


def days_read(rules, dates, date_format=None, n_blocks=1):
    """The dates that the rules take these for, from the trend."""
    blocks = blocks_of(dates, n_blocks)
    rules = with_date_layouts(Runner(in_process=True), rules, blocks, date_format)
    days = prepared(rules, blocks).compute(scheduler="sync")[:, 0]
    return list(pd.to_datetime(np.round(rules.dates[0].origin + 86_400 * days), unit="s"))


def written(layout, dates=DAYS):
    return dates if layout is None else dates.strftime(layout)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_model_reads_any_layout_whichever_it_was_fitted_on(layout):
    assert days_read(fitted(written("%Y-%m-%d")), written(layout)) == list(DAYS)
    rules = fitted(written(layout))
    for other in (None, "%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y"):
        assert days_read(rules, written(other)) == list(DAYS)


@pytest.mark.parametrize("word", ["30.01.2024", "30 Jan 2024", "1/30/2024", "20240130", 20240130])
def test_a_single_new_date_is_read(word):
    assert days_read(fitted(DAYS), [word]) == [pd.Timestamp("2024-01-30")]


def test_the_layout_is_settled_for_all_blocks_at_once():
    days = DAYS[:13]
    assert days_read(fitted(DAYS), written("%d/%m/%Y", days), n_blocks=4) == list(days)
    assert days_read(fitted(written("%m/%d/%Y")), written("%d/%m/%Y", days), n_blocks=4) == [*days]


@pytest.mark.parametrize("layout", ["%d/%m/%Y", "%m/%d/%Y", "%d-%m-%y"])
@pytest.mark.parametrize(("count", "step"), [(36, "MS"), (12, "MS"), (8, "QS")])
def test_monthly_dates_are_months(layout, count, step):
    months = pd.date_range("2021-01-01", periods=count, freq=step)
    assert days_read(fitted(written(layout, months)), written(layout, months)) == list(months)
    assert days_read(fitted(months), written(layout, months)) == list(months)


@pytest.mark.parametrize("layout", ["%d/%m/%Y", "%m/%d/%Y"])
@pytest.mark.parametrize("days", [DAYS[:5], DAYS[33:42], DAYS[[2, 35, 40]]])
def test_a_real_doubt_is_an_error_that_a_pattern_settles(layout, days):
    for attempt in (fitted, lambda words: days_read(fitted(DAYS), words)):
        with pytest.raises(InputError, match=r"'when'.*--date-format '%d/%m/%Y' or"):
            attempt(written(layout, days))
    assert days_read(fitted(DAYS), written(layout, days), layout) == list(days)
    rules = fitted(written(layout, days), layout)
    assert days_read(rules, written(layout, days)) == list(days)
    assert days_read(rules, written("%d %b %Y"), layout) == list(DAYS)


def test_the_first_days_of_january_are_not_months_for_a_daily_model():
    with pytest.raises(InputError, match="--date-format"):
        days_read(fitted(DAYS), written("%m/%d/%Y", DAYS[:12]))


def test_a_pattern_overrules_the_fitted_layout_and_makes_odd_text_dates():
    days = DAYS[33:42]
    assert days_read(fitted(written("%m/%d/%Y")), written("%d/%m/%Y", days), "%d/%m/%Y") == [*days]
    assert fitted(written("day %j of %Y"), "day %j of %Y").dates[0].cycles == (604_800,)


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        ("dd/mm/yyyy", "strftime pattern"),
        ("%Q", "strftime pattern"),
        ("%d/%m/%Y", "fits no column"),
    ],
)
def test_a_wrong_pattern_is_refused(pattern, message):
    with pytest.raises(InputError, match=message):
        fitted(written("%m/%d/%Y"), pattern)
    with pytest.raises(InputError, match=message):
        days_read(fitted(DAYS), written("%m/%d/%Y"), pattern)


@pytest.mark.parametrize(
    ("words", "row"),
    [(["30.01.2024", "soon"], 2), (["10:30", "11:00"], 1), (["1/30/2024", "30/1/2024"], 1)],
)
def test_what_is_no_date_is_named_by_its_row(words, row):
    with pytest.raises(InputError, match=f"row {row} "):
        days_read(fitted(DAYS), words)
