"""Memory and time as the data grows. Name cases to run only those."""

import os
import tempfile
import time
from collections import Counter
from pathlib import Path

import dask.array as da
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import zarr
from distributed import SchedulerPlugin

from dmelm import ELMRegressor, ManifoldELM, datasets
from dmelm.engine.running import watching
from dmelm.metrics import affine_r2

from harness import (
    dmelm_command,
    dmelm_here,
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


def billion():
    """Ten million and a billion lazy roll rows, on 2 workers of 2 GB."""
    fresh, truth = datasets.swiss_roll(50_000, random_state=1)
    for n_rows in (10**7, 10**9):
        X, y = datasets.swiss_roll(n_rows, dtype="float32", chunks=500_000)
        for model in (
            ManifoldELM(random_state=0),
            ELMRegressor(128, dtype="float32", random_state=0),
        ):
            on_workers(f"{model}, {n_rows:,} rows", lambda m=model, X=X, y=y: m.fit(X, y))
            if isinstance(model, ManifoldELM):
                print(f"    R² {affine_r2(truth, model.transform(fresh)).round(5)}")
            else:
                errors = np.mean((model.predict(fresh) - truth) ** 2, axis=0)
                print(f"    R² {(1 - errors / truth.var(axis=0)).round(5)}")


def wide():
    """A million lazy roll rows in 4,000 columns, on 2 workers of 2 GB."""
    X, truth = datasets.swiss_roll(10**6, noise=0.05, n_features=4000, dtype="f4", chunks=2048)
    with tempfile.TemporaryDirectory() as folder:

        def counted(block):
            with Path(folder, str(os.getpid())).open("a") as tally:
                print(len(block), file=tally)
            return block

        rows = da.map_blocks(counted, X, meta=np.empty((0, 0), X.dtype))
        found = on_workers(
            "embed", lambda: ManifoldELM(random_state=0).fit_transform(rows).compute()
        )
        n_read = sum(np.loadtxt(tally).sum() for tally in Path(folder).iterdir())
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


class Ledger(SchedulerPlugin):
    """Counts what the scheduler sees, and closes an account whenever a stage ends."""

    def __init__(self, client):
        self.client, self.stages = client, {}
        self.open, self.moved, self.cpu, self.began = Counter(), 0, 0, 0
        client.cluster.scheduler.add_plugin(self)
        self.close_account()

    def transition(self, _key, start, finish, *_, startstops=(), **__):
        if (start, finish) == ("processing", "memory"):
            busy = sum(own["stop"] - own["start"] for own in startstops)
            self.open.update({"tasks": 1, "worker s": busy})

    def close_account(self):
        sent = self.client.run(lambda dask_worker: dask_worker.transfer_outgoing_bytes_total)
        moved, cpu, now = sum(sent.values()), time.process_time(), time.perf_counter()
        account, self.open = self.open, Counter()
        account.update({"MB moved": (moved - self.moved) / 1e6, "driver s": cpu - self.cpu})
        account["seconds"] = now - self.began
        self.moved, self.cpu, self.began = moved, cpu, now
        return account

    def __call__(self, progress):
        if progress.finished:
            account = self.stages.setdefault(progress.stage, Counter())
            account.update(self.close_account(), pieces=progress.total)


def stages():
    """Each stage's costs on 10 million x 32 rows, projected to a billion rows on many workers."""
    n_rows, passes = 10**7, ("sample", "moments", "apply")
    commands = {"embed": (), "fit": ("--target", "y", "--model", "elm", "--hidden", 512)}
    with tempfile.TemporaryDirectory() as name:
        data = stored_roll(Path(name, "roll.zarr"), n_rows, 32)
        for command, flags in commands.items():
            with workers(2, "2GB") as client, watching(ledger := Ledger(client)):
                flags += ("--out", Path(name, command), "--scheduler", client.scheduler.address)
                dmelm_here(command, data, *flags)
            table = pd.DataFrame(ledger.stages).T.fillna(0)
            growth = np.where(table.index.isin(passes), 10**9 / n_rows, 1)
            # The driver and the scheduler share one process here, and nothing spreads their work.
            for n_workers in (2, 100, 1000):
                spread = table["worker s"] / np.minimum(n_workers, growth * table["pieces"])
                table[f"s on {n_workers}"] = growth * (spread + table["driver s"])
            table.loc["all"] = table.sum()
            print(table.round(2).to_string(), flush=True)


if __name__ == "__main__":
    run_cases(billion, wide, tables, plan, stages)
