"""The whole job on cells: clusters, markers, batches and labels, in Python and by the commands."""

import shutil

import anndata
import numpy as np
import pandas as pd
import pytest
import xarray
from sklearn.base import clone
from sklearn.metrics import adjusted_rand_score
from sklearn.neighbors import NearestNeighbors

from dmelm import ManifoldELM, load, read
from dmelm.errors import InputError
from dmelm.notices import Notice

from helpers import LOCAL, assert_same, refusal, summary_of

GENES = [f"gene{number}" for number in range(30)]


def made_cells(batches, seed):
    """Counts of 4 types, each high in the gene of its number. A batch scales all other genes."""
    rng = np.random.default_rng(seed)
    batch = np.repeat(batches, 200)
    kinds = rng.integers(4, size=len(batch))
    rates = np.full((len(batch), 30), 40.0)
    rates[np.arange(len(batch)), kinds] *= 12
    for name in batches:
        rates[batch == name, 4:] *= np.exp(0.2 * np.random.default_rng(ord(name)).normal(size=26))
    names = pd.Index([f"c{number}" for number in range(len(batch))], object)
    labels = {"batch": batch, "type": np.array(["T", "B", "NK", "=mono"])[kinds]}
    obs = pd.DataFrame({key: pd.Categorical(v.astype(object)) for key, v in labels.items()}, names)
    var = pd.DataFrame(index=pd.Index(GENES, object))
    return anndata.AnnData(rng.poisson(rates).astype(np.float32), obs, var)


def write(cells, path):
    with anndata.settings.override(allow_write_nullable_strings=True):
        cells.write_h5ad(path)
    return path


def share_from_other_batches(coordinates, batch):
    nearest = NearestNeighbors(n_neighbors=20).fit(coordinates).kneighbors()[1]
    batch = np.asarray(batch)
    return (batch[nearest] != batch[:, None]).mean()


@pytest.fixture(scope="module")
def cells():
    return made_cells(["a", "b"], 0)


@pytest.fixture(scope="module")
def run(cells, tmp_path_factory):
    folder = tmp_path_factory.mktemp("atlas")
    flags = ("--normalize", "log1p", "--batch", "batch", "--out", folder / "run", *LOCAL)
    summary_of("embed", write(cells, folder / "cells.h5ad"), *flags)
    return folder / "run"


@pytest.fixture(scope="module")
def query(tmp_path_factory):
    new = made_cells(["z"], 1)
    return new, write(new, tmp_path_factory.mktemp("query") / "query.h5ad")


def test_embed_finds_the_types_and_mixes_the_batches(run, cells):
    found = xarray.open_zarr(run / "embedding.zarr", consolidated=False)
    assert adjusted_rand_score(cells.obs["type"], found["cluster"]) > 0.99
    assert found["cluster_levels"].dims == ("row", "level")
    assert share_from_other_batches(found["embedding"], cells.obs["batch"]) > 0.45
    assert read(run / "embedding.zarr").shape == (400, 2)
    assert "verified" in summary_of("info", run, "--verify")


def test_the_markers_are_the_planted_genes_with_exact_means(run, cells):
    markers = pd.read_csv(run / "markers.csv").query("rank == 1")
    assert sorted(markers["column"]) == GENES[:4]
    values = np.log1p(1e4 * cells.X.astype(float) / cells.X.sum(axis=1, keepdims=True))
    clusters = np.asarray(read(run / "embedding.zarr", "cluster"))
    for marker in markers.itertuples():
        expected = values[clusters == marker.cluster, GENES.index(marker.column)].mean()
        assert marker.mean == pytest.approx(expected, rel=1e-8)


def test_the_loaded_run_answers_in_python(run, cells):
    model = load(run)
    assert_same(read(run / "embedding.zarr"), model.transform(cells))
    assert_same(read(run / "embedding.zarr"), model.transform(cells.X, batch=cells.obs["batch"]))
    levels = np.asarray(read(run / "embedding.zarr", "cluster_levels"))
    assert model.n_clusters_ == tuple(levels.max(axis=0) + 1)
    np.testing.assert_array_equal(model.predict(cells, level=0), levels[:, 0])
    distances, positions = model.kneighbors(cells, 3)
    np.testing.assert_array_equal(positions[:, 0], np.arange(400))
    assert distances.shape == (400, 3)
    with pytest.warns(Notice, match="one new batch"):
        model.transform(cells.X[:200])
    with pytest.raises(InputError, match="level=99 is not a level"):
        model.predict(cells, level=99)


