"""The same rows in every format, cubes, gaps, and broken files."""

import gzip
from itertools import pairwise

import anndata
import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xarray
import zarr
from numpy.lib import format as npy
from pyarrow import parquet
from scipy import sparse

from dmelm import ManifoldELM, datasets, load, read

from helpers import LOCAL, assert_same, r2, refusal, summary_of

# A workbook keeps 15 digits.
X = datasets.s_curve(300, n_features=4)[0].round(9)
FRAME = pd.DataFrame(X, columns=list("abcd"))
SETTINGS = {"layout": "ltsa", "n_neighbors": 10, "n_members": 1, "n_hidden": 60, "random_state": 0}
QUICK = ("--layout", "ltsa", "--neighbors", 10, "--members", 1, "--set", "n_hidden=60", *LOCAL)


def hdf5(path, rows=X):
    with h5py.File(path, "w") as file:
        file.create_dataset("scan/values", data=rows, compression="gzip")
        file["scan/time"] = np.arange(len(rows))


def in_parts(write, suffix):
    """Twelve files, so that natural order differs from the alphabet's; some have no rows."""

    def write_all(folder):
        folder.mkdir()
        edges = np.linspace(0, len(X), 11).astype(int).repeat([1, 1, 2, 1, 1, 1, 1, 1, 1, 1, 2])
        for place, (start, stop) in enumerate(pairwise(edges)):
            write(folder / f"part-{place}{suffix}", slice(start, stop))
        (folder / f"part-99{suffix}").touch()
        (folder / "_SUCCESS").touch()

    return write_all


def h5ad(matrix):
    return lambda path: anndata.AnnData(matrix).write_h5ad(path)


WRITERS = {
    "rows.npy": lambda path: np.save(path, X),
    "images.npy": lambda path: np.save(path, X.reshape(-1, 2, 2)),
    "rows.npz": lambda path: np.savez_compressed(path, X=X),
    "rows.zarr": lambda path: zarr.create_array(path, data=X, chunks=(70, 3)),
    "version2.zarr": lambda path: zarr.create_array(path, data=X, zarr_format=2),
    "rows.h5": hdf5,
    "rows.nc": lambda path: xarray.DataArray(X, name="v").to_netcdf(path, engine="h5netcdf"),
    "dense.h5ad": h5ad(X),
    "csr.h5ad": h5ad(sparse.csr_matrix(X)),
    "csc.h5ad": h5ad(sparse.csc_matrix(X)),
    "rows.parquet": lambda path: FRAME.to_parquet(path, row_group_size=70),
    "vectors.parquet": lambda path: parquet.write_table(
        pa.table({"size": np.ones(300), "vector": list(X)}), path
    ),
    "rows.csv": lambda path: FRAME.to_csv(path, index=False),
    "numbered.csv": lambda path: pd.DataFrame(X).to_csv(path),
    "rows.tsv.gz": lambda path: FRAME.to_csv(path, sep="\t", index=False),
    "savetxt.txt": lambda path: np.savetxt(path, X, header="a b c d"),
    "rows.xlsx": lambda path: FRAME.to_excel(path, index=False),
    "npys": in_parts(lambda path, rows: np.save(path, X[rows]), ".npy"),
    "parquets": in_parts(lambda path, rows: FRAME[rows].to_parquet(path), ".parquet"),
    "csvs": in_parts(lambda path, rows: FRAME[rows].to_csv(path, index=False), ".csv"),
}


@pytest.fixture(scope="module")
def expected():
    return ManifoldELM(**SETTINGS).fit_transform(X)


@pytest.mark.parametrize("name", WRITERS)
def test_the_same_rows_in_every_format_give_the_same_embedding(tmp_path, expected, name):
    WRITERS[name](tmp_path / name)
    summary_of("embed", tmp_path / name, "--out", tmp_path / "run", *QUICK)
    assert_same(expected, read(tmp_path / "run/embedding.zarr"))


def test_a_model_takes_new_rows_in_any_format(tmp_path, expected, cluster):
    names = ("rows.npy", "rows.csv", "vectors.parquet", "parquets")
    for name in names:
        WRITERS[name](tmp_path / name)
    for fitted, applied in [
        (names[0], names[1]),
        (names[0], names[2]),
        (names[1], names[0]),
        (names[1], "parquets/*.parquet"),
    ]:
        summary_of("embed", tmp_path / fitted, "--out", tmp_path / "run", "--overwrite", *QUICK)
        flags = (
            "--out",
            tmp_path / "out.npy",
            "--overwrite",
            "--scheduler",
            cluster.scheduler_address,
        )
        summary_of("apply", tmp_path / "run", tmp_path / applied, *flags)
        assert_same(expected, np.load(tmp_path / "out.npy"))


@pytest.mark.parametrize("name", ["csvs", "parquets", "rows.xlsx", "csr.h5ad", "images.npy"])
def test_read_is_lazy_and_in_order(tmp_path, name):
    WRITERS[name](tmp_path / name)
    np.testing.assert_array_equal(read(tmp_path / name).compute(), X)


def test_tall_row_groups_and_partition_folders(tmp_path, monkeypatch):
    monkeypatch.setattr("dmelm.storage.inputs.parquet_files.MAX_GROUP_VALUES", 100)
    monkeypatch.setattr("dmelm.storage.inputs.source.MAX_BLOCK_ROWS", 64)
    table = FRAME.assign(site=np.repeat(["east", "west"], 150))
    table.to_parquet(tmp_path / "sites", partition_cols=["site"])
    found = read(tmp_path / "sites", store=tmp_path / "store")
    assert (found.npartitions, len(list((tmp_path / "store").glob("parsed-*.parquet")))) == (5, 2)
    pd.testing.assert_frame_equal(found.compute(), table, check_dtype=False)


