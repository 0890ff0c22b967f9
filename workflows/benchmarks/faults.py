"""Runs that are disturbed, compared with undisturbed ones. Name cases to run only those.

`sample` is a few minutes of every kind of fault, and exits 1 if anything was lost. The other cases
are the full trials:

killed        SIGKILL to the process group at 20 seeded moments, then the same command again
late          the same with 80% of the output written; no finished block may be written again
lost_workers  a worker killed in each stage in turn, and all of them in the last pass
cut_off       a worker's network down for 30 s (needs root)
each_call     a lasting outage, or one error, at each storage call of a tiny `embed`, `fit` and
              `apply` in turn, on a disk and on an S3 mock (hours in full). Meanwhile the earlier
              result or the new one must read whole, and the same command must then finish
first_tries   every distinct storage call fails the first time that it is made
races         two commands with one output, in 50 seeded interleavings; one result must be whole,
              and the loser must say that it lost

`tests/trials.py` has the method of the last three. These environment variables narrow them: STORES
(disk, s3), JOBS (embed, fit, apply.zarr, apply.csv), STARTS (replacing, fresh), KINDS (outage,
fault), and FIRST and STEP, which pick the calls.
"""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from collections import Counter
from contextlib import contextmanager, nullcontext
from itertools import product
from pathlib import Path

import numpy as np

import dmelm
from dmelm.engine.running import watching

from harness import dmelm_command, dmelm_here, run_cases, stored_roll, timed, workers

sys.path.append(str(Path(__file__).parents[2] / "tests"))
import trials
from processes import started, tls_cluster, wait_until
from storages import Disk, served_bucket

FRESH = dmelm.datasets.swiss_roll(2000, n_features=8, random_state=1)[0]
COMMANDS = {"embed": (), "fit": ("--target", "y", "--model", "elm", "--hidden", 256)}
# Rounding may differ between runs; a lost or repeated block would show far above this.
TOLERANCE = 1e-6
STAGED_CHUNKS = "work.zarr/next-*-embedding.zarr/embedding/c/*/0"


