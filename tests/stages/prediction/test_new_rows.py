"""The scores and the intervals of later rows and of unseen subjects, against fresh such rows."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from dmelm import Classifier, Regressor, load, save
from dmelm.notices import Notice

from helpers import LOCAL, command, summary_of

pytestmark = pytest.mark.filterwarnings("ignore::dmelm.notices.Notice")


def readings(patients, n_each, seed, write=str):
    """Return rows whose target is a dose, plus an effect of the patient that nothing predicts."""
    rng, owners = np.random.default_rng(seed), np.repeat(patients, n_each)
    ages, effects = np.random.default_rng(0).normal(size=(2, 1000))[:, owners]
    doses = rng.normal(size=len(owners))
    table = pd.DataFrame({"who": list(map(write, owners)), "age": ages, "dose": doses})
    return table, doses + effects + 0.1 * rng.normal(size=len(owners))


def days(first, last, seed):
    """Return rows whose level jumps every ten days, by steps that nothing predicts."""
    rng = np.random.default_rng(seed)
    day = rng.integers(first, last, 2 * (last - first))
    levels, x = np.random.default_rng(0).normal(size=100)[day // 10], rng.normal(size=len(day))
    table = pd.DataFrame({"day": pd.Timestamp("2020-01-01") + pd.to_timedelta(day, "D"), "x": x})
    return table, 2 * x + levels + 0.1 * rng.normal(size=len(day))


def coverage_and_width(model, table, y):
    lower, upper = model.predict_interval(table, 0.9).T
    return np.mean((lower <= y) & (y <= upper)), np.mean(upper - lower)


def rmse(model, table, y):
    return np.sqrt(np.mean((model.predict(table) - y) ** 2))


@pytest.mark.parametrize(
    ("name", "write"),
    [("who", "p{}".format), ("subject#", int), ("patient_id", int)],
    ids=["label", "number", "id"],
)
def test_unseen_subjects_get_their_own_score_and_wider_intervals(name, write, tmp_path):
    def named(table, y):
        return table.rename(columns={"who": name}), y

    fitted = Regressor(random_state=0).fit(*named(*readings(range(0, 160, 2), 8, 1, write)))
    seen, unseen = (named(*readings(range(first, 160, 2), 5, 2, write)) for first in (0, 1))
    stated = fitted.scores_["unseen_subjects"]["rmse"]
    assert stated > 2 * fitted.scores_["held_out"]["rmse"]
    assert stated == pytest.approx(rmse(fitted, *unseen), rel=0.3)
    save(fitted, tmp_path / "model.zarr")
    model = load(tmp_path / "model.zarr")
    (_, narrow), (covered, wide) = (coverage_and_width(model, *rows) for rows in (seen, unseen))
    assert covered >= 0.75
    assert wide > 2 * narrow


def test_an_id_is_kept_where_other_columns_only_give_its_subject_away():
    rng, patient = np.random.default_rng(0), np.repeat(np.arange(12), 40)
    voice = rng.normal(size=(12, 20))[patient] + 0.3 * rng.normal(size=(480, 20))
    table = pd.DataFrame(voice).add_prefix("v").assign(patient_id=patient)
    y = rng.normal(size=12)[patient] + rng.normal(size=480) * 0.5
    model = Regressor(additive=True, random_state=0).fit(table, y)
    assert model.findings_["unseen_subjects"]["column"] == "patient_id"
    assert model.scores_["unseen_subjects"]["r2"] < 0.2 < 0.5 < model.scores_["held_out"]["r2"]


def test_later_rows_get_their_own_score_and_wider_intervals():
    model, future = Regressor(random_state=0).fit(*days(0, 300, 1)), days(300, 500, 2)
    assert list(model.scores_) == ["held_out", "later_rows"]
    assert model.scores_["later_rows"]["rmse"] == pytest.approx(rmse(model, *future), rel=0.5)
    covered, wide = coverage_and_width(model, *future)
    assert covered >= 0.75
    assert wide > 1.5 * coverage_and_width(model, *days(0, 290, 3))[1]


@pytest.mark.parametrize("loss", ["squared", "poisson"])
def test_later_rows_of_a_steady_process_score_as_held_out_ones_do(loss):
    table, _ = days(0, 300, 1)
    y = np.random.default_rng(2).poisson(np.exp(3 + 0.3 * table["x"]))
    scores = Regressor(additive=True, loss=loss, random_state=0).fit(table, y).scores_
    assert scores["later_rows"]["mae"] == pytest.approx(scores["held_out"]["mae"], rel=0.3)


def test_a_classifier_is_scored_on_unseen_subjects():
    table, y = readings(range(60), 8, 1, "p{}".format)
    scores = Classifier(random_state=0).fit(table, y > table["dose"]).scores_
    assert scores["held_out"]["accuracy"] > 0.85
    assert scores["unseen_subjects"]["accuracy"] < 0.65


def test_a_given_split_keeps_its_meaning():
    table, y = days(0, 100, 1)
    assert list(Regressor(split="time", random_state=0).fit(table, y).scores_) == ["held_out"]
    table, y = readings(range(40), 5, 1, "p{}".format)
    model = Regressor(random_state=0).fit(table, y, groups=table["who"])
    assert list(model.scores_) == ["held_out"]


def test_a_column_that_gives_the_target_away_is_named():
    table, y = days(0, 100, 1)
    with pytest.warns(Notice, match="given away by 'refund'"):
        Regressor(random_state=0).fit(table.assign(refund=np.exp(y)), y)


@pytest.mark.parametrize("model", ["auto", "hfsr"])
def test_the_command_states_both_scores_and_apply_widens(model, tmp_path):
    paths = {name: tmp_path / f"{name}.csv" for name in ("train", "new", "out")}
    table, y = readings(range(40), 10, 1, "p{}".format)
    table.assign(y=y).to_csv(paths["train"], index=False)
    readings(range(30, 50), 1, 2, "p{}".format)[0].to_csv(paths["new"], index=False)
    run = tmp_path / "run"
    fitting = ("fit", paths["train"], "--target", "y", "--model", model, "--out", run, *LOCAL)
    summary = summary_of(*fitting)
    unseen = summary["unseen_subjects"]
    assert (unseen["column"], unseen["n_subjects"]) == ("who", 40)
    assert unseen["scores"]["r2"] < 0.7 < 0.95 < summary["scores"]["r2"]
    assert f"{unseen['scores']['r2']:.4g}" in command("info", run).stdout
    summary_of("apply", run, paths["new"], "--interval", 0.9, "--out", paths["out"], *LOCAL)
    ends = pd.read_csv(paths["out"])
    widths = (ends["upper"] - ends["lower"]).to_numpy()
    assert widths[10:].min() > 2 * widths[:10].mean()


@pytest.fixture
def raw(public_data):
    return Path(os.environ["DMELM_DATA"]) / "raw"


@pytest.mark.slow
def test_unseen_patients_of_a_real_study_are_covered(raw):
    table = pd.read_csv(raw / "parkinsons_updrs.data", sep="\t")
    y, table = table["total_UPDRS"], table.drop(columns=["total_UPDRS", "motor_UPDRS"])
    is_new = table["subject#"] % 4 == 0
    model = Regressor(random_state=0).fit(table[~is_new], y[~is_new])
    assert model.scores_["unseen_subjects"]["r2"] < 0.3 < 0.9 < model.scores_["held_out"]["r2"]
    assert coverage_and_width(model, table[is_new], y[is_new])[0] >= 0.75


@pytest.mark.slow
def test_the_later_months_of_real_stores_are_covered(raw):
    table = pd.read_csv(raw / "store_sales.csv", lineterminator="\r")
    y, is_later = table.pop("Weekly_Sales"), table["Date"] >= "2012-05"
    model = Regressor(random_state=0).fit(table[~is_later], y[~is_later])
    assert model.scores_["later_rows"]["mae"] > model.scores_["held_out"]["mae"]
    assert coverage_and_width(model, table[is_later], y[is_later])[0] >= 0.75


@pytest.mark.slow
def test_a_table_beyond_the_sample_is_scored_as_its_model_does(rng):
    n_rows = 40_000
    shop, day = rng.integers(3000, size=n_rows), rng.integers(1000, size=n_rows)
    dates = pd.Timestamp("2020-01-01") + pd.to_timedelta(day, "D")
    table = pd.DataFrame({"shop": [f"s{number}" for number in shop], "day": dates})
    y = rng.normal(size=3000)[shop] + 0.3 * rng.normal(size=n_rows)
    scores = Regressor(additive=True, random_state=0).fit(table, y).scores_
    # The sample has few rows of each shop, but the model has many, and nothing changes with time.
    assert scores["later_rows"]["rmse"] == pytest.approx(0.31, rel=0.15)
    assert scores["unseen_subjects"]["rmse"] == pytest.approx(np.std(y), rel=0.15)
