import json
import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
import xarray
import zarr
from sklearn.manifold import trustworthiness
from upath import UPath

from dmelm import ManifoldELM, datasets, load, read
from dmelm.cli.cluster import connected
from dmelm.errors import InputError
from dmelm.jobs import embed
from dmelm.jobs.settings import Cluster
from dmelm.jobs.workers import require_visible
from dmelm.storage.paths import absolute

from helpers import LOCAL, assert_same, command, refusal, summary_of

X, TRUTH = datasets.s_curve(400)
SETTINGS = {"layout": "ltsa", "n_neighbors": 10, "n_members": 2, "random_state": 0}
QUICK = ("--layout", "ltsa", "--neighbors", 10, "--members", 2, *LOCAL)


@pytest.fixture
def data(tmp_path):
    labels = np.where(TRUTH[:, 0] > 0, "<script>alert(1)</script>", "$\\frac{$")
    np.savez(tmp_path / "<b>rows.npz", X=X, truth=TRUTH, labels=labels)
    return tmp_path / "<b>rows.npz"


@pytest.fixture
def run(tmp_path):
    return tmp_path / "run"


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """An input, and a complete run on it."""
    folder = tmp_path_factory.mktemp("finished")
    np.save(folder / "rows.npy", X)
    summary_of("embed", folder / "rows.npy", "--out", folder / "run", *LOCAL)
    return folder / "rows.npy", folder / "run"


def test_the_command_gives_what_the_library_does(finished):
    _, run = finished
    expected = ManifoldELM(random_state=0).fit_transform(X)
    stored = xarray.open_zarr(run / "embedding.zarr", consolidated=False)["embedding"]
    assert stored.dims == ("row", "component")
    assert_same(expected, stored)
    assert_same(expected, load(run).transform(X))
    summary = json.loads((run / "run.json").read_text())
    assert (summary["status"], summary["n_rows"], summary["n_features"]) == ("complete", 400, 3)


def test_flags_reach_the_estimator(data, run):
    flags = ("--dim", 1, "--neighbors", 9, "--landmarks", "all", "--members", 2, "--seed", 5)
    settings = ("--set", "n_hidden=40", "--set", "metric_fit=False", "--array", "truth")
    summary_of("embed", data, "--out", run, *flags, *settings, *LOCAL)
    expected = {"n_neighbors": 9, "n_landmarks": "all", "n_members": 2, "random_state": 5}
    expected = ManifoldELM(1, n_hidden=40, metric_fit=False, clusters="auto", **expected)
    assert load(run).get_params() == expected.get_params()
    assert load(run).n_features_in_ == 2


@pytest.mark.parametrize("color", ["labels", "truth", "2"])
def test_the_report_is_self_contained_and_keeps_text_as_text(data, run, color):
    summary_of("embed", data, "--out", run, "--color-by", color, "--image-shape", "1x3", *QUICK)
    page = (run / "report.html").read_text(encoding="utf-8")
    assert "<script>alert" not in page
    script_tags = re.findall("(?s)(<script.*?>).*?</script>", page)
    assert script_tags
    assert not any("src" in tag for tag in script_tags)
    page = re.sub("(?s)<script.*?</script>", "", page)
    assert all(link.startswith("data:") for link in re.findall(r'(?:src|href)="([^"]*)"', page))
    assert "&lt;b&gt;rows.npz" in page
    assert not re.search("<script|<b>|does not look", page)


def test_a_cloud_gets_the_warning_in_the_report_and_the_terminal(tmp_path, run):
    np.save(tmp_path / "cloud.npy", np.random.default_rng(0).standard_normal((150, 6)))
    result = command("embed", tmp_path / "cloud.npy", "--out", run, *LOCAL)
    for text in (result.stderr, (run / "report.html").read_text(encoding="utf-8")):
        assert "does not look like a manifold of dimension 2" in text


def test_the_same_command_again_skips_every_stage(finished):
    data, run = finished
    timings = summary_of("embed", data, "--out", run, *LOCAL)["timings"]
    redone = {stage for stage, timing in timings.items() if timing["reused"] < timing["tasks"]}
    assert redone == {"selection", "check", "report", "recall"}


def test_a_lost_chunk_of_the_output_or_of_a_member_is_made_again(finished, run):
    data, original = finished
    shutil.copytree(original, run)
    (run / "embedding.zarr/embedding/c/0/0").unlink()
    next(run.glob("work.zarr/member-*/residuals/c/0/0")).unlink()
    assert summary_of("embed", data, "--out", run, *LOCAL)["timings"]["members"]["reused"] == 3
    assert_same(read(original / "embedding.zarr").compute(), read(run / "embedding.zarr"), 0)


