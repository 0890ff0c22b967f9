"""Runs that are stopped, starved or damaged. The long versions are in workflows/benchmarks."""

import os
import re
import shutil
import signal
import subprocess

import dask
import numpy as np
import psutil
import pytest
import zarr

from dmelm import ELMRegressor, ManifoldELM, datasets, load, read
from dmelm.cli.cluster import connected
from dmelm.engine import adding
from dmelm.engine.running import current_client, watching
from dmelm.errors import DamagedError
from dmelm.jobs.settings import Cluster
from dmelm.stages.prediction import training
from dmelm.storage.claim import claiming
from dmelm.storage.outputs import Chunks
from dmelm.storage.paths import absolute

from helpers import LOCAL, assert_same, command, interrupted, refusal, summary_of
from processes import finished, started, wait_until

X, TRUTH = datasets.s_curve(20_000)
SMALL = (
    "--layout",
    "ltsa",
    "--landmarks",
    200,
    "--neighbors",
    8,
    "--members",
    2,
    "--set",
    "sample_size=2000",
)


def cut_into_many_blocks(patch):
    patch.setattr("dmelm.storage.inputs.source.MAX_BLOCK_ROWS", 500)


@pytest.fixture(autouse=True)
def many_blocks(monkeypatch):
    cut_into_many_blocks(monkeypatch)


@pytest.fixture
def one_thread(monkeypatch):
    """No task is then under way at an interrupt, so what is finished can be counted exactly."""
    monkeypatch.setattr("dmelm.engine.running.CPU_COUNT", 1)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    np.savez(path := tmp_path_factory.mktemp("data") / "rows.npz", X=X, y=TRUTH[:, 0])
    return path


@pytest.fixture(scope="module")
def expected():
    settings = {"n_landmarks": 200, "n_neighbors": 8, "n_members": 2, "sample_size": 2000}
    return ManifoldELM(layout="ltsa", random_state=0, **settings).fit_transform(X)


@pytest.fixture
def run(tmp_path):
    return tmp_path / "run"


@pytest.fixture(scope="module")
def complete_run(data, tmp_path_factory):
    """A complete run, for tests to copy."""
    run = tmp_path_factory.mktemp("complete") / "run"
    with pytest.MonkeyPatch.context() as patch:
        cut_into_many_blocks(patch)
        summary_of("embed", data, "--out", run, *SMALL, *LOCAL)
    return run


@pytest.mark.usefixtures("one_thread")
def test_finished_output_blocks_and_members_are_not_made_again(data, run, expected, monkeypatch):
    arguments, written, write = ("embed", data, "--out", run, *SMALL, *LOCAL), [], Chunks.write
    interrupted("apply", 0.8, *arguments)
    assert summary_of("info", run)["status"] == "incomplete"
    monkeypatch.setattr(Chunks, "write", lambda *args: written.append(args[2]) or write(*args))
    timings = summary_of(*arguments)["timings"]
    assert timings["members"]["reused"] == 2
    assert (timings["apply"]["reused"], len(written), len(set(written))) == (32, 8, 8)
    assert_same(expected, read(run / "embedding.zarr"))


@pytest.mark.usefixtures("one_thread")
def test_an_interrupted_apply_goes_on_and_shows_no_partial_file(
    data, complete_run, tmp_path, expected
):
    arguments = ("apply", complete_run, data, "--out", tmp_path / "out.npy", *LOCAL)
    interrupted("apply", 0.8, *arguments)
    assert not (tmp_path / "out.npy").exists()
    assert summary_of(*arguments)["timings"]["apply"]["reused"] == 32
    assert_same(expected, np.load(tmp_path / "out.npy"))


