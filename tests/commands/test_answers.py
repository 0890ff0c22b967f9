"""What `apply` adds to a prediction: probabilities, intervals, trust and the count of odd rows."""

import numpy as np
import pandas as pd
import pytest

from dmelm import ELMClassifier, HFSRRegressor, load, read, save

from helpers import LOCAL, assert_same, refusal, summary_of

seeded = np.random.default_rng(0)
TABLE = pd.DataFrame(seeded.uniform(-1, 1, (900, 2)), columns=["size", "lower"])
Y = np.sin(3 * TABLE["size"]) + 0.1 * seeded.standard_normal(900)
NAMES = np.array(["../up", "Yes", "yes"], object)
LABELS = NAMES[np.digitize(Y, [-0.5, 0.5])]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("answers")
    regressor = HFSRRegressor(40, scale=1, random_state=0).fit(TABLE[:500], Y[:500])
    save(regressor, folder / "regressor")
    save(ELMClassifier(30, scale=1, random_state=0).fit(TABLE, LABELS), folder / "classifier")
    TABLE[500:].to_parquet(folder / "new.parquet", index=False)
    return folder


def applied(folder, model, out, *flags):
    return summary_of("apply", folder / model, folder / "new.parquet", "--out", out, *flags, *LOCAL)


def test_each_class_gets_a_column_under_its_own_name(folder, tmp_path):
    applied(folder, "classifier", tmp_path / "out.csv", "--probabilities", "--trust")
    found, model = pd.read_csv(tmp_path / "out.csv"), load(folder / "classifier")
    columns = [f"probability_{name}" for name in NAMES]
    assert list(found) == ["prediction", *columns, "trust"]
    assert_same(model.predict_proba(TABLE[500:]), found[columns])
    np.testing.assert_array_equal(found["prediction"], model.predict(TABLE[500:]))
    applied(folder, "classifier", tmp_path / "out.zarr", "--probabilities")
    assert_same(found["probability_yes"], read(tmp_path / "out.zarr", "probability_yes~2"))
    assert {path.name for path in tmp_path.iterdir()} == {"out.csv", "out.zarr"}


def test_an_interval_covers_new_rows_and_a_kept_column_keeps_out_of_its_way(folder, tmp_path):
    for name in ("out.parquet", "out.zarr"):
        applied(folder, "regressor", tmp_path / name, "--interval", 0.8, "--keep", "lower")
    found, truth = pd.read_parquet(tmp_path / "out.parquet"), Y[500:].to_numpy()
    assert set(found) == {"kept_lower", "prediction", "lower", "upper"}
    is_covered = (found["lower"] <= truth) & (truth <= found["upper"])
    assert is_covered.mean() == pytest.approx(0.8, abs=0.06)
    for name in found:
        assert_same(found[name], read(tmp_path / "out.zarr", name))


def test_rows_outside_the_training_range_are_counted_named_and_not_trusted(tmp_path):
    TABLE.assign(y=Y).to_csv(tmp_path / "past.csv", index=False)
    run, new, out = tmp_path / "run", tmp_path / "new.csv", tmp_path / "out.zarr"
    summary_of("fit", tmp_path / "past.csv", "--target", "y", "--hidden", 30, "--out", run, *LOCAL)
    TABLE.assign(lower=np.r_[9999, -50, TABLE["lower"][2:]]).to_csv(new, index=False)
    # The second run finds the output whole, and counts all the same.
    for _ in range(2):
        summary = summary_of("apply", run, new, "--out", out, "--trust", *LOCAL)
        assert summary["n_rows_outside"] == 2
        assert "2 rows lie outside the range of the training rows, in 'lower';" in (
            " ".join(summary["notices"])
        )
    trust = read(out, "trust").compute()
    assert trust[:2].max() == 0
    assert 0.3 < trust[2:].mean() < 0.7


def test_rows_that_are_mostly_gaps_get_no_class_and_no_probability(tmp_path):
    X = np.c_[TABLE, TABLE["size"] ** 2]
    X[5] = np.nan
    np.savez(data := tmp_path / "rows.npz", X=X, y=(Y > 0).astype(int))
    flags = ("--missing", "nan", *LOCAL)
    summary_of("fit", data, "--target", "y", "--hidden", 20, "--out", tmp_path / "run", *flags)
    out = tmp_path / "out.npy"
    summary = summary_of("apply", tmp_path / "run", data, "--out", out, "--probabilities", *flags)
    found = np.load(out)
    assert (summary["n_rows_outside"], np.isnan(found).sum(), found.shape) == (0, 3, (900, 3))
    assert np.isnan(found[5]).all()


@pytest.mark.parametrize(
    ("model", "flags", "message"),
    [
        ("regressor", ["--probabilities"], "needs a classifier"),
        ("classifier", ["--interval", 0.9], "needs a regressor"),
        ("regressor", ["--interval", 90], "less than 1"),
        ("classifier", ["--probabilities"], "cannot hold text beside numbers"),
    ],
)
def test_a_flag_that_does_not_suit_is_refused(folder, tmp_path, model, flags, message):
    out = tmp_path / "out.npy"
    assert message in refusal("apply", folder / model, folder / "new.parquet", "--out", out, *flags)
    assert not list(tmp_path.iterdir())
