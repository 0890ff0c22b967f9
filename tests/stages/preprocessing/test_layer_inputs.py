"""The flags, codes, date parts and words that a table's layers are given."""

import uuid
from itertools import pairwise

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

from dmelm import Preprocessor
from dmelm.estimators.base import fitted_record
from dmelm.kernels.tables.variables import LABEL, NUMBER, UNKNOWN, WORDS
from dmelm.stages.preprocessing import layer_inputs, rules
from dmelm.storage.records import digest

pytestmark = pytest.mark.filterwarnings("ignore::dmelm.notices.Notice")


def prepared(table, y=None, encoding="layers"):
    """The preprocessor, the training rows, and the variables by name."""
    model = Preprocessor(encoding=encoding)
    rows = np.asarray(model.fit_transform(table, y))
    return model, rows, {variable.name: variable for variable in fitted_record(model).variables}


def labels(variable, rows):
    return [None if code == UNKNOWN else variable.labels[code] for code in variable.codes(rows)]


def words(variable, rows):
    return [
        {variable.labels[at] for at in np.flatnonzero(row)}
        for row in variable.words(rows).toarray()
    ]


def test_numbers_and_labels_come_back_as_they_were_with_their_gaps():
    table = pd.DataFrame({"size": [1.5, None, 3.0, 4.0], "kind": ["a", "b", None, "b"]})
    model, rows, variables = prepared(table)
    np.testing.assert_array_equal(variables["size"].numbers(rows), table["size"])
    assert labels(variables["kind"], rows) == ["a", "b", "(missing)", "b"]
    assert labels(variables["kind"], model.transform(table.assign(kind="new"))) == [None] * 4
    plain = Preprocessor(encoding="auto").fit_transform(table)
    np.testing.assert_array_equal(rows[:, : fitted_record(model).n_plain], plain)
    assert len(model.get_feature_names_out()) == rows.shape[1]


def test_an_array_keeps_its_rows_that_are_mostly_gaps():
    values = np.array([[1, np.nan, np.nan], [2, 5, 1], [3, 6, 2], [np.nan, 7, 4]])
    _, rows, variables = prepared(values)
    found = np.column_stack([variable.numbers(rows) for variable in variables.values()])
    np.testing.assert_array_equal(found, values)


@pytest.mark.parametrize("encoding", ["layers", "additive"])
def test_labels_beyond_the_cap_keep_their_target_means(rng, monkeypatch, encoding):
    monkeypatch.setattr(layer_inputs, "MAX_CODES", 100)
    shop, effects = rng.integers(300, size=6000), rng.standard_normal(300)
    table = pd.DataFrame({"shop": [f"s{code}" for code in shop]})
    _, rows, variables = prepared(table, effects[shop] + rng.normal(0, 0.3, 6000), encoding)
    is_rare = variables["shop"].codes(rows) == UNKNOWN
    counts = np.bincount(shop)[shop]
    assert counts[is_rare].max() <= counts[~is_rare].min()
    means = variables["shop:mean of a rare label"].numbers(rows)
    assert not means[~is_rare].any()
    assert np.corrcoef(means[is_rare], effects[shop][is_rare])[0, 1] > 0.95


def test_an_id_is_a_label_only_if_it_repeats_and_matters(rng):
    patient, clerk = rng.integers(40, size=(2, 1000))
    table = pd.DataFrame({"patient_id": patient, "clerk_id": clerk, "x": rng.random(1000)})
    model, _, variables = prepared(table, rng.standard_normal(40)[patient] + rng.random(1000))
    assert {name: one.kind for name, one in variables.items()} == {"x": NUMBER, "patient_id": LABEL}
    assert model.left_out_ == {"clerk_id": "an id"}


def test_a_row_of_no_weight_has_no_say_in_a_target_mean(rng):
    shop, effects = rng.integers(100, size=4000), rng.standard_normal(100)
    table = pd.DataFrame({"shop": [f"s{code}" for code in shop]})
    weights = rng.choice([0, 1e-6, 1], 4000)
    y = np.where(weights == 1, effects[shop], np.where(weights > 0, -effects[shop], np.inf))
    means = Preprocessor(encoding="auto").fit(table, y, weights=weights).transform(table)[:, 0]
    assert np.corrcoef(means, effects[shop])[0, 1] > 0.99


def test_date_parts_are_those_of_pandas(rng):
    moments = pd.Timestamp("1968-06-01") + pd.to_timedelta(rng.integers(10**7, size=3000), "min")
    _, rows, variables = prepared(pd.DataFrame({"at": moments}))
    assert labels(variables["at:weekday"], rows) == list(moments.day_name())
    assert labels(variables["at:hour"], rows) == [f"{hour}:00" for hour in moments.hour]
    dates = [f"{moment:%b} {moment.day}" for moment in moments]
    assert labels(variables["at:day of the year"], rows) == dates
    hours = variables["at:time of day"].numbers(rows)
    np.testing.assert_allclose(hours, moments.hour + moments.minute / 60)


