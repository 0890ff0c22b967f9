"""Nothing finished is lost or replaced unasked, whatever fails and whoever else writes.

`workflows/benchmarks/faults.py` runs the sampled trials in full.
"""

import json
import shutil
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import Context
from itertools import count
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray
import zarr

from dmelm import ELMRegressor, load, read, save
from dmelm.engine.running import watching
from dmelm.errors import DamagedError, InputError
from dmelm.jobs import runs
from dmelm.jobs.settings import Workflow, checked
from dmelm.jobs.workflow import Steps
from dmelm.storage import claim, publishing, retries
from dmelm.storage.paths import absolute

from helpers import LOCAL, command, refusal, summary_of
from storages import Disk, served_bucket
from trials import EMBED, FIT, JOBS, NEIGHBOURS, TRUTH, Job, X, quickly


@pytest.fixture(autouse=True, scope="module")
def _quickly():
    with quickly():
        yield


@pytest.fixture
def disk(tmp_path):
    return Disk(tmp_path)


@pytest.fixture(scope="module")
def bucket():
    with served_bucket() as storage:
        yield storage


@pytest.fixture(params=["disk", pytest.param("bucket", marks=pytest.mark.slow)])
def storage(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def fit(disk):
    """A finished fit, of its variant 1."""
    return Job(disk, "fit")


@pytest.fixture
def applied(disk):
    return Job(disk, "apply.zarr")


@contextmanager
def during(stage, action, done=0):
    """Do `action` once, when a stage has come this far."""
    pending = [action]

    def watch(progress):
        if progress.stage == stage and progress.done >= done and pending:
            pending.pop()()

    with watching(watch):
        yield
    assert not pending


def edit(path, change):
    change(content := json.loads(path.read_bytes()))
    path.write_text(json.dumps(content))


@pytest.mark.parametrize("name", JOBS)
def test_a_fault_at_sampled_calls_loses_nothing(disk, name):
    job, rng = Job(disk, name), np.random.default_rng(0)
    n_calls = len(job.calls(replacing=True))
    # The last calls are those of the commit.
    places = [*rng.integers(n_calls, size=1), *rng.integers(n_calls - 70, n_calls - 25, size=2)]
    assert 1 in {job.fail(place, lasting=True, replacing=True) for place in places}
    job.fail(rng.integers(n_calls), lasting=False, replacing=False)


@pytest.mark.slow
@pytest.mark.parametrize("loses_answers", [False, True])
def test_every_request_that_fails_once_is_retried(bucket, loses_answers, monkeypatch):
    monkeypatch.setattr(bucket, "loses_answers", loses_answers)
    n_failed, n_exits = Job(bucket, "apply.zarr").fail_each(replacing=True)
    assert (n_exits, n_failed > 50) == (0, True)


@pytest.mark.slow
def test_an_outage_while_a_group_is_copied_leaves_a_result_that_reads(bucket):
    job = Job(bucket, "apply.zarr")
    calls = job.calls(replacing=True)
    for verb in ("DELETE", "PUT"):
        place = next(
            at for at, call in enumerate(calls) if f"{verb} /data/out/p[1].zarr/pred" in call
        )
        assert job.fail(place, lasting=True, replacing=True) == 1


@pytest.mark.parametrize("name", ["fit", "apply.zarr", "apply.csv"])
def test_of_two_racing_commands_one_wins_and_the_other_says_so(disk, name):
    job = Job(disk, name)
    assert any("another run" in job.race(seed) for seed in range(4))


def test_a_path_is_never_a_pattern(storage):
    job = Job(storage, "apply.zarr")
    job.out = f"{storage.root}/out/p1.zarr"
    storage.restore("out", {})
    summary_of(*job.arguments(1))
    neighbour = storage.files("out")
    for name in ("p[1]", "p?", "p*", "p#1 %41", "a::b"):
        job.out = f"{storage.root}/out/{name}.zarr"
        if "::" in name and not isinstance(storage, Disk):
            assert "'::'" in refusal(*job.arguments(0))
            continue
        # The second run has something to remove.
        for variant in (1, 0):
            summary_of(*job.arguments(variant), "--overwrite")
        assert job.variants_found() == {0}
        assert neighbour.items() <= storage.files("out").items()


def test_the_folder_of_a_glob_is_no_pattern(applied, disk, monkeypatch):
    for folder, n_rows in (("d[1]", 80), ("d1", 5)):
        Path(disk.root, folder).mkdir()
        np.save(Path(disk.root, folder, "rows.npy"), X[:n_rows])
    monkeypatch.chdir(Path(disk.root, "d[1]"))
    apply = ("apply", applied.arguments(0)[1], "r*.npy", "--out", "y.csv", *LOCAL)
    assert summary_of(*apply)["n_rows"] == 80


def test_a_folder_that_fails_to_list_is_not_passed_over(applied, disk):
    for name in "ab":
        Path(disk.root, "parts", name).mkdir(parents=True)
        np.save(Path(disk.root, "parts", name, "rows.npy"), X)
    apply = ("apply", applied.arguments(0)[1], f"{disk.root}/parts", "--out", f"{disk.root}/y.csv")
    with disk.failing(lambda call: call == f"scandir {disk.root}/parts/b"):
        result = command(*apply, *LOCAL)
    assert (result.exit_code, "parts/b" in result.stderr) == (1, True)


def test_a_runs_folder_and_a_model_may_have_any_name(disk):
    job = Job(disk, "embed")
    job.out = f"{disk.root}/out/a::b [1]"
    summary_of(*job.arguments(0))
    job.assert_whole(0)
    save(model := load(job.out), f"{disk.root}/c::d")
    np.testing.assert_array_equal(load(f"{disk.root}/c::d").transform(X), model.transform(X))


@pytest.mark.parametrize("name", ["apply.zarr", "apply.csv"])
def test_a_command_that_waited_does_not_replace_what_came_meanwhile(disk, name):
    job = Job(disk, name)
    disk.restore("out", NEIGHBOURS)
    _, model, rows, *_ = job.arguments(0)
    step = {"command": "apply", "model": model, "out": job.out}
    waiting = Steps(
        checked(Workflow, {"input": rows, "steps": [step]}), absolute("."), False, False
    )
    summary_of(*job.arguments(1))
    with pytest.raises(InputError, match="exists; add --overwrite"):
        list(waiting.run())
    job.assert_whole(1)
    assert disk.files("out").keys() == job.states[1].keys()


def test_a_file_that_another_program_wrote_meanwhile_is_kept(disk):
    job = Job(disk, "apply.csv")
    disk.restore("out", {})
    with during("apply", lambda: Path(job.out).write_text("mine")):
        assert "exists" in refusal(*job.arguments(0))
    assert Path(job.out).read_text() == "mine"


def test_a_run_that_has_lost_its_claim_stops(storage, monkeypatch):
    job = Job(storage, "fit")
    storage.restore("out", NEIGHBOURS)
    # It beats no more, as if it were paused.
    monkeypatch.setattr(claim, "BEAT_SECONDS", 600)

    def take_over():
        with monkeypatch.context() as patch:
            patch.setattr(claim, "PATIENCE", 0)
            if isinstance(storage, Disk):
                shutil.rmtree(job.out)
            # In a context of its own, the first run does not watch its progress.
            Context().run(summary_of, *job.arguments(1))

    with during("tuning", take_over):
        assert "another run has taken over" in refusal(*job.arguments(0), "--overwrite")
    job.assert_whole(1)


def test_a_commit_that_the_next_claim_has_ended_stands(disk, monkeypatch):
    job, move = Job(disk, "apply.zarr"), publishing.move
    disk.restore("out", NEIGHBOURS)

    def take_over(*arguments):
        monkeypatch.setattr(publishing, "move", move)
        Path(disk.root, "out/.p[1].zarr.staged/.claim").unlink()
        with ThreadPoolExecutor(1) as pool:
            assert "exists" in pool.submit(refusal, *job.arguments(1)).result()
        move(*arguments)

    monkeypatch.setattr(publishing, "move", take_over)
    assert command(*job.arguments(0)).exit_code == 0
    job.assert_whole(0)


def test_a_colour_that_changes_the_features_is_another_run(tmp_path):
    table = pd.DataFrame(X, columns=list("abc")).assign(side=np.where(TRUTH[:, 0] > 0, "l", "r"))
    table.to_csv(tmp_path / "rows.csv", index=False)
    embed = ("embed", tmp_path / "rows.csv", "--out", tmp_path / "run", *EMBED, *LOCAL)
    n_features = summary_of(*embed)["n_features"]
    assert "differs in its features" in refusal(*embed, "--color-by", "side")
    assert summary_of(*embed, "--color-by", "a")["n_features"] == n_features
    assert summary_of(*embed, "--color-by", "side", "--overwrite")["n_features"] < n_features


def test_smaller_workers_do_not_replace_a_model_with_a_narrower_one(fit, monkeypatch):
    arguments = [own for own in fit.arguments(0) if own not in ("--hidden", 8)]
    assert summary_of(*arguments, "--overwrite")["chosen"]["n_hidden"] > 5
    edit(Path(fit.out, "run.json"), lambda run: run.update(checksum=None))
    summary_of(*arguments)
    before, describe = fit.answer(), runs.describe_model
    narrower = {"chosen": {"n_layers": 1, "n_hidden": 5}}
    monkeypatch.setattr(runs, "describe_model", lambda model: describe(model) | narrower)
    assert "where these workers give" in refusal(*arguments)
    np.testing.assert_array_equal(fit.answer(), before)


def test_the_same_command_leaves_a_released_run_as_it_is(tmp_path, monkeypatch):
    zipfile.ZipFile(Path(__file__).parents[1] / "storage/format_1_runs.zip").extractall(tmp_path)
    monkeypatch.chdir(tmp_path)
    arguments = ("fit", "rows.csv", "--target", "length", "--hidden", 24, *LOCAL, "--out")
    # Unpacking has given the input another path and time.
    unpacked = summary_of(*arguments, "elsewhere")["input"]
    edit(tmp_path / "finished_fit/run.json", lambda run: run.update(input=unpacked))
    before = Disk(tmp_path).files("finished_fit/model.zarr")
    assert "left as it is" in summary_of(*arguments, "finished_fit")["notices"][-1]
    assert Disk(tmp_path).files("finished_fit/model.zarr") == before
    summary_of(*arguments, "finished_fit", "--overwrite")
    assert summary_of("info", "finished_fit", "--verify")["verified"]


def test_the_users_files_in_a_runs_folder_are_kept(fit, disk):
    apply = ("apply", fit.out, f"{disk.root}/in/rows.npz", *LOCAL, "--out")
    summary_of(*apply, f"{fit.out}/embedding.zarr")
    for name in (".notes.partial", "work.zarr/.notes.partial", "work.zarr/next-steps.txt"):
        disk.put(f"out/p[1]/{name}", b"mine")
    disk.put("out/p[1]/work.zarr/parsed-by-hand.csv", b"mine")
    own = {key for key in disk.files("out") if key not in fit.states[1]}
    summary_of(*fit.arguments(1))
    summary_of(*fit.arguments(0), "--overwrite")
    assert own <= disk.files("out").keys()
    assert summary_of("info", f"{fit.out}/embedding.zarr", "--verify")["verified"]
    assert "belongs to the run" in refusal(*apply, f"{fit.out}/work.zarr/out.csv")


def test_the_users_arrays_in_an_output_are_never_removed_with_it(applied, disk):
    zarr.create_array(applied.out, name="clusters", data=np.arange(80))
    assert "'clusters'" in refusal(*applied.arguments(0), "--overwrite")
    summary_of(*applied.arguments(1))
    assert read(applied.out, "clusters").sum().compute() == sum(range(80))


def test_the_users_files_in_a_model_are_never_removed_with_it(fit, disk):
    disk.put("out/p[1]/model.zarr/notes.txt", b"mine")
    summary_of(*fit.arguments(1))
    assert "'notes.txt'" in refusal(*fit.arguments(0), "--overwrite")
    with pytest.raises(InputError, match=r"'notes\.txt'"):
        save(load(fit.out), f"{fit.out}/model.zarr")


def test_the_users_workflow_file_and_saved_model_are_kept(fit, disk):
    disk.put("out/p[1]/workflow.toml", own := "# Orléans".encode("cp1252"))
    summary_of(*fit.arguments(1))
    assert disk.files("out")["out/p[1]/workflow.toml"] == own
    save(ELMRegressor(3).fit(X, TRUTH[:, 0]), f"{fit.out}/model.zarr")
    assert "another model saved" in refusal(*fit.arguments(1))


def test_a_group_replaces_a_plain_file_on_request(applied, disk):
    disk.restore("out", NEIGHBOURS | {"out/p[1].zarr": b"mine"})
    assert "--overwrite" in refusal(*applied.arguments(0))
    summary_of(*applied.arguments(0), "--overwrite")
    applied.assert_whole(0)


def test_an_outputs_folder_that_goes_away_is_no_mistake(applied, disk):
    out, away = Path(disk.root, "out"), Path(disk.root, "away")
    with during("apply", lambda: out.rename(away)):
        result = command(*applied.arguments(0), "--overwrite")
    assert (result.exit_code, f"cannot use {applied.out}" in result.stderr) == (1, True)
    away.rename(out)
    applied.assert_whole(1)


def test_a_fit_over_an_embedding_removes_the_coordinates(disk):
    job = Job(disk, "embed")
    summary_of("fit", f"{disk.root}/in/rows.npz", *FIT, "--out", job.out, "--overwrite", *LOCAL)
    assert not Path(job.out, "embedding.zarr").exists()


@pytest.mark.parametrize("is_back_in_time", [True, False])
def test_an_input_that_is_away_for_a_while_is_no_mistake(
    applied, disk, is_back_in_time, monkeypatch
):
    monkeypatch.setattr("dmelm.storage.inputs.source.MAX_BLOCK_ROWS", 2)
    monkeypatch.setattr("dmelm.engine.running.CPU_COUNT", 1)
    np.save(rows := Path(disk.root, "rows.npy"), X)
    away, waits = rows.with_name("away"), []

    def wait(_attempt):
        waits.append(is_back_in_time and len(waits) == 4 and away.rename(rows))
        return 0

    monkeypatch.setattr(retries, "wait_exponential", lambda _: wait)
    arguments = (*applied.arguments(0)[:2], rows, "--out", applied.out, "--overwrite", *LOCAL)
    with during("apply", lambda: rows.rename(away), done=16):
        result = command(*arguments)
    assert (result.exit_code, len(waits) >= 5) == (0 if is_back_in_time else 1, True)
    if not is_back_in_time:
        assert f"cannot use {rows}" in result.stderr
        applied.assert_whole(1)
        away.rename(rows)
        assert summary_of(*arguments)["timings"]["apply"]["reused"] == 16
    np.testing.assert_allclose(applied.answer(), applied.answers[0])


@pytest.mark.slow
@pytest.mark.parametrize(("n_errors", "status"), [(5, 0), (100, 1)])
def test_server_errors_in_a_row_are_retried_and_then_exit_1(bucket, n_errors, status):
    job, errors = Job(bucket, "apply.csv"), iter(range(n_errors))
    with bucket.failing(
        lambda call: "GET /data/in/rows.csv" in call and next(errors, None) is not None
    ):
        result = command(*job.arguments(0), "--overwrite")
    assert result.exit_code == status
    assert not status or "cannot use s3://data/in/rows.csv" in result.stderr
    job.assert_whole(status)


@pytest.mark.parametrize("suffix", ["npz", "nc", "parquet", "csv.gz", "xlsx"])
@pytest.mark.slow
def test_a_failed_request_is_not_taken_for_damage_in_any_format(bucket, tmp_path, suffix):
    table, path = pd.DataFrame(X, columns=list("abc")), tmp_path / "in" / f"own.{suffix}"
    path.parent.mkdir()
    cube = xarray.Dataset({"X": (("row", "column"), X)})
    writers = {
        "nc": lambda: cube.to_netcdf(path, engine="h5netcdf"),
        "npz": lambda: np.savez_compressed(path, X),
        "parquet": lambda: table.to_parquet(path),
        "csv.gz": lambda: table.to_csv(path, index=False),
        "xlsx": lambda: table.to_excel(path, index=False),
    }
    writers[suffix]()
    bucket.restore("in", Disk(tmp_path).files("in"))
    save(model := ELMRegressor(8, random_state=0).fit(X, TRUTH[:, 0]), tmp_path / "model")
    apply = ("apply", tmp_path / "model", f"s3://data/in/{path.name}", "--overwrite", *LOCAL)
    # The first read is of the header, and so is made while the job is checked.
    reads = count()
    with bucket.failing(lambda call: "GET /data/in/" in call and next(reads) in (0, 2)):
        summary_of(*apply, "--out", tmp_path / "y.npy")
    assert next(reads) > 2
    np.testing.assert_allclose(np.load(tmp_path / "y.npy"), model.predict(X))


@pytest.mark.parametrize("rest", [None, b"", b'{"dmelm_run_format": 1, "comm'])
def test_a_folder_that_has_lost_its_summary_is_used_guarded_and_mended(fit, disk, rest):
    summary = Path(fit.out, "run.json")
    summary.unlink() if rest is None else summary.write_bytes(rest)
    shutil.rmtree(Path(fit.out, "work.zarr"))
    summary_of("apply", fit.out, f"{disk.root}/in/rows.npz", "--out", f"{disk.root}/y.npy", *LOCAL)
    np.testing.assert_allclose(np.load(f"{disk.root}/y.npy"), fit.answers[1])
    assert "run.json" in refusal("info", fit.out, "--verify")
    assert "differs in its settings" in refusal(*fit.arguments(0))
    summary_of(*fit.arguments(1))
    fit.assert_whole(1)


def set_byte_order(array):
    array["codecs"][0]["configuration"]["endian"] = "big"


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("prediction/zarr.json", set_byte_order),
        ("prediction/zarr.json", lambda array: array["attributes"].update(scale_factor=2)),
        ("prediction/zarr.json", lambda array: array.update(dimension_names=["x"])),
        ("zarr.json", lambda group: group["attributes"]["dmelm"].update(has_gaps=True)),
        ("zarr.json", lambda group: group["attributes"]["dmelm"].update(key="0" * 20)),
        ("zarr.json", lambda group: group["attributes"]["dmelm"].pop("checksum")),
        ("zarr.json", dict.clear),
    ],
)
def test_an_outputs_edited_metadata_is_noticed_and_mended(applied, name, change):
    edit(Path(applied.out, name), change)
    assert "damaged" in refusal("info", applied.out, "--verify")
    if change is not dict.clear:
        with pytest.raises(DamagedError):
            read(applied.out)
    summary_of(*applied.arguments(1))
    applied.assert_whole(1)


