"""`embed`, `apply` and `score` on sparse counts: what they read, keep and give."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from dmelm import read
from dmelm.kernels.projection import Projection
from dmelm.model.preprocessing import Rules
from dmelm.stages.embedding import recall

from helpers import LOCAL, assert_same, command, interrupted, summary_of

anndata = pytest.importorskip("anndata")
N_ROWS, N_COLUMNS = 400, 4500
SETTINGS = ("--normalize", "log1p", "--set", "layout=tsne", "--set", "max_features=150", *LOCAL)


def write_cells(path, form):
    rng = np.random.default_rng(0)
    rates = rng.lognormal(0, 1.5, N_COLUMNS) * np.where(rng.random((3, N_COLUMNS)) < 0.03, 10, 1)
    X = rng.poisson(0.02 * rates[np.arange(N_ROWS) % 3]).astype(np.float32)
    cells = anndata.AnnData(form(X))
    cells.obs["batch"] = np.arange(N_ROWS) % 2
    cells.write_h5ad(path)
    return path


@pytest.fixture
def cells(tmp_path):
    return write_cells(tmp_path / "cells.h5ad", sparse.csr_matrix)


@pytest.fixture
def rows_seen(monkeypatch):
    """Count the rows that are read and normalised, and those projected from all columns."""
    seen, prepare, split = {"read": 0, "projected": 0}, Rules.__call__, Projection.split

    def reading(rules, start, block):
        assert sparse.issparse(block)
        seen["read"] += block.shape[0]
        return prepare(rules, start, block)

    def projecting(projection, rows, *arguments, **options):
        if rows.shape[1] == N_COLUMNS:
            assert sparse.issparse(rows)
            seen["projected"] += rows.shape[0]
        return split(projection, rows, *arguments, **options)

    monkeypatch.setattr(Rules, "__call__", reading)
    monkeypatch.setattr(Projection, "split", projecting)
    # As for a large input, the recall is measured on the sample.
    monkeypatch.setattr(recall, "MAX_ROWS", 0)
    return seen


@pytest.mark.parametrize(("flags", "n_projected"), [(("--batch", "batch"), 1), ((), 3)])
def test_the_input_is_read_four_times_and_projected_once(cells, rows_seen, flags, n_projected):
    summary_of("embed", cells, "--out", cells.parent / "run", *flags, *SETTINGS)
    # For the sample, the covariance, the projection and the markers. With no batches the sample,
    # which here is every row, is projected too: with and without its tail of noise.
    assert rows_seen["read"] // N_ROWS == 4
    assert rows_seen["projected"] == n_projected * N_ROWS


@pytest.mark.slow
def test_a_stopped_run_reuses_its_projected_rows_and_remakes_damaged_ones(cells, rows_seen):
    run, arguments = cells.parent / "run", ("embed", cells, "--batch", "batch", *SETTINGS, "--out")
    interrupted("layouts", 0, *arguments, run)
    rows_seen.update(read=0, projected=0)
    expected = read(summary_of(*arguments, run)["embedding"]).compute()
    assert (rows_seen["read"] // N_ROWS, rows_seen["projected"]) == (1, 0)

    [kept] = run.glob("work.zarr/projected-*.npy")
    kept.write_bytes(kept.read_bytes()[:-8] + bytes(8))
    assert kept.name in command("info", run, "--verify").stderr
    np.testing.assert_array_equal(read(summary_of(*arguments, run)["embedding"]), expected)
    assert rows_seen["projected"] == N_ROWS
    assert command("info", run, "--verify").exit_code == 0


@pytest.mark.slow
def test_sparse_and_dense_files_give_the_same_results(cells, tmp_path):
    found = []
    for path in (cells, write_cells(tmp_path / "dense.h5ad", np.asarray)):
        run, out = tmp_path / f"{path.stem}-run", tmp_path / f"{path.stem}.zarr"
        fitted = summary_of("embed", path, "--out", run, *SETTINGS)
        summary_of("apply", run, path, "--trust", "--out", out, *LOCAL)
        embedding = read(fitted["embedding"]).compute()
        assert_same(embedding, read(out).compute())
        scores = summary_of("score", run, path, *LOCAL)["scores"] | fitted["scores"]
        found.append((embedding, pd.read_csv(run / "markers.csv"), scores))
    assert_same(found[0][0], found[1][0])
    pd.testing.assert_frame_equal(found[0][1], found[1][1], rtol=1e-7)
    assert found[0][2] == pytest.approx(found[1][2], rel=1e-3)
