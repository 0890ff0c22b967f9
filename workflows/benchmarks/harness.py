"""What the benchmark scripts share: data, timing, and running their cases by name."""

import json
import os
import subprocess
import sys
import threading
import time
import warnings
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

import numpy as np
import psutil


def public_data(name):
    if "DMELM_DATA" not in os.environ:
        sys.exit("set DMELM_DATA to the folder of public data sets; docs/benchmarks.md lists them")
    return np.load(Path(os.environ["DMELM_DATA"]) / f"{name}.npz")


def shuffled_split(X, y):
    """X and y to train on, which are two thirds of the shuffled rows, then X and y to test."""
    train, test = np.split(np.random.default_rng(0).permutation(len(X)), [2 * len(X) // 3])
    return X[train], y[train], X[test], y[test]


def public_split(name):
    data = public_data(name)
    X, y = data["X"], data["y"]
    if "is_test" not in data:
        return shuffled_split(X, y)
    is_test = data["is_test"] == 1
    return X[~is_test], y[~is_test], X[is_test], y[is_test]


def geometric_mean(values):
    return float(np.exp(np.mean(np.log(values))))


def stored_roll(path, n_rows, n_columns, block_values=4_000_000):
    """A zarr group with a noisy float32 roll as X, and its arc length as y."""
    import zarr

    from dmelm.datasets import swiss_roll

    chunks = min(block_values // n_columns, n_rows)
    X, truth = swiss_roll(n_rows, noise=0.05, n_features=n_columns, dtype="f4", chunks=chunks)
    zarr.create_group(path)
    X.to_zarr(path / "X", compressors=None)
    truth[:, 0].to_zarr(path / "y", compressors=None)
    return path


def dmelm_here(*arguments):
    """Run `dmelm` in this process, where its stages can be watched."""
    from typer.testing import CliRunner

    from dmelm.cli.app import app

    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    if result.exit_code:
        raise RuntimeError(result.stderr)


def dmelm_command(*arguments):
    """Run `dmelm`, and return its summary."""
    command = [sys.executable, "-m", "dmelm", *map(str, arguments), "--json"]
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode:
        raise RuntimeError(result.stderr)
    return json.loads(result.stdout)


def timed(function, repeats=1):
    """The least seconds that `function` took, and what it returned."""
    seconds = []
    for _ in range(repeats):
        started = time.perf_counter()
        result = function()
        seconds.append(time.perf_counter() - started)
    return min(seconds), result


@contextmanager
def peak_memory(with_self=True):
    """Yield a dict of peak resident bytes: of this process and each descendant, and of "all"."""
    peaks, stop = {}, threading.Event()

    def watch():
        processes, is_last = [], False
        for turn in count():
            # Listing processes is slow enough to show in the timings.
            if turn % 20 == 0:
                processes = psutil.Process().children(recursive=True)
                processes += [psutil.Process()] if with_self else []
            now = {}
            for process in processes:
                with suppress(psutil.NoSuchProcess):
                    now[process.pid] = process.memory_info().rss
            for name, size in (*now.items(), ("all", sum(now.values()))):
                peaks[name] = max(peaks.get(name, 0), size)
            if is_last:
                return
            is_last = stop.wait(0.05)

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield peaks
    finally:
        stop.set()
        watcher.join()


def largest_process(peaks):
    return max(size for name, size in peaks.items() if name != "all")


@contextmanager
def workers(n_workers, memory_limit):
    """Yield a client, and say afterwards if a worker was restarted."""
    from distributed import LocalCluster

    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    cluster = LocalCluster(n_workers=n_workers, memory_limit=memory_limit, **options)
    with cluster, cluster.get_client() as client:
        before = set(client.run(os.getpid).values())
        yield client
        if restarted := before - set(client.run(os.getpid).values()):
            print(f"  workers restarted: {len(restarted)}")


def run_cases(*cases):
    """Run the cases named on the command line, or all of them."""
    by_name = {case.__name__: case for case in cases}
    if not set(sys.argv[1:]) <= set(by_name):
        sys.exit(f"the cases are: {', '.join(by_name)}")
    warnings.simplefilter("ignore")
    for name in sys.argv[1:] or by_name:
        print(f"{name}: {by_name[name].__doc__}", flush=True)
        by_name[name]()
