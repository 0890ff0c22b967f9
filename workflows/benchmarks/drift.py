"""Notices of drift on real tables, and what the check costs. Name cases to run only those."""

import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from dmelm import ELMRegressor, Preprocessor, drift

from harness import run_cases, timed


def prepared_tables():
    """Each table's name, a preprocessor fitted on its training rows, and its test rows."""
    for path in sorted((Path(os.environ["DMELM_DATA"]) / "tables").glob("*.parquet")):
        table = pd.read_parquet(path)
        order = np.random.default_rng(0).permutation(len(table))
        train, test = (table.iloc[rows] for rows in np.split(order, [2 * len(table) // 3]))
        model = Preprocessor(encoding="layers").fit(train.drop(columns="target"), train["target"])
        yield path.stem, model, test.drop(columns="target")


def broken(table, name):
    """The table with a column of numbers divided by 100, or any other column emptied."""
    is_number = table[name].dtype.kind in "iuf"
    return table.assign(**{name: table[name] / 100 if is_number else None})


def tables():
    """The test rows as they are, in small batches, and with each column broken in turn."""
    n_tables = n_quiet = n_named = 0
    for title, model, test in prepared_tables():
        alarms = [change["text"] for change in drift(model, test)]
        sizes = (1, 10, 100, 1000)
        small = [size for size in sizes if drift(model, test[:size])]
        columns = [name for name in test if name not in model.left_out_]
        missed = [
            name
            for name in columns
            if name not in [change["column"] for change in drift(model, broken(test, name))]
        ]
        print(f"  {title}: {len(columns) - len(missed)} of {len(columns)} broken columns are named")
        for name, found in (
            ("missed", missed),
            ("notices", alarms),
            ("first rows with one", small),
        ):
            if found:
                print(f"    {name}: {found}")
        n_tables, n_quiet, n_named = n_tables + 1, n_quiet + (not alarms), n_named + (not missed)
    print(
        f"  of {n_tables} tables, {n_quiet} have no notice, and {n_named} have every column named"
    )


def cost():
    """`transform` and `predict` with the check, and without."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((100_000, 20))
    table = pd.DataFrame(X).add_prefix("x").assign(shop=rng.integers(50, size=len(X)).astype(str))
    preprocessor, network = Preprocessor().fit(table), ELMRegressor(200).fit(X, X[:, 0])
    calls = {
        "a table's features": lambda n_rows: preprocessor.transform(table[:n_rows]),
        "an ELM on an array": lambda n_rows: network.predict(X[:n_rows]),
    }

    def seconds():
        return {
            (name, n_rows): timed(lambda call=call, n_rows=n_rows: call(n_rows), repeats=5)[0]
            for name, call in calls.items()
            for n_rows in (1, 1000, len(X))
        }

    checked = seconds()
    preprocessor._state, network._profile = replace(preprocessor._state, profile=None), None
    for (name, n_rows), plain in seconds().items():
        ours = checked[name, n_rows]
        print(f"  {name}, {n_rows:,} rows: {1e3 * ours:.1f} ms, and {1e3 * plain:.1f} ms without")


if __name__ == "__main__":
    run_cases(tables, cost)
