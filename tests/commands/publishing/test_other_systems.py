"""The habits of macOS, Windows and file systems with no locks, each simulated on Linux."""

import errno
import fcntl
import io
import os
import shutil
from collections import Counter
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import psutil
import pytest
import typer.core
import xarray
import zarr

from dmelm import HFSRRegressor, load, read, save
from dmelm.cli import app
from dmelm.errors import ClaimError
from dmelm.storage import claim
from dmelm.storage.paths import absolute

from helpers import LOCAL, command, refusal, summary_of
from trials import FIT, RANDOM_PARTS, TRUTH, Job, X

SYSTEM_FILES = (".DS_Store", "._zarr.json", "Thumbs.db", "desktop.ini")
ODD_NAMES = ["Prediction", "time: s", "time? s", "NUL", "a/b", "a_b", "dot.", "x" * 300, ".."]


def browse(folder):
    """Leave in every folder what Finder and Explorer do."""
    for inner, _, _ in list(os.walk(folder)):
        for name in SYSTEM_FILES:
            Path(inner, name).write_bytes(b"view settings")


@pytest.mark.parametrize("name", ["fit", "apply.zarr"])
def test_a_browsed_result_verifies_and_is_replaced(disk, name):
    job = Job(disk, name)
    browse(job.out)
    job.assert_whole(1)
    summary_of(*job.arguments(0), "--overwrite")
    job.assert_whole(0)
    shutil.rmtree(job.out)
    Path(job.out).mkdir()
    browse(job.out)
    summary_of(*job.arguments(1), "--overwrite")
    job.assert_whole(1)


def test_a_browsed_staging_folder_is_removed(applied, disk):
    (staging := Path(disk.root, "out/.p[1].zarr.staged/work.zarr")).mkdir(parents=True)
    browse(staging.parent)
    summary_of(*applied.arguments(0), "--overwrite")
    assert not staging.parent.exists()


@pytest.mark.parametrize("name", ["fit", "apply.zarr"])
def test_renames_that_are_refused_at_first_are_retried(disk, name, monkeypatch):
    job, replace, tries = Job(disk, name), os.replace, Counter()

    def reluctant(source, target):
        tries[key := RANDOM_PARTS.sub("", str(target))] += 1
        if tries[key] % 3:
            raise PermissionError(errno.EACCES, "Access is denied")
        replace(source, target)

    monkeypatch.setattr(os, "replace", reluctant)
    summary_of(*job.arguments(0), "--overwrite")
    assert any("/c/" in key for key in tries)
    job.assert_whole(0)


@pytest.fixture
def open_files_are_fixed(monkeypatch):
    """As on Windows, refuse to remove or rename a file that is open, or a folder that has one."""

    def guarded(call):
        def guard(*paths, dir_fd=None):
            folder = os.path.realpath(f"/proc/self/fd/{dir_fd}") if dir_fd else "."
            for file in psutil.Process().open_files():
                if any(Path(file.path).is_relative_to(Path(folder, path)) for path in paths):
                    raise PermissionError(errno.EACCES, "In use by another process", file.path)
            return call(*paths, **({"dir_fd": dir_fd} if dir_fd else {}))

        return guard

    for name in ("unlink", "remove", "replace"):
        monkeypatch.setattr(os, name, guarded(getattr(os, name)))


@pytest.mark.parametrize("name", ["fit", "apply.csv"])
def test_nothing_is_left_behind_where_open_files_cannot_be_removed(
    disk, name, open_files_are_fixed
):
    job = Job(disk, name)
    summary_of(*job.arguments(0), "--overwrite")
    job.assert_whole(0)
    hidden = {path.name for path in Path(disk.root, "out").rglob(".*")}
    assert hidden == {".notes.partial"}


def test_an_output_that_another_program_has_open_is_named_and_replaced_later(
    disk, open_files_are_fixed
):
    job = Job(disk, "apply.csv")
    with Path(job.out).open("rb"):
        result = command(*job.arguments(0), "--overwrite")
    assert result.exit_code == 1
    assert f"{job.out}: it is protected, or another program has it open" in result.stderr
    summary_of(*job.arguments(0), "--overwrite")
    job.assert_whole(0)


@pytest.fixture(params=[errno.ENOSYS, errno.ENOLCK])
def no_locks(request, monkeypatch):
    def flock(*_):
        raise OSError(request.param, os.strerror(request.param))

    monkeypatch.setattr(fcntl, "flock", flock)
    monkeypatch.setattr(claim, "BEAT_SECONDS", 0.05)


def test_with_no_locks_a_command_runs_and_leaves_no_claim(disk, no_locks):
    job = Job(disk, "apply.csv")
    job.assert_whole(1)
    assert not list(Path(disk.root).rglob("*.claim")) + list(Path(disk.root).rglob("*.staged"))