@pytest.mark.usefixtures("one_thread")
def test_a_reduction_goes_on_from_its_checkpoint_with_other_blocks(data, run, monkeypatch):
    monkeypatch.setattr(adding, "CHECKPOINT_SECONDS", 0)
    flags = ("--model", "elm", "--hidden", 30, "--set", "scale=0.5")
    arguments = ("fit", data, "--target", "y", "--out", run, *flags, *LOCAL)
    interrupted("moments", 0.7, *arguments)
    ranges = [path.name.split("-")[-2:] for path in run.glob("work.zarr/statistics-*.rows-*")]
    n_kept = sum(int(stop) - int(start) for start, stop in ranges)
    assert n_kept == 12_000
    monkeypatch.setattr("dmelm.storage.inputs.source.MAX_BLOCK_ROWS", 700)
    heights, statistics = [], training.sufficient_statistics
    monkeypatch.setattr(
        training,
        "sufficient_statistics",
        lambda *args: heights.append(len(args[1])) or statistics(*args),
    )
    assert summary_of(*arguments)["timings"]["sample"]["reused"] == 1
    assert sum(heights) == 8000
    assert_same(
        ELMRegressor(30, scale=0.5, random_state=0).fit(X, TRUTH[:, 0]).predict(X),
        load(run).predict(X),
    )
    assert not list(run.glob("work.zarr/*.rows-*"))


def test_a_changed_setting_redoes_only_what_depends_on_it(data, run, complete_run):
    shutil.copytree(complete_run, run)
    timings = summary_of(
        "embed", data, "--out", run, *SMALL, "--members", 3, "--overwrite", *LOCAL
    )["timings"]
    redone = {
        stage: timing["tasks"] - timing["reused"]
        for stage, timing in timings.items()
        if timing["reused"] < timing["tasks"]
    }
    assert (redone.pop("members"), set(redone)) == (1, {"selection", "apply", "recall", "report"})


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


@pytest.mark.slow
@pytest.mark.parametrize("harm", [flip_a_bit, os.remove])
def test_damage_is_named_never_used_and_mended(data, run, complete_run, expected, harm):
    arguments = ("embed", data, "--out", run, *SMALL, *LOCAL)
    shutil.copytree(complete_run, run)
    harmed = {
        "model.zarr/*.anchors/c/0/0": lambda: load(run),
        "model.zarr/zarr.json": lambda: load(run),
        "embedding.zarr/embedding/c/7/0": lambda: read(run / "embedding.zarr").compute(),
        "work.zarr/member-*/residuals/c/0/0": None,
    }
    for pattern, use in harmed.items():
        harm(next(run.glob(pattern)))
        assert pattern.split("/")[use is None].rstrip("*") in refusal("info", run, "--verify")
        if use:
            with pytest.raises(DamagedError):
                use()
        summary_of(*arguments)
        assert summary_of("info", run, "--verify")["verified"]
        assert_same(expected, read(run / "embedding.zarr"))


def test_a_second_run_on_a_folder_is_refused(data, run):
    with claiming(absolute(run)):
        assert "another run is using" in refusal("embed", data, "--out", run, *LOCAL)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("sign", "workers"), [(signal.SIGTERM, 2), (signal.SIGINT, 2), (signal.SIGTERM, 0)]
)
def test_a_signal_stops_a_run_and_leaves_no_process(data, run, sign, workers):
    with started(
        "dmelm", "embed", data, "--out", run, "--workers", workers, stderr=subprocess.PIPE
    ) as process:
        wait_until(lambda: list(run.glob("work.zarr/prepared-*")))
        children = psutil.Process(process.pid).children(recursive=True)
        # A terminal sends Ctrl-C to the whole group.
        (os.killpg if sign == signal.SIGINT else os.kill)(process.pid, sign)
        message = process.communicate(timeout=60)[1]
        wait_until(lambda: not any(map(is_alive, children)), 20)
    assert process.returncode == 130
    assert message.endswith("stopped; the same command again resumes\n")
    assert "Traceback" not in message


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.slow
def test_workers_that_are_all_replaced_midway_change_nothing(data, run, expected):
    pending = {"layouts", "apply"}

    def kill(progress):
        if progress.stage in pending and progress.done:
            pending.remove(progress.stage)
            for nanny in current_client().cluster.workers.values():
                os.kill(nanny.pid, signal.SIGKILL)

    # Left to itself, dask would give the workers up before they had restarted.
    with watching(kill), dask.config.set({"distributed.deploy.lost-worker-timeout": "10ms"}):
        result = command("embed", data, "--out", run, *SMALL, "--workers", 2)
    assert (result.exit_code, pending) == (0, set())
    assert "was lost; its tasks wait" in result.stderr
    assert_same(expected, read(run / "embedding.zarr"))


