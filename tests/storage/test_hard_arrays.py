"""Array files that are easy to misread, through `read`."""

import time

import h5py
import hdf5plugin
import netCDF4
import numpy as np
import pytest
import xarray
import zarr
from scipy import sparse
from upath import UPath

from dmelm import read
from dmelm.errors import InputError

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
X = np.random.default_rng(0).integers(1, 200, (12, 4)).astype(float)


def netcdf(path, kind, stored, fill=None, form="NETCDF4", **attributes):
    with netCDF4.Dataset(path, "w", format=form) as file:
        file.createDimension("row", 12)
        file.createDimension("x", 4)
        file.createVariable("x", "f4", "x")[:] = [1, 2, 3, 4]
        variable = file.createVariable("v", kind, ("row", "x"), fill_value=fill)
        variable[: len(stored)] = stored
        variable.setncatts(attributes)


def hdf5(fill):
    def write(path):
        with h5py.File(path, "w") as file:
            fill(file)

    return write


def soft_link(file):
    file["entry/data"] = X
    file["X"], file["loop"], file["lost"] = map(h5py.SoftLink, ("/entry/data", "/", "/none"))


def external_link(file):
    hdf5(lambda other: other.create_dataset("data", data=X))(f"{file.filename}.other")
    file["rows"] = h5py.ExternalLink(f"{file.filename}.other", "data")


def virtual(file):
    hdf5(lambda other: other.create_dataset("data", data=X))(f"{file.filename}.other")
    layout = h5py.VirtualLayout(X.shape, X.dtype)
    layout[:] = h5py.VirtualSource("virtual.h5.other", "data", X.shape)
    file.create_virtual_dataset("X", layout)


def ten_x(group, genes):
    def fill(file):
        matrix = sparse.csc_array(X.T)
        for part in ("data", "indices", "indptr", "shape"):
            file[f"{group}/{part}"] = getattr(matrix, part)
        file[f"{group}/barcodes"] = np.arange(12).astype("S")
        file[f"{group}/{genes}"] = np.array(list("abcd"), "S")

    return hdf5(fill)


def before_anndata_0_7(file):
    """The layout of scanpy's 10x_pbmc68k_reduced.h5ad."""
    file["X"] = X
    file["obs"] = np.rec.fromarrays(
        [np.arange(12).astype("S"), np.arange(12) % 2], names="index,kind"
    )
    file["var"] = np.rec.fromarrays([np.array(list("abcd"), "S")], names="index")
    file["obsm"] = np.array([(row,) for row in X[:, :2]], [("X_pca", "f8", 2)])
    file["uns/kind_categories"] = np.array(["B", "T"], "S")


def with_bounds(path):
    group = xarray.Dataset({"tas": (("time", "x"), X), "time_bnds": (("time", "side"), X[:, :2])})
    group["time"] = ("time", np.arange(12), {"bounds": "time_bnds"})
    group.to_netcdf(path)


WRITERS = {
    "unsigned.nc": lambda path: netcdf(path, "i1", X.astype("u1").view("i1"), _Unsigned="true"),
    "classic.nc": lambda path: netcdf(path, "f4", X, form="NETCDF3_CLASSIC"),
    "bounds.nc": with_bounds,
    "zstd.h5": hdf5(lambda file: file.create_dataset("X", data=X, **hdf5plugin.Zstd())),
    "soft.h5": hdf5(soft_link),
    "external.h5": hdf5(external_link),
    "virtual.h5": hdf5(virtual),
    "10x_v3.h5": ten_x("matrix", "features/name"),
    "10x_v2.h5": ten_x("GRCh38", "gene_names"),
    "older.h5ad": hdf5(before_anndata_0_7),
    "csr.npz": lambda path: sparse.save_npz(path, sparse.csr_array(X)),
    "coo.npz": lambda path: sparse.save_npz(path, sparse.coo_matrix(X), compressed=False),
    "unnamed.npz": lambda path: np.savez(path, X, X[:, 0]),
}


@pytest.mark.parametrize("name", WRITERS)
def test_the_rows_are_found_and_decoded(tmp_path, name):
    WRITERS[name](tmp_path / name)
    np.testing.assert_array_equal(read(tmp_path / name), X)


def test_an_older_anndata_file_has_its_labels_and_not_their_codes(tmp_path):
    WRITERS["older.h5ad"](path := tmp_path / "older.h5ad")
    assert list(read(path, "kind").compute()) == ["B", "T"] * 6
    np.testing.assert_array_equal(read(path, "X_pca"), X[:, :2])


@pytest.mark.parametrize("kind", ["f4", "f8", "i2"])
def test_unwritten_cells_are_gaps_and_whole_arrays_keep_their_type(tmp_path, kind):
    netcdf(tmp_path / "part.nc", kind, X[:9])
    np.testing.assert_array_equal(read(tmp_path / "part.nc"), [*X[:9], *np.full((3, 4), np.nan)])
    netcdf(tmp_path / "whole.nc", kind, X)
    assert read(tmp_path / "whole.nc").dtype == kind


