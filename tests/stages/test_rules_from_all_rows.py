"""A Preprocessor's rules are those that all rows give, whatever its sample holds."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

from dmelm import Preprocessor
from dmelm.errors import InputError
from dmelm.estimators.base import fitted_record
from dmelm.kernels.preprocessing import summaries
from dmelm.kernels.preprocessing.ranges import Ranges
from dmelm.kernels.randomness import sample_positions
from dmelm.stages.preprocessing import rules as learning

N_ROWS, N_SAMPLED = 6000, 500
UNSAMPLED = np.setdiff1d(np.arange(N_ROWS), sample_positions(N_ROWS, N_SAMPLED, 0))[::400]


@pytest.fixture
def fit(monkeypatch):
    """Fits on a small sample, and checks the rules against those of a sample of all rows."""

    def fitting(rows, **parameters):
        monkeypatch.setattr(learning, "USUAL_SAMPLE_ROWS", N_ROWS)
        whole = Preprocessor(**parameters).fit(rows)
        monkeypatch.setattr(learning, "USUAL_SAMPLE_ROWS", N_SAMPLED)
        model = Preprocessor(**parameters).fit(rows)
        expected, found = fitted_record(whole), fitted_record(model)
        for name in ("numbers", "categories", "left_out", "skips", "feature_names"):
            assert getattr(found, name) == getattr(expected, name)
        for name in ("mean", "scale", "low", "high"):
            pair = (getattr(rules.imputer, name) for rules in (found, expected))
            np.testing.assert_allclose(*pair, atol=1e-12)
        return model

    return fitting


def rare(values, usual=None):
    """A column that has these values only in rows that the sample lacks."""
    column = [usual] * N_ROWS
    for row, value in zip(UNSAMPLED, values, strict=False):
        column[row] = value
    return column


def test_columns_that_are_empty_or_constant_in_the_sample_are_used(fit, rng):
    days = pd.date_range("2020-01-20", periods=12, freq="3D")
    table = pd.DataFrame(
        {
            "x": rng.random(N_ROWS),
            "number": rare([2.0, 4.0]),
            "flag": rare([1] * 12, 0),
            "label": rare(["a", "b", "a"]),
            "rare label": rare(["gold"], "plain"),
            "as text": rare(["1.5", "2.5"]),
            "typed": pd.to_datetime(rare(days)),
            "written": rare(days.strftime("%d/%m/%Y")),
            "nothing": np.nan,
        }
    )
    model = fit(table, encoding="auto")
    assert model.left_out_ == {"nothing": "empty"}
    assert model.categories_ == {"label": ("a", "b"), "rare label": ("gold", "plain")}
    found = pd.DataFrame(model.transform(table), columns=model.get_feature_names_out())
    assert found["number"].between(2, 4).all()
    assert found["number"].median() == pytest.approx(3, abs=0.01)
    np.testing.assert_allclose(found["written:sin week"], found["typed:sin week"])


@pytest.mark.parametrize("as_text", [False, True])
def test_a_vector_that_the_sample_lacks_is_found(fit, as_text):
    cells = [[1.0, 2.0], [3.0, 6.0]]
    model = fit(pd.DataFrame({"v": rare(map(str, cells) if as_text else cells)}))
    np.testing.assert_allclose(fitted_record(model).imputer.mean, [2, 4])


def test_gaps_and_extremes_outside_the_sample_count_in_an_array(fit, rng):
    rows = rng.standard_normal((N_ROWS, 3))
    rows[UNSAMPLED[0]], rows[UNSAMPLED[1], 2] = np.nan, 80
    model = fit(da.from_array(rows, (700, 3)))
    assert fitted_record(model).imputer.high[2] == 80
    assert np.flatnonzero(model.transform(rows).mask[:, 0]).tolist() == [UNSAMPLED[0]]


def test_what_only_the_sample_takes_for_an_id_is_kept(fit, rng):
    table = pd.DataFrame(
        {
            "counter": np.arange(N_ROWS),
            "rising": np.array(rare([-1], 0)) + np.arange(N_ROWS),
            "share_id": rare([0.5], 1.0),
            "note": [f"note {row}" for row in range(N_ROWS)],
            "shop": [f"shop {code}" for code in rng.integers(1500, size=N_ROWS)],
        }
    )
    table.loc[0, "rising"] = table.loc[1, "rising"]
    assert fit(table).left_out_ == {"counter": "an id", "note": "an id"}


def test_one_late_day_outside_the_sample_settles_the_order_of_day_and_month(fit):
    days = np.resize(["01/02/2021", "03/04/2021", "05/03/2021"], N_ROWS).astype(object)
    days[UNSAMPLED[-1]] = "13/02/2021"
    [rule] = fitted_record(fit(pd.DataFrame({"day": days}), encoding="auto")).dates
    assert rule.layout == "%d/%m/%Y"


def test_an_object_column_may_change_its_type_between_blocks(fit):
    table = pd.DataFrame({"mixed": [1, 2.0] * 2500 + ["a", "b", "2", None] * 250})
    assert fit(table, categorical="mixed").categories_ == {"mixed": ("1", "2", "a", "b")}
    assert fit(table).transform(table).sum(axis=0).tolist() == [2500, 2750, 250, 250]


def test_a_bad_cell_is_named_by_its_own_row(fit):
    table = pd.DataFrame({"v": [[1.0, 2.0]] * N_ROWS})
    table.at[5000, "v"] = [1.0]
    with pytest.raises(InputError, match="row 5,001"):
        fit(table).transform(table)


def test_the_rows_are_read_once(rng, monkeypatch):
    monkeypatch.setattr(learning, "USUAL_SAMPLE_ROWS", N_SAMPLED)
    reads = []
    blocks = da.from_array(rng.random((N_ROWS, 2)), (1000, 2))
    Preprocessor().fit(blocks.map_blocks(lambda b: reads.append(1) or b, meta=np.empty((0, 2))))
    assert len(reads) == 6


def test_thousands_of_labels_are_counted_alike_in_any_blocks(rng, monkeypatch):
    monkeypatch.setattr(summaries, "COUNTED_LABELS", 400)
    monkeypatch.setattr(learning, "USUAL_SAMPLE_ROWS", N_SAMPLED)
    table = pd.DataFrame({"x": rng.random(N_ROWS), "id": rng.permutation(N_ROWS).astype(str)})
    table["id"] = "#" + table["id"]
    table["shop"] = [f"#{code}" for code in rng.integers(2000, size=N_ROWS)]
    whole, cut = Preprocessor().fit(table), Preprocessor().fit(dd.from_pandas(table, 7))
    assert whole.left_out_ == cut.left_out_ == {"id": "an id"}
    assert whole.categories_ == cut.categories_


@pytest.mark.parametrize("unit", [1e-300, 1, 1e300])
def test_ranges_add_up_to_numpys(rng, unit):
    values = np.where(rng.random((200, 4)) < 0.3, np.nan, 5 + rng.standard_normal((200, 4)))
    values[:120, 1] = np.nan
    first, *others = (Ranges.of(unit * part) for part in np.split(values, [0, 1, 50, 130]))
    found = sum(others, first)
    np.testing.assert_array_equal(found.n_gaps, np.isnan(values).sum(axis=0))
    measures = {"low": np.nanmin, "high": np.nanmax, "mean": np.nanmean, "deviation": np.nanstd}
    for name, measure in measures.items():
        np.testing.assert_allclose(getattr(found, name), unit * measure(values, axis=0))
