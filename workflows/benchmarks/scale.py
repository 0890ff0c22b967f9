"""Memory and time as the data grows. Name cases to run only those."""

import os
import tempfile
from functools import partial
from pathlib import Path

import dask.array as da
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import zarr

from dmelm import ELMRegressor, ManifoldELM, datasets
from dmelm.metrics import affine_r2

from harness import (
    dmelm_command,
    largest_process,
    peak_memory,
    run_cases,
    stored_roll,
    timed,
    workers,
)


def on_workers(label, work, memory_limit="2GB"):
    """Run `work` on two workers, and print its time and the peak memory of each side."""
    with workers(2, memory_limit) as client, peak_memory() as peaks:
        seconds, result = timed(work)
        worker = max(peaks[pid] for pid in client.run(os.getpid).values())
    sizes = f"worker {worker / 1e6:.0f} MB, driver {peaks[os.getpid()] / 1e6:.0f} MB"
    print(f"  {label}: {seconds:.0f} s, {sizes}", flush=True)
    return result


def fitted_on_rolls(model):
    """Yield fresh rows and their truth after each fit: on ten million rows, and on a billion."""
    for n_rows in (10**7, 10**9):
        X, y = datasets.swiss_roll(n_rows, dtype="float32", chunks=500_000)
        on_workers(f"{model}, {n_rows:,} rows", partial(model.fit, X, y))
        yield datasets.swiss_roll(50_000, random_state=1)


def billion():
    """An embedding of ten million and a billion lazy roll rows, on 2 workers of 2 GB."""
    for fresh, truth in fitted_on_rolls(model := ManifoldELM(random_state=0)):
        print(f"    R² {affine_r2(truth, model.transform(fresh)).round(5)}")


def billion_fit():
    """An ELM of 128 units on the same rows."""
    for fresh, truth in fitted_on_rolls(
        model := ELMRegressor(128, dtype="float32", random_state=0)
    ):
        errors = np.mean((model.predict(fresh) - truth) ** 2, axis=0)
        print(f"    R² {(1 - errors / truth.var(axis=0)).round(5)}")


def wide():
    """A million lazy roll rows in 4,000 columns, on 2 workers of 2 GB."""
    X, truth = datasets.swiss_roll(10**6, noise=0.05, n_features=4000, dtype="f4", chunks=2048)
    with tempfile.TemporaryDirectory() as folder:

        def counted(block):
            with Path(folder, str(os.getpid())).open("a") as counts:
                print(len(block), file=counts)
            return block

        rows = da.map_blocks(counted, X, meta=np.empty((0, 0), X.dtype))
        found = on_workers(
            "embed", lambda: ManifoldELM(random_state=0).fit_transform(rows).compute()
        )
        n_read = sum(np.loadtxt(counts).sum() for tally in Path(folder).iterdir())
    print(f"    R² {affine_r2(truth.compute(), found).round(5)}, {n_read / len(X):.2f} passes")


def roll_tables(n_rows, n_tables):
    for seed in range(n_tables):
        X, truth = datasets.swiss_roll(n_rows // n_tables, n_features=16, random_state=seed)
        ids = np.arange(len(X)) + seed * len(X)
        yield pa.table({"id": ids, "arc": truth[:, 0], **{f"x{n}": X[:, n] for n in range(16)}})


def write_csv(folder, n_rows):
    with (path := folder / "rows.csv").open("wb") as file:
        for number, table in enumerate(roll_tables(n_rows, 180)):
            pyarrow.csv.write_csv(table, file, pyarrow.csv.WriteOptions(include_header=not number))
    return path


def write_parquet(folder, n_rows):
    """200 files, of which every tenth is empty."""
    (path := folder / "parts").mkdir()
    for number, table in enumerate(roll_tables(n_rows, 180)):
        place = number + number // 9
        pyarrow.parquet.write_table(table, path / f"part-{place}.parquet")
        if number % 9 == 8:
            pyarrow.parquet.write_table(table[:0], path / f"part-{place + 1}.parquet")
    return path


def tables():
    """A 3 GB CSV and 200 Parquet files against a tenth of each, on 2 workers of 1 GB."""
    for write in (write_csv, write_parquet):
        for n_rows in (900_000, 9_000_000):
            with tempfile.TemporaryDirectory() as name:
                folder = Path(name)
                source = write(folder, n_rows)
                size = sum(file.stat().st_size for file in folder.rglob("*"))
                local = ("--workers", 2, "--memory-limit", "1GB")
                embed = ("embed", source, "--keep", "id", "--keep", "arc", "--drop", "id,arc")
                with peak_memory() as peaks:
                    run = dmelm_command(*embed, "--out", folder / "run", *local)
                found = zarr.open_group(run["embedding"])
                in_order = np.array_equal(found["id"][:].astype(int), np.arange(n_rows))
                arcs = found["arc"][:].astype(float)[:, None]
                r2 = affine_r2(arcs, found["embedding"][:]).round(5)
            print(
                f"  {source.name}, {size / 1e9:.2f} GB: {run['seconds']:.0f} s, "
                f"peak {largest_process(peaks) / 1e6:.0f} MB, in order {in_order}, R² {r2}",
                flush=True,
            )


def plan():
    """The plan's peak for a worker against the measured one, at three shapes."""
    commands = {"embed": (), "fit": ("--target", "y", "--model", "elm", "--hidden", 512)}
    for shape in ((2_000_000, 32), (100_000, 784), (20_000, 4000)):
        with tempfile.TemporaryDirectory() as name:
            data = stored_roll(Path(name, "roll.zarr"), *shape)
            for command, flags in commands.items():
                with workers(2, "4GB") as client, peak_memory() as peaks:
                    arguments = (command, data, *flags, "--out", Path(name, command))
                    arguments += ("--scheduler", client.scheduler.address)
                    planned = dmelm_command(*arguments, "--dry-run")["plan"]["peak_bytes"]
                    dmelm_command(*arguments)
                    measured = max(peaks[pid] for pid in client.run(os.getpid).values())
                sizes = f"{planned / 1e6:.0f} MB planned, {measured / 1e6:.0f} MB measured"
                print(f"  {command} {shape}: {sizes}, {planned / measured:.2f}", flush=True)


if __name__ == "__main__":
    run_cases(billion, billion_fit, wide, tables, plan)
