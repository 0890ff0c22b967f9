"""Files that each format's library wrote, with seeded random options, read as it reads them.

DMELM_SEEDS sets how many seeds each test tries.
"""

import os

import anndata
import netCDF4
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xarray
import zarr
from pyarrow import dataset
from scipy import sparse

from dmelm import read

SEEDS = range(int(os.environ.get("DMELM_SEEDS", 6)))
pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(params=SEEDS)
def rng(request, monkeypatch):
    rng = np.random.default_rng(request.param)
    monkeypatch.setattr("dmelm.storage.inputs.source.MAX_BLOCK_ROWS", int(rng.integers(15, 60)))
    return rng


def one_of(rng, *choices):
    return choices[rng.integers(len(choices))]


def assert_rows(path, cube, rng, **options):
    """The cube's rows, for a random axis of features."""
    axis = int(rng.integers(cube.ndim))
    expected = np.moveaxis(cube, axis, -1).reshape(-1, cube.shape[axis])
    np.testing.assert_allclose(read(path, feature_axes=[axis], **options), expected, 1e-6, 1e-5)


def test_netcdf_as_netcdf4_reads_it(tmp_path, rng):
    form = one_of(rng, "NETCDF4", "NETCDF4", "NETCDF3_CLASSIC", "NETCDF3_64BIT_OFFSET")
    kind = one_of(rng, "i1", "i2", "i4", "f4", "f8", *["u2", "i8"] * (form == "NETCDF4"))
    with netCDF4.Dataset(path := tmp_path / "cube.nc", "w", format=form) as file:
        for name, size in {"time": one_of(rng, 9, None), "x": 5, "band": 4, "side": 2}.items():
            file.createDimension(name, size)
        file.createVariable("time", "f8", "time")[:] = np.arange(9)
        file["time"].setncatts({"units": "days since 2000-01-01", "bounds": "time_bnds"})
        file.createVariable("time_bnds", "f8", ("time", "side"))[:] = np.ones((9, 2))
        file.createVariable("x", "f4", "x")[:] = np.arange(5) / 2
        # A byte has no default fill.
        fill = 7 if kind == "i1" else one_of(rng, None, 7)
        chunks = {"zlib": True, "chunksizes": rng.integers(1, 5, 3)} if form == "NETCDF4" else {}
        cube = file.createVariable("v", kind, ("time", "x", "band"), fill_value=fill, **chunks)
        cube[:7] = rng.integers(0 if kind == "u2" else -20, 20, (7, 5, 4))
        number, width = np.dtype(kind).type, one_of(rng, np.float32, np.float64)
        is_unsigned = kind in ("i1", "i2") and fill is not None
        options = {
            "scale_factor": width(0.25),
            "add_offset": width(3),
            "missing_value": number(5),
            **one_of(rng, {"valid_range": number([1, 17])}, {"valid_max": number(15)}),
            **({"_Unsigned": "true"} if is_unsigned else {}),
        }
        cube.setncatts({name: own for name, own in options.items() if rng.random() < 0.5})
    with netCDF4.Dataset(path) as file:
        expected = file["v"][:].astype(float).filled(np.nan)
    assert_rows(path, expected, rng)


def test_xarrays_files_as_xarray_reads_them(tmp_path, rng):
    values = np.where(rng.random((12, 5, 4)) < 0.1, np.nan, rng.normal(size=(12, 5, 4)))
    cube = xarray.DataArray(
        values, {"x": np.arange(5) / 2, "band": list("rgbn")}, ("t", "x", "band")
    )
    packed = {"dtype": "i2", "scale_factor": 0.01, "add_offset": 1.0, "_FillValue": -999}
    encoding = one_of(rng, packed, {"dtype": "f4", "_FillValue": -9.0}, {})
    suffix = one_of(rng, ".nc", ".zarr")
    paths = [tmp_path / f"part{place}{suffix}" for place in range(2)]
    # The second file has its axes and its bands in another order.
    later = cube[7:].isel(band=rng.permutation(4)).transpose(*rng.permutation(cube.dims).tolist())
    for path, part in zip(paths, (cube[:7], later), strict=True):
        group = part.to_dataset(name="v").assign_coords(
            area=(("t", "x"), np.ones((part.sizes["t"], 5)))
        )
        if suffix == ".nc":
            group.to_netcdf(
                path, engine=one_of(rng, "h5netcdf", "netcdf4"), encoding={"v": encoding}
            )
        else:
            chunks = {"chunks": tuple(rng.integers(2, 5, 3).tolist())}
            group.to_zarr(path, zarr_format=one_of(rng, 2, 3), encoding={"v": encoding | chunks})
    expected = xarray.concat([xarray.load_dataset(path)["v"] for path in paths], "t", join="left")
    assert_rows(tmp_path, expected.to_numpy(), rng)


