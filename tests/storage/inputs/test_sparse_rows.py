"""Sparse matrices stay sparse from any file or array to checked rows."""

import anndata
import dask.array as da
import h5py
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import dmelm
from dmelm import Preprocessor
from dmelm.engine.rows import as_rows
from dmelm.errors import InputError
from dmelm.estimators.base import model_columns
from dmelm.stages.dataset import as_dataset
from dmelm.stages.preprocessing.columns import ModelColumns, plain_rules
from dmelm.stages.preprocessing.matching import Substitutes
from dmelm.storage.inputs import compressed_matrices
from dmelm.storage.inputs.files import find_files
from dmelm.storage.inputs.opening import open_array
from dmelm.storage.inputs.sparse_blocks import sparse_heights

COUNTS = np.random.default_rng(0).poisson(0.3, (60, 40)) * (np.arange(60) != 7)[:, None]
GENES = [f"g{place}" for place in range(40)]


def cells(matrix, genes=GENES):
    names = pd.Index([f"c{row}" for row in range(matrix.shape[0])], object)
    var = pd.DataFrame(index=pd.Index(genes, object))
    return anndata.AnnData(matrix, obs=pd.DataFrame(index=names), var=var)


def joined(blocks):
    parts = [block.compute() for block in blocks.to_delayed().ravel()]
    assert all(isinstance(part, sparse.csr_array) and part.has_canonical_format for part in parts)
    assert [part.shape[0] for part in parts] == list(blocks.chunks[0])
    return sparse.vstack(parts).toarray()


def write_ten_x(path):
    rows = sparse.csr_array(COUNTS)
    with h5py.File(path, "w") as file:
        parts = {"data": rows.data, "indices": rows.indices, "indptr": rows.indptr}
        parts |= {"shape": [40, 60], "barcodes": [b"c%d" % row for row in range(60)]}
        for name, values in (parts | {"features/name": list(map(str.encode, GENES))}).items():
            file[f"matrix/{name}"] = values


WRITERS = {
    "csr.h5ad": lambda path: cells(sparse.csr_matrix(COUNTS)).write_h5ad(path),
    "csc.h5ad": lambda path: cells(sparse.csc_matrix(COUNTS)).write_h5ad(path),
    "csr.zarr": lambda path: cells(sparse.csr_matrix(COUNTS)).write_zarr(path),
    "ten_x.h5": write_ten_x,
    "csr.npz": lambda path: sparse.save_npz(path, sparse.csr_array(COUNTS), compressed=False),
    "csc.npz": lambda path: sparse.save_npz(path, sparse.csc_array(COUNTS), compressed=False),
    "coo.npz": lambda path: sparse.save_npz(path, sparse.coo_array(COUNTS)),
}


@pytest.mark.filterwarnings("ignore:Writing zarr v2")
@pytest.mark.parametrize("name", WRITERS)
def test_a_sparse_file_gives_sparse_blocks(tmp_path, monkeypatch, name):
    monkeypatch.setattr(compressed_matrices, "PIECE_ENTRIES", 200)
    WRITERS[name](tmp_path / name)
    source = open_array(find_files(tmp_path / name))
    assert source.count_entries().tolist() == np.count_nonzero(COUNTS, axis=1).tolist()
    np.testing.assert_array_equal(joined(source.lazy_sparse(500)), COUNTS)
    np.testing.assert_array_equal(source[5:9, 3:30], COUNTS[5:9, 3:30])
    assert source[0:0].shape == (0, 40)
    opened = dmelm.read(tmp_path / name)
    np.testing.assert_allclose(opened.mean(axis=0).compute(), COUNTS.mean(axis=0))
    np.testing.assert_array_equal(joined(as_dataset(opened).rows().array), COUNTS)


def test_files_with_genes_in_other_orders_are_joined_sparse(tmp_path):
    cells(sparse.csr_matrix(COUNTS[:20])).write_h5ad(tmp_path / "a.h5ad")
    cells(sparse.csc_matrix(COUNTS[20:, ::-1]), GENES[::-1]).write_h5ad(tmp_path / "b.h5ad")
    np.testing.assert_array_equal(joined(as_dataset(dmelm.read(tmp_path)).rows().array), COUNTS)


