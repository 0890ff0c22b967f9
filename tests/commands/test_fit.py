import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

from dmelm import ELMRegressor, load, read

from helpers import assert_same, refusal, summary_of

seeded = np.random.default_rng(0)
X = seeded.standard_normal((300, 3))
Y = np.sin(2 * X[:, 0]) + X[:, 1] ** 2
LABELS = np.array(["<script>alert(1)</script>", "=1+1"])[(X[:, 0] > 0).astype(int)]
QUICK = ("--hidden", 80, "--workers", 0)


@pytest.fixture
def data(tmp_path):
    np.savez(tmp_path / "table.npz", X=X, y=Y, twice=2 * Y, **{"<b>": LABELS})
    return tmp_path / "table.npz"


def test_a_regression_is_fitted_scored_applied_and_resumed(data, tmp_path, cluster):
    run, remote = tmp_path / "run", ("--scheduler", cluster.scheduler_address)
    arguments = ("fit", data, "--target", "y", "--model", "elm", "--hidden", 80, "--out", run)
    summary = summary_of(*arguments, *remote)
    expected = ELMRegressor(80, random_state=0).fit(X, Y)
    assert summary["task"] == "regression"
    assert summary["scores"]["rmse"] < summary["scores"]["ridge_rmse"] / 4
    scores = summary_of("score", run, data, *remote)["scores"]
    assert scores["rmse"] == pytest.approx(np.sqrt(np.mean((expected.predict(X) - Y) ** 2)), 1e-4)
    summary_of("apply", run, data, "--out", tmp_path / "out.zarr", *remote)
    assert_same(expected.predict(X), read(tmp_path / "out.zarr", "prediction"))
    assert summary_of(*arguments, *remote)["timings"]["solve"]["reused"] == 1
    assert summary_of("info", run)["chosen"]["n_hidden"] == 80


def test_labels_stay_text_in_the_report_and_in_every_output(data, tmp_path):
    run = tmp_path / "run"
    summary = summary_of("fit", data, "--target", "<b>", "--members", 2, "--out", run, *QUICK)
    assert (summary["estimator"], len(summary["member_weights"])) == ("EnsembleClassifier", 2)
    page = (run / "report.html").read_text(encoding="utf-8")
    assert "&lt;b&gt;" in page
    assert "<b>" not in page
    assert "<script" not in page
    for suffix in ("csv", "npy", "parquet"):
        summary_of("apply", run, data, "--out", tmp_path / f"out.{suffix}", "--workers", 0)
    expected = load(run).predict(X)
    np.testing.assert_array_equal(np.load(tmp_path / "out.npy"), expected)
    np.testing.assert_array_equal(pd.read_parquet(tmp_path / "out.parquet")["prediction"], expected)
    assert set(pd.read_csv(tmp_path / "out.csv")["prediction"]) == {min(LABELS), "'=1+1"}


def test_targets_may_repeat_and_be_columns_of_the_input(tmp_path):
    np.save(tmp_path / "all.npy", np.c_[Y, X, -Y])
    np.save(tmp_path / "features.npy", X)
    targets, run = ("--target", 0, "--target", 4), tmp_path / "run"
    summary_of("fit", tmp_path / "all.npy", *targets, "--model", "llm", "--out", run, *QUICK)
    assert summary_of("score", run, tmp_path / "all.npy", "--workers", 0)["scores"]["r2"] > 0.9
    for name in ("all", "features"):
        out = tmp_path / f"from-{name}.npy"
        summary_of("apply", run, tmp_path / f"{name}.npy", "--out", out, "--workers", 0)
        assert_same(load(run).predict(X), np.load(out))


def reported_and_true_rmse(folder, arrays, n_train, *flags):
    np.savez(folder / "past.npz", **{name: own[:n_train] for name, own in arrays.items()})
    np.savez(folder / "next.npz", **{name: own[n_train:] for name, own in arrays.items()})
    common = ("--target", "y", "--workers", 0)
    fitted = summary_of(
        "fit",
        folder / "past.npz",
        "--out",
        folder / "run",
        "--overwrite",
        "--hidden",
        300,
        *common,
        *flags,
    )
    scored = summary_of("score", folder / "run", folder / "next.npz", *common)
    return fitted["scores"]["rmse"], scored["scores"]["rmse"]


def test_a_time_split_reports_the_error_of_the_rows_that_follow(rng, tmp_path):
    slow = lfilter([0.2], [1, -0.98], rng.standard_normal((7500, 5)), axis=0)
    drift = np.linspace(0, 1, 7500)
    series = {
        "X": slow[:, :4],
        "y": np.sin(slow[:, 0]) + slow[:, 1] + 0.5 * slow[:, 4] + 0.3 * drift,
    }
    reported, true = reported_and_true_rmse(tmp_path, series, 6000, "--split", "time")
    assert reported == pytest.approx(true, rel=0.25)
    reported, true = reported_and_true_rmse(tmp_path, series, 6000)
    assert reported < 0.75 * true


def test_a_group_split_reports_the_error_of_new_groups(rng, tmp_path):
    site = np.repeat(np.arange(400), 5)
    rows = rng.standard_normal((400, 3))[site] + 0.01 * rng.standard_normal((2000, 3))
    table = {"X": rows, "y": rows[:, 0] + rng.standard_normal(400)[site], "site": site.astype(str)}
    reported, true = reported_and_true_rmse(tmp_path, table, 1000, "--split", "group:site")
    assert reported == pytest.approx(true, rel=0.25)
    reported, true = reported_and_true_rmse(tmp_path, table, 1000)
    # A site's rows are near-copies, which are merged even if no column names them.
    assert reported == pytest.approx(true, rel=0.25)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--target", "price"), "names no array"),
        (("--target", "y", "--split", "later"), "random, time, time:COLUMN or group:COLUMN"),
        (("--target", "y", "--model", "svm"), "'elm', 'hfsr' or 'llm'"),
        (("--target", "y", "--model", "elm", "--hidden", 10**7), "use at most"),
        (("--target", "y", "--model", "llm", "--set", "layers=3"), "JSON list"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_created(data, tmp_path, flags, message):
    assert message in refusal("fit", data, "--out", tmp_path / "run", *flags)
    assert not (tmp_path / "run").exists()