def test_a_cancelled_task_is_not_called_a_lost_scheduler(cluster):
    @connected(Cluster(scheduler=cluster.scheduler_address))
    def run():
        waiting = current_client().submit(int, resources={"none has this": 1})
        waiting.cancel(reason="maintenance")
        waiting.result()

    with pytest.raises(ConnectionError, match="cancelled a task: maintenance"):
        run()


@pytest.mark.slow
def test_a_killed_scheduler_gives_one_message_and_the_run_resumes(data, run, tmp_path, expected):
    file, quiet = f"--scheduler-file={tmp_path}/scheduler.json", {"stderr": subprocess.DEVNULL}
    common = (file, "--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0")
    arguments = ("embed", data, "--out", run, *SMALL)
    with (
        started("dask", "scheduler", "--port", 0, *common, **quiet) as scheduler,
        started("dask", "worker", "--nthreads", 1, *common, **quiet),
    ):
        wait_until((tmp_path / "scheduler.json").exists)
        with started("dmelm", *arguments, file, stderr=subprocess.PIPE) as process:
            wait_until(lambda: list(run.glob("work.zarr/sample-*")))
            scheduler.kill()
            message = process.communicate(timeout=120)[1]
    assert (process.returncode, message.count("error:")) == (1, 1), message
    assert "was lost" in message.splitlines()[-1]
    summary_of(*arguments, *LOCAL)
    assert_same(expected, read(run / "embedding.zarr"))


@pytest.mark.slow
@pytest.mark.skipif(
    not shutil.which("unshare") or finished("unshare", "-rm", "true").returncode,
    reason="needs mount namespaces",
)
@pytest.mark.parametrize(
    ("options", "cause"), [("size=600k", "No space left"), ("ro", "Read-only")]
)
def test_a_full_or_read_only_disk_gives_one_message_and_the_run_resumes(
    data, tmp_path, expected, options, cause
):
    (tmp_path / "disk").mkdir()
    script = f"""
        mount -t tmpfs -o {options} disk disk
        "$@" 2> first.log; echo $? > status
        mount -o remount,rw,size=100m disk && "$@" --workers 0 && cp -r disk/run ."""
    embed = ("dmelm", "embed", data, "--out", "disk/run", *SMALL)
    finished("unshare", "-rm", "sh", "-c", script, "-", *embed, cwd=tmp_path, check=True)
    message = (tmp_path / "first.log").read_text()
    assert ((tmp_path / "status").read_text(), message.count("error:")) == ("1\n", 1), message
    assert cause in message.splitlines()[-1]
    assert_same(expected, read(tmp_path / "run/embedding.zarr"))


def test_a_worker_with_another_version_is_refused(data, run, client):
    client.run(exec, "import dmelm.version as v; v.kept, v.__version__ = v.__version__, '0'")
    try:
        message = refusal("embed", data, "--out", run, "--scheduler", client.scheduler.address)
    finally:
        client.run(exec, "import dmelm.version as v; v.__version__ = v.kept")
    assert "has dmelm 0;" in message
    assert not run.exists()


def test_the_plan_shrinks_blocks_and_refuses_with_a_setting_that_fits(tmp_path, run, monkeypatch):
    monkeypatch.undo()
    zarr.create_array(tmp_path / "wide.zarr", shape=(10**7, 600), chunks=(10, 600), dtype="f8")
    embed = ("embed", tmp_path / "wide.zarr", "--out", run, "--dry-run", "--memory-limit")
    assert "MB a worker" in command(*embed, "4GB").stdout
    message = refusal(*embed, "700MB")
    for flags in (["700MB", *re.search(r"use (.*), or", message)[1].split()], message.split()[-1:]):
        plan = summary_of(*embed, *flags)["plan"]
        assert plan["peak_bytes"] < plan["worker_bytes"]
    fit = ("fit", *embed[1:], "2GB", "--target", 0)
    advice = re.search(r"use (--hidden \d+)", refusal(*fit, "--hidden", 8000))[1]
    assert summary_of(*fit, *advice.split())["plan"]["peak_bytes"] < 2e9
    assert not run.exists()