def stop_before_writing(monkeypatch, *arguments):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(embed, "write_rows", interrupt)
        assert command(*arguments).exit_code == 130


def test_an_input_changed_after_a_stop_reuses_nothing(data, run, monkeypatch):
    stop_before_writing(monkeypatch, "embed", data, "--out", run, *QUICK)
    np.savez(data, X=X[::-1] * 2)
    timings = summary_of("embed", data, "--out", run, *QUICK)["timings"]
    assert not any(timing["reused"] for stage, timing in timings.items() if stage != "report")
    expected = ManifoldELM(**SETTINGS).fit_transform(X[::-1] * 2)
    assert_same(expected, read(run / "embedding.zarr"))


def test_a_finished_run_is_replaced_only_on_request_and_only_by_a_whole_one(
    finished, run, monkeypatch
):
    shutil.copytree(finished[1], run)
    changed = ("embed", finished[0], "--out", run, "--dim", 3, *QUICK)
    assert "differs in its settings" in refusal(*changed)
    stop_before_writing(monkeypatch, *changed, "--overwrite")
    assert load(run).n_components == read(run / "embedding.zarr").shape[1] == 2
    summary_of(*changed, "--overwrite")
    assert load(run).n_components == read(run / "embedding.zarr").shape[1] == 3


@pytest.mark.slow
def test_a_killed_run_is_never_complete_and_resumes_to_the_same_result(roll, roll_model, tmp_path):
    zarr.create_array(tmp_path / "rows.zarr", data=roll[0])
    run = tmp_path / "run"
    arguments = ["embed", tmp_path / "rows.zarr", "--out", run, "--workers", "0"]
    with subprocess.Popen([sys.executable, "-m", "dmelm", *arguments]) as process:
        while process.poll() is None and not list(run.glob("work.zarr/layouts-*/zarr.json")):
            time.sleep(0.01)
        process.kill()
    assert summary_of("info", run)["status"] == "incomplete"
    with pytest.raises(InputError, match="has not finished"):
        load(run)
    assert summary_of(*arguments)["timings"]["layouts"]["reused"] >= 1
    assert_same(roll_model.transform(roll[0]), read(run / "embedding.zarr"))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--dim", 7), "use at most 3"),
        (("--neighbors", 2), "cannot span 2 dimensions"),
        (("--landmarks", "some"), "n_landmarks='some'"),
        (("--set", "n_hiden=5"), "did you mean 'n_hidden'?"),
        (("--set", "n_hidden"), "KEY=VALUE"),
        (("--array", "labels"), "two dimensions"),
        (("--color-by", "age"), "its arrays are: X, labels, truth"),
        (("--image-shape", "2,2"), "product is the input's 3 columns"),
        (("--memory-limit", "plenty"), "is not a valid size"),
        (("--scheduler-file", "absent.json"), "does not exist"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_created(data, run, flags, message):
    assert message in refusal("embed", data, "--out", run, *flags)
    assert not run.exists()


def test_paths_that_would_lose_something_are_refused(data, tmp_path, run):
    zarr.create_array(tmp_path / "rows.zarr", data=X)
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes/run.json").write_text("{}")
    before = sorted(tmp_path.rglob("*"))
    assert "does not exist" in refusal("embed", tmp_path / "typo.zarr", "--out", run)
    for out in ("rows.zarr", "rows.zarr/run", "."):
        assert "overlaps" in refusal("embed", tmp_path / "rows.zarr", "--out", tmp_path / out)
    assert "other files" in refusal("embed", data, "--out", tmp_path / "notes", "--overwrite")
    assert sorted(tmp_path.rglob("*")) == before


def test_a_running_scheduler_gives_the_same_embedding(finished, run, cluster, monkeypatch):
    monkeypatch.chdir(finished[0].parent)
    summary_of("embed", "rows.npy", "--out", run, "--scheduler", cluster.scheduler_address)
    assert_same(read(finished[1] / "embedding.zarr").compute(), read(run / "embedding.zarr"))


def test_a_nan_found_on_a_worker_is_a_users_mistake(tmp_path, run, cluster):
    np.save(tmp_path / "gap.npy", np.where(np.arange(1200).reshape(400, 3) == 1000, np.nan, X))
    flags = ("--out", run, "--scheduler", cluster.scheduler_address)
    assert "NaN in row 333, column 1" in refusal("embed", tmp_path / "gap.npy", *flags)


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_a_path_that_workers_cannot_see_is_refused_before_work(client):
    # Only this process finds its own thread under this path.
    private = Path(f"/proc/self/task/{os.getpid()}")
    assert private.exists()
    with pytest.raises(InputError, match=f"2 of the workers.*cannot see {private}"):
        require_visible([absolute(__file__), UPath(private)])


def test_the_default_cluster_listens_on_loopback_only():
    with connected(Cluster()):
        processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
        sockets = [socket for process in processes for socket in process.net_connections()]
    assert {socket.laddr.ip for socket in sockets if socket.status == "LISTEN"} == {"127.0.0.1"}


READERS = {
    ".zarr": lambda path: read(path).compute(),
    ".npy": np.load,
    ".csv": lambda path: pd.read_csv(path).to_numpy(),
    ".parquet": lambda path: pd.read_parquet(path).to_numpy(),
}


@pytest.mark.parametrize("suffix", READERS)
def test_apply_writes_row_for_row(finished, tmp_path, monkeypatch, suffix):
    monkeypatch.setattr("dmelm.storage.inputs.source.MAX_BLOCK_ROWS", 128)
    fresh, _ = datasets.s_curve(300, random_state=1)
    np.save(tmp_path / "fresh.npy", fresh)
    out = tmp_path / f"placed{suffix}"
    arguments = ("apply", finished[1], tmp_path / "fresh.npy", "--out", out, *LOCAL)
    assert summary_of(*arguments)["n_rows"] == 300
    assert "--overwrite" in refusal(*arguments, "--trust")
    summary_of(*arguments, "--overwrite")
    assert_same(load(finished[1]).transform(fresh), READERS[suffix](out), 1e-9)
    assert {path.name for path in tmp_path.iterdir()} == {"fresh.npy", out.name}


def test_apply_refuses_what_cannot_work(finished, data, tmp_path):
    rows, run = finished
    out = ("--out", tmp_path / "out.npy")
    assert "has 2 columns" in refusal("apply", run, data, "--array", "truth", *out)
    assert "must end in" in refusal("apply", run, rows, "--out", tmp_path / "out.txt")
    assert "overlaps" in refusal("apply", run, rows, "--out", rows, "--overwrite")
    assert "other files" in refusal("apply", run, rows, "--out", run / "model.zarr", "--overwrite")
    assert "neither a dmelm model" in refusal("apply", tmp_path, rows, *out)


def test_apply_adds_trust_and_score_measures_an_embedding(finished, tmp_path):
    np.savez(tmp_path / "new.npz", X=np.vstack([X, [[9, 9, 9]]]), truth=np.vstack([TRUTH, [0, 0]]))
    out = tmp_path / "out.zarr"
    summary_of("apply", finished[1], tmp_path / "new.npz", "--out", out, "--trust", *LOCAL)
    trust = xarray.open_zarr(out, consolidated=False)["trust"].to_numpy()
    assert trust[-1] == 0 < np.median(trust)
    np.savez(tmp_path / "new.npz", X=X, truth=TRUTH)
    summary = summary_of("score", finished[1], tmp_path / "new.npz", "--target", "truth", *LOCAL)
    expected = trustworthiness(X, load(finished[1]).transform(X), n_neighbors=8)
    assert summary["scores"]["trustworthiness"] == pytest.approx(expected)
    assert summary["scores"]["procrustes_error"] < 0.01
    assert summary["standard_errors"]["neighbor_recall"] > 0


def test_dim_auto_gives_a_ring_two_coordinates(tmp_path, run):
    np.save(tmp_path / "ring.npy", datasets.ring(300, n_features=5)[0])
    summary = summary_of("embed", tmp_path / "ring.npy", "--dim", "auto", "--out", run, *LOCAL)
    assert (summary["intrinsic_dimension"], summary["n_components"]) == (1, 2)


def test_info_describes_a_run_and_its_model_alike(finished):
    run = finished[1]
    of_model = summary_of("info", run / "model.zarr")["chosen"]
    assert {"layout", "n_landmarks", "n_hidden"} <= of_model.keys()
    assert of_model.items() <= summary_of("info", run)["chosen"].items()
    assert "ManifoldELM, from 3 features to 2" in command("info", run).stdout


def test_help_loads_no_heavy_library():
    code = "import sys, dmelm.cli.app; print({'numpy', 'dask', 'sklearn'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