@pytest.mark.parametrize("missing", [-9999, -994.9])
def test_missing_names_a_packed_value_as_stored_or_as_unpacked(tmp_path, missing):
    stored = np.where(X > 100, -9999, X)
    netcdf(tmp_path / "packed.nc", "i2", stored, scale_factor=np.float32(0.1), add_offset=5.0)
    expected = np.where(X > 100, np.nan, X / 10 + 5)
    np.testing.assert_allclose(read(tmp_path / "packed.nc", missing=missing), expected, 1e-6)


def test_a_virtual_dataset_that_has_lost_its_source_is_refused(tmp_path):
    WRITERS["virtual.h5"](tmp_path / "virtual.h5")
    UPath(url := "memory://virtual.h5").write_bytes((tmp_path / "virtual.h5").read_bytes())
    with pytest.raises(InputError, match="reads only from a disk"):
        read(url)
    (tmp_path / "virtual.h5.other").unlink()
    with pytest.raises(InputError, match=r"its source data in .*other is missing"):
        read(tmp_path / "virtual.h5")


def test_a_missing_chunk_is_told_unless_its_fill_is_a_gap(tmp_path):
    for name, fill in {"zero": 0, "gap": np.nan}.items():
        zarr.create_array(tmp_path / name, data=X, chunks=(4, 4), fill_value=fill)
        read(tmp_path / name)
        (tmp_path / name / "c/1/0").unlink()
    with pytest.warns(UserWarning, match="lacks 1 of its 3 chunks, which read as 0"):
        read(tmp_path / "zero")
    assert np.isnan(read(tmp_path / "gap")[4:8]).all()


def test_files_of_other_variables_or_other_bands_are_not_stacked(tmp_path):
    cube = xarray.DataArray(X, {"band": [450, 550, 650, 850]}, ("row", "band"))
    cube.rename("tas").to_netcdf(tmp_path / "tas.nc")
    cube.rename("pr").to_netcdf(tmp_path / "pr.nc")
    with pytest.raises(InputError, match=r"holds 'pr' and .* holds 'tas'"):
        read(tmp_path)
    cube.rename("tas").assign_coords(band=[450, 550, 650, 750.5]).to_netcdf(tmp_path / "pr.nc")
    with pytest.raises(InputError, match=r"along 'band': it lacks 750\.5; it adds 850"):
        read(tmp_path)


@pytest.mark.parametrize("version", [2, 3])
def test_zarr_arrays_that_xarray_cannot_open_as_a_group(tmp_path, version):
    gappy = xarray.Dataset({"v": (("y", "x"), np.where(X > 100, np.nan, X))})
    options = {"zarr_format": version, "consolidated": False}
    gappy.to_zarr(tmp_path, encoding={"v": {"_FillValue": -9.0}}, **options)
    np.testing.assert_array_equal(read(tmp_path / "v"), gappy["v"])
    # The levels of an image pyramid give one axis several sizes.
    gappy.isel(y=slice(5)).to_zarr(tmp_path / "small", **options)
    (tmp_path / "small/v").rename(tmp_path / "half")
    np.testing.assert_array_equal(read(tmp_path, "v"), gappy["v"])


@pytest.mark.parametrize("name", ["classic.nc", "bounds.nc", "zstd.h5", "older.h5ad", "csr.npz"])
def test_the_same_files_at_a_url(tmp_path, name):
    WRITERS[name](tmp_path / name)
    UPath(url := f"memory://{tmp_path.name}/{name}").write_bytes((tmp_path / name).read_bytes())
    np.testing.assert_array_equal(read(url), X)


@pytest.mark.parametrize("name", ["bounds.nc", "zstd.h5"])
def test_one_thread_at_a_time_has_an_hdf5_file_open(tmp_path, monkeypatch, name):
    WRITERS[name](tmp_path / name)
    monkeypatch.setattr("dmelm.storage.inputs.source.MAX_BLOCK_ROWS", 3)
    rows, opening, opened, counts = read(tmp_path / name), h5py.File.__init__, [], []

    def count(file, name, *arguments, **options):
        opening(file, name, *arguments, **options)
        if isinstance(name, str):
            opened.append(file)
            time.sleep(0.01)
            counts.append(sum(map(bool, opened)))

    monkeypatch.setattr(h5py.File, "__init__", count)
    np.testing.assert_array_equal(rows.compute(num_workers=4), X)
    assert set(counts) == {1}


def test_linked_files_and_folders_are_followed(tmp_path):
    for folder in ("data", "elsewhere"):
        (tmp_path / folder).mkdir()
    np.save(tmp_path / "first.npy", X[:5])
    np.save(tmp_path / "elsewhere/rest.npy", X[5:])
    (tmp_path / "data/a.npy").symlink_to(tmp_path / "first.npy")
    (tmp_path / "data/b").symlink_to(tmp_path / "elsewhere")
    np.testing.assert_array_equal(read(tmp_path / "data"), X)
