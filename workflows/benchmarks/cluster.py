"""What the driver and the scheduler cost, and what more workers bring. Name cases to run those."""

import math
import multiprocessing
import os
import statistics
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
from distributed import SchedulerPlugin, futures_of

from dmelm.cli.cluster import connected
from dmelm.engine import passes
from dmelm.engine.dispatch import run_length
from dmelm.engine.passes import Pass
from dmelm.engine.pools import BYTES_PER_SECOND, TASK_SECONDS
from dmelm.engine.running import Runner
from dmelm.engine.runs import Run
from dmelm.jobs.settings import Cluster

import contenders as of
import planted
from harness import dmelm_here, run_cases, stored_roll, timed

N_ROWS = int(float(os.environ.get("ROWS", "1e8")))
COMMANDS = {
    "embed": ("embed",),
    "fit": ("fit", "--target", "y", "--model", "elm", "--hidden", 1024, "--set", "dtype=float32"),
    "long sheet": ("embed",),
    "clusters": ("embed", "--layout", "tsne"),
    "experts": ("fit", "--target", "y", "--set", "n_cells=2000"),
}


class Ledger(SchedulerPlugin):
    """Notes the seconds that each task took on its worker, within the block."""

    name = "ledger"

    def __enter__(self):
        self.runs, self.adds, self.scheduler = [], [], Runner().client.cluster.scheduler
        self.scheduler.add_plugin(self)
        self.began = time.perf_counter(), time.process_time()
        return self

    def __exit__(self, *_):
        self.seconds = time.perf_counter() - self.began[0]
        # The driver, the scheduler and the workers' nannies share this process.
        self.serial = time.process_time() - self.began[1]
        self.scheduler.remove_plugin(self.name)

    def transition(self, key, start, finish, *_, startstops=(), **__):
        if (start, finish) == ("processing", "memory"):
            busy = sum(
                own["stop"] - own["start"] for own in startstops if own["action"] == "compute"
            )
            (self.adds if str(key).startswith("add-") else self.runs).append(busy)


@dataclass
class Recorded:
    """A pass, the values that it found on the workers, and what it took."""

    name: str
    again: Pass
    held: dict
    result_bytes: int | None
    n_blocks: int
    result: object
    ledger: dict
    add_seconds: float

    @property
    def block_seconds(self):
        return max(self.ledger["worker s"] / self.n_blocks - self.add_seconds, 0)


def recorded(command, data):
    """Run a command on 2 workers. Return its passes, and the seconds that it spent outside them."""
    found, inside = [], []

    def recording(method, self, runner, stage, *arguments, **options):
        started = time.perf_counter()
        with Ledger() as ledger:
            result = method(self, runner, stage, *arguments, **options)
        if (n_blocks := self._array.numblocks[0]) > 16:
            held = {own.key: own.result() for own in futures_of([self._array, *self._others])}
            size = options.get("result_bytes", 0) if method.__name__ == "reduce" else None
            costs = {"tasks": len(ledger.runs + ledger.adds), "serial s": ledger.serial}
            costs |= {"worker s": sum(ledger.runs + ledger.adds), "real s": ledger.seconds}
            # One task may do several of the additions, of which there is one for each run.
            add = statistics.median(ledger.adds or [0]) * len(ledger.adds) / len(ledger.runs)
            one = self.tasks()[0].compute()
            title = f"{stage}: {self._name}"
            found.append(Recorded(title, self, held, size, n_blocks, one, costs, add))
            inside.append(time.perf_counter() - started)
        return result

    def patched(method):
        return lambda *arguments, **options: recording(method, *arguments, **options)

    name, *flags = COMMANDS[command]
    flags += ["--out", data.with_name(command), "--workers", 2, "--memory-limit", "4GB"]
    with mock.patch.multiple(Pass, each=patched(Pass.each), reduce=patched(Pass.reduce)):
        seconds, _ = timed(partial(dmelm_here, name, data, *flags))
    print(f"  {command}: {seconds:.0f} s, {len(found)} passes", flush=True)
    return found, seconds - sum(inside)


def wait_instead(block_seconds, add_seconds, result):
    """On a worker, replace reading and arithmetic by waits. Results keep their real size."""

    def results(run, *_):
        for _ in run.blocks:
            time.sleep(block_seconds)
            yield result

    def total(first, *_):
        time.sleep(add_seconds)
        return first

    Run.results, passes.waiting = results, total


def added(*parts):
    return passes.waiting(*parts)


