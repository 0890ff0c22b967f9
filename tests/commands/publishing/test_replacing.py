"""A result is replaced only on request, and the user's own files never."""

import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import zarr

from dmelm import ELMRegressor, load, read, save
from dmelm.errors import InputError

from helpers import LOCAL, edit, refusal, summary_of
from storages import Disk
from trials import EMBED, FIT, NEIGHBOURS, TRUTH, Job, X


def test_a_colour_that_changes_the_features_is_another_run(tmp_path):
    table = pd.DataFrame(X, columns=list("abc")).assign(side=np.where(TRUTH[:, 0] > 0, "l", "r"))
    table.to_csv(tmp_path / "rows.csv", index=False)
    embed = ("embed", tmp_path / "rows.csv", "--out", tmp_path / "run", *EMBED, *LOCAL)
    n_features = summary_of(*embed)["n_features"]
    assert "differs in its features" in refusal(*embed, "--color-by", "side")
    assert summary_of(*embed, "--color-by", "a")["n_features"] == n_features
    assert summary_of(*embed, "--color-by", "side", "--overwrite")["n_features"] < n_features


def test_the_same_command_leaves_a_released_run_as_it_is(tmp_path, monkeypatch):
    zipfile.ZipFile(Path(__file__).parents[2] / "storage/format_1_runs.zip").extractall(tmp_path)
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


def test_a_fit_over_an_embedding_removes_the_coordinates(disk):
    job = Job(disk, "embed")
    summary_of("fit", f"{disk.root}/in/rows.npz", *FIT, "--out", job.out, "--overwrite", *LOCAL)
    assert not Path(job.out, "embedding.zarr").exists()
