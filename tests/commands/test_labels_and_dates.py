"""`dmelm fit` on tables with many labels and with dates."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest

from dmelm import load

from helpers import LOCAL, assert_same, command, refusal, summary_of

QUICK = ("--hidden", 40, *LOCAL)


def sales(rng, n_rows=4000):
    """Rows in no order, whose target has a number's, a shop's and a day's effect."""
    shop, day, x = *rng.integers([150, 100], size=(n_rows, 2)).T, rng.standard_normal(n_rows)
    effects = rng.standard_normal((2, 150))
    return pd.DataFrame(
        {
            "x": x,
            "dull": rng.standard_normal(n_rows),
            "shop": [f"<b>{code}" for code in shop],
            "day": (pd.Timestamp("2022-01-01") + pd.to_timedelta(day, "D")).strftime("%d/%m/%Y"),
            "y": 2 * x + effects[0, shop] + effects[1, day] + 0.3 * rng.standard_normal(n_rows),
        }
    )


def fitted(folder, table, *flags, name="run"):
    table.to_csv(folder / f"{name}.csv", index=False)
    return summary_of(
        "fit", folder / f"{name}.csv", "--target", "y", "--out", folder / name, *flags
    )


def scored(folder, table):
    table.to_parquet(folder / "fresh.parquet", index=False)
    return summary_of("score", folder / "run", folder / "fresh.parquet", *LOCAL)["scores"]


def test_labels_and_days_are_learnt_explained_resumed_and_alike_on_workers(rng, tmp_path, cluster):
    table = sales(rng, 5000)
    past, fresh = table[:4000], table[4000:]
    summary = fitted(tmp_path, past, *QUICK)
    assert {"shop", "day:day"} <= set(summary["preparation"]["target_means"])
    assert "'day' holds dates, read as %d/%m/%Y" in summary["notices"]
    assert summary["n_scored_rows"] == pytest.approx(800, abs=80)
    shares = summary["importances"]
    assert shares["x"] > shares["shop"] > 0.1 > 0.01 > shares["dull"]
    assert sum(shares.values()) == pytest.approx(1)
    assert "<b>" not in (tmp_path / "run" / "report.html").read_text("utf-8")
    r2 = scored(tmp_path, fresh.rename(columns=str.upper))["r2"]
    assert r2 > 0.96
    assert summary["scores"]["r2"] == pytest.approx(r2, abs=0.01)

    expected = load(tmp_path / "run").predict(fresh)
    [means] = (tmp_path / "run" / "work.zarr").glob("means-*")
    shutil.rmtree(means)
    again = summary_of(
        "fit", tmp_path / "run.csv", "--target", "y", "--out", tmp_path / "run", *QUICK
    )
    assert (again["timings"]["terms"]["reused"], again["timings"]["means"]["reused"]) == (1, 0)
    assert_same(expected, load(tmp_path / "run").predict(fresh))

    (parts := tmp_path / "parts").mkdir()
    for place, rows in enumerate(np.split(np.arange(4000), [1, 1500])):
        past.iloc[rows].to_parquet(parts / f"{place}.parquet", index=False)
    remote = ("--hidden", 40, "--scheduler", cluster.scheduler_address)
    summary_of("fit", parts, "--target", "y", "--out", tmp_path / "spread", *remote)
    assert_same(expected, load(tmp_path / "spread").predict(fresh))


@pytest.mark.parametrize("columns", [["id", "label"], ["id", "label", "x"]])
def test_noise_is_not_learnt_from_ids_or_from_thousands_of_labels(rng, tmp_path, columns):
    table = pd.DataFrame(rng.standard_normal((24_000, 2)), columns=["x", "y"])
    table["id"] = [f"row-{code}" for code in rng.permutation(24_000)]
    table["label"] = [f"label {code}" for code in rng.integers(5000, size=24_000)]
    summary = fitted(tmp_path, table[[*columns, "y"]][:20_000], *QUICK)
    assert abs(summary["scores"]["r2"]) < 0.01
    assert abs(scored(tmp_path, table[20_000:])["r2"]) < 0.01
    assert "as an id: 'id'" in " ".join(summary["notices"])
    assert "no better than a constant" in (tmp_path / "run" / "report.html").read_text("utf-8")


def test_a_split_by_a_date_column_reports_the_error_of_later_days(rng, tmp_path):
    table = sales(rng, 6000)
    days = pd.to_datetime(table["day"], dayfirst=True)
    is_past = days < "2022-03-22"
    summary = fitted(tmp_path, table[is_past], "--split", "time:day", *QUICK)
    assert set(summary["preparation"]["target_means"]) & {"shop", "day:day", "day:week"} == {"shop"}
    assert summary["n_scored_rows"] == pytest.approx(is_past.sum() / 5, abs=40)
    # A new day's own effect has a deviation of 1, and all else that is unknown of 0.4.
    assert 0.7 < summary["scores"]["rmse"] < 1.3
    assert 0.7 < scored(tmp_path, table[~is_past])["rmse"] < 1.3
    assert "warnings" not in summary


