"""A fit's report in Chromium, against `run.json`."""

import json
import re
import shutil

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import sync_playwright

from helpers import LOCAL, summary_of

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium"),
]

MARKUP = "<img src=x onerror=alert(1)>"
TITLES = {
    "Log loss": "log_loss",
    "Deviance": "deviance",
    "AUC": "auc",
    "Accuracy": "accuracy",
    "RMS error": "rmse",
    "Mean absolute error": "mae",
    "R²": "r2",
}
PREFIXES = {"This model": "", "Plain ridge": "ridge_", "Constant guess": "constant_"}
FIGURES = ("predicted_share", "precision", "recall", "f1")


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def report(browser, tmp_path):
    """Fit a table, and return the page and `run.json`. A user's text must stay text."""

    def fitted(table, *flags):
        table.to_csv(tmp_path / "rows.csv", index=False)
        run = tmp_path / "run"
        summary_of("fit", tmp_path / "rows.csv", "--target", "y", "--out", run, *flags, *LOCAL)
        page = browser.new_page(offline=True, viewport={"width": 390, "height": 700})
        page.goto((run / "report.html").as_uri())
        assert page.locator("script, img[src=x]").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") <= 390
        return page, json.loads((run / "run.json").read_text("utf-8"))

    return fitted


def cells(page, table):
    script = "rows => rows.map(row => [...row.cells].map(cell => cell.innerText.trim()))"
    return page.locator(f"{table} tr").evaluate_all(script)


def assert_shows(text, value):
    """The text is the value, to as many decimals as it has."""
    if value is None:
        assert text == "\N{EN DASH}"
        return
    assert re.fullmatch(r"-?\d{1,3}(,\d{3})*(\.\d+)?%?", text)
    digits = text.replace(",", "").removesuffix("%")
    exact = 100 * value if text.endswith("%") else value
    assert abs(float(digits) - exact) <= 10.0 ** -len(digits.partition(".")[2])


def assert_agrees(page, run):
    situations = {
        key: run[key]["scores"] for key in ("later_rows", "unseen_subjects") if key in run
    }
    for key, scores in (situations | {"scores": run["scores"]}).items():
        heading, *rows = cells(page, f"#{key}")
        shown = {
            PREFIXES[guesser] + TITLES[row[0]]: text
            for row in rows
            for guesser, text in zip(heading[1:], row[1:], strict=True)
            if text
        }
        assert shown.keys() == scores.keys()
        for name, text in shown.items():
            assert_shows(text, scores[name])
        assert {row[0] for row in rows} <= set(page.locator("#measures dt").all_inner_texts())
    importances = cells(page, "#importances")
    assert [row[0] for row in importances] == list(run["importances"])
    for name, text, _ in importances:
        assert_shows(text, run["importances"][name])
    for row, expected in zip(cells(page, ".by-class")[1:], run.get("by_class", ()), strict=True):
        assert row[0] == expected["class"]
        for text, key in zip(row[1:], ("n_rows", *FIGURES), strict=True):
            assert_shows(text, expected[key])


def test_a_regression_with_large_errors_gaps_dates_and_a_dropped_column(report, rng):
    days = pd.Timestamp("2021-01-01") + pd.to_timedelta(np.arange(800) // 2, "D")
    table = pd.DataFrame(
        {
            "area": rng.uniform(50, 150, 800),
            MARKUP: rng.choice(["<b>flat", "house"], 800),
            "day": days,
        }
    )
    table["y"] = 4000 * table["area"] + 1e5 * (table[MARKUP] == "house") + rng.normal(0, 7e4, 800)
    table.loc[np.arange(800) % 20 < 3, MARKUP] = None
    table.loc[np.arange(800) % 20 > 16, "day"] = None
    page, run = report(table.assign(agent=rng.random(800)), "--drop", "agent")
    assert_agrees(page, run)
    assert f"error is {run['scores']['mae']:,.0f}." in page.inner_text(".verdict >> nth=0")
    assert "'day' is after this table's" in page.inner_text("#later_rows")
    columns = {name: rest for name, *rest in cells(page, "#columns")}
    assert columns[MARKUP] == ["2 categories: <b>flat, house", "15%"]
    assert columns["day"][1] == "15%"
    assert columns["agent"][0] == "left out: named by --drop"
    for row, weight in zip(cells(page, "#members"), run["member_weights"].values(), strict=True):
        assert_shows(row[1], weight)
    assert page.locator(".effect h3").all_inner_texts()[:2] == ["area", MARKUP]
    assert page.locator(".effect >> nth=0").locator("polyline.plain").count() == 1
    assert cells(page, ".effect:nth-child(2)")[0][0] == "house"


def test_a_rare_class_that_is_never_predicted(report, rng):
    table = pd.DataFrame({"x": rng.uniform(-1, 1, 3000)})
    table["y"] = np.where(rng.random(3000) < 0.2 * table["x"] ** 2, MARKUP, "usual")
    page, run = report(table, "--model", "elm", "--hidden", 5)
    assert_agrees(page, run)
    assert run["scores"]["accuracy"] == run["scores"]["constant_accuracy"]
    first, second = page.locator(".verdict").all_inner_texts()
    assert f"log loss is {run['scores']['log_loss']:.4g}" in first
    assert f"No held-out row was predicted to be {MARKUP!r}" in second
    expected = [row for row in run["thresholds"] if row["class"] == MARKUP]
    for row, figures in zip(cells(page, ".thresholds")[1:], expected, strict=True):
        for text, key in zip([row[0].split()[0], *row[1:]], ("threshold", *FIGURES), strict=True):
            assert_shows(text, figures[key])
    dots = page.get_attribute(".calibration polyline.marked", "points").split()
    assert len(dots) == len(run["calibration"]) > 2


def test_45_classes_with_long_labels(report, rng):
    names = np.array(
        [f"{'a department with a very long name, ' * 2}東京 {at:02}" for at in range(45)]
    )
    classes = np.arange(1350) % 45
    table = pd.DataFrame({"across": classes % 9, "down": classes // 9}) + rng.normal(
        0, 0.3, (1350, 2)
    )
    page, run = report(table.assign(y=names[classes]), "--model", "additive")
    assert_agrees(page, run)
    heading, *rows = cells(page, ".confusion")
    assert heading[1:] == [str(at + 1) for at in range(45)]
    assert [row[0] for row in rows] == [f"#{at + 1} {name}" for at, name in enumerate(names)]
    for at, (row, expected) in enumerate(zip(rows, run["by_class"], strict=True)):
        counts = [int(text or 0) for text in row[1:]]
        assert sum(counts) == expected["n_rows"]
        assert counts[at] == round((expected["recall"] or 0) * expected["n_rows"])
    assert page.locator(".effect .legend").count() == 2