def test_a_new_batch_gets_clusters_and_labels_where_scanpy_looks(run, query, tmp_path):
    new, path = query
    flags = ("--clusters", "--transfer", "type", "--trust", *LOCAL)
    summary_of("apply", run, path, "--out", tmp_path / "mapped.h5ad", *flags)
    obs = anndata.read_h5ad(tmp_path / "mapped.h5ad").obs
    assert list(obs["dmelm_cluster"].cat.categories) == ["0", "1", "2", "3"]
    assert adjusted_rand_score(new.obs["type"], obs["dmelm_cluster"]) > 0.99
    assert list(obs["dmelm_transferred"]) == list(new.obs["type"])
    assert obs["dmelm_confidence"].between(0.5, 1 + 1e-9).all()
    assert obs["dmelm_trust"].median() > 0.2


@pytest.mark.parametrize("suffix", [".zarr", ".parquet", ".csv", ".nc", ".npy"])
def test_clusters_are_in_every_kind_of_output(run, query, tmp_path, suffix):
    new, path = query
    out = tmp_path / f"out{suffix}"
    summary_of("apply", run, path, "--out", out, "--clusters", "--level", -1, *LOCAL)
    if suffix in (".parquet", ".csv"):
        found = (pd.read_csv if suffix == ".csv" else pd.read_parquet)(out)["cluster"]
    else:
        found = np.load(out)[:, -1] if suffix == ".npy" else read(out, "cluster")
    np.testing.assert_array_equal(found, load(run).predict(new, level=-1))


def test_mistakes_are_named(run, query, tmp_path):
    applying = ("apply", run, query[1], "--out", tmp_path / "out.csv", *LOCAL)
    assert "level=9 is not a level" in refusal(*applying, "--clusters", "--level", 9)
    assert "needs --clusters" in refusal(*applying, "--level", 0)
    assert "--transfer kind" in refusal(*applying, "--transfer", "kind")
    assert "--batch donor" in refusal(*applying, "--batch", "donor")


@pytest.mark.slow
def test_labels_come_from_the_run_itself_once_its_input_is_gone(cells, tmp_path):
    table = pd.DataFrame(np.log1p(cells.X), columns=GENES).assign(**cells.obs.to_dict("list"))
    table.assign(other=table["type"]).to_csv(path := tmp_path / "cells.csv", index=False)
    flags = ("--batch", "batch", "--keep", "type", "--drop", "other", *LOCAL)
    summary_of("embed", path, "--out", tmp_path / "run", *flags)
    model = ManifoldELM(clusters=True, random_state=0)
    assert_same(
        read(tmp_path / "run/embedding.zarr"),
        model.fit_transform(pd.read_csv(path).drop(columns=["type", "other"]), batch="batch"),
    )
    shutil.move(path, moved := tmp_path / "moved.csv")
    applying = ("apply", tmp_path / "run", moved, "--out", tmp_path / "out.parquet", *LOCAL)
    assert "embed with --keep other" in refusal(*applying, "--transfer", "other")
    summary_of(*applying, "--transfer", "type")
    assert list(pd.read_parquet(tmp_path / "out.parquet")["transferred"]) == list(table["type"])

    summary_of("embed", moved, "--out", tmp_path / "run", "--overwrite", "--no-clusters", *flags)
    assert not (tmp_path / "run/markers.csv").exists()


def test_a_refit_lies_where_the_earlier_map_lay(run, cells, tmp_path):
    more = anndata.concat([cells, made_cells(["a"], 2)[:40]], index_unique="-")
    flags = ("--normalize", "log1p", "--batch", "batch", "--seed", 5, "--init", run, *LOCAL)
    summary_of("embed", write(more, tmp_path / "more.h5ad"), "--out", tmp_path / "run", *flags)
    before = np.asarray(read(run / "embedding.zarr"))
    after = np.asarray(read(tmp_path / "run/embedding.zarr"))[:400]
    assert np.mean((after - before) ** 2) < 0.02 * np.var(before)
    assert load(tmp_path / "run")[-1].init is None
    earlier = load(run)
    assert clone(ManifoldELM(init=earlier)).init is earlier
    with pytest.raises(InputError, match="init must be a fitted ManifoldELM"):
        ManifoldELM(init=ManifoldELM()).fit(cells)