def replayed(found, n_workers):
    """Return each pass's ledger on a real scheduler, and workers that only wait."""
    print(f"  replaying on {n_workers} workers", flush=True)
    ledgers = []
    with connected(Cluster(workers=n_workers, memory_limit="2GB")) as client:
        # Real workers have long since imported what the tasks need.
        client.run(exec, "import cluster, dmelm.jobs.workflow")
        from cluster import added

        for own in found:
            client.run(wait_instead, own.block_seconds, own.add_seconds, own.result)
            held = client.scatter(own.held) if own.held else {}
            with Ledger() as ledger:
                if own.result_bytes is None:
                    own.again.each(Runner(), own.name)
                else:
                    own.again.reduce(Runner(), own.name, added, result_bytes=own.result_bytes)
            ledgers.append(ledger)
            del held
    return ledgers


def projected(own, ledger, task_seconds, growth, n_workers=1000):
    """Return a pass's seconds: the scheduler starts its tasks in turn, and the last one runs."""
    n_blocks, seconds = own.n_blocks * growth, own.block_seconds + own.add_seconds
    most = passes.tree_blocks(n_blocks, own.result_bytes or 0)
    size, start = own.result_bytes or 0, min(math.ceil(seconds / TASK_SECONDS), n_workers)
    lengths, overhead = [1] * start, TASK_SECONDS + size / BYTES_PER_SECOND
    while start < n_blocks:
        lengths.append(run_length(start, n_blocks, n_workers, seconds, overhead, most))
        start += lengths[-1]
    serial = len(lengths) * (1 + len(ledger.adds) / len(ledger.runs)) * task_seconds
    chain = (own.add_seconds + size / BYTES_PER_SECOND) * n_blocks / most
    return max(serial, n_blocks * seconds / n_workers) + max(lengths) * seconds + chain


def stored_long_roll(path, n_rows, n_columns):
    """A zarr group with a roll of 5 turns as X, which a sample cannot resolve."""
    axes = np.linalg.qr(np.random.default_rng(0).standard_normal((n_columns, 3)))[0].T
    X = planted.long_roll(n_rows, 5, 100)[0].astype("f4") @ axes.astype("f4")
    zarr.create_group(path).create_array("X", data=X, chunks=(125_000, n_columns), compressors=None)
    return path


def report(commands, n_rows, counts):
    with tempfile.TemporaryDirectory() as folder:
        inputs = dict.fromkeys(commands, stored_roll(Path(folder, "roll.zarr"), n_rows, 32))
        if "long sheet" in commands:
            inputs["long sheet"] = stored_long_roll(Path(folder, "long.zarr"), n_rows, 32)
        runs = {command: recorded(command, data) for command, data in inputs.items()}
        show(runs, n_rows, counts)


def show(runs, n_rows, counts):
    found = [own for passes_, _ in runs.values() for own in passes_]
    index = [(command, own.name) for command, (passes_, _) in runs.items() for own in passes_]
    table = pd.DataFrame([own.ledger for own in found], pd.MultiIndex.from_tuples(index))
    replays = {n_workers: replayed(found, n_workers) for n_workers in counts}
    for n_workers, ledgers in replays.items():
        table[f"s on {n_workers}"] = [ledger.seconds for ledger in ledgers]
    ledgers = replays[max(counts)]
    each = sum(own.serial for own in ledgers) / sum(len(own.runs + own.adds) for own in ledgers)
    pairs = zip(found, ledgers, strict=True)
    table["projected"] = [projected(*pair, each, 10**9 // n_rows) for pair in pairs]
    totals = table.groupby(level=0, sort=False).sum()
    totals["outside passes"] = [seconds for _, seconds in runs.values()]
    totals["serial %"] = 100 * totals["serial s"] / totals["worker s"]
    if len(counts) > 1:
        totals["gain"] = totals[f"s on {min(counts)}"] / totals[f"s on {max(counts)}"]
    print(table.round(2).to_string(), totals.round(2).to_string(), sep="\n")
    print(f"  a task costs the driver and the scheduler {1000 * each:.1f} ms", flush=True)


def main_passes():
    """100 million x 32 rows on 2 workers, then on 2 and 64 that wait; a billion on 1,000."""
    report(("embed", "fit"), N_ROWS, (64, 2))


def region_passes():
    """The passes by region on a tenth of those rows, and on 64 that wait; a billion on 1,000."""
    report(("long sheet", "clusters", "experts"), N_ROWS // 10, (64,))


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