@pytest.mark.parametrize("height", [7, 40, 2**18])
def test_a_cube_keeps_its_shape_and_masked_cells_are_nan(tmp_path, monkeypatch, expected, height):
    monkeypatch.setattr("dmelm.storage.inputs.source.MAX_BLOCK_ROWS", height)
    cells = np.vstack([np.full((20, 4), np.nan), X])
    cells[1, 0] = 5
    cube = xarray.DataArray(cells.T.reshape(4, 16, 20), dims=("band", "y", "x"), name="light")
    cube.to_netcdf(
        path := tmp_path / "cube.nc", engine="h5netcdf", encoding={"light": {"_FillValue": -9}}
    )
    summary = summary_of("embed", path, "--feature-axes", "band", "--out", tmp_path / "run", *QUICK)
    found = xarray.open_zarr(tmp_path / "run/embedding.zarr", consolidated=False)["embedding"]
    assert (found.dims, found.shape, summary["n_masked_rows"]) == (
        ("y", "x", "component"),
        (16, 20, 2),
        20,
    )
    assert np.isnan(found[0]).all()
    assert_same(expected, found[1:].to_numpy().reshape(-1, 2))
    summary_of(
        "apply", tmp_path / "run", path, "--feature-axes", 0, "--out", tmp_path / "out.npy", *LOCAL
    )
    np.testing.assert_allclose(np.load(tmp_path / "out.npy"), found, atol=1e-9)
    np.testing.assert_allclose(
        load(tmp_path / "run").transform(cells), found.to_numpy().reshape(-1, 2), atol=1e-9
    )


@pytest.mark.slow
def test_a_noisy_roll_with_a_tenth_of_its_values_masked(tmp_path, rng):
    rows, truth = datasets.swiss_roll(20_000, noise=0.3, n_features=100)
    np.save(tmp_path / "roll.npy", np.where(rng.random(rows.shape) < 0.1, -999, rows))
    summary_of("embed", tmp_path / "roll.npy", "--missing", -999, "--out", tmp_path / "run", *LOCAL)
    assert r2(truth, read(tmp_path / "run/embedding.zarr").compute()).min() >= 0.98


def test_cells_are_normalised_and_classified_by_their_annotation(tmp_path, rng):
    kinds = np.repeat(["B", "T"], 100)
    rates = np.where((kinds == "B")[:, None], [5, 1, 1, 3], [1, 5, 1, 3]) * rng.uniform(
        5, 50, (200, 1)
    )
    notes = pd.DataFrame(
        {"kind": pd.Categorical([None, *kinds[1:]])}, index=[f"c{n}" for n in range(200)]
    )
    cells = anndata.AnnData(
        sparse.csr_matrix(rng.poisson(rates)), obs=notes.set_axis(notes.index.astype(object))
    )
    with anndata.settings.override(allow_write_nullable_strings=True):
        cells.write_h5ad(path := tmp_path / "cells.h5ad")
    flags = ("--target", "kind", "--normalize", "log1p", "--hidden", 20, "--out", tmp_path / "run")
    assert summary_of("fit", path, *flags, *LOCAL)["n_rows_without_target"] == 1
    summary_of(
        "apply",
        tmp_path / "run",
        path,
        "--keep",
        "obs/_index",
        "--out",
        tmp_path / "out.csv",
        *LOCAL,
    )
    found = pd.read_csv(tmp_path / "out.csv")
    assert (list(found["_index"]), list(found["prediction"])) == (list(notes.index), list(kinds))


@pytest.mark.parametrize("share", [0, 0.6])
@pytest.mark.parametrize(
    "name",
    [
        "rows.npy",
        "rows.npz",
        "rows.h5",
        "rows.nc",
        "csr.h5ad",
        "rows.parquet",
        "rows.csv",
        "rows.tsv.gz",
        "rows.xlsx",
        "rows.zarr",
    ],
)
def test_an_empty_or_truncated_file_is_a_users_mistake(tmp_path, name, share):
    WRITERS[name](path := tmp_path / name)
    part = path / "c/1/0" if path.is_dir() else path
    content = part.read_bytes()
    # A CSV that is cut within its last cell is still a whole table.
    end = (
        content.index(b"\n", int(share * len(content))) + 5
        if name == "rows.csv" and share
        else int(share * len(content))
    )
    part.write_bytes(content[:end])
    message = refusal("embed", path, "--out", tmp_path / "run", *QUICK)
    assert name in message
    assert "cut short" in message or "is empty" in message


def test_inputs_past_the_limits_are_refused_at_once(tmp_path):
    with (tmp_path / "wide.npy").open("wb") as stream:
        npy.write_array_header_1_0(
            stream, {"descr": "<f8", "fortran_order": False, "shape": (5, 10**12)}
        )
    zarr.create_array(tmp_path / "wide.zarr", shape=(5, 10**12), chunks=(1, 100), dtype="f8")
    with h5py.File(tmp_path / "wide.h5", "w") as file:
        file.create_dataset("X", (5, 10**12), "f8", chunks=(1, 100))
    (tmp_path / "wide.csv").write_text(("1," * 60_000 + "1\n") * 3)
    (tmp_path / "endless.csv.gz").write_bytes(gzip.compress(b"1," * 2**23))
    np.save(tmp_path / "pickle.npy", np.array([{}, {}]))
    causes = {
        "wide.npy": "cut short",
        "wide.zarr": "the limit is 1,000,000",
        "wide.h5": "the limit is 1,000,000",
        "wide.csv": "the limit is 50,000",
        "endless.csv.gz": "a line of over",
        "pickle.npy": "pickled",
    }
    for name, cause in causes.items():
        assert cause in refusal("embed", tmp_path / name, "--out", tmp_path / "run")
    assert not (tmp_path / "run").exists()
