"""Every format gives the same rows from a web server as were saved, however the server behaves."""

import pickle
import shutil

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
import xarray
import zarr
from scipy import sparse

from dmelm import ELMRegressor, load, read, save
from dmelm.errors import InputError
from dmelm.storage.inputs.files import find_files
from dmelm.storage.inputs.opening import open_array

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata", "ignore:Writing zarr v2")
X = np.random.default_rng(0).normal(size=(600, 4)).round(6)
TABLE = pd.DataFrame(X, columns=list("abcd"))
CUBE = xarray.Dataset({"value": (("site", "band"), X)}, {"band": np.array(list("abcd"), object)})


def cells():
    obs = pd.DataFrame({"kind": pd.Categorical(["t", "b"] * 300)}, [f"c{i}" for i in range(600)])
    var = pd.DataFrame(index=list("abcd"))
    return anndata.AnnData(sparse.csr_matrix(X), obs, var, obsm={"X_pca": X[:, :2]})


def write_hdf5(path):
    with h5py.File(path, "w") as file:
        file["X"] = X


def write_zipped(path):
    zarr.save_array(folder := path.parent / "unzipped/x.zarr", X)
    shutil.make_archive(str(path).removesuffix(".zip"), "zip", folder.parent)


WRITERS = {
    "x.npy": lambda path: np.save(path, X),
    "fortran.npy": lambda path: np.save(path, np.asfortranarray(X)),
    "x.npz": lambda path: np.savez(path, X=X),
    "deflated.npz": lambda path: np.savez_compressed(path, X=X),
    "x.csv": lambda path: TABLE.to_csv(path, index=False),
    "x y.csv.gz": lambda path: TABLE.to_csv(path, index=False),
    "x.csv.zip": lambda path: TABLE.to_csv(path, index=False),
    "x.parquet": lambda path: TABLE.to_parquet(path, row_group_size=200),
    "x.xlsx": lambda path: TABLE.to_excel(path, index=False),
    "x.h5": write_hdf5,
    "x.h5ad": lambda path: cells().write_h5ad(path),
    "classic.nc": lambda path: CUBE.to_netcdf(path, engine="scipy"),
    "x.zarr": lambda path: zarr.create_array(path, data=X, chunks=(100, 4), shards=(300, 4)),
    "x.zarr.zip": write_zipped,
}


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("plain", [False, True], ids=["ranges", "http.server"])
@pytest.mark.parametrize("name", WRITERS)
def test_a_format_is_read_from_a_signed_link(server, monkeypatch, name, plain):
    monkeypatch.setattr("dmelm.storage.inputs.source.MAX_BLOCK_ROWS", 250)
    monkeypatch.setattr("dmelm.storage.web.filesystem.BLOCK_BYTES", 8192)
    WRITERS[name](server.folder / name)
    query = "?download=true&sig=a%2Fb%3D"
    server.set(plain=plain, refusal=lambda asked: None if asked.path.endswith(query) else 403)
    np.testing.assert_array_equal(read(f"{server.url}/{name}{query}").compute(), X)


@pytest.mark.parametrize("name", ["x.npy", "x.csv"])
@pytest.mark.parametrize(
    "switches",
    [
        {"sends_ranges": False, "length": None, "stamps": ()},
        {"sends_ranges": False, "compresses": True},
        {"compresses": True},
    ],
)
def test_a_reply_may_have_no_length_or_be_compressed(server, name, switches):
    WRITERS[name](server.folder / name)
    server.set(**switches)
    np.testing.assert_array_equal(read(f"{server.url}/{name}").compute(), X)


def test_a_server_without_ranges_sends_a_file_once_and_not_for_each_block(server, monkeypatch):
    monkeypatch.setattr("dmelm.storage.inputs.source.MAX_BLOCK_ROWS", 10)
    np.save(server.folder / "x.npy", X)
    server.set(plain=True)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(read(f"{server.url}/x.npy"))), X)
    assert len(server.requests) == 2


