"""A run whose workers never come ends with the cause. SLURM's programs are scripts here."""

import json
import os
import signal
from pathlib import Path

import dask
import numpy as np
import pytest
from distributed import LocalCluster

from dmelm import load
from dmelm.engine.running import current_client

from helpers import command, during, refusal, summary_of
from trials import FIT, TRUTH, X

LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
WORKFLOW = """
input = "rows.npz"
steps = [{{ command = "fit", target = "y", model = "elm", hidden = 8, out = "run" }}]
[cluster]
worker_wait = {wait}
slurm = {{ interface = "lo", memory = "2GB", prologue = {prologue} }}
"""
RUNNING_SLURM = {
    "sbatch": 'cp "$1" job.sh; setsid bash job.sh >slurm-7.out 2>&1 & echo $! >pid; echo job 7',
    "squeue": 'if ps -o stat= -p "$(cat pid)" | grep -qv Z; then echo "7 None"; fi',
    "scancel": 'kill -KILL -- "-$(cat pid)"',
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (folder := tmp_path / "my runs (it's $1)").mkdir()
    np.savez(folder / "rows.npz", X=X, y=TRUTH[:, 0])
    monkeypatch.chdir(folder)
    monkeypatch.setattr("dmelm.cli.watchdog.POLL_SECONDS", 0.05)
    return folder


@pytest.fixture
def slurm(tmp_path, monkeypatch):
    """Return a function that installs scripts as SLURM's programs, and runs a workflow on them."""
    pytest.importorskip("dask_jobqueue")
    monkeypatch.setattr("dmelm.cli.slurm.SQUEUE_SECONDS", 0.1)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")

    def run(wait=600, prologue=(), **scripts):
        for name, text in ({"squeue": "", "scancel": ""} | scripts).items():
            (tmp_path / name).write_text(f"#!/bin/bash\n{text}\n")
            (tmp_path / name).chmod(0o755)
        Path("flow.toml").write_text(WORKFLOW.format(wait=wait, prologue=json.dumps(prologue)))
        with dask.config.set({"distributed.adaptive.interval": "100ms"}):
            return command("run", "flow.toml")

    return run


@pytest.mark.parametrize(
    ("scripts", "cause"),
    [
        ({"sbatch": "echo 'invalid partition specified: x' >&2; exit 1"}, "invalid partition"),
        ({"sbatch": "echo job 7", "squeue": "echo 7 PartitionTimeLimit"}, "PartitionTimeLimit"),
        (
            {"sbatch": "echo job 7", "squeue": "echo Invalid job id specified >&2; exit 1"},
            "job 7 ended before",
        ),
        ({"sbatch": "echo job 7", "squeue": "exit 1", "wait": 0.5}, "no worker for 0.5 seconds"),
        (RUNNING_SLURM | {"prologue": ["no_such_module || exit"]}, "no_such_module: command not"),
    ],
)
def test_slurm_jobs_that_bring_no_worker_end_the_run_with_the_cause(slurm, scripts, cause):
    result = slurm(**scripts)
    assert (result.exit_code, cause in result.stderr) == (2, True), result.stderr


def test_a_queued_job_is_waited_for_beyond_the_limit(slurm):
    # Thirty answers take at least three seconds, which is past the limit.
    squeue = "echo >>asked; if (( $(wc -l <asked) < 30 )); then echo 7 Priority; fi"
    assert "job 7 ended before" in slurm(wait=2, sbatch="echo job 7", squeue=squeue).stderr


@pytest.mark.slow
def test_slurm_workers_start_in_a_folder_with_spaces_and_quotes(slurm):
    result = slurm(**RUNNING_SLURM)
    assert result.exit_code == 0, result.stderr
    assert load("run").predict(X).shape == (80,)


def test_a_scheduler_with_no_workers_ends_the_run():
    with LocalCluster(n_workers=0, processes=False, protocol="tcp", **LOOPBACK) as cluster:
        flags = ("--scheduler", cluster.scheduler_address, "--worker-wait", 0.3)
        assert "has had no worker" in refusal("fit", "rows.npz", *FIT, "--out", "run", *flags)


@pytest.mark.slow
def test_losing_the_last_worker_ends_the_run_and_it_resumes():
    def kill_for_good():
        [nanny] = cluster.workers.values()
        nanny.close_gracefully()
        os.kill(*current_client().run(os.getpid).values(), signal.SIGKILL)

    fit = ("fit", "rows.npz", *FIT, "--out", "run")
    with LocalCluster(n_workers=1, **LOOPBACK) as cluster, during("tuning", kill_for_good):
        flags = ("--scheduler", cluster.scheduler_address, "--worker-wait", 1)
        result = command(*fit, *flags)
    assert (result.exit_code, "has had no worker" in result.stderr) == (2, True), result.stderr
    assert summary_of(*fit)["status"] == "complete"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("preload", "wait", "cause"),
    [
        ("import os; os._exit(3)", 600, "did not start"),
        ("import a_missing_module", 600, "a_missing_module"),
        ("import time; time.sleep(600)", 2, "did not start"),
    ],
)
def test_local_workers_that_do_not_start_end_the_run(preload, wait, cause):
    with dask.config.set({"distributed.worker.preload": [preload + "\n"]}):
        flags = ("--workers", 1, "--worker-wait", wait)
        assert cause in refusal("fit", "rows.npz", *FIT, "--out", "run", *flags)