def test_with_no_locks_a_live_claim_is_respected_and_a_dead_one_expires(
    tmp_path, no_locks, monkeypatch
):
    folder = absolute(tmp_path / "run")
    with claim.claiming(folder) as first:
        with monkeypatch.context() as patch:
            patch.setattr(claim, "PATIENCE", 1000)
            with pytest.raises(ClaimError, match="another run is using"), claim.claiming(folder):
                pass
        first.confirm()
        left_by_a_kill = first.path.read_bytes()
    folder.mkdir()
    first.path.write_bytes(left_by_a_kill)
    with claim.claiming(folder) as second:
        with pytest.raises(ClaimError, match="taken over"):
            first.confirm()
        second.confirm()


def test_a_host_with_locks_respects_the_lease_of_one_without(tmp_path, no_locks, monkeypatch):
    with claim.claiming(folder := absolute(tmp_path / "run")):
        monkeypatch.setattr(fcntl, "flock", lambda *_: None)
        monkeypatch.setattr(claim, "PATIENCE", 1000)
        with pytest.raises(ClaimError, match="another run is using"), claim.claiming(folder):
            pass


def test_paths_inside_a_run_leave_most_of_260_characters_to_the_user(disk, monkeypatch):
    job, lengths, opened = Job(disk, "embed"), [], io.open

    def measuring(path, *arguments, **options):
        with suppress(ValueError, TypeError):
            lengths.append(len(str(Path(path).relative_to(job.out))))
        return opened(path, *arguments, **options)

    monkeypatch.setattr(io, "open", measuring)
    summary_of(*job.arguments(0), "--overwrite")
    assert 60 < max(lengths) <= 100


def test_a_models_arrays_have_short_names_however_deep_they_lie(tmp_path):
    model = HFSRRegressor(8, scale=1, random_state=0).fit(X, TRUTH[:, 0])
    save(model, tmp_path / "model")
    assert max(len(path.name) for path in (tmp_path / "model").iterdir()) <= 20
    np.testing.assert_array_equal(load(tmp_path / "model").predict(X), model.predict(X))


def test_kept_columns_get_portable_folders_and_keep_their_true_names(applied, disk):
    kept = {name: np.arange(80.0) + place for place, name in enumerate(ODD_NAMES)}
    table = pd.DataFrame(X, columns=list("abc")).assign(**kept)
    table.to_parquet(rows := Path(disk.root, "odd.parquet"))
    apply = ("apply", applied.arguments(0)[1], rows, *(f"--keep={name}" for name in kept), *LOCAL)
    for suffix in ("zarr", "nc", "parquet"):
        summary_of(*apply, "--out", f"{disk.root}/y.{suffix}")
    folders = [path.name for path in Path(disk.root, "y.zarr").iterdir() if path.is_dir()]
    assert len({name.lower() for name in folders}) == len(kept) + 1
    for folder in folders:
        assert not set(folder) & set('\\:*?"<>|')
        assert (len(folder) <= 50, folder[-1] in ". ", folder == "NUL") == (True, False, False)
    assert summary_of("info", f"{disk.root}/y.zarr")["arrays"] == ["prediction", *kept]
    found = pd.read_parquet(f"{disk.root}/y.parquet")
    with xarray.open_dataset(f"{disk.root}/y.nc") as netcdf:
        variables = {item.attrs.get("long_name", name): item for name, item in netcdf.items()}
        assert "time: s" in netcdf
        for name, values in kept.items():
            for column in (read(f"{disk.root}/y.zarr", name), found[name], variables[name]):
                np.testing.assert_array_equal(column, values)


def test_an_output_that_is_the_input_in_another_case_is_refused(applied, disk):
    apply = (*applied.arguments(0)[:3], "--overwrite", *LOCAL, "--out")
    summary_of(*apply, other := Path(disk.root, "in/ROWS.csv"))
    # A second name for one file is what a file system that ignores case provides.
    other.unlink()
    other.hardlink_to(other.with_name("rows.csv"))
    assert "overlaps the input" in refusal(*apply, other)


def test_a_quoted_glob_reaches_dmelm_whole_on_windows(applied, disk, monkeypatch):
    for name in ("a", "b"):
        np.save(Path(disk.root, f"part_{name}.npy"), X)
    # typer expands the arguments itself where it finds this name.
    monkeypatch.setattr(typer.core, "os", SimpleNamespace(**vars(os) | {"name": "nt"}))
    words = (*applied.arguments(0)[:2], f"{disk.root}/part_*.npy", "--out", f"{disk.root}/y.npy")
    monkeypatch.setattr("sys.argv", ["dmelm", *words, "--workers=0"])
    monkeypatch.setattr("signal.signal", lambda *_: None)
    with pytest.raises(SystemExit, match="0"):
        app.main()
    assert len(np.load(f"{disk.root}/y.npy")) == 2 * len(X)


def test_a_browsed_input_store_is_the_same_input(disk):
    for name, values in {"X": X, "y": TRUTH[:, 0]}.items():
        zarr.create_array(f"{disk.root}/rows.zarr", name=name, data=values)
    fit = ("fit", f"{disk.root}/rows.zarr", *FIT, "--out", f"{disk.root}/run", *LOCAL)
    first = summary_of(*fit)
    browse(f"{disk.root}/rows.zarr")
    second = summary_of(*fit)
    assert (second["input"], second["notices"]) == (first["input"], first["notices"])
