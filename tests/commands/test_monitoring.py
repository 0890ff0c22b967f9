"""Drift and decisions in `apply` and `score`."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import precision_recall_fscore_support

import dmelm
from dmelm.engine.running import watching
from dmelm.notices import Notice

from helpers import LOCAL, command, refusal, summary_of

QUICK = ("--model", "elm", "--hidden", 20, "--set", "scale=1", *LOCAL)


def loans(n_rows, seed):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "debt": rng.normal(50, 10, n_rows),
            "years": rng.uniform(0, 30, n_rows),
            "job": rng.choice(["clerk", "farmer", "nurse"], n_rows),
        }
    )
    risk = (table["debt"] - 50) / 10 + rng.standard_normal(n_rows)
    return table.assign(
        outcome=np.where(risk > 1.3, "bad", "good"), grade=np.digitize(risk, [-1, 1]), risk=risk
    )


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("loans")
    loans(900, 0).to_csv(folder / "old.csv", index=False)
    loans(500, 1).to_csv(folder / "new.csv", index=False)
    for target in ("outcome", "grade", "risk"):
        flags = ("--target", target, "--columns", "debt,years,job", "--out", folder / target)
        summary_of("fit", folder / "old.csv", *flags, *QUICK)
    return folder


def applied(folder, run, out, *flags):
    summary = summary_of("apply", folder / run, folder / "new.csv", "--out", out, *flags, *LOCAL)
    return pd.read_csv(out), summary


def test_an_empty_column_and_one_in_other_units_are_named_everywhere(folder, tmp_path):
    table = loans(500, 1)
    broken = table.assign(job=None, debt=table["debt"] / 100)
    broken.to_csv(path := tmp_path / "broken.csv", index=False)
    stages = []
    with watching(lambda progress: stages.append(progress.stage)):
        summary = summary_of("apply", folder / "outcome", path, "--out", tmp_path / "a.csv", *LOCAL)
    assert "drift" not in stages
    changes = summary["drift"]
    assert {one["column"]: one["kind"] for one in changes} == {"job": "emptied", "debt": "moved"}
    texts = [change["text"] for change in changes]
    assert set(texts) <= set(summary["notices"])
    assert summary_of("score", folder / "outcome", path, *LOCAL)["drift"] == changes
    printed = command("score", folder / "outcome", path, *LOCAL).stderr
    assert all(text in printed for text in texts)
    with pytest.warns(Notice) as caught:
        dmelm.load(folder / "outcome").predict(broken)
    assert [str(warning.message) for warning in caught] == texts
    assert applied(folder, "outcome", tmp_path / "b.csv")[1]["drift"] == []


def test_an_array_of_many_blocks_is_checked_on_the_pass_that_writes(tmp_path, rng):
    X = rng.standard_normal((30_000, 3))
    np.savez(tmp_path / "old.npz", X=X[:500], y=X[:500, 0])
    summary_of("fit", tmp_path / "old.npz", "--target", "y", "--out", tmp_path / "run", *QUICK)
    X[:, 1] += 3
    for part, rows in enumerate(np.split(X, [100, 12_000])):
        np.save(tmp_path / f"new{part}.npy", rows)
    flags = ("--out", tmp_path / "out.zarr", *LOCAL)
    expected = dmelm.drift(dmelm.load(tmp_path / "run"), X)
    assert [change["column"] for change in expected] == ["1"]
    # The second time, every chunk is in place already.
    for _ in range(2):
        assert (
            summary_of("apply", tmp_path / "run", tmp_path / "new*.npy", *flags)["drift"]
            == expected
        )


@pytest.mark.parametrize("target", ["outcome", "grade"])
def test_precision_and_recall_are_scikit_learns(folder, target):
    table, model = loans(500, 1), dmelm.load(folder / target)
    expected = precision_recall_fscore_support(table[target], model.predict(table))
    rows = summary_of("score", folder / target, folder / "new.csv", *LOCAL)["by_class"]
    assert [row["class"] for row in rows] == list(map(str, model.classes_))
    for key, values in zip(("precision", "recall", "f1", "n_rows"), expected, strict=True):
        assert [row[key] for row in rows] == pytest.approx(values)


def test_a_threshold_does_what_its_row_of_the_table_says(folder, tmp_path):
    rows = summary_of("score", folder / "outcome", folder / "new.csv", *LOCAL)["thresholds"]
    truth = loans(500, 1)["outcome"]
    for flag, name in (("0.2", "good"), ("bad=0.2", "bad")):
        flags = ("--threshold", flag, "--probabilities")
        output, summary = applied(folder, "outcome", tmp_path / f"{name}.csv", *flags)
        is_chosen = output["prediction"] == name
        assert is_chosen.equals(output[f"probability_{name}"] >= 0.2)
        [row] = [row for row in rows if (row["class"], row["threshold"]) == (name, 0.2)]
        assert row["precision"] == pytest.approx((truth[is_chosen] == name).mean())
        assert row["recall"] == pytest.approx(is_chosen[truth == name].mean())
        assert f"is {name!r} where its probability is at least 0.2" in " ".join(summary["notices"])


def test_of_more_classes_the_others_go_to_the_likeliest(folder, tmp_path):
    output, _ = applied(folder, "grade", tmp_path / "out.csv", "--threshold", "1=0.7")
    chances = dmelm.load(folder / "grade").predict_proba(loans(500, 1))
    expected = np.where(chances[:, 1] >= 0.7, 1, np.where(chances[:, 0] > chances[:, 2], 0, 2))
    assert list(output) == ["prediction"]
    np.testing.assert_array_equal(output["prediction"], expected)


@pytest.mark.parametrize(
    ("run", "flag", "message"),
    [
        ("grade", "0.3", "which of the 3 classes it is for; write it as CLASS=0.3"),
        ("outcome", "30", "must be a probability between 0 and 1"),
        ("outcome", "nan", "must be a probability between 0 and 1"),
        ("outcome", "baad=0.3", "not a class; did you mean 'bad'?"),
        ("risk", "0.3", "needs a classifier"),
    ],
)
def test_a_threshold_that_means_nothing_is_refused(folder, tmp_path, run, flag, message):
    flags = ("--threshold", flag, "--out", tmp_path / "out.csv", *LOCAL)
    assert message in refusal("apply", folder / run, folder / "new.csv", *flags)
