"""What a release stored must open, and answer as it did, in every later one.

The archives were written by the releases of format 1, commit 80fd250, and format 2, commit d9a7ae9.
"""

import json
import re
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from dmelm import load, read, save
from dmelm.notices import Notice

from helpers import LOCAL, r2, summary_of


def archive(version, kind=""):
    return zipfile.ZipFile(Path(__file__).with_name(f"format_{version}{kind}.zip"))


VERSIONS = (1, 2)
MODELS = [
    (version, name.removesuffix(".npz"))
    for version in VERSIONS
    for name in sorted(archive(version).namelist())
    if name.endswith(".npz")
]
EMBED = "embed rows.csv --drop length --neighbors 8 --layout ltsa --members 2 --set n_hidden=24"
FIT = "fit rows.csv --target length --hidden 24"


def assert_as_stored(found, expected):
    if expected.dtype.kind == "U":
        np.testing.assert_array_equal(found, expected)
    else:
        np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-9)


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    folders = {version: tmp_path_factory.mktemp(f"format_{version}") for version in VERSIONS}
    for version, folder in folders.items():
        archive(version).extractall(folder)
    return folders


@pytest.fixture(params=VERSIONS)
def runs(request, tmp_path, monkeypatch):
    archive(request.param, "_runs").extractall(tmp_path)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def kinds_in(folder):
    texts = [path.read_text("utf-8") for path in folder.glob("*.zarr/zarr.json")]
    return {kind for text in texts for kind in re.findall(r'"kind": "(\w+)"', text)}


def test_the_models_hold_every_record_of_their_format(folders, tmp_path):
    assert len(kinds_in(folders[1])) == 40
    declared = json.loads(Path(__file__).with_name("schema_2.json").read_text())
    archive(2, "_runs").extractall(tmp_path)
    assert kinds_in(folders[2]) | kinds_in(tmp_path) == set(declared)


@pytest.mark.parametrize(("version", "name"), MODELS)
def test_a_stored_model_gives_its_stored_answers_and_again_once_saved_anew(
    folders, version, name, tmp_path
):
    """Beside each model are its input, and its methods' answers or attributes by name."""
    models = folders[version]
    answers, table = dict(np.load(models / f"{name}.npz")), models / f"{name}.csv"
    X = answers.pop("X")
    X = pd.read_csv(table) if table.exists() else X
    save(released := load(models / f"{name}.zarr"), tmp_path / "anew")
    assert answers
    for model in (released, load(tmp_path / "anew")):
        for member, expected in answers.items():
            found = getattr(model, member)
            if callable(found):
                found = found(X[:, :2] if member == "inverse_transform" else X)
            assert_as_stored(found, expected)


def test_a_stored_model_with_no_profile_reports_unseen_labels_alone(folders):
    model, table = load(folders[2] / "table.zarr"), pd.read_csv(folders[2] / "table.csv")
    changed = table.assign(kind="new", price=table["price"] / 100)
    with pytest.warns(Notice) as caught:
        model.predict(pd.concat([changed] * 10))
    messages = " ".join(str(warning.message) for warning in caught)
    assert "'kind' has unseen labels" in messages
    assert "'price'" not in messages


@pytest.mark.parametrize("version", VERSIONS)
def test_stored_streams_go_on(folders, version):
    models = folders[version]
    model, X = load(models / "stream.zarr"), np.load(models / "stream.npz")["X"]
    assert list(model.partial_fit(X, np.full(len(X), 7)).classes_) == [0, 1, 7]
    model, X = load(models / "tsqr.zarr"), np.load(models / "tsqr.npz")["X"]
    continued = model.partial_fit(X, np.arange(20.0)).predict(X)
    assert_as_stored(continued, np.load(models / "tsqr_continued.npy"))


@pytest.mark.parametrize("kind", ["embed", "fit"])
def test_a_finished_run_verifies_and_applies(runs, kind):
    assert "verified" in summary_of("info", f"finished_{kind}", "--verify")
    summary_of("apply", f"finished_{kind}", "rows.csv", "--out", "again.npy", *LOCAL)
    assert_as_stored(np.load("again.npy"), np.load(f"answers_{kind}.npy"))


def test_a_finished_runs_coordinates_read(runs):
    assert_as_stored(read("finished_embed/embedding.zarr"), np.load("answers_embed.npy"))


@pytest.mark.parametrize("words", [EMBED, FIT], ids=["embed", "fit"])
def test_a_stopped_run_finishes_and_mixes_in_no_older_work(runs, words, request):
    version = request.node.callspec.params["runs"]
    folder = runs / f"stopped_{words.split()[0]}"
    assert json.loads((folder / "run.json").read_text())["status"] == "incomplete"
    older = {path.name for path in (folder / "work.zarr").iterdir()}
    summary = summary_of(*words.split(), "--out", folder, *LOCAL)
    assert summary["status"] == "complete"
    assert not older & set(summary["work"])
    summary_of(*words.split(), "--out", "fresh", *LOCAL)
    for run in (folder, "fresh"):
        summary_of("apply", run, "rows.csv", "--out", f"{run}.npy", *LOCAL)
    answers = np.load(f"{folder}.npy")
    assert_as_stored(answers, np.load("fresh.npy"))
    # Format 2's rows are too few to unroll: that release's own embedding has an R² of 0.34.
    if words == FIT or version == 1:
        length = pd.read_csv("rows.csv")["length"]
        assert r2(length, answers.reshape(len(length), -1)) > 0.98


@pytest.mark.parametrize("runs", [2], indirect=True)
def test_a_stored_output_verifies_and_reads(runs):
    assert "verified" in summary_of("info", "output.zarr", "--verify")
    assert_as_stored(read("output.zarr", "prediction"), np.load("answers_fit.npy"))
    assert_as_stored(
        np.asarray(read("output.zarr", "length")).astype(float),
        pd.read_csv("rows.csv")["length"].to_numpy(),
    )


@pytest.mark.parametrize("runs", [2], indirect=True)
def test_a_stored_model_of_named_genes_applies(runs):
    summary_of("apply", "genes.zarr", "cells.h5ad", "--out", "again.npy", *LOCAL)
    assert_as_stored(np.load("again.npy"), np.load("answers_genes.npy"))
