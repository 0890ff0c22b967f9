"""Nothing finished is lost when storage fails.

`workflows/benchmarks/faults.py` runs the sampled trials in full.
"""

from itertools import count
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import xarray

from dmelm import ELMRegressor, save
from dmelm.storage import retries

from helpers import LOCAL, command, during, summary_of
from storages import Disk
from trials import JOBS, TRUTH, Job, X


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


def test_a_folder_that_fails_to_list_is_not_passed_over(applied, disk):
    for name in "ab":
        Path(disk.root, "parts", name).mkdir(parents=True)
        np.save(Path(disk.root, "parts", name, "rows.npy"), X)
    apply = ("apply", applied.arguments(0)[1], f"{disk.root}/parts", "--out", f"{disk.root}/y.csv")
    with disk.failing(lambda call: call == f"scandir {disk.root}/parts/b"):
        result = command(*apply, *LOCAL)
    assert (result.exit_code, "parts/b" in result.stderr) == (1, True)


def test_an_outputs_folder_that_goes_away_is_no_mistake(applied, disk):
    out, away = Path(disk.root, "out"), Path(disk.root, "away")
    with during("apply", lambda: out.rename(away)):
        result = command(*applied.arguments(0), "--overwrite")
    assert (result.exit_code, f"cannot use {applied.out}" in result.stderr) == (1, True)
    away.rename(out)
    applied.assert_whole(1)


@pytest.mark.parametrize("is_back_in_time", [True, False])
def test_an_input_that_is_away_for_a_while_is_no_mistake(
    applied, disk, is_back_in_time, monkeypatch
):
    monkeypatch.setattr("dmelm.storage.inputs.source.MAX_BLOCK_ROWS", 2)
    monkeypatch.setattr("dmelm.engine.running.CPU_COUNT", 1)
    np.save(rows := Path(disk.root, "rows.npy"), X)
    away, waits = rows.with_name("away"), []

    def wait(_seconds):
        waits.append(is_back_in_time and len(waits) == 4 and away.rename(rows))

    monkeypatch.setattr(retries, "time", SimpleNamespace(sleep=wait))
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
