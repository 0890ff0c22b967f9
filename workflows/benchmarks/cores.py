"""Whether an embedding uses every core, and starts quickly. Name cases to run only those.

ROWS sets the rows of `descent` and `mnist`. DMELM_OTHER names a checkout to compare with.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import psutil
from sklearn.decomposition import PCA

from dmelm import ManifoldELM, metrics
from dmelm.engine.running import one_blas_thread
from dmelm.kernels.embedding import tsne
from dmelm.kernels.embedding.tsne_descent import optimise
from dmelm.kernels.embedding.tsne_schedule import fresh_schedule
from dmelm.kernels.neighbors import with_self_first
from dmelm.kernels.regions import build_index

from harness import public_data, public_split, run_cases, timed

ROWS = int(float(os.environ.get("ROWS", "6e4")))
ROUNDS = int(os.environ.get("ROUNDS", "3"))
TIMED_ROLL = """
import time, dmelm
X = dmelm.datasets.swiss_roll(50_000)[0]
for _ in range(3):
    began = time.perf_counter()
    dmelm.ManifoldELM(random_state=0).fit_transform(X)
print(time.perf_counter() - began)
"""


def in_turns(*contenders):
    """Each contender's median seconds over rounds in which all take a turn, and its last result."""
    turns = [[timed(contender) for contender in contenders] for _ in range(ROUNDS)]
    return [
        (statistics.median(seconds for seconds, _ in runs), runs[-1][1])
        for runs in zip(*turns, strict=True)
    ]


def digits():
    return public_split("mnist")[0][:ROWS].astype(np.float32)


def descent():
    """t-SNE's descent on MNIST's digits, on 1 thread and on 2."""
    points = PCA(50, random_state=0).fit_transform(digits())
    index = build_index(points)
    found = with_self_first(index.query(points, 31), np.arange(len(points)))
    pairs = tsne.joint_affinities(found.positions, tsne.conditional_affinities(found, 15))
    for n_components in (2, 3, 5):
        schedule = fresh_schedule(len(points), n_components)
        start = tsne.as_start(tsne.principal_scores(points, n_components), schedule.radius)
        # This compiles every loop.
        optimise(pairs, 1000 * start, [schedule.steps[0], schedule.steps[-1]])
        layout = partial(optimise, pairs, start, schedule.steps, index)
        with one_blas_thread:
            (one, alone), (two, shared) = in_turns(layout, partial(layout, n_threads=2))
        print(
            f"  {n_components} dimensions: {one:.2f} s and {two:.2f} s, {one / two:.2f} times "
            f"faster; the same layout: {np.array_equal(alone, shared)}",
            flush=True,
        )


def mnist():
    """The fit on MNIST's pixels, beside UMAP on them and on 50 principal components."""
    from umap import UMAP

    def ours(rows):
        return ManifoldELM(random_state=0).fit(rows)

    def umap(rows):
        # A seed would hold it to one thread.
        return UMAP(compatibility_layout=False).fit(rows)

    X = digits()
    pca_seconds, components = timed(lambda: PCA(50, random_state=0).fit_transform(X))
    contenders = {
        "ManifoldELM": (ours, X),
        "UMAP": (umap, X),
        f"UMAP on components, whose {pca_seconds:.2f} s are not counted": (umap, components),
    }
    for fit, rows in contenders.values():
        fit(rows[:6000])
    results = in_turns(*(partial(fit, rows) for fit, rows in contenders.values()))
    for name, (seconds, model) in zip(contenders, results, strict=True):
        embedding = model.transform(X) if name == "ManifoldELM" else model.embedding_
        recall = metrics.neighbor_recall(X, embedding, sample_size=3000)
        print(f"  {name}: {seconds:.2f} s, {seconds / results[0][0]:.2f}, recall {recall:.3f}")


def checkouts():
    """This checkout, after the one in DMELM_OTHER if that is set."""
    other = {"other": Path(os.environ["DMELM_OTHER"])} if "DMELM_OTHER" in os.environ else {}
    return {name: path.resolve() for name, path in other.items()} | {
        "this": Path(__file__).resolve().parents[2]
    }


def run_python(checkout, folder, *arguments, **variables):
    """Run Python with a checkout, in another folder, and return its output and its CPU seconds."""
    environment = os.environ | {"PYTHONPATH": str(checkout)} | variables
    command, before = [sys.executable, *arguments], sum(psutil.Process().cpu_times()[2:4])
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr)
    return done.stdout, sum(psutil.Process().cpu_times()[2:4]) - before


def first_run():
    """`dmelm embed` of 9,298 digits with an empty numba cache, and then again."""
    for name, checkout in checkouts().items():
        with tempfile.TemporaryDirectory() as folder:
            np.save(Path(folder, "digits.npy"), public_data("usps")["X"])
            for run in ("first", "second"):
                embed = ("-m", "dmelm", "embed", "digits.npy", "--out", run)
                began = time.perf_counter()
                _, cpu = run_python(checkout, folder, *embed, NUMBA_CACHE_DIR=f"{folder}/cache")
                seconds = time.perf_counter() - began
                print(f"  {name}, {run} run: {seconds:.1f} s, {cpu:.1f} s of CPU", flush=True)


def roll():
    """Embedding 50,000 roll rows in Python, beside the checkout in DMELM_OTHER."""
    seconds = {name: [] for name in checkouts()}
    with tempfile.TemporaryDirectory() as folder:
        for _ in range(ROUNDS):
            for name, checkout in checkouts().items():
                seconds[name].append(float(run_python(checkout, folder, "-c", TIMED_ROLL)[0]))
    medians = {name: statistics.median(times) for name, times in seconds.items()}
    for name, median in medians.items():
        print(f"  {name}: {median:.2f} s, {median / next(iter(medians.values())):.2f}")


if __name__ == "__main__":
    run_cases(descent, mnist, first_run, roll)
