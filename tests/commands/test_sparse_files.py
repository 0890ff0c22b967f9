"""Every command on a Matrix Market folder of more genes than a network takes."""

import anndata
import numpy as np
import pandas as pd
import pytest
import scipy.io
from scipy import sparse

from dmelm import load

from helpers import LOCAL, summary_of

N_GENES = 1200
GENES = np.array([f"G{place}" for place in range(N_GENES)], object)


def made_cells(rng, n_cells, sample):
    """Return counts in which the first ten genes tell the samples apart."""
    rates = np.full(N_GENES, 0.03)
    rates[5 * sample : 5 * sample + 5] = 3
    return rng.poisson(rates, (n_cells, N_GENES))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("geo"), np.random.default_rng(0)
    for sample, name in enumerate(("healthy", "ill")):
        counts = sparse.csc_array(made_cells(rng, 100, sample).T)
        scipy.io.mmwrite(folder / f"{name}_matrix.mtx", counts)
        (folder / f"{name}_genes.tsv").write_text("".join(f"E{gene}\t{gene}\n" for gene in GENES))
        (folder / f"{name}_barcodes.tsv").write_text("".join(f"{name}{n}\n" for n in range(100)))
    return folder


@pytest.mark.parametrize("model", ["auto", "elm"])
def test_fit_apply_and_score(folder, tmp_path, rng, model):
    run, flags = tmp_path / "run", ("--normalize", "log1p", "--drop", "G0", "--model", model)
    fitted = summary_of("fit", folder, "--target", "sample", "--out", run, *flags, *LOCAL)
    assert fitted["scores"]["accuracy"] > 0.95
    assert set(list(fitted["importances"])[:9]) == set(GENES[1:10])
    assert summary_of("score", run, folder, *LOCAL)["scores"]["accuracy"] > 0.95
    summary_of("apply", run, folder, "--out", tmp_path / "out.parquet", *LOCAL)
    assert pd.read_parquet(tmp_path / "out.parquet")["prediction"]["ill7"] == "ill"

    # Another panel, stored by columns: the genes are shuffled, and a few are absent.
    panel = rng.permutation(N_GENES - 20)
    counts = np.vstack([made_cells(rng, 20, sample) for sample in (1, 0)])[:, panel]
    cells = anndata.AnnData(sparse.csc_matrix(counts))
    cells.var_names = pd.Index(GENES[panel], object)
    with anndata.settings.override(allow_write_nullable_strings=True):
        cells.write_h5ad(tmp_path / "new.h5ad")
    summary_of("apply", run, tmp_path / "new.h5ad", "--out", tmp_path / "new.csv", *LOCAL)
    expected = ["ill"] * 20 + ["healthy"] * 20
    assert pd.read_csv(tmp_path / "new.csv")["prediction"].tolist() == expected
    with pytest.warns(UserWarning, match="the input lacks"):
        assert load(run).predict(anndata.read_h5ad(tmp_path / "new.h5ad", "r")).tolist() == expected


@pytest.mark.slow
def test_embed_names_the_markers(folder, tmp_path):
    flags = ("--normalize", "log1p", "--color-by", "G1", "--keep", "sample", "--clusters")
    summary_of("embed", folder, "--out", tmp_path / "run", *flags, *LOCAL)
    markers = pd.read_csv(tmp_path / "run" / "markers.csv")
    assert set(GENES[:10]) <= set(markers.to_numpy().ravel())
