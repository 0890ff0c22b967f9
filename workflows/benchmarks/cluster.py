"""What the driver and the scheduler cost, and what more workers bring. Name cases to run those.

A command first runs on 2 real workers, which gives each pass's seconds for a block and the size of
its results. The same passes then run over many more blocks, on a real scheduler and real workers
whose reading and arithmetic are waits of that length. ROWS and WORKERS set the replay's size.
"""

import multiprocessing
import os
import pickle
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import zarr
from distributed import SchedulerPlugin

from dmelm.cli.cluster import connected
from dmelm.engine.passes import Pass
from dmelm.engine.rows import row_placeholder
from dmelm.engine.running import Runner, shared
from dmelm.jobs.settings import Cluster

import contenders as of
import planted
from harness import dmelm_here, run_cases, stored_roll, timed

RECORDED_ROWS = int(float(os.environ.get("RECORDED_ROWS", "4e6")))
N_ROWS = int(float(os.environ.get("ROWS", "1e8")))
N_WORKERS = int(os.environ.get("WORKERS", "64"))
# One worker's time is in proportion to the blocks, so it waits through only this many of them.
BLOCKS_ON_ONE_WORKER = 16
COMMANDS = {
    "embed": ("embed",),
    "fit": ("fit", "--target", "y", "--model", "elm", "--hidden", 1024, "--set", "dtype=float32"),
    "long sheet": ("embed",),
    "clusters": ("embed", "--layout", "tsne"),
    "experts": ("fit", "--target", "y", "--model", "hfsr", "--set", "n_cells=2000"),
}


class Ledger(SchedulerPlugin):
    """Notes the seconds that each task takes on its worker, within a `with` block."""

    name = "ledger"

    def __enter__(self):
        self.task_seconds, self.scheduler = [], Runner().client.cluster.scheduler
        self.scheduler.add_plugin(self)
        self.began = time.perf_counter(), time.process_time()
        return self

    def __exit__(self, *_):
        self.seconds = time.perf_counter() - self.began[0]
        # The driver, the scheduler and the workers' nannies share this process.
        self.serial_seconds = time.process_time() - self.began[1]
        self.scheduler.remove_plugin(self.name)

    def transition(self, key, start, finish, *_, startstops=(), **__):
        if (start, finish) == ("processing", "memory"):
            computing = [span for span in startstops if span["action"] == "compute"]
            self.task_seconds.append(sum(span["stop"] - span["start"] for span in computing))


@dataclass
class Recorded:
    """What a pass took on real workers. `declared_bytes` is None unless it is a reduction."""

    name: str
    n_blocks: int
    block_seconds: float
    result_bytes: int
    declared_bytes: int | None


def recorded(command, data):
    """Run a command on 2 workers, and return its passes over the rows."""
    found = []

    def recording(method):
        def run(self, runner, stage, *arguments, **options):
            with Ledger() as ledger:
                result = method(self, runner, stage, *arguments, **options)
            blocks = self.tasks()
            if len(blocks) >= RECORDED_ROWS // 2**18 and ledger.task_seconds:
                size = len(pickle.dumps(blocks[0].compute()))
                declared = options.get("result_bytes", 0) if method.__name__ == "reduce" else None
                seconds = sum(ledger.task_seconds) / len(blocks)
                found.append(Recorded(stage, len(blocks), seconds, size, declared))
            return result

        return run

    name, *flags = COMMANDS[command]
    flags += ["--out", data.with_name(command), "--workers", 2, "--memory-limit", "4GB"]
    with mock.patch.multiple(Pass, each=recording(Pass.each), reduce=recording(Pass.reduce)):
        seconds, _ = timed(partial(dmelm_here, name, data, *flags))
    print(f"  {command}: {seconds:.0f} s, {len(found)} passes", flush=True)
    return found


def waiting(_start, _block, result, seconds):
    time.sleep(seconds)
    return result


