"""Runs that are harmed, against undisturbed ones. Name cases to run only those."""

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
STAGED_CHUNKS = "work.zarr/next-*-embedding.zarr/embedding/c/*/0"


class Job:
    """A command on 2 million rows, and what it gives when nothing disturbs it."""

    def __init__(self, command, folder):
        self.command, self.folder, self.run = command, folder, folder / "run"
        data = stored_roll(folder / "roll.zarr", 2_000_000, 8, block_values=400_000)
        self.arguments = (command, data, *COMMANDS[command], "--out", self.run)
        self.seconds, self.summary = timed(lambda: dmelm_command(*self.arguments))
        self.expected = self.result()
        shutil.rmtree(self.run)

    def result(self):
        if self.command == "embed":
            return dmelm.read(self.run / "embedding.zarr").compute(scheduler="threads")
        return dmelm.load(self.run).predict(FRESH)

    def difference(self):
        """The largest, as a share of the spread."""
        return np.abs(self.result() - self.expected).max() / self.expected.std()

    def conclude(self, what):
        print(f"  {self.command}, {what}: differs by {self.difference():.0e}", flush=True)
        shutil.rmtree(self.run)

    def claims_to_be_complete(self):
        path = self.run / "run.json"
        return path.exists() and json.loads(path.read_bytes())["status"] == "complete"


def jobs():
    for command in COMMANDS:
        with tempfile.TemporaryDirectory() as folder:
            yield Job(command, Path(folder))


def killed():
    """The whole process group killed at 20 seeded moments, and then run again."""
    for job in jobs():
        for moment in np.sort(np.random.default_rng(0).uniform(0, job.seconds, 20)):
            with started("dmelm", *job.arguments, stderr=subprocess.DEVNULL):
                time.sleep(moment)
            state = f"complete to {job.difference():.0e}" if job.claims_to_be_complete() else "open"
            timings = dmelm_command(*job.arguments)["timings"].values()
            reused = sum(own["reused"] for own in timings)
            job.conclude(f"killed at {moment:.1f} s, {state}, {reused} results reused")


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
    members = "{reused} of {tasks} members reused".format(**timings["members"])
    job.conclude(f"{members}, {untouched} of {len(before)} written blocks untouched")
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


def lost_workers():
    """One worker killed in each stage in turn, and both in the last pass."""
    for job in jobs():
        last_pass = "apply" if job.command == "embed" else "moments"
        for stage, n_victims in (*((own, 1) for own in job.summary["timings"]), (last_pass, 2)):
            with workers(2, "2GB") as client, killing(client, stage, n_victims):
                dmelm_here(*job.arguments, "--scheduler", client.scheduler.address)
            job.conclude(f"{n_victims} killed in {stage}")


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
            mending = threading.Timer(30, subprocess.run, [[*link, "up"]])
            mending.start()
            seconds, status = timed(lambda: driver.wait(600))
            mending.join()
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
            exits = Counter(outcome(job, own, kind == "outage", replacing) for own in places)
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


if __name__ == "__main__":
    run_cases(killed, late, lost_workers, cut_off, each_call, first_tries, races)
