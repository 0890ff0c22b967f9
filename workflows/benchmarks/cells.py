"""From raw counts to an atlas: beside scanpy, at scale, and on very wide rows. Name cases.

DMELM_SCANPY names the Python of an environment with scanpy, harmonypy and igraph. DMELM_CELLS sets
the number of cells, which is 50,000. Times and memory are those of whole commands, with all their
processes.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import made_counts
import numpy as np
from atlas import result, type_accuracy
from scipy import sparse

from harness import dmelm_command, peak_memory, run_cases, timed, workers

N_CELLS = int(os.environ.get("DMELM_CELLS", "50000"))
ATLAS = ("--normalize", "log1p", "--batch", "batch")


def measured(command):
    """The seconds of a command, the peak bytes of all processes but this one, and its output."""
    with peak_memory(with_self=False) as peaks:
        seconds, output = timed(lambda: subprocess.check_output(list(map(str, command)), text=True))
    return seconds, peaks["all"], output


def embed(title, path, truth, *flags):
    """Print and return the seconds, peak bytes and accuracy of `dmelm embed`."""
    with tempfile.TemporaryDirectory() as folder:
        run = Path(folder) / "run"
        command = (sys.executable, "-m", "dmelm", "embed", path, "--out", run, *flags, "--json")
        seconds, peak, output = measured(command)
        accuracy = type_accuracy(result(run / "embedding.zarr", "embedding"), truth)
        size = sum(file.stat().st_size for file in run.glob("model.zarr/**/*") if file.is_file())
    stages = json.loads(output)["timings"].items()
    slow = (f"{name} {stage['seconds']:.1f}" for name, stage in stages if stage["seconds"] > 0.5)
    print(f"  {title}: {described(seconds, peak, accuracy)}, model {size / 1e6:.0f} MB")
    print(f"    {', '.join(slow)}", flush=True)
    return seconds, peak, accuracy


def described(seconds, peak, accuracy):
    return f"{seconds:.1f} s, {peak / 1e6:,.0f} MB, accuracy {accuracy:.3f}"


def warm_up(folder):
    """Embed a few cells, so that the loops are compiled."""
    made_counts.write_cells(path := Path(folder) / "few.h5ad", min(N_CELLS, 6000))
    dmelm_command("embed", path, "--out", Path(folder) / "warm", *ATLAS)
    return path


def beside_scanpy():
    """Made cells with batches, clusters and markers, by dmelm and by scanpy's second run."""
    if "DMELM_SCANPY" not in os.environ:
        sys.exit("set DMELM_SCANPY to the Python of an environment that has scanpy")
    script = (os.environ["DMELM_SCANPY"], Path(__file__).with_name("scanpy_job.py"))
    with tempfile.TemporaryDirectory() as folder:
        path, peer_map = Path(folder) / "cells.h5ad", Path(folder) / "map.npy"
        types, few = made_counts.write_cells(path, N_CELLS), warm_up(folder)
        ours = embed("dmelm", path, types, *ATLAS)
        measured((*script, few, peer_map))
        seconds, peak, output = measured((*script, path, peer_map))
        accuracy = type_accuracy(np.load(peer_map), types)
    print(f"  scanpy: {described(seconds, peak, accuracy)}\n    {', '.join(output.splitlines())}")
    print(f"  {seconds / ours[0]:.1f} times as fast, in {ours[1] / peak:.2f} of the memory")


def ten_times_the_cells():
    """Made cells and ten times as many, each on 2 workers of 2 GB."""
    seconds = []
    with tempfile.TemporaryDirectory() as folder:
        warm_up(folder)
        for n_cells in (N_CELLS, 10 * N_CELLS):
            types = made_counts.write_cells(path := Path(folder) / "cells.h5ad", n_cells)
            with workers(2, "2GB") as client:
                flags = (*ATLAS, "--scheduler", client.scheduler.address)
                seconds.append(embed(f"{n_cells:,} cells", path, types, *flags)[0])
    print(f"  {seconds[1] / seconds[0]:.1f} times the time")


def ten_times_the_columns():
    """Made cells in 200,000 columns: the same counts, and as many drawn over 200,000 genes."""
    shapes = {
        "20,000 genes": {},
        "the same among 200,000 columns": {"widening": 10},
        "200,000 genes": {"n_genes": 200_000},
    }
    seconds = []
    with tempfile.TemporaryDirectory() as folder:
        warm_up(folder)
        for title, shape in shapes.items():
            types = made_counts.write_cells(path := Path(folder) / "cells.h5ad", N_CELLS, **shape)
            seconds.append(embed(title, path, types, *ATLAS)[0])
    print(f"  {seconds[1] / seconds[0]:.2f} and {seconds[2] / seconds[0]:.2f} times the time")


def texts():
    """20,000 texts by 200,000 words, by cosine: in one process, and on one worker of 2 GB."""
    counts, topics = made_counts.texts(20_000, 200_000)
    with tempfile.TemporaryDirectory() as folder:
        sparse.save_npz(path := Path(folder) / "texts.npz", counts)
        embed("threads", path, topics, "--metric", "cosine")
        with workers(1, "2GB") as client:
            flags = ("--metric", "cosine", "--scheduler", client.scheduler.address)
            embed("a worker", path, topics, *flags)


if __name__ == "__main__":
    run_cases(beside_scanpy, ten_times_the_cells, ten_times_the_columns, texts)