def test_zarr_as_zarr_reads_it(tmp_path, rng):
    version, chunks = one_of(rng, 2, 3), tuple(rng.integers(2, 9, 3).tolist())
    shards = one_of(rng, None, tuple(2 * side for side in chunks)) if version == 3 else None
    array = zarr.create_array(
        tmp_path / "a.zarr",
        shape=(20, 5, 4),
        dtype=one_of(rng, "u1", ">i4", "f2", "f8"),
        chunks=chunks,
        shards=shards,
        fill_value=one_of(rng, 0, 3),
        order=one_of(rng, "C", "F") if version == 2 else None,
        zarr_format=version,
    )
    array[:11] = rng.integers(0, 9, (11, 5, 4))
    assert_rows(tmp_path / "a.zarr", array[:], rng)


def test_anndata_as_anndata_reads_it(tmp_path, rng):
    def matrix():
        counts = rng.poisson(0.5, (40, 6)).astype(one_of(rng, "f4", "i8"))
        return one_of(rng, np.asarray, sparse.csr_matrix, sparse.csc_matrix)(counts)

    cells = anndata.AnnData(matrix(), layers={"counts": matrix()}, obsm={"X_pca": matrix()})
    cells.var_names = list("abcdef")
    cells.obs["age"] = pd.array([one_of(rng, None, 1), *rng.integers(0, 9, 39)], "Int32")
    cells.obs["kind"] = pd.Categorical([None, *rng.choice(["B", "NA"], 39)])
    cells.var["age"] = np.arange(6)
    parts = cells[:25].copy(), cells[25:, rng.permutation(6)].copy()
    is_zarr = rng.random() < 0.5
    paths = [tmp_path / f"{place}.{'zarr' if is_zarr else 'h5ad'}" for place in range(2)]
    with anndata.settings.override(allow_write_nullable_strings=True):
        for part, path in zip(parts, paths, strict=True):
            part.write_zarr(path) if is_zarr else part.write_h5ad(path, compression="gzip")
    whole = anndata.concat(map(anndata.read_zarr if is_zarr else anndata.read_h5ad, paths))
    named = {None: whole.X, "layers/counts": whole.layers["counts"], "X_pca": whole.obsm["X_pca"]}
    for name, expected in named.items():
        np.testing.assert_array_equal(read(tmp_path, name), sparse.csr_array(expected).toarray())
    np.testing.assert_array_equal(read(tmp_path, "age"), whole.obs["age"].astype(float))
    assert list(read(tmp_path, "kind").compute()) == [None, *cells.obs["kind"][1:]]


def test_parquet_as_pyarrow_reads_it(tmp_path, rng):
    frame = pd.DataFrame(
        {
            "number": np.where(rng.random(50) < 0.1, np.nan, rng.random(50)),
            "count": rng.integers(0, 9, 50).astype(one_of(rng, "u1", "i8")),
            "region": rng.choice(["NA", "null", "EU", None], 50),
            "postcode": rng.choice(["10115", "80331"], 50),
            "kind": pd.Categorical(rng.choice(["a", "b"], 50)),
            "when": pd.date_range("2020", periods=50, tz=one_of(rng, None, "UTC")),
            "year": rng.choice([2019, 2020], 50),
            "site": rng.choice(["a b/c", "é=1", None], 50),
        }
    )
    frame = one_of(rng, frame, frame.sample(frac=1, random_state=0), frame.set_index("when"))
    keys = one_of(rng, [], ["year"], ["year", "site"])
    options = dataset.ParquetFileFormat().make_write_options(
        compression=one_of(rng, "snappy", "zstd", "none"), use_dictionary=one_of(rng, True, False)
    )
    dataset.write_dataset(
        pa.Table.from_pandas(frame),
        tmp_path / "table",
        format="parquet",
        file_options=options,
        partitioning=keys or None,
        partitioning_flavor="hive" if keys else None,
        max_rows_per_group=int(rng.integers(5, 60)),
    )
    found = read(tmp_path / "table").compute()
    expected = dataset.dataset(tmp_path / "table", partitioning="hive").to_table().to_pandas()
    # pyarrow takes the files in the alphabet's order, and dmelm in natural order.
    found, expected = (own.sort_values("when") for own in (found, expected))
    if isinstance(frame.index, pd.RangeIndex):
        found.index = expected.index
    found, expected = (own.astype(object).where(own.notna(), None) for own in (found, expected))
    pd.testing.assert_frame_equal(found, expected, check_index_type=False)
