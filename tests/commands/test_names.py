"""Inputs, targets and stored models are matched by name, and the summary says what was read."""

import anndata
import numpy as np
import pandas as pd
import pytest
import xarray
from scipy import sparse

from dmelm import ELMClassifier, load, save

from helpers import LOCAL, assert_same, refusal, summary_of

QUICK = ("--model", "elm", "--hidden", 20, "--set", "scale=0.5", "--set", "activation=tanh", *LOCAL)
X = np.random.default_rng(0).random((144, 4))
Y = X @ [1, -2, 3, 0]
GENES = ["CD4", "CD8", "MS4A1", "LYZ"]


def fitted(path, target, *flags):
    """The run's folder and its summary."""
    run = path.with_name(f"{path.stem}_run")
    return run, summary_of("fit", path, "--target", target, "--out", run, *flags, *QUICK)


def applied(run, path, *flags):
    out = path.with_name("out.npy")
    summary = summary_of("apply", run, path, "--out", out, "--overwrite", *flags, *LOCAL)
    return np.load(out), summary["notices"]


def cells(path, frame, **annotations):
    obs = pd.DataFrame(annotations, index=pd.Index([f"c{n}" for n in range(144)], object))
    data = anndata.AnnData(sparse.csr_matrix(frame), obs, obsm={"X_pca": X[:, :2]})
    data.var = pd.DataFrame({"level": 1}, index=frame.columns.astype(object))
    with anndata.settings.override(allow_write_nullable_strings=True):
        data.write_zarr(path) if path.suffix == ".zarr" else data.write_h5ad(path)
    return path


@pytest.fixture(scope="module")
def genes():
    return pd.DataFrame(X, columns=GENES)


@pytest.fixture(scope="module")
def gene_run(tmp_path_factory, genes):
    return fitted(cells(tmp_path_factory.mktemp("genes") / "cells.zarr", genes, level=Y), "level")


def test_the_summary_names_the_array(gene_run):
    run, summary = gene_run
    assert "read the array 'X', of shape (144, 4) along (obs, var)" in summary["notices"]
    assert_same(Y, load(run).predict(X), 0.05)


def test_a_model_finds_its_genes_in_any_order_and_in_a_table(gene_run, genes, tmp_path):
    other = genes[GENES[::-1]].assign(ACTB=1.0)
    other.to_csv(tmp_path / "other.csv", index=False)
    for path in (cells(tmp_path / "other.h5ad", other), tmp_path / "other.csv"):
        assert_same(load(gene_run[0]).predict(X), applied(gene_run[0], path)[0])
    fewer = cells(tmp_path / "fewer.h5ad", other.drop(columns="CD8"))
    assert "it lacks CD8" in refusal("apply", gene_run[0], fewer, "--out", tmp_path / "no.npy")


def test_a_gene_can_be_the_target_and_a_tables_model_takes_cells(genes, tmp_path):
    genes.assign(TARGET=Y).to_csv(tmp_path / "table.csv", index=False)
    path = cells(tmp_path / "cells.h5ad", genes.assign(TARGET=Y))
    other = cells(tmp_path / "other.h5ad", genes.assign(TARGET=Y).iloc[:, ::-1])
    for source in (path, tmp_path / "table.csv"):
        run, _ = fitted(source, "TARGET")
        assert summary_of("score", run, other, *LOCAL)["scores"]["r2"] > 0.99


def test_a_target_of_whole_numbers_with_gaps(genes, tmp_path):
    count = pd.array([None, *np.round(100 * Y[1:])], "Int64")
    _, summary = fitted(cells(tmp_path / "cells.h5ad", genes, count=count), "count")
    assert (summary["task"], summary["n_rows_without_target"]) == ("regression", 1)