def test_a_plain_time_split_warns_only_if_the_dates_are_out_of_order(rng, tmp_path):
    table = sales(rng, 500)
    [warning] = fitted(tmp_path, table, "--split", "time", *QUICK)["warnings"]
    assert "--split time:day" in warning
    ordered = table.iloc[pd.to_datetime(table["day"], dayfirst=True).argsort()]
    assert not fitted(tmp_path, ordered, "--split", "time", *QUICK, name="ordered")["warnings"]
    flags = ("fit", tmp_path / "run.csv", "--target", "y", "--out", tmp_path / "new", *QUICK)
    assert "numbers, or dates" in refusal(*flags, "--split", "time:shop")


def test_a_label_that_is_the_group_says_nothing_of_new_groups(rng, tmp_path):
    table = sales(rng)
    summary = fitted(tmp_path, table.assign(site=table["shop"]), "--split", "group:site", *QUICK)
    assert "shop" in summary["preparation"]["left_out"]
    assert summary["scores"]["rmse"] == pytest.approx(1.05, abs=0.25)


def test_a_grade_is_a_regression_and_the_guess_is_said(rng, tmp_path):
    x = rng.standard_normal(300)
    summary = fitted(tmp_path, pd.DataFrame({"x": x, "y": np.round(5.5 + x).clip(3, 8)}), *QUICK)
    assert summary["task"] == "regression"
    assert "--task classification" in summary["notices"][-1]


def test_class_weights_apply_to_numbered_classes_and_unknown_ones_are_refused(rng, tmp_path):
    x = rng.standard_normal(400)
    table = pd.DataFrame({"x": x, "y": (x + rng.standard_normal(400) > 1).astype(int)})
    fitted(tmp_path, table, *QUICK)
    fitted(tmp_path, table, "--set", 'class_weight={"1":5}', *QUICK, name="weighted")
    plain, weighted = (load(tmp_path / name).predict(table).mean() for name in ("run", "weighted"))
    assert weighted > 2 * plain
    flags = ("fit", tmp_path / "run.csv", "--target", "y", "--out", tmp_path / "new", *QUICK)
    assert "labels are 0, 1" in refusal(*flags, "--set", 'class_weight={"nonsense":5}')


def test_a_small_column_beside_forty_labels_counts(rng, tmp_path):
    u, v, label = 0.01 * rng.random(1200), rng.random(1200), rng.integers(40, size=1200)
    y = np.sin(600 * u) + 2 * v + rng.standard_normal(40)[label]
    table = pd.DataFrame({"u": u, "v": v, "label": [f"kind {one}" for one in label], "y": y})
    fitted(tmp_path, table[:800], *LOCAL)
    assert scored(tmp_path, table[800:])["r2"] > 0.97


@pytest.mark.parametrize(
    ("n_rows", "x", "y"),
    [(1, 1, 1), (2, 1, 1), (50, 1, 1e300), (50, 1e-300, 1), (50, 1e200, 1), (50, 1, 0)],
)
def test_extreme_tables_give_a_refusal_or_valid_json(rng, tmp_path, n_rows, x, y):
    values = rng.standard_normal(n_rows)
    pd.DataFrame({"x": x * values, "y": y * values}).to_csv(tmp_path / "t.csv", index=False)
    flags = ("--target", "y", "--task", "regression", "--out", tmp_path / "run", "--json")
    result = command("fit", tmp_path / "t.csv", *flags, *QUICK)
    if n_rows == 1 or y > 1:
        assert (result.exit_code, result.stdout) == (2, "")
        return
    for text in (result.stdout, (tmp_path / "run" / "run.json").read_text("utf-8")):
        scores = json.loads(text, parse_constant=pytest.fail)["scores"]
    assert (scores.get("r2", 0) > 0.99) == (x != 1)


@pytest.mark.parametrize(
    ("levels", "has_trend"), [([0, 0.3, -0.3, 0.3, -1.5, 0], False), (np.arange(6) / 2 - 2, True)]
)
def test_a_time_split_carries_on_a_trend_but_not_a_lucky_last_period(
    rng, tmp_path, levels, has_trend
):
    day, x = np.sort(rng.integers(180, size=6000)), rng.standard_normal(6000)
    when = pd.Timestamp("2022-01-01") + pd.to_timedelta(day, "D")
    odds = np.exp(x + np.array(levels)[day // 30] - 1)
    y = rng.random(6000) < odds / (1 + odds)
    table = pd.DataFrame({"x": x, "month": when.month, "when": when, "y": y.astype(int)})
    summary = fitted(tmp_path, table[day < 150], "--split", "time:when", *QUICK)
    rules = summary["preparation"]
    assert ("trend" in rules["dates"]["when"]) == ("month" in rules["numbers"]) == has_trend
    predicted = load(tmp_path / "run").predict_proba(table[day >= 150])[:, 1].mean()
    assert predicted == pytest.approx(y[day >= 150].mean(), abs=0.08)
