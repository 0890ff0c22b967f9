"""Globs, zipped stores, files that a file browser leaves, and unusual arrays."""

import shutil
import unicodedata
import warnings

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
import xarray
import zarr
from scipy import sparse

from dmelm import read
from dmelm.errors import InputError
from dmelm.storage.inputs.files import find_files

from storages import served_bucket

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
X = np.arange(24.0).reshape(8, 3) + 1


@pytest.mark.parametrize("pattern", ["**/*.parquet", "*/*/*.parquet", "*/*", "**"])
def test_a_glob_skips_hidden_folders_as_a_folder_does(tmp_path, pattern):
    root = tmp_path / "_spark"
    for folder in ("a/0", "_temporary/0", "a/.ipynb_checkpoints", ".staging/0"):
        (root / folder).mkdir(parents=True)
        pd.DataFrame({"n": [len(folder)]}).to_parquet(root / folder / "part.parquet")
    assert read(f"{root}/{pattern}").n.compute().tolist() == [3]
    assert read(f"{root}/_temp*/*/*.parquet").n.compute().tolist() == [12]


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("has_axes", [False, True])
def test_a_file_browser_changes_nothing_in_a_store(tmp_path, version, has_axes):
    store = tmp_path / "x.zarr"
    if has_axes:
        cube = xarray.Dataset({"X": (("site", "band"), X)})
        cube.to_zarr(store, zarr_format=version, consolidated=False)
    else:
        zarr.create_group(store, zarr_format=version).create_array("X", data=X, chunks=(4, 3))
    before = find_files(store).fingerprint()
    for folder in [store, *filter(lambda path: path.is_dir(), store.rglob("*"))]:
        for name in (".DS_Store", "._zarr.json", "Thumbs.db"):
            (folder / name).write_bytes(b"\0\0\0\1Bud1")
    assert find_files(store).fingerprint() == before
    np.testing.assert_array_equal(read(store), X)


def test_a_file_browsers_file_does_not_stand_in_for_a_lost_chunk(tmp_path):
    zarr.create_array(tmp_path / "x.zarr", data=X, chunks=(4, 3))
    (tmp_path / "x.zarr/c/1/0").rename(tmp_path / "x.zarr/c/1/.DS_Store")
    for path in (
        tmp_path / "x.zarr",
        shutil.make_archive(tmp_path / "x", "zip", tmp_path / "x.zarr"),
    ):
        with pytest.warns(UserWarning, match="lacks 1 of its 2 chunks"):
            read(path)


@pytest.mark.parametrize("version", [2, 3])
def test_a_store_that_zarr_zipped_is_read(tmp_path, version):
    with zarr.storage.ZipStore(tmp_path / "x.zarr.zip", mode="w") as store:
        zarr.create_group(store, zarr_format=version).create_array("a/b", data=X, chunks=(3, 2))
    np.testing.assert_array_equal(read(tmp_path / "x.zarr.zip"), X)


def test_a_folder_that_finder_zipped_is_read_with_its_labels(tmp_path):
    cube = xarray.Dataset({"value": (("site", "band"), X)}, {"band": [4, 5, 6]})
    cube.to_zarr(tmp_path / "top/x.zarr", consolidated=False)
    (tmp_path / "top/__MACOSX/x.zarr").mkdir(parents=True)
    for name in ("__MACOSX/x.zarr/._zarr.json", "x.zarr/.DS_Store"):
        (tmp_path / "top" / name).write_bytes(b"\0")
    rows = read(shutil.make_archive(tmp_path / "x.zarr", "zip", tmp_path / "top"))
    np.testing.assert_array_equal(rows, X)
    assert rows.feature_axes[0].labels == ("4", "5", "6")
    shutil.copytree(tmp_path / "top/x.zarr", tmp_path / "top/y.zarr")
    with pytest.raises(InputError, match="exactly one zarr store"):
        read(shutil.make_archive(tmp_path / "two", "zip", tmp_path / "top"))


@pytest.mark.slow
def test_objects_on_s3_are_read_again_once_replaced(tmp_path):
    zarr.save_array(tmp_path / "x.zarr", X)
    zipped = shutil.make_archive(tmp_path / "x.zarr", "zip", tmp_path / "x.zarr")
    with served_bucket() as bucket, open(zipped, "rb") as archive:  # noqa: PTH123
        bucket.put("x.zarr.zip", archive.read())
        np.testing.assert_array_equal(read("s3://data/x.zarr.zip"), X)
        for value in (1, 1, 2):
            bucket.put("rows/t.csv", f"a,b\n{value},5\n".encode())
            assert read("s3://data/rows/*.csv", store=tmp_path / "store").a.compute()[0] == value


@pytest.mark.parametrize("name", ["x.h5ad", "x.zarr"])
def test_a_dataframe_in_obsm_is_a_matrix_with_named_columns(tmp_path, name):
    cells = anndata.AnnData(sparse.csr_matrix(X))
    columns = {"u": X[:, 0], "note": list("abababab"), "n": pd.array([1, None] * 4, "Int64")}
    cells.obsm["scores"] = pd.DataFrame(columns, cells.obs_names)
    with warnings.catch_warnings(action="ignore"):
        (cells.write_h5ad if name == "x.h5ad" else cells.write_zarr)(tmp_path / name)
    with pytest.warns(UserWarning, match="obsm/scores that are not numbers: note"):
        rows = read(tmp_path / name, "obsm/scores")
    np.testing.assert_array_equal(rows, np.c_[X[:, 0], [1, np.nan] * 4])
    assert rows.feature_axes[0].labels == ("u", "n")
    np.testing.assert_array_equal(read(tmp_path / name), X)


@pytest.mark.parametrize("dtype", [">f8", ">i2"])
def test_big_endian_arrays_come_in_the_native_order(tmp_path, dtype):
    np.save(tmp_path / "x.npy", X.astype(dtype))
    zarr.save_array(tmp_path / "x.zarr", X.astype(dtype), zarr_format=2)
    with h5py.File(tmp_path / "x.h5", "w") as file:
        file["X"] = X.astype(dtype)
    for name in ("x.npy", "x.zarr", "x.h5"):
        rows = read(tmp_path / name)
        np.testing.assert_array_equal(rows.compute(), X.astype(dtype[1:]), strict=True)
        assert rows.dtype.isnative


def test_labels_of_two_files_match_in_either_unicode_form(tmp_path):
    for form, order in {"NFC": [0, 1, 2], "NFD": [2, 0, 1]}.items():
        labels = np.array([unicodedata.normalize(form, name) for name in ("é", "ö", "x")], object)
        cube = xarray.Dataset({"value": (("site", "band"), X[:, order])}, {"band": labels[order]})
        cube.to_netcdf(tmp_path / f"{form}.nc", engine="h5netcdf")
    np.testing.assert_array_equal(read(tmp_path), np.r_[X, X])