class Job:
    """A command on a large input, and what it gives when nothing disturbs it."""

    def __init__(self, command, folder, n_rows, flags=()):
        self.command, self.folder, self.run = command, folder, folder / "run"
        data = stored_roll(folder / "roll.zarr", n_rows, 8, block_values=n_rows // 5)
        self.arguments = (command, data, *COMMANDS[command], *flags, "--out", self.run)
        self.seconds, self.summary = timed(lambda: dmelm_command(*self.arguments))
        self.expected = self.result()
        shutil.rmtree(self.run)

    def result(self):
        if self.command == "embed":
            return dmelm.read(self.run / "embedding.zarr").compute(scheduler="threads")
        return dmelm.load(self.run).predict(FRESH)

    def difference(self):
        """The largest difference from the undisturbed result, as a share of its spread."""
        return np.abs(self.result() - self.expected).max() / self.expected.std()

    def conclude(self, what):
        print(f"  {self.command}, {what}: differs by {self.difference():.0e}", flush=True)
        assert self.difference() < TOLERANCE
        shutil.rmtree(self.run)

    def claims_to_be_complete(self):
        path = self.run / "run.json"
        return path.exists() and json.loads(path.read_bytes())["status"] == "complete"


def jobs(n_rows=2_000_000, flags=None):
    for command in COMMANDS:
        with tempfile.TemporaryDirectory() as folder:
            yield Job(command, Path(folder), n_rows, (flags or {}).get(command, ()))


def kill_and_resume(job, moment):
    with started("dmelm", *job.arguments, stderr=subprocess.DEVNULL):
        time.sleep(moment)
    is_complete = job.claims_to_be_complete()
    assert not is_complete or job.difference() < TOLERANCE
    timings = dmelm_command(*job.arguments)["timings"].values()
    reused = sum(stage["reused"] for stage in timings)
    state = "complete" if is_complete else "incomplete"
    job.conclude(f"killed at {moment:.1f} s, {state}, {reused} results reused")


def killed():
    """The whole process group killed at 20 seeded moments, and then run again."""
    for job in jobs():
        for moment in np.sort(np.random.default_rng(0).uniform(0, job.seconds, 20)):
            kill_and_resume(job, moment)


def late():
    """Killed with 80% of the output written."""
    job = next(each := jobs())
    n_blocks = job.summary["timings"]["apply"]["tasks"]

    def written(chunks):
        return {path: path.stat().st_mtime_ns for path in job.run.glob(chunks)}

    with started("dmelm", *job.arguments, stderr=subprocess.DEVNULL):
        wait_until(lambda: len(list(job.run.glob(STAGED_CHUNKS))) >= 0.8 * n_blocks)
    before = set(written(STAGED_CHUNKS).values())
    timings = dmelm_command(*job.arguments)["timings"]
    untouched = len(before & set(written("embedding.zarr/embedding/c/*/0").values()))
    reused = sum(stage["reused"] for stage in timings.values())
    job.conclude(f"{reused} results reused, {untouched} of {len(before)} written blocks untouched")
    each.close()


@contextmanager
def killing(client, stage, n_victims):
    """Kill workers as a stage's first task ends or, if it has only one, as that begins."""
    victims = list(client.cluster.workers.values())[:n_victims]

    def watch(progress):
        while victims and progress.stage == stage and progress.done >= min(1, progress.total - 1):
            os.kill(victims.pop().pid, signal.SIGKILL)

    with watching(watch):
        yield
    assert not victims


def lose_workers(job, stage, n_victims):
    with workers(2, "2GB") as client, killing(client, stage, n_victims):
        dmelm_here(*job.arguments, "--scheduler", client.scheduler.address)
    job.conclude(f"{n_victims} killed in {stage}")


def lost_workers():
    """One worker killed in each stage in turn, and both in the last pass."""
    for job in jobs():
        for stage in job.summary["timings"]:
            lose_workers(job, stage, 1)
        lose_workers(job, "apply" if job.command == "embed" else "moments", 2)


def cut_off():
    """A worker's network is down for 30 s, from the first chunk or design stored. Needs root."""
    for job in jobs():
        sign = STAGED_CHUNKS if job.command == "embed" else "work.zarr/design-*"
        with (
            tls_cluster(job.folder) as (machines, flags),
            started(*machines[0], "dmelm", *job.arguments, *flags) as driver,
        ):
            wait_until(lambda job=job, sign=sign: list(job.run.glob(sign)))
            link = (*machines[2], "ip", "link", "set", "net")
            subprocess.run([*link, "down"], check=True)
            restoring = threading.Timer(30, subprocess.run, [[*link, "up"]])
            restoring.start()
            seconds, status = timed(lambda: driver.wait(600))
            restoring.join()
        job.conclude(f"exit {status}, {seconds:.0f} s after the cut")


def picked(variable, *everything):
    """The words of an environment variable that narrows a case, or else everything."""
    return os.environ.get(variable, "").split() or everything


def tiny_jobs():
    """Yield the titles and jobs that STORES and JOBS pick. A broken promise raises in a trial."""
    for store in picked("STORES", "disk", "s3"):
        with (
            trials.quickly(),
            tempfile.TemporaryDirectory() as folder,
            served_bucket() if store == "s3" else nullcontext(Disk(folder)) as storage,
        ):
            for name in picked("JOBS", *trials.JOBS):
                yield f"  {name} on {store}", trials.Job(storage, name)


def outcome(job, place, lasting, replacing):
    """A trial's exit status, or None if it broke a promise. A long sweep goes on after that."""
    try:
        return job.fail(place, lasting, replacing)
    except Exception:
        print(f"  at call {place}: {traceback.format_exc()}", flush=True)
        return None


def each_call():
    """A lasting outage, or one fault, at each storage call in turn. On S3 it takes hours."""
    for title, job in tiny_jobs():
        starts, kinds = picked("STARTS", "replacing", "fresh"), picked("KINDS", "outage", "fault")
        for start, kind in product(starts, kinds):
            # A single fault on S3 comes after the request has had its effect.
            job.storage.loses_answers, replacing = kind == "fault", start == "replacing"
            n_calls = len(job.calls(replacing))
            places = range(int(*picked("FIRST", 0)), n_calls, int(*picked("STEP", 1)))
            exits = Counter(outcome(job, at, kind == "outage", replacing) for at in places)
            print(
                f"{title}, {start}: {kind} at {len(places)} of {n_calls} calls; "
                f"{exits[0]} finished, {exits[1]} exited 1 and then finished, "
                f"{exits[None]} broke a promise",
                flush=True,
            )


def first_tries():
    """Every distinct storage call of a run fails the first time that it is made."""
    for title, job in tiny_jobs():
        for start in picked("STARTS", "replacing", "fresh"):
            job.storage.loses_answers = start == "replacing"
            n_failed, n_exits = job.fail_each(start == "replacing")
            print(f"{title}, {start}: {n_failed} calls failed, {n_exits} gave exit 1", flush=True)


def races():
    """Two commands with one output, in 50 seeded interleavings."""
    for title, job in tiny_jobs():
        said = Counter("another run" in job.race(seed) for seed in range(50))
        print(
            f"{title}: one whole result in all 50; the loser met the other's claim in "
            f"{said[True]}, and its result in {said[False]}",
            flush=True,
        )


def sample():
    """A few kills, lost workers, storage faults and races, on small inputs."""
    rng = np.random.default_rng(0)
    for job in jobs(100_000, {"embed": ("--landmarks", 500, "--neighbors", 10)}):
        # The first half of so short a run is spent on imports.
        for moment in rng.uniform(0.5 * job.seconds, job.seconds, 2):
            kill_and_resume(job, moment)
        lose_workers(job, list(job.summary["timings"])[-1], 1)
    with trials.quickly():
        for name in trials.JOBS:
            with tempfile.TemporaryDirectory() as folder:
                job = trials.Job(Disk(folder), name)
                n_calls = len(job.calls(replacing=True))
                # The last calls are those of the commit.
                places = [*rng.integers(n_calls, size=2), *rng.integers(n_calls - 100, n_calls, 2)]
                for place, lasting in product(places, (True, False)):
                    job.fail(place, lasting, replacing=True)
                for seed in range(2):
                    job.race(seed)
            print(f"  {name}: nothing lost in 4 outages, 4 single faults and 2 races", flush=True)


if __name__ == "__main__":
    run_cases(sample, killed, late, lost_workers, cut_off, each_call, first_tries, races)
