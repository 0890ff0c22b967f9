"""What a fit's report says, without a browser."""

import html

import numpy as np
import pandas as pd
import pytest

from dmelm import Regressor
from dmelm.estimators.base import fitted_record
from dmelm.kernels.wording import percent, readable_number
from dmelm.report.model_words import additive_effects
from dmelm.report.score_words import situations, verdicts

from helpers import LOCAL, summary_of


def test_numbers_are_written_for_people():
    shown = {71_755.3: "71,755", 0.309812: "0.3098", -12.5: "-12.5", 0.0: "0", 2e-9: "2e-09"}
    assert {value: readable_number(value) for value in shown} == shown
    shares = {0: "0%", 0.0004: "0.04%", 0.052: "5.2%", 0.15: "15%", 0.9996: "99.96%", 1: "100%"}
    assert {share: percent(share) for share in shares} == shares


def test_each_situation_gets_its_own_verdict_and_a_leak_comes_first():
    run = {
        "split": "random",
        "n_scored_rows": 100,
        "scores": {"rmse": 1.0, "ridge_rmse": 5.0, "constant_rmse": 10.0},
        "leaking_columns": ["paid"],
        "unseen_subjects": {
            "column": "patient",
            "n_rows": 400,
            "n_subjects": 42,
            "scores": {"rmse": 17.0, "constant_rmse": 11.0},
        },
    }
    found = situations(run, has_fold=True)
    assert "only for further rows of a 'patient' that is in this table" in found[0].applies
    leak, usual, unseen = verdicts(run, found)
    assert [verdict.is_warning for verdict in (leak, usual, unseen)] == [True, False, True]
    assert "'paid'" in leak.text
    assert "RMS error is 17, so it does no better than a constant guess (11)" in unseen.text


def test_effects_are_drawn_in_the_targets_units(rng):
    table = pd.DataFrame({"x": rng.uniform(-1, 1, 600), "kind": ["a", "b"] * 300})
    y = 1000 * table["x"] + 400 * (table["kind"] == "a") + rng.normal(0, 20, 600)
    model = Regressor(additive=True, random_state=0).fit(table, y)
    curve, labels = additive_effects(fitted_record(model), None, "y")[0].panels
    x, effect = curve.chart.lines[1].points.T
    np.testing.assert_allclose(effect, 1000 * (x - table["x"].mean()), atol=25)
    assert {bar.label: bar.effect for bar in labels.bars} == pytest.approx(
        {"a": 200, "b": -200}, abs=10
    )


@pytest.mark.parametrize("model", ["additive", "hfsr", "llm"])
def test_two_outputs_of_an_array_each_get_their_classes(tmp_path, rng, model):
    X = rng.standard_normal((200, 2))
    np.savez(tmp_path / "rows.npz", X=X, y=(X > 0).astype(int))
    flags = ("--target", "y", "--task", "classification", "--model", model, *LOCAL)
    summary = summary_of("fit", tmp_path / "rows.npz", *flags, "--out", tmp_path / "run")
    assert [row["output"] for row in summary["by_class"]] == [0, 0, 1, 1]
    page = html.unescape((tmp_path / "run/report.html").read_text("utf-8"))
    assert page.count("Class by class") == 2
    assert ("What each column does" in page) == (model == "additive")
    assert f"log loss is {readable_number(summary['scores']['log_loss'])}" in page