def test_the_weeks_of_thanksgiving_and_christmas_keep_their_units_every_year():
    days = pd.date_range("2000-01-01", "2030-12-31")
    _, rows, variables = prepared(pd.DataFrame({"day": days}))
    weeks = pd.Series(variables["day:week of the year"].codes(rows), days)
    thanksgivings = pd.date_range("2000", "2031", freq="WOM-4THU")
    thanksgivings = thanksgivings[thanksgivings.month == 11]
    around = {
        weeks[day + pd.Timedelta(days=shift)] for day in thanksgivings for shift in (-3, 1, 3)
    }
    assert len(around) == 1
    assert (weeks == around.pop()).sum() == 7 * 31
    assert weeks[(days.month == 12) & (days.day == 25)].nunique() == 1


@pytest.mark.parametrize(
    ("step", "count", "parts"),
    [
        ("MS", 40, {"month"}),
        ("7D", 90, {"time of year", "week of the year"}),
        ("D", 40, {"weekday"}),
        ("h", 72, {"hour"}),
        ("YS", 30, set()),
    ],
)
def test_a_date_has_the_parts_that_its_span_and_step_support(step, count, parts):
    text = pd.Series(pd.date_range("2001-01-01", periods=count, freq=step).astype(str))
    _, rows, variables = prepared(pd.DataFrame({"at": text.mask(text.index == 5)}))
    assert set(variables) == {"at", *(f"at:{part}" for part in parts)}
    assert np.flatnonzero(np.isnan(variables["at"].numbers(rows))).tolist() == [5]


@pytest.mark.parametrize(
    ("vocabulary", "separator"),
    [
        ("Red green BLUE small large old new fast slow soft", " "),
        ("красный синий белый новый старый большой малый быстрый тихий мягкий", ", "),
        ("红 绿 蓝 大 小 新 旧 快 慢 软", ""),
        ("लाल हरा नीला छोटा बड़ा नया पुराना तेज़ धीमा नरम", " "),
    ],
    ids=["latin", "cyrillic", "han", "devanagari"],
)
def test_a_text_is_its_words_and_their_pairs(rng, vocabulary, separator):
    drawn = rng.choice(vocabulary.split(), (900, 4))
    model, rows, variables = prepared(pd.DataFrame({"title": list(map(separator.join, drawn))}))
    [variable] = variables.values()
    expected = [{*row, *map(" ".join, pairwise(row))} for row in np.char.lower(drawn)]
    assert (variable.kind, words(variable, rows)) == (WORDS, expected)
    others = pd.DataFrame({"title": [None, "unheard", f"unheard {drawn[0, 0]}!"]})
    assert words(variable, model.transform(others)) == [set(), set(), {drawn[0, 0].lower()}]


def test_ids_and_few_labels_are_not_texts(rng):
    table = pd.DataFrame(
        {
            "token": [str(uuid.UUID(bytes=rng.bytes(16))) for _ in range(5000)],
            "order": [f"ORD 2021-{row % 12:02} {row}" for row in range(5000)],
            "mail": [f"user{row}@example.com" for row in range(5000)],
            "job": rng.choice(["blue collar", "white collar", "blue sky"], 5000),
        }
    )
    model, _, variables = prepared(table, rng.random(5000))
    assert {name: one.kind for name, one in variables.items()} == {"job": LABEL}
    assert set(model.left_out_) == {"token", "order", "mail"}


def test_a_word_that_the_sample_lacks_is_found_whatever_the_chunks(rng, monkeypatch):
    monkeypatch.setattr(rules, "USUAL_SAMPLE_ROWS", 500)
    titles = list(map(" ".join, rng.choice(list("abcdefghijklmnopqrst"), (20_000, 4))))
    titles[7], titles[19_000] = "a rare b", "rare"
    table = pd.DataFrame({"title": titles})
    model, rows, variables = prepared(table)
    assert words(variables["title:words"], rows[[19_000]]) == [{"rare"}]
    cut = Preprocessor(encoding="layers").fit(dd.from_pandas(table, npartitions=7))
    assert digest(fitted_record(cut)) == digest(fitted_record(model))


def test_a_row_counter_is_left_out_though_the_rows_were_shuffled_or_thinned(rng):
    counter = rng.permutation(3000)[:2000] + 1
    table = pd.DataFrame(
        {
            "rownames": 50 * counter,
            "V1": counter,
            "case": np.sort(counter),
            "day": counter,
            "price": rng.integers(3000, size=2000),
            "index": rng.integers(100, size=2000),
        }
    )
    assert set(Preprocessor().fit(table).left_out_) == {"rownames", "V1", "case"}
