"""`Regressor` and `Classifier` on tables as people have them. Name cases to run only those."""

import os
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.metrics import log_loss, mean_absolute_error, mean_poisson_deviance

from dmelm import Classifier, Regressor

from harness import (
    dmelm_command,
    largest_process,
    peak_memory,
    public_data,
    run_cases,
    shuffled_split,
    timed,
)

RATING_COLUMNS = ["agarald", "kon", "zon", "mcklass", "fordald", "bonuskl"]
ROWS_A_FILE = 500_000


def raw_table(name):
    if "DMELM_DATA" not in os.environ:
        sys.exit("set DMELM_DATA to the folder of public data sets; docs/benchmarks.md lists them")
    return pd.read_csv(Path(os.environ["DMELM_DATA"]) / "raw" / name)


def both_models(kind, measure, X, y, **arguments):
    """Print the `measure` of the default model and of the additive one, and each fit's seconds."""
    for name, additive in (("auto", False), ("additive", True)):
        model = kind(additive=additive, random_state=0)
        seconds, _ = timed(lambda model=model: model.fit(X, y, **arguments))
        print(f"  {name}: {measure(model):.5g}, with the loss {model.loss_}, in {seconds:.1f} s")


def motorcycle_claims():
    """Poisson deviance of claims a year, weighted by the positive durations."""
    table = raw_table("motorcycle_claims.csv").query("duration > 0")
    rows, _, test_rows, _ = shuffled_split(np.arange(len(table)), np.arange(len(table)))
    train, test = table.iloc[rows], table.iloc[test_rows]

    def deviance(model):
        rates, predicted = test["antskad"] / test["duration"], model.predict(test[RATING_COLUMNS])
        return mean_poisson_deviance(rates, predicted, sample_weight=test["duration"])

    rates = train["antskad"] / train["duration"]
    both_models(Regressor, deviance, train[RATING_COLUMNS], rates, sample_weight=train["duration"])


def store_sales():
    """Mean absolute error from November 2011 to January 2012, trained on the weeks before."""
    table = raw_table("store_sales.csv").astype({"Store": str})
    sales, dates = table.pop("Weekly_Sales"), pd.to_datetime(table["Date"])
    is_past, is_next = dates < "2011-11-01", dates.between("2011-11-01", "2012-01-31")

    def error(model):
        return mean_absolute_error(sales[is_next], model.predict(table[is_next]))

    both_models(Regressor, error, table[is_past], sales[is_past])


def clinc_text():
    """Accuracy for the domain of clinc150's requests, from their text."""
    data = public_data("clinc150")
    texts, domains, part = pd.DataFrame({"text": data["text"]}), data["domain"], data["part"]

    def accuracy(model):
        return model.score(texts[part == "test"], domains[part == "test"])

    both_models(Classifier, accuracy, texts[part == "train"], domains[part == "train"])


def mixed_table(n_rows, seed):
    """Numbers with tails and gaps, few labels and many, a date, and a class that they decide."""
    world, rng = np.random.default_rng(0), np.random.default_rng(seed)
    z = rng.standard_normal((n_rows, 6))
    kind, shop = rng.integers(8, size=n_rows), (2000 * rng.random(n_rows) ** 2).astype(int)
    day, is_gap = rng.integers(1000, size=n_rows), rng.random(n_rows) < 0.1
    odds = np.sin(2 * z[:, 0]) + (z[:, 1] > 0.5) + z[:, 2] * (kind % 2) + is_gap - 1.5
    odds += 0.7 * world.standard_normal(2000)[shop] + 0.5 * (day % 7 == 5)
    odds += np.sin(z[:, 0] + z[:, 3] * z[:, 4])
    table = pd.DataFrame(z, columns=list("abcdef"))
    return table.assign(
        b=np.exp(2 * table["b"]),
        f=table["f"].mask(is_gap),
        kind=np.array([f"kind {code}" for code in range(8)])[kind],
        shop=np.array([f"shop {code}" for code in range(2000)])[shop],
        day=pd.Timestamp("2021-01-01") + pd.to_timedelta(day, "D"),
        bought=(rng.random(n_rows) < expit(odds)).astype(int),
    )


def mixed_rows():
    """`dmelm fit` of 10 million mixed rows, or ROWS, and of a tenth, on 2 workers of 2 GB."""
    most, test, seconds = int(float(os.environ.get("ROWS", "1e7"))), mixed_table(100_000, 1), []
    for n_rows in (most // 10, most):
        with tempfile.TemporaryDirectory() as name:
            parts, run, new, out = (
                Path(name, one) for one in ("rows", "run", "new.parquet", "p.csv")
            )
            parts.mkdir()
            for start in range(0, n_rows, ROWS_A_FILE):
                part = mixed_table(min(ROWS_A_FILE, n_rows - start), start + 2)
                part.to_parquet(parts / f"{start:09}.parquet", index=False)
            flags = ("--target", "bought", "--workers", 2, "--memory-limit", "2GB")
            with peak_memory() as peaks:
                fitted = dmelm_command("fit", parts, "--out", run, *flags)
            test.to_parquet(new, index=False)
            dmelm_command("apply", run, new, "--probabilities", "--out", out)
            loss = log_loss(test["bought"], pd.read_csv(out)["probability_1"])
        del peaks[os.getpid()]
        seconds.append(fitted["seconds"])
        stages = {stage: round(spent["seconds"], 1) for stage, spent in fitted["timings"].items()}
        print(
            f"  {n_rows:,} rows: log loss {loss:.4f}, {seconds[-1]:.0f} s, "
            f"largest process {largest_process(peaks) / 1e6:.0f} MB; {stages}",
            flush=True,
        )
    print(f"  ten times the rows took {seconds[1] / seconds[0]:.1f} times as long")


if __name__ == "__main__":
    run_cases(motorcycle_claims, store_sales, clinc_text, mixed_rows)
