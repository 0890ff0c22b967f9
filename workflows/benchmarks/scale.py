"""Memory and time as the data grows. Name cases to run only those."""

import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import dask.array as da
import numpy as np
import psutil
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
        n_read = sum(np.loadtxt(counts).sum() for counts in Path(folder).iterdir())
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


def seconds_and_peak(checkout, arguments, folder):
    """Run a checkout's command, and return its seconds and its largest worker's peak bytes."""
    command = [sys.executable, "-m", "dmelm", *map(str, arguments), "--json"]
    environment = os.environ | {"PYTHONPATH": str(checkout)}
    began = time.perf_counter()
    with peak_memory() as peaks:
        # Another current folder keeps Python from importing the checkout that it started in.
        driver = psutil.Popen(command, cwd=folder, env=environment, stdout=subprocess.DEVNULL)
        if driver.wait():
            raise RuntimeError(f"{checkout} failed")
    others = (size for pid, size in peaks.items() if pid not in ("all", os.getpid(), driver.pid))
    return time.perf_counter() - began, max(others)


def embed_beside_another():
    """embed of 20 million x 32 rows on 2 workers, beside the checkout in DMELM_OTHER."""
    beside_another("embed")


def fit_beside_another():
    """The same for a fit of 1,024 units in float32."""
    flags = ("--target", "y", "--model", "elm", "--hidden", 1024, "--set", "dtype=float32")
    beside_another("fit", *flags)


def beside_another(command, *flags):
    if "DMELM_OTHER" not in os.environ:
        print("  skipped: set DMELM_OTHER to a checkout of another commit")
        return
    checkouts = {
        "other": Path(os.environ["DMELM_OTHER"]).resolve(),
        "this": Path(__file__).resolve().parents[2],
    }
    n_rows = int(float(os.environ.get("ROWS", "2e7")))
    with tempfile.TemporaryDirectory() as folder:
        data = stored_roll(Path(folder, "roll.zarr"), n_rows, 32)
        found = {}
        for name, checkout in checkouts.items():
            arguments = (command, data, *flags, "--out", f"{command}-{name}")
            arguments += ("--workers", 2, "--memory-limit", "4GB")
            seconds, peak = found[name] = seconds_and_peak(checkout, arguments, folder)
            print(f"  {command}, {name}: {seconds:.0f} s, {peak / 1e6:.0f} MB", flush=True)
        of_time, of_memory = np.divide(found["this"], found["other"])
        print(f"  {command}: {of_time:.2f} of the time, {of_memory:.2f} of the memory")


def plain_scan(queries, rows, regions, table, starts, count, slots, squares, sums):
    """`scan_regions` as the quickest loops that were found for numba to vectorise by itself."""
    _, n_columns, n_lanes = table.shape
    for position, row in enumerate(rows):
        best, found, query = squares[row], slots[row], queries[row]
        for block in range(starts[regions[position]], starts[regions[position] + 1]):
            sums[:] = 0
            for at in range(0, n_columns, 4):
                q0, q1, q2, q3 = query[at], query[at + 1], query[at + 2], query[at + 3]
                r0, r1 = table[block, at], table[block, at + 1]
                r2, r3 = table[block, at + 2], table[block, at + 3]
                for lane in range(n_lanes):
                    a, b, c, d = r0[lane] - q0, r1[lane] - q1, r2[lane] - q2, r3[lane] - q3
                    sums[lane] = sums[lane] + a * a + b * b + c * c + d * d
            limit, n_nearer = best[count - 1], 0
            for lane in range(n_lanes):
                n_nearer += sums[lane] < limit
            for lane in range(n_lanes if n_nearer else 0):
                at = count - 1
                if sums[lane] < best[at]:
                    while at > 0 and best[at - 1] > sums[lane]:
                        best[at], found[at] = best[at - 1], found[at - 1]
                        at -= 1
                    best[at], found[at] = sums[lane], block * n_lanes + lane


def search_kernel():
    """The CPU time of the neighbour search's LLVM vectors, against plain numba loops."""
    import numba

    from dmelm.kernels.region_scan import LANES, scan_regions

    rng, plain = np.random.default_rng(0), numba.njit(error_model="numpy")(plain_scan)
    for n_columns, count in ((16, 1), (16, 32), (48, 1), (48, 32)):
        table = rng.standard_normal((400, n_columns, LANES), np.float32)
        queries = rng.standard_normal((20_000, n_columns), np.float32)
        nearest_regions = np.sort(rng.integers(0, 92, len(queries)))
        rows = np.tile(np.arange(len(queries)), 8)
        regions = (nearest_regions + np.arange(8)[:, None]).ravel()
        starts, seconds, results = np.arange(0, 401, 4), [], []
        for scan in (scan_regions, plain):
            slots = np.zeros((len(queries), max(count, 8)), np.int32)
            outputs = (slots, np.full(slots.shape, np.inf, np.float32), np.empty(LANES, np.float32))
            scan(queries, rows[:0], regions[:0], table, starts, count, *outputs)
            began = time.process_time()
            scan(queries, rows, regions, table, starts, count, *outputs)
            seconds.append(time.process_time() - began)
            results.append(slots[:, :count])
        assert np.array_equal(*results)
        times = f"{seconds[0]:.2f} s against {seconds[1]:.2f} s"
        print(f"  {n_columns} columns, {count} neighbours: {times}", flush=True)


if __name__ == "__main__":
    run_cases(
        billion,
        billion_fit,
        wide,
        tables,
        plan,
        embed_beside_another,
        fit_beside_another,
        search_kernel,
    )
