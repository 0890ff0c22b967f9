"""Which rows a map draws, and what `dmelm.plot` takes."""

import json
import re
from types import SimpleNamespace

import dask.array as da
import numpy as np
import pandas as pd
import pytest

import dmelm
from dmelm.engine.rows import as_rows
from dmelm.engine.running import Runner, shared
from dmelm.errors import InputError
from dmelm.stages.embedding import drawing
from dmelm.stages.embedding.describing import describe_rows
from dmelm.storage.work import WorkStore

from helpers import ragged


@pytest.fixture
def crowd(rng, monkeypatch):
    """One blob with a rare label in its midst, an island of 30 rows, and rows that are NaN."""
    monkeypatch.setattr(drawing, "DRAWN_ROWS", 3000)
    points, labels = rng.uniform(size=(200_000, 2)), rng.integers(3, size=200_000)
    points[:30], points[30:40], labels[40:60] = rng.normal(1.08, 0.001, (30, 2)), np.nan, 9
    return points, labels


def drawn(points, **columns):
    return drawing.draw_rows(Runner(), points, columns)


def test_islands_and_rare_labels_are_drawn_whole_and_weights_count_all_rows(crowd):
    points, labels = crowd
    found = drawn(da.from_array(points, (30_000, 2)), label=da.from_array(labels, 7000))
    assert set(found.positions) & set(range(60)) == {*range(30), *range(40, 60)}
    assert len(found.positions) == pytest.approx(3000, rel=0.1)
    assert (found.n_rows, found.classes["label"][9]) == (199_990, 20)
    assert found.weights.sum() == pytest.approx(199_990, rel=0.06)
    np.testing.assert_array_equal(found.points, points[found.positions])
    again = drawn(ragged(points).rechunk({1: -1}), label=da.from_array(labels))
    np.testing.assert_array_equal(again.positions, found.positions)


def test_trust_belongs_to_the_drawn_rows_and_markers_to_all_rows(crowd):
    points, labels = crowd
    columns = {"label": da.from_array(labels, 7000), 0: da.from_array(labels % 2, 50_000)}
    found = drawing.draw_rows(Runner(), da.from_array(points, (30_000, 2)), columns)
    rows = as_rows(da.ma.masked_invalid(da.from_array(points, (30_000, 2))), skipping=True)
    manifold = shared(SimpleNamespace(trust=lambda X: X[:, 0]))
    markers, trust = describe_rows(rows, rows, manifold, found, columns, WorkStore(), "", True)
    np.testing.assert_array_equal(trust, found.points[:, 0])
    for key, groups in {"label": labels, 0: labels % 2}.items():
        frame = pd.DataFrame(points).groupby(groups)
        expected = np.take_along_axis(frame.mean().to_numpy(), markers[key].columns, axis=1)
        np.testing.assert_allclose(markers[key].means, expected)
        np.testing.assert_array_equal(markers[key].sizes, frame[0].count())


def test_many_coordinates_are_drawn_along_their_widest_directions(rng):
    points = rng.standard_normal((500, 64)) / 100
    points[:, [40, 9, 63]] = rng.standard_normal((500, 3)) * [9, 3, 1]
    found = drawn(da.from_array(points))
    np.testing.assert_allclose(found.points, points[found.positions][:, [40, 9, 63]], atol=0.7)
    assert found.axes.share > 0.99
    assert "64 coordinates vary most" in dmelm.plot(points).html


def test_long_texts_leave_room_for_fewer_rows(crowd, monkeypatch):
    monkeypatch.setattr(drawing, "MAX_TEXT_CHARACTERS", 10_000)
    texts = np.array([f"{row:010}" for row in range(200_000)], object)
    found = drawn(da.from_array(crowd[0]), text=da.from_array(texts, 50_000))
    assert len(found.positions) == 1000
    assert set(range(30)) <= set(found.positions)
    assert found.weights.sum() == pytest.approx(200_000, rel=0.1)


def test_plot_takes_the_columns_that_people_have(rng):
    frame = pd.DataFrame(
        {
            "day": pd.date_range("2020-01-01", periods=60),
            "count": pd.array([1, None, 3] * 20, "Int64"),
            "id": 2**60 + np.arange(60),
            "flag": [True, False] * 30,
            "size": np.r_[np.nan, rng.uniform(size=59)],
        }
    )
    kinds = pd.Series(["a", None, "b"] * 20, name="kind", dtype="category")
    page = dmelm.plot(rng.standard_normal((60, 5)), color=kinds, hover=frame).html
    data = json.loads(re.search('type="application/json">(.*?)</script>', page)[1])
    columns = {column["name"]: column for column in data["columns"]}
    assert (data["color"], len(data["offsets"])) == ("kind", 3)
    assert (columns["kind"]["labels"], columns["count"]["labels"]) == (
        ["", "a", "b"],
        ["1", "3", ""],
    )
    assert columns["flag"]["labels"] == ["False", "True"]
    assert str(2**60 + 1) in columns["id"]["texts"]
    assert min(columns["day"]["texts"]) == columns["day"]["ends"][0] == "2020-01-01"
    assert "numbers" in columns["size"]


def test_plot_refuses_columns_of_another_length_and_rows_with_no_place():
    with pytest.raises(InputError, match="color needs a value for each of the 9 rows"):
        dmelm.plot(np.ones((9, 2)), color=[1, 2])
    with pytest.raises(InputError, match="no row has coordinates"):
        dmelm.plot(np.full((9, 2), np.nan))
