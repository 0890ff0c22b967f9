"""The scores that a fit states, beside those of new rows. Name cases to run only those."""

import os
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from dmelm import Regressor

from harness import dmelm_command, run_cases, timed


def raw(name):
    if "DMELM_DATA" not in os.environ:
        sys.exit("set DMELM_DATA to the folder of public data sets; docs/benchmarks.md lists them")
    return Path(os.environ["DMELM_DATA"]) / "raw" / name


def parkinsons():
    table = pd.read_csv(raw("parkinsons_updrs.data"), sep="\t").drop(columns="motor_UPDRS")
    return table.rename(columns={"total_UPDRS": "y"})


def store_sales():
    table = pd.read_csv(raw("store_sales.csv"), lineterminator="\r", parse_dates=["Date"])
    return table.rename(columns={"Weekly_Sales": "y"})


def tried(train, new):
    """The stated scores, then the R² and the MAE of the `new` rows, and how many are covered."""
    model = Regressor(random_state=0).fit(train.drop(columns="y"), train["y"])
    X, y = new.drop(columns="y"), new["y"]
    lower, upper = model.predict_interval(X, 0.9).T
    error = np.abs(model.predict(X) - y).mean()
    return model.scores_, model.score(X, y), error, np.mean((lower <= y) & (y <= upper))


def near_copies():
    """500 rows of y = a + noise and their copies, against 5,000 fresh rows."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(5500, 4)), columns=list("abcd"))
    table["y"] = table["a"] + rng.normal(size=len(table))
    rows, fresh = table[:500], table[500:]
    thrice = pd.concat([rows] * 3, ignore_index=True)

    def stamped(part):
        return part.assign(at=pd.to_datetime(1.6e9 + rng.integers(10**7, size=len(part)), unit="s"))

    kinds = {
        "none": (rows, fresh),
        "one column jittered by 1e-4": (
            thrice + rng.normal(0, [0, 1e-4, 0, 0, 0], (1500, 5)),
            fresh,
        ),
        "all columns jittered by 0.01": (thrice + rng.normal(0, 0.01, (1500, 5)), fresh),
        "half again in float32": (pd.concat([rows, rows[:250].astype("f4").astype("f8")]), fresh),
        "again, rounded to 0.01": (pd.concat([rows, rows.round(2)]), fresh),
        "with other timestamps": (stamped(thrice), stamped(fresh)),
    }
    print("| copies | stated R² | fresh rows' R² | covered at 90% |")
    for name, tables in kinds.items():
        stated, r2, _, covered = tried(*tables)
        print(f"| {name} | {stated['held_out']['r2']:.2f} | {r2:.2f} | {covered:.0%} |", flush=True)


def patients():
    """parkinsons_updrs, with each quarter of the patients left out in turn."""
    table = parkinsons()
    print(
        "| quarter | held-out R² | unseen R², stated | real | unseen MAE, stated | real | covered |"
    )
    for quarter in range(4):
        is_new = table["subject#"] % 4 == quarter
        stated, r2, error, covered = tried(table[~is_new], table[is_new])
        unseen = stated["unseen_subjects"]
        print(
            f"| {quarter + 1} | {stated['held_out']['r2']:.3f} | {unseen['r2']:.2f} | {r2:.2f} | "
            f"{unseen['mae']:.1f} | {error:.1f} | {covered:.0%} |",
            flush=True,
        )


def months():
    """store_sales, trained up to a month and tried on the next six."""
    table = store_sales()
    print("| first new month | held-out MAE | later MAE, stated | real | covered |")
    for month in ("2011-11", "2012-02", "2012-05"):
        start = pd.Timestamp(month)
        is_new = table["Date"].between(start, start + pd.DateOffset(months=6))
        stated, _, error, covered = tried(table[table["Date"] < start], table[is_new])
        print(
            f"| {month} | {stated['held_out']['mae']:,.0f} | {stated['later_rows']['mae']:,.0f} | "
            f"{error:,.0f} | {covered:.0%} |",
            flush=True,
        )


def cost():
    """The seconds of the whole `dmelm fit`, and of its search for copies and its further scores."""
    from dmelm.kernels.prediction.near_copies import find_copy_rule

    print("| table | whole command | further scores | search for copies | with, over without |")
    for load in (parkinsons, store_sales):
        table = load()
        numbers = table.select_dtypes("number")
        X, y = numbers.drop(columns="y").to_numpy(), numbers[["y"]].to_numpy()
        # A table with dates is searched twice: for its target means, and for the model.
        searching = 2 * timed(lambda X=X, y=y: find_copy_rule(X, y, False, len(X)), 3)[0]
        with tempfile.TemporaryDirectory() as folder:
            table.to_parquet(path := Path(folder) / "table.parquet")
            flags = ("fit", path, "--target", "y", "--out", Path(folder) / "run")
            whole, summary = timed(lambda flags=flags: dmelm_command(*flags))
        further = summary["timings"]["new rows"]["seconds"]
        ratio = whole / (whole - further - searching)
        print(f"| {load.__name__} | {whole:.1f} | {further:.2f} | {searching:.2f} | {ratio:.2f} |")


if __name__ == "__main__":
    run_cases(near_copies, patients, months, cost)