def test_a_link_with_no_suffix_is_known_by_its_type(server):
    TABLE.to_csv(server.folder / "export", index=False)
    server.set(headers={"Content-Type": "text/csv; charset=utf-8"})
    np.testing.assert_array_equal(read(f"{server.url}/export?format=csv").compute(), X)


@pytest.mark.parametrize("ending", ["parts", "parts/", "parts/*/*.csv", "parts/**/*.csv"])
def test_a_listed_folder_is_read_in_order_without_hidden_files(server, ending):
    for name, rows in {"a/2": TABLE[:100], "a/10": TABLE[100:], "_temporary/3": TABLE}.items():
        (path := server.folder / f"parts/{name}.csv").parent.mkdir(parents=True, exist_ok=True)
        rows.to_csv(path, index=False)
    np.testing.assert_array_equal(read(f"{server.url}/{ending}").compute(), X)


SERVERS = {
    "listed": {},
    "unlisted": {"lists": False},
    "bucket": {"lists": False, "status_of_absent": 403},
}


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize(
    ("kind", "consolidated", "array"),
    [("listed", False, None), ("bucket", True, None), ("unlisted", False, "value")],
)
def test_a_zarr_group_opens_with_its_coordinates(server, version, kind, consolidated, array):
    CUBE.to_zarr(server.folder / "x.zarr", zarr_format=version, consolidated=consolidated)
    server.set(**SERVERS[kind])
    rows = read(f"{server.url}/x.zarr", array)
    np.testing.assert_array_equal(rows.compute(), X)
    assert rows.feature_axes[0].labels == tuple("abcd")


def test_anndata_opens_with_no_listing_and_no_consolidated_metadata(server):
    cells().write_zarr(server.folder / "x.zarr")
    (server.folder / "x.zarr/.zmetadata").unlink(missing_ok=True)
    server.set(lists=False)
    files = find_files(f"{server.url}/x.zarr")
    matrix = open_array(files)
    np.testing.assert_array_equal(matrix[:], X)
    assert (matrix.axis(0).labels[-1], matrix.axis(1).labels) == ("c599", tuple("abcd"))
    assert open_array(files, "kind")[:2].tolist() == ["t", "b"]
    np.testing.assert_array_equal(open_array(files, "obsm/X_pca")[:], X[:, :2])


def test_an_unlisted_group_asks_for_the_name_of_an_array(server):
    CUBE.to_zarr(server.folder / "x.zarr", consolidated=False)
    server.set(lists=False)
    with pytest.raises(InputError, match=r"neither its server nor consolidated.*--array"):
        read(f"{server.url}/x.zarr")


def test_an_absent_chunk_is_noted_and_a_forbidden_one_is_never_taken_for_the_fill(server):
    zarr.create_array(server.folder / "x.zarr", data=X, chunks=(200, 4))
    (server.folder / "x.zarr/c/1/0").unlink()
    with pytest.warns(UserWarning, match="lacks 1 of 3 chunks"):
        rows = read(f"{server.url}/x.zarr")
    server.set(status_of_absent=403)
    with pytest.raises(InputError, match="c/1/0: the server answered 403"):
        rows.compute()


@pytest.mark.slow
@pytest.mark.parametrize("plain", [False, True])
def test_worker_processes_read_with_the_links_query(server, client, plain):
    server.set(plain=plain, refusal=lambda asked: None if asked.path.endswith("?sig=1") else 403)
    for name in ("x.npy", "x.csv", "x.zarr"):
        WRITERS[name](server.folder / name)
        np.testing.assert_array_equal(read(f"{server.url}/{name}?sig=1").compute(), X)


def test_a_stored_model_loads_from_a_server_that_lists_nothing(server):
    model = ELMRegressor(10, random_state=0).fit(X, X[:, 0])
    save(model, server.folder / "model.zarr")
    server.set(lists=False)
    np.testing.assert_array_equal(load(f"{server.url}/model.zarr").predict(X), model.predict(X))
