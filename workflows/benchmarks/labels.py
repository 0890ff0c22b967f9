"""`dmelm fit` on tables with labels and dates, beside LightGBM. Name cases to run only those."""

import os
import sys
import tempfile
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
from sklearn.metrics import log_loss, roc_auc_score

from harness import dmelm_command, largest_process, peak_memory, run_cases, timed

TUNED = {"num_leaves": 127, "n_estimators": 1000, "learning_rate": 0.05}


def all_flights():
    if "DMELM_DATA" not in os.environ:
        sys.exit("set DMELM_DATA to the folder of public data sets; docs/benchmarks.md lists them")
    return pd.read_parquet(Path(os.environ["DMELM_DATA"]) / "flights.parquet")


def through_the_command(train, test, target, fit_flags=(), apply_flags=()):
    """The summaries of `fit` and `apply`, and the table that `apply` wrote."""
    with tempfile.TemporaryDirectory() as name:
        past, new, run, out = (
            Path(name) / entry for entry in ("past.parquet", "new.parquet", "run", "out.parquet")
        )
        train.to_parquet(past, index=False)
        test.drop(columns=target).to_parquet(new, index=False)
        fitted = dmelm_command("fit", past, "--target", target, "--out", run, *fit_flags)
        applied = dmelm_command("apply", run, new, "--out", out, *apply_flags)
        return fitted, applied, pd.read_parquet(out)


def boosted(train, test, **settings):
    """LightGBM's probabilities. With `settings`, it stops early on the last tenth of `train`."""
    # The tail number and the flight's number make it worse.
    both = pd.concat([train, test]).drop(columns=["late", "tailnum", "flight"])
    both["time_hour"] = both["time_hour"].astype("int64") / 1e9
    both = both.astype(dict.fromkeys(["carrier", "origin", "dest"], "category"))
    X, y = both[: len(train)], train["late"].to_numpy()
    model, cut = lightgbm.LGBMClassifier(verbose=-1, **settings), 9 * len(X) // 10
    if settings:
        stopping = [lightgbm.early_stopping(30, verbose=False)]
        model.fit(X[:cut], y[:cut], eval_set=[(X[cut:], y[cut:])], callbacks=stopping)
    else:
        model.fit(X, y)
    return model.predict_proba(both[len(train) :])[:, 1]


def compare(train, test, *flags):
    def row(name, seconds, late):
        scores = log_loss(test["late"], late), roc_auc_score(test["late"], late)
        print(f"| {name} | {scores[0]:.4f} | {scores[1]:.3f} | {seconds:.1f} |", flush=True)

    print("| model | log loss | AUC | seconds |")
    row("constant", 0, np.full(len(test), train["late"].mean()))
    row("LightGBM", *timed(lambda: boosted(train, test)))
    row("tuned LightGBM", *timed(lambda: boosted(train, test, **TUNED)))
    fitted, applied, out = through_the_command(train, test, "late", flags, ["--probabilities"])
    row("dmelm", fitted["seconds"] + applied["seconds"], out["probability_1"])
    print(f"  reported {fitted['scores']['log_loss']:.4f} on {fitted['n_scored_rows']:,} rows")


def flights():
    """Arrivals over 15 minutes late, on a random fifth. Seconds are those of fit and predict."""
    table = all_flights()
    train, test = np.split(np.random.default_rng(0).permutation(len(table)), [4 * len(table) // 5])
    compare(table.iloc[train], table.iloc[test])


def later_flights():
    """Trained to October with --split time:time_hour, and tested on November and December."""
    table = all_flights().sort_values("time_hour", kind="stable")
    compare(table[table["month"] <= 10], table[table["month"] > 10], "--split", "time:time_hour")


def noise():
    """R² for a target of pure noise, from a number, unique ids and 5,000 labels."""
    rng, n_rows = np.random.default_rng(0), 60_000
    table = pd.DataFrame(rng.standard_normal((n_rows, 2)), columns=["x", "y"])
    table["id"] = [f"row-{code}" for code in rng.permutation(n_rows)]
    table["label"] = [f"label {code}" for code in rng.integers(5000, size=n_rows)]
    train, test = table[:40_000], table[40_000:]
    fitted, _, out = through_the_command(train, test, "y")
    fresh = 1 - np.mean((test["y"].to_numpy() - out["prediction"]) ** 2) / test["y"].var()
    print(f"  reported {fitted['scores']['r2']:.4f}, on fresh rows {fresh:.4f}")


def many_labels():
    """3 million rows with 1 million labels, whose effects are half the variance, on 2 x 1 GB."""
    rng, n_rows = np.random.default_rng(0), 3_100_000
    user, x = rng.integers(10**6, size=n_rows), rng.standard_normal(n_rows)
    y = rng.standard_normal(10**6)[user] + 0.9 * x + 0.44 * rng.standard_normal(n_rows)
    table = pd.DataFrame({"x": x, "user_id": user, "y": y})
    train, test = table[:3_000_000], table[3_000_000:]
    flags = ["--hidden", 32, "--workers", 2, "--memory-limit", "1GB"]
    with peak_memory() as peaks:
        fitted, _, out = through_the_command(train, test, "y", flags)
    del peaks[os.getpid()]
    fresh = 1 - np.mean((test["y"].to_numpy() - out["prediction"]) ** 2) / test["y"].var()
    print(f"  R² reported {fitted['scores']['r2']:.3f}, on fresh rows {fresh:.3f}")
    print(
        f"  {fitted['seconds']:.0f} s; planned {fitted['plan']['peak_bytes'] / 1e6:.0f} MB,",
        end=" ",
    )
    print(f"largest process {largest_process(peaks) / 1e6:.0f} MB; {fitted['notices']}")


if __name__ == "__main__":
    run_cases(flights, later_flights, noise, many_labels)