def test_an_attribute_that_the_user_adds_is_told_of_and_kept(applied):
    zarr.open_group(applied.out, mode="r+").attrs["title"] = "mine"
    Path(applied.out, "prediction/c/0").unlink()
    summary_of(*applied.arguments(1))
    assert "'title'" in summary_of("info", applied.out, "--verify")["notices"][0]


def test_a_runs_edited_summary_report_or_model_header_is_noticed_and_mended(fit):
    run = Path(fit.out)
    harms = {
        "run.json": lambda path: edit(path, lambda summary: summary.update(n_rows=81)),
        "report.html": lambda path: path.write_text("other"),
        "model.zarr": lambda path: edit(
            path / "zarr.json", lambda group: group["attributes"]["dmelm"].update(written_by="9")
        ),
    }
    for name, harm in harms.items():
        harm(run / name)
        assert name in refusal("info", run, "--verify")
        if name == "model.zarr":
            with pytest.raises(DamagedError):
                load(run)
        summary_of(*fit.arguments(1))
        fit.assert_whole(1)


def test_a_column_name_flipped_in_the_parsed_table_is_noticed_and_mended(tmp_path):
    table = pd.DataFrame(X, columns=["first", "second", "third"]).assign(y=TRUTH[:, 0])
    table.to_csv(tmp_path / "rows.csv", index=False)
    arguments = ("fit", tmp_path / "rows.csv", *FIT, "--out", tmp_path / "run", *LOCAL)
    summary_of(*arguments)
    [parsed] = tmp_path.glob("run/work.zarr/parsed-*.parquet")
    parsed.write_bytes(parsed.read_bytes().replace(b"second", b"secone"))
    assert parsed.name in refusal("info", tmp_path / "run", "--verify")
    assert summary_of(*arguments)["timings"]["parse"]["reused"] == 0
    assert summary_of("info", tmp_path / "run", "--verify")["verified"]