def replayed(passes, n_workers, n_blocks_of):
    """Return each pass's ledger on workers that only wait. Results keep their real size."""
    print(f"  replaying on {n_workers} workers", flush=True)
    ledgers = []
    # On a few cores, so many workers take minutes to start.
    with connected(Cluster(workers=n_workers, memory_limit="2GB", worker_wait=900)) as client:
        # Real workers have long since imported what the tasks need.
        client.run(exec, "import dmelm.engine.passes")
        for item in passes:
            result = Runner().persist(shared(np.ones(item.result_bytes, np.uint8)))
            blocks = row_placeholder((1,) * n_blocks_of(item))
            replay = Pass(partial(waiting, seconds=item.block_seconds), blocks, result)
            with Ledger() as ledger:
                if item.declared_bytes is None:
                    replay.each(Runner(), item.name)
                else:
                    replay.reduce(Runner(), item.name, np.maximum, None, item.declared_bytes)
            ledgers.append(ledger)
    return ledgers


def stored_long_roll(path, n_rows, n_columns):
    """A zarr group with a roll of 5 turns as X, which a sample cannot resolve."""
    axes = np.linalg.qr(np.random.default_rng(0).standard_normal((n_columns, 3)))[0].T
    X = planted.long_roll(n_rows, 5, 100)[0].astype("f4") @ axes.astype("f4")
    zarr.create_group(path).create_array("X", data=X, chunks=(125_000, n_columns), compressors=None)
    return path


def report(commands):
    with tempfile.TemporaryDirectory() as folder:
        inputs = dict.fromkeys(commands, stored_roll(Path(folder, "roll.zarr"), RECORDED_ROWS, 32))
        if "long sheet" in commands:
            inputs["long sheet"] = stored_long_roll(Path(folder, "long.zarr"), RECORDED_ROWS, 32)
        found = [(name, item) for name, data in inputs.items() for item in recorded(name, data)]
    passes = [item for _, item in found]

    def n_blocks_of(item):
        return item.n_blocks * N_ROWS // RECORDED_ROWS

    ledgers = zip(
        replayed(passes, 1, lambda _: BLOCKS_ON_ONE_WORKER),
        replayed(passes, N_WORKERS, n_blocks_of),
        strict=True,
    )
    rows = [
        {
            "blocks": n_blocks_of(item),
            "tasks": len(many.task_seconds),
            "serial s": many.serial_seconds,
            # The waits alone, since a short pass's overhead would flatter the gain when scaled up.
            "s on 1": sum(one.task_seconds) * n_blocks_of(item) / BLOCKS_ON_ONE_WORKER,
            f"s on {N_WORKERS}": many.seconds,
        }
        for item, (one, many) in zip(passes, ledgers, strict=True)
    ]
    index = pd.MultiIndex.from_tuples([(name, item.name) for name, item in found])
    by_pass = pd.DataFrame(rows, index)
    for table in (by_pass, by_pass.groupby(level=0, sort=False).sum()):
        gain = table["s on 1"] / table[f"s on {N_WORKERS}"]
        print(table.assign(gain=gain).round(1).to_string(), flush=True)


def main_passes():
    """The passes of embed and fit over 100 million x 32 rows, on 1 and 64 waiting workers."""
    report(("embed", "fit"))


def region_passes():
    """The same for the passes by region."""
    report(("long sheet", "clusters", "experts"))


def one_fit(_):
    work, _ = next(of.elm(n_rows=1_000_000))
    return timed(work, 2)[0]


def second_worker():
    """What a fit from zarr gains by a second worker, and what two independent processes gain."""
    seconds = {}
    for count in (1, 2):
        contender = of.elm_on_workers(count, 4_000_000)
        seconds[count] = timed(next(contender)[0], 2)[0]
        contender.close()
    alone = {}
    limits = {"OPENBLAS_NUM_THREADS": "1", "DASK_NUM_WORKERS": "1"}
    for count in (1, 2):
        context = multiprocessing.get_context("spawn")
        with mock.patch.dict(os.environ, limits), ProcessPoolExecutor(count, context) as pool:
            alone[count] = max(pool.map(one_fit, range(count)))
    gain, possible = seconds[1] / seconds[2], 2 * alone[1] / alone[2]
    print(f"  {seconds[1]:.1f} s and {seconds[2]:.1f} s: {gain:.2f} of {possible:.2f}")


if __name__ == "__main__":
    run_cases(main_passes, region_passes, second_worker)
