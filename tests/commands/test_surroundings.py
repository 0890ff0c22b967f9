"""Clusters that change size, containers, and the terminal."""

import os
import signal
import subprocess

import numpy as np
import pandas as pd
import psutil
import pytest
from distributed import LocalCluster

from dmelm import load
from dmelm.engine import host
from dmelm.engine.running import current_client, watching

from helpers import LOCAL, command, refusal, summary_of
from processes import started, wait_until
from trials import FIT, TRUTH, X

LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}


@pytest.fixture
def fit(tmp_path):
    np.savez(tmp_path / "rows.npz", X=X, y=TRUTH[:, 0])
    return ("fit", tmp_path / "rows.npz", *FIT, "--out", tmp_path / "run")


def test_an_adaptive_cluster_with_no_workers_starts_one(fit, tmp_path):
    with LocalCluster(n_workers=0, processes=False, protocol="tcp", **LOOPBACK) as cluster:
        cluster.adapt(minimum=0, maximum=1, interval="50ms", wait_count=200)
        summary = summary_of(*fit, "--scheduler", cluster.scheduler_address)
    assert summary["plan"]["worker_bytes"]
    assert load(tmp_path / "run").predict(X).shape == (80,)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flaw", "message"),
    [
        ("import dmelm.version as own; own.__version__ = '0'", "has dmelm 0;"),
        ("import dmelm.jobs.workers as own; own.exists = lambda path: False", "cannot see"),
    ],
)
def test_a_worker_that_joins_late_is_checked(fit, tmp_path, flaw, message):
    def join(progress):
        if progress.stage == "tuning" and len(cluster.workers) == 1:
            client, first = current_client(), set(current_client().nthreads())
            cluster.scale(2)
            client.wait_for_workers(2)
            client.run(exec, flaw, workers=list(set(client.nthreads()) - first))

    with LocalCluster(n_workers=1, **LOOPBACK) as cluster, watching(join):
        assert message in refusal(*fit, "--scheduler", cluster.scheduler_address)
    assert not (tmp_path / "run/model.zarr").exists()
    # Work that other code may have made is dropped, and any other is kept.
    assert bool(list(tmp_path.glob("run/work.zarr/*-*"))) == (message == "cannot see")


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/", {"memory.max": "700000000"}),
        ("0::/jobs/7/step", {"jobs/7/memory.max": "700000000", "jobs/7/step/memory.max": "max"}),
        ("3:cpu:/a\n4:memory:/outside", {"memory/memory.limit_in_bytes": "700000000"}),
    ],
)
def test_a_containers_memory_limit_is_used(fit, tmp_path, monkeypatch, request, membership, files):
    for name, text in {"own": membership, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(host, "OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr(host, "GROUPS", tmp_path)
    host.memory_limit.cache_clear()
    request.addfinalizer(host.memory_limit.cache_clear)
    for workers in (0, 1):
        assert summary_of(*fit, "--dry-run", "--workers", workers)["plan"]["worker_bytes"] == 7e8


@pytest.mark.slow
def test_ctrl_c_while_the_cluster_starts_gives_one_line(fit):
    with started("dmelm", *fit, "--workers", 2, stderr=subprocess.PIPE) as process:
        wait_until(lambda: len(psutil.Process(process.pid).children()) > 1)
        os.killpg(process.pid, signal.SIGINT)
        message = process.communicate(timeout=120)[1]
    assert (process.returncode, message) == (130, "stopped; the same command again resumes\n")


def test_a_million_members_are_refused(fit):
    embed = ("embed", fit[1], "--out", fit[-1])
    for words in ((*fit, "--members"), (*embed, "--members")):
        assert "use at most 1,000" in refusal(*words, 1_000_000)


def test_control_characters_in_names_and_labels_are_shown_escaped(tmp_path):
    name, path = "a\x1b[2J\x9b\u202e", tmp_path / "rows\x1b[31m.parquet"
    table = pd.DataFrame(X, columns=[name, "b", "c"]).assign(y=TRUTH[:, 0])
    table.to_parquet(path)
    fit = ("fit", path, *FIT, "--out", tmp_path / "run\x1b]0;", *LOCAL)
    for flag, shown in ("--verbose", r"run\x1b]0;"), ("--drop=d", r"a\x1b[2J\x9b\u202e"):
        result = command(*fit, flag)
        assert not {"\x1b", "\x9b", "\u202e"} & set(result.stdout + result.stderr)
        assert shown in result.stdout + result.stderr


@pytest.mark.slow
def test_a_small_job_starts_workers_only_if_asked(tmp_path, monkeypatch):
    np.save(path := tmp_path / "rows.npy", np.random.default_rng(0).random((200, 3)))

    def has_workers(*flags):
        seen = []
        with watching(lambda _: seen.append(current_client())):
            summary_of("fit", path, "--target", 0, "--out", tmp_path / "run", "--overwrite", *flags)
        return any(seen)

    assert not has_workers()
    assert has_workers("--workers", 1)
    monkeypatch.setattr("dmelm.cli.cluster.MAX_SMALL_ARRAY_VALUES", 599)
    assert has_workers()