def test_a_cubes_axes_and_coordinates_are_matched_by_name(tmp_path):
    coordinates = {"y": np.arange(12) / 2, "x": np.arange(12) + 5, "band": [450, 550, 650, 850]}
    cube = xarray.DataArray(X.reshape(12, 12, 4), coordinates, ("y", "x", "band"))
    target = xarray.DataArray(Y.reshape(12, 12), dims=("y", "x"))
    scene = xarray.Dataset({"light": cube, "depth": target.T})
    scene.to_netcdf(path := tmp_path / "scene.nc")
    run, _ = fitted(path, "depth", "--array", "light", "--feature-axes", "band")
    cube.transpose("band", "y", "x")[::-1].to_netcdf(tmp_path / "other.nc")
    assert_same(target, applied(run, tmp_path / "other.nc")[0], 0.05)

    score = ("score", run, tmp_path / "other.nc", "--target", tmp_path / "depth.nc", *LOCAL)
    scene["depth"][:, ::-1].to_netcdf(tmp_path / "depth.nc")
    assert summary_of(*score)["scores"]["r2"] > 0.99
    scene["depth"].assign_coords(x=np.arange(12) + 6).to_netcdf(tmp_path / "depth.nc")
    assert "along 'x': it lacks 5" in refusal(*score)
    scene["depth"].rename(x="lon").to_netcdf(tmp_path / "depth.nc")
    assert "has the axes (lon, y)" in refusal(*score)


def test_parquets_types_and_index_are_its_own(tmp_path):
    table = pd.DataFrame(
        {
            "size": X[:, 0],
            "postcode": np.where(X[:, 1] < 0.5, "10115", "80331"),
            "region": np.where(X[:, 1] < 0.5, "NA", "EU"),
        },
        pd.Index(X[:, 2], name="depth"),
    )
    table.to_parquet(tmp_path / "t.parquet")
    run, summary = fitted(tmp_path / "t.parquet", "region")
    assert list(load(run)[0].feature_names_in_) == ["size", "postcode", "region", "depth"]
    assert list(summary["preparation"]["numbers"]) == ["size"]
    assert "the row names are in 'depth'" in summary["notices"]
    assert list(applied(run, tmp_path / "t.parquet")[0]) == list(table["region"])


@pytest.mark.parametrize("n_towns", [2, 48])
def test_labels_match_in_any_unicode_form_and_unseen_ones_are_counted(tmp_path, n_towns):
    numbers = np.arange(480) % n_towns
    table = pd.DataFrame({"town": [f"Orl\xe9ans-{own}" for own in numbers], "y": np.sin(numbers)})
    table.to_csv(tmp_path / "old.csv", index=False)
    run, _ = fitted(tmp_path / "old.csv", "y")
    towns = ["Lyon", "Lyon", "Nice", None, *table["town"].str.normalize("NFD")[4:]]
    table.assign(town=towns).to_csv(tmp_path / "new.csv", index=False)
    predicted, notices = applied(run, tmp_path / "new.csv")
    assert_same(load(run).predict(table)[4:], predicted[4:])
    assert "'town' has unseen labels in 3 rows, such as 'Lyon', 'Nice'" in notices


def test_classes_in_another_unicode_form_are_scored_as_the_same(genes, tmp_path):
    kinds = pd.Series(np.where(X[:, 0] < 0.5, "e\u0301", "o"))
    save(ELMClassifier(20, random_state=0).fit(X, kinds), model := tmp_path / "model.zarr")
    genes.assign(kind=kinds.str.normalize("NFC")).to_csv(path := tmp_path / "t.csv", index=False)
    scores = summary_of("score", model, path, "--target", "kind", *LOCAL)["scores"]
    assert scores["accuracy"] == load(model).score(X, kinds) > 0.9


def test_a_target_that_starts_empty_is_numbers_and_files_are_named(tmp_path):
    (folder := tmp_path / "tables").mkdir()
    pd.DataFrame({"a": np.tile(X[:, 0], 8), "y": np.nan}).to_csv(folder / "1.csv", index=False)
    pd.DataFrame({"a": X[:, 0], "y": X[:, 0]}).to_csv(folder / "2.csv", index=False)
    (folder / "notes.md").write_text("Two tables.")
    _, summary = fitted(folder, "y")
    assert (summary["task"], summary["n_rows_without_target"]) == ("regression", 8 * 144)
    assert {"read 2 files: 1.csv, 2.csv", "passed over 1 file: notes.md"} <= {*summary["notices"]}
