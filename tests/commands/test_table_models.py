"""`dmelm fit` with the default model: its flags, weights, explanations, resuming and workers."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.metrics import root_mean_squared_error

from dmelm import Regressor, load
from dmelm.jobs import settings

from helpers import LOCAL, assert_same, interrupted, refusal, summary_of

pytestmark = pytest.mark.filterwarnings("ignore::dmelm.notices.Notice")
RATES = ("--target", "rate", "--weight", "years", "--loss", "poisson")


@pytest.fixture(scope="module")
def policies(tmp_path_factory):
    """A table of claims a year, in which some policies ran for no time, and its file."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "zone": rng.choice(["north", "south", "city"], 1500),
            "age": rng.uniform(18, 80, 1500),
            "years": rng.choice([0, 0.2, 4], 1500),
        }
    )
    truth = np.exp((table["zone"] == "city") - table["age"] / 50)
    table["rate"] = (rng.poisson(table["years"] * truth) / table["years"]).fillna(np.inf)
    table.to_csv(path := tmp_path_factory.mktemp("policies") / "policies.csv", index=False)
    return pd.read_csv(path, float_precision="round_trip"), truth, path


@pytest.fixture(scope="module")
def run(policies):
    folder = policies[2].with_name("run")
    summary_of("fit", policies[2], *RATES, "--model", "additive", "--out", folder, *LOCAL)
    return folder


def test_weights_are_no_feature_and_give_the_model_of_python(policies, run):
    table, truth, _ = policies
    summary, stored = summary_of("info", run), load(run)
    assert (summary["chosen"]["loss"], set(summary["importances"])) == ("poisson", {"zone", "age"})
    assert np.abs(stored.predict(table[["age", "zone"]]) / truth - 1).mean() < 0.1
    model = Regressor(additive=True, loss="poisson", random_state=0)
    model.fit(table[["zone", "age"]], table["rate"], sample_weight=table["years"])
    assert_same(model.predict(table), stored.predict(table))
    pd.testing.assert_frame_equal(stored.explain(table), model.explain(table))
    again = clone(stored).fit(table, table["rate"], model__sample_weight=table["years"])
    assert_same(model.predict(table), again.predict(table))


def test_a_score_is_weighted_as_the_fit_was(policies, run):
    table, _, path = policies
    used = table[table["years"] > 0]
    predicted = load(run).predict(used)
    expected = root_mean_squared_error(used["rate"], predicted, sample_weight=used["years"])
    summary = summary_of("score", run, path, *LOCAL)
    assert (summary["scores"]["rmse"], summary["n_scored_rows"]) == (
        pytest.approx(expected),
        len(used),
    )
    used.drop(columns="years").to_csv(path := path.with_name("unweighted.csv"), index=False)
    summary = summary_of("score", run, path, *LOCAL)
    assert summary["scores"]["rmse"] == pytest.approx(
        root_mean_squared_error(used["rate"], predicted)
    )
    assert "give --weight" in " ".join(summary["notices"])


def test_the_effects_that_apply_writes_add_up_to_its_predictions(policies, run, tmp_path):
    summary_of("apply", run, policies[2], "--explain", "--out", tmp_path / "why.csv", *LOCAL)
    found = pd.read_csv(tmp_path / "why.csv")
    predicted = found.pop("prediction")
    assert list(found) == ["baseline", "effect_zone", "effect_age", "interactions"]
    np.testing.assert_allclose(np.exp(found.sum(axis=1)), predicted, rtol=1e-5)


def test_a_network_has_no_explanation(policies, tmp_path):
    flags = ("--target", "age", "--drop", "rate", "--hidden", 8, "--out", tmp_path / "run", *LOCAL)
    assert summary_of("fit", policies[2], *flags)["estimator"] == "HFSRRegressor"
    flags = ("--explain", "--out", tmp_path / "why.csv")
    assert "--explain needs a model of" in refusal("apply", tmp_path / "run", policies[2], *flags)


@pytest.mark.parametrize(
    ("given", "model"),
    [
        ({}, "auto"),
        ({"set": {"class_weight": "balanced"}}, "auto"),
        ({"hidden": 50}, "hfsr"),
        ({"members": 2}, "hfsr"),
        ({"set": {"kernel": "laplace"}}, "hfsr"),
    ],
)
def test_a_flag_that_only_a_network_has_means_hfsr(given, model):
    step = settings.Fit(command="fit", target="y", **given)
    assert step.model_name == model
    assert step.changed(model=model).identity() == step.identity()
    assert step.changed(model="elm").identity() != step.identity()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--model", "auto", "--hidden", 50), "--hidden sizes a network"),
        (("--model", "elm", "--loss", "poisson"), "--loss needs --model auto or additive"),
        (("--loss", "tweedie", "--task", "classification"), "--loss tweedie is for a regression"),
        (("--weight", "zone"), "--weight zone holds text"),
        (("--weight", "year"), "did you mean 'years'?"),
        (("--model", "auto", "--set", "drop=age"), "has no setting 'drop'"),
    ],
)
def test_flags_that_do_not_fit_together_are_refused(policies, tmp_path, flags, message):
    assert message in refusal(
        "fit", policies[2], "--target", "rate", *flags, "--out", tmp_path / "r"
    )
    assert not (tmp_path / "r").exists()


@pytest.mark.slow
def test_a_resumed_run_and_one_on_workers_give_the_same_predictions(policies, tmp_path):
    table, _, path = policies
    arguments = ("fit", path, *RATES, "--out")
    summary_of(*arguments, tmp_path / "whole", *LOCAL)
    interrupted("additive", 1, *arguments, tmp_path / "resumed", *LOCAL)
    timings = summary_of(*arguments, tmp_path / "resumed", *LOCAL)["timings"]
    assert any(stage["reused"] for stage in timings.values())
    summary_of(*arguments, tmp_path / "workers", "--workers", 2)
    expected = load(tmp_path / "whole").predict(table)
    for name in ("resumed", "workers"):
        assert_same(expected, load(tmp_path / name).predict(table))
