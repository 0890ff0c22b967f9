"""A model gives the same answers for a table that another program has saved in its own way."""

import numpy as np
import pandas as pd
import pytest

from dmelm import load

from helpers import LOCAL, refusal, summary_of


def test_codes_dates_and_classes_may_be_written_in_other_ways(rng, tmp_path):
    shop, day = rng.integers(6, size=400), rng.integers(90, size=400)
    when = pd.Timestamp("2024-01-01") + pd.to_timedelta(day, "D")
    table = pd.DataFrame({"shop": shop, "when": when, "y": (shop % 2 == 0) ^ (day > 45)})
    table.assign(y=table["y"].map({True: "True", False: "False"})).to_csv(
        tmp_path / "past.csv", index=False
    )
    run, flags = tmp_path / "run", ("--target", "y", "--categorical", "shop", "--hidden", 60)
    summary_of("fit", tmp_path / "past.csv", *flags, "--out", run, *LOCAL)
    expected = summary_of("score", run, tmp_path / "past.csv", *LOCAL)["scores"]
    assert expected["accuracy"] > 0.8

    new = table.assign(shop=shop * 1.0, when=when.strftime("%d/%m/%Y"), y=table["y"].astype(int))
    new.to_csv(tmp_path / "new.csv", index=False)
    assert summary_of("score", run, tmp_path / "new.csv", *LOCAL)["scores"] == pytest.approx(
        expected
    )
    np.testing.assert_array_equal(load(run).predict(new), load(run).predict(table))

    is_doubtful = when.day <= 12
    new[is_doubtful].to_csv(tmp_path / "doubt.csv", index=False)
    applying = ("apply", run, tmp_path / "doubt.csv", "--out", tmp_path / "out.parquet", *LOCAL)
    assert "--date-format" in refusal(*applying)
    summary_of(*applying, "--date-format", "%d/%m/%Y")
    found = pd.read_parquet(tmp_path / "out.parquet")["prediction"]
    np.testing.assert_array_equal(found, load(run).predict(table[is_doubtful]))