def test_indices_outside_the_matrix_are_refused(tmp_path):
    WRITERS["csr.h5ad"](path := tmp_path / "a.h5ad")
    with h5py.File(path, "r+") as file:
        file["X/indices"][3] = 10**8
    with pytest.raises(InputError, match="damaged: its indices must lie between 0 and 39"):
        dmelm.read(path).compute()


def test_blocks_follow_the_non_zeros():
    sizes = np.repeat([50, 5000], 1000)
    heights = sparse_heights(sizes, 100_000)
    entries = np.add.reduceat(sizes, np.cumsum(heights) - heights)
    assert sum(heights) == 2000
    assert heights[0] == 1000
    assert set(entries) == {50_000}


@pytest.mark.parametrize("kind", [sparse.csr_matrix, sparse.csc_array, sparse.coo_array])
def test_sparse_chunks_of_dask_give_sparse_or_dense_rows(kind):
    lazy = da.from_array(COUNTS, chunks=(25, 15)).map_blocks(kind, meta=kind(COUNTS[:1, :1]))
    rows = as_rows(lazy, keep_sparse=True)
    np.testing.assert_array_equal(joined(rows.array), COUNTS)
    np.testing.assert_array_equal(joined(rows.array.rechunk({0: (10, 50)})), COUNTS)
    np.testing.assert_array_equal(as_rows(lazy).array.compute(), COUNTS)
    np.testing.assert_array_equal(as_rows(rows).array.compute(), COUNTS)


@pytest.mark.parametrize("normalize", [None, "l2", "log1p"])
def test_normalising_sparse_rows_gives_the_dense_result(monkeypatch, normalize):
    monkeypatch.setattr("dmelm.estimators.preprocessor.MAX_NARROW_COLUMNS", 10)
    # Each count is split over two entries, and the columns run backwards.
    rows = sparse.csr_array(COUNTS[:, ::-1] / 2)
    parts = (rows.data.repeat(2), 39 - rows.indices.repeat(2), 2 * rows.indptr)
    untidy = sparse.csr_array(parts, rows.shape)
    preprocessor = Preprocessor(drop=[3, 5], normalize=normalize)
    features = preprocessor.fit_transform(untidy)
    assert sparse.issparse(features)
    assert untidy.nnz == 2 * rows.nnz
    np.testing.assert_allclose(features.toarray(), preprocessor.fit_transform(COUNTS), atol=1e-12)


def test_gaps_in_sparse_rows_are_filled():
    gappy = np.where(np.arange(2400).reshape(60, 40) == 85, np.nan, COUNTS)
    expected = Preprocessor().fit_transform(gappy)
    np.testing.assert_allclose(Preprocessor().fit_transform(sparse.csr_array(gappy)), expected)
    clean = Preprocessor().fit(COUNTS)
    filled = clean.transform(sparse.csr_array(gappy))
    np.testing.assert_allclose(filled, clean.transform(gappy))


def test_a_negative_count_is_named():
    with pytest.raises(InputError, match=r"row 10 .* has a negative"):
        Preprocessor(normalize="log1p").fit_transform(
            sparse.csr_array(COUNTS - np.eye(60, 40, -9) * 9)
        )


@pytest.mark.filterwarnings("ignore:the input lacks")
@pytest.mark.parametrize("has_unit_rows", [False, True])
def test_genes_are_matched_and_filled_without_dense_blocks(rng, has_unit_rows):
    fitted = Preprocessor(normalize="log1p").fit(cells(sparse.csr_matrix(COUNTS)))
    substitutes = Substitutes(rng.random(40), np.full(40, 1 / 40), has_unit_rows)
    order = rng.permutation(40)[:36]
    genes = [GENES[place] for place in order]
    for rules in (model_columns(fitted).rules, plain_rules(40)):
        columns = ModelColumns(rules, tuple(GENES), substitutes=lambda: substitutes)
        thin, full = (
            columns.features(as_dataset(cells(kind(COUNTS[:, order]), genes))).rows()
            for kind in (sparse.csr_matrix, np.array)
        )
        np.testing.assert_allclose(joined(thin.array), full.array.compute(), atol=1e-12)
