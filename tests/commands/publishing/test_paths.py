"""A path means itself, whatever characters it holds."""

from pathlib import Path

import numpy as np

from dmelm import load, save

from helpers import LOCAL, refusal, summary_of
from storages import Disk
from trials import Job, X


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


def test_a_runs_folder_and_a_model_may_have_any_name(disk):
    job = Job(disk, "embed")
    job.out = f"{disk.root}/out/a::b [1]"
    summary_of(*job.arguments(0))
    job.assert_whole(0)
    save(model := load(job.out), f"{disk.root}/c::d")
    np.testing.assert_array_equal(load(f"{disk.root}/c::d").transform(X), model.transform(X))
