"""`dmelm fit` of tables that are hard to read, against easy forms. Name cases to run only those."""

import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from harness import dmelm_command, run_cases, timed

WRITERS = {".csv": pyarrow.csv.write_csv, ".parquet": pyarrow.parquet.write_table}


def regression(n_rows, n_columns):
    """Normal columns, and last a target `y` that depends on the first three."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_columns, n_rows))
    y = np.sin(X[0]) + X[1] * X[2] + 0.1 * rng.normal(size=n_rows)
    return pa.table({**{f"x{place}": column for place, column in enumerate(X)}, "y": y})


def stored(table, path):
    WRITERS[path.suffix](table, path)
    return path


def fit_seconds(source, target="y"):
    with tempfile.TemporaryDirectory() as folder:
        flags = ("--target", target, "--model", "hfsr", "--out", Path(folder, "run"))
        arguments = ("fit", source, *flags)
        return timed(lambda: dmelm_command(*arguments))[0]


def large_csv():
    """A 1 GB CSV, against the same rows as Parquet plus pyarrow's time to read the CSV."""
    with tempfile.TemporaryDirectory() as folder:
        table = regression(1_550_000, 32)
        text, binary = (stored(table, Path(folder, f"rows{suffix}")) for suffix in WRITERS)
        del table
        reading = timed(lambda: len(pyarrow.csv.read_csv(text)))[0]
        ours, floor = fit_seconds(text), fit_seconds(binary)
        print(
            f"  {text.stat().st_size / 1e9:.2f} GB: {ours:.1f} s, Parquet {floor:.1f} s, "
            f"pyarrow {reading:.1f} s, ratio {ours / (floor + reading):.2f}"
        )


def wide_csv():
    """60 rows of 20,000 columns as CSV and as Parquet, against the same as .npy."""
    with tempfile.TemporaryDirectory() as folder:
        table = regression(60, 20_000)
        np.save(array := Path(folder, "rows.npy"), np.column_stack(table.columns))
        floor = fit_seconds(array, table.num_columns - 1)
        for suffix in WRITERS:
            ours = fit_seconds(stored(table, Path(folder, f"rows{suffix}")))
            print(f"  {suffix}: {ours:.1f} s, .npy {floor:.1f} s, ratio {ours / floor:.2f}")


def small_files():
    """5,000 files of 20 rows, against the same rows as one file."""
    table = regression(100_000, 8)
    for suffix in WRITERS:
        with tempfile.TemporaryDirectory() as folder:
            (parts := Path(folder, "parts")).mkdir()
            for start in range(0, len(table), 20):
                stored(table[start : start + 20], parts / f"from-{start}{suffix}")
            floor = fit_seconds(stored(table, Path(folder, f"rows{suffix}")))
            ours = fit_seconds(parts)
        print(f"  {suffix}: {ours:.1f} s, one file {floor:.1f} s, ratio {ours / floor:.2f}")


if __name__ == "__main__":
    run_cases(large_csv, wide_csv, small_files)
