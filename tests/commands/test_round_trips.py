"""Results go back where the data came from: anndata, xarray and pandas read them, with names."""

import anndata
import h5py
import netCDF4
import numpy as np
import pandas as pd
import pytest
import xarray
from scipy import sparse
from upath import UPath

from dmelm import load, read

from helpers import LOCAL, assert_same, refusal, summary_of

QUICK = ("--model", "elm", "--hidden", 20, "--set", "scale=0.5", "--set", "activation=tanh", *LOCAL)
FLAT = ("--layout", "isomap", "--landmarks", 60, "--neighbors", 10, "--members", 1, *LOCAL)
RNG = np.random.default_rng(0)
X = RNG.random((144, 2)) @ RNG.normal(size=(2, 4))
Y = X @ [1, -2, 3, 0]
NAMES = pd.Index(["=A1", "细胞", "007", *(f"c{n}" for n in RNG.permutation(141))], object)


def fit(path, target, *flags):
    run = path.with_name(f"{path.stem}_run")
    summary_of("fit", path, "--target", target, "--out", run, *flags, *QUICK)
    return run


def apply(run, path, name, *flags):
    out = path.with_name(name)
    summary_of("apply", run, path, "--out", out, *flags, *LOCAL)
    return out


def opened(path):
    options = {"consolidated": False} if path.suffix == ".zarr" else {"engine": "netcdf4"}
    return xarray.load_dataset(path, **options)


@pytest.fixture(scope="module")
def cells(tmp_path_factory):
    kinds = pd.Categorical(np.where(np.median(Y) < Y, "T/NK", "B"))
    data = anndata.AnnData(
        sparse.csr_matrix(X[::-1]),
        pd.DataFrame({"kind": kinds, "level": Y}, NAMES),
        obsm={"X_pca": X},
        uns={"note": "kept"},
    )
    with anndata.settings.override(allow_write_nullable_strings=True):
        data.write_h5ad(path := tmp_path_factory.mktemp("cells") / "cells.h5ad")
    return path


@pytest.fixture(scope="module")
def cell_run(cells):
    summary_of("embed", cells, "--array", "obsm/X_pca", "--out", cells.with_name("run"), *FLAT)
    return cells.with_name("run")


def test_an_embedding_goes_into_a_copy_of_the_cells(cells, cell_run):
    before = cells.read_bytes()
    out = apply(cell_run, cells, "new.h5ad", "--trust")
    assert cells.read_bytes() == before
    new, old = anndata.read_h5ad(out), anndata.read_h5ad(cells)
    assert_same(load(cell_run).transform(X), new.obsm["X_dmelm"])
    assert_same(load(cell_run).score_samples(X), new.obs.pop("dmelm_trust"))
    pd.testing.assert_frame_equal(new.obs, old.obs)
    assert (new.X != old.X).nnz == 0
    assert (new.uns, set(new.obsm)) == (old.uns, {"X_pca", "X_dmelm"})

    again = anndata.read_h5ad(apply(cell_run, out, "again.h5ad", "--trust", "--array", "X"))
    assert_same(load(cell_run).transform(X[::-1]), again.obsm["X_dmelm"])
    assert list(again.obs) == ["kind", "level", "dmelm_trust"]


def test_an_h5ad_output_never_replaces_its_input_and_needs_one(cells, cell_run, tmp_path):
    assert "overlaps the input" in refusal("apply", cell_run, cells, "--out", cells, "--overwrite")
    np.save(rows := tmp_path / "rows.npy", X)
    assert "one .h5ad file" in refusal("apply", cell_run, rows, "--out", tmp_path / "no.h5ad")


def test_a_file_of_an_older_anndata_is_copied_to_a_url(cell_run, tmp_path):
    with h5py.File(path := tmp_path / "older.h5ad", "w") as file:
        file["X"] = X
        file["obs"] = np.rec.fromarrays([np.arange(144)[::-1].astype("S")], names="index")
        file["var"] = np.rec.fromarrays([np.array(list("abcd"), "S")], names="index")
    summary_of("apply", cell_run, path, "--out", url := "memory://cells/new.h5ad", *LOCAL)
    with UPath(url).open("rb") as stream:
        new = anndata.read_h5ad(stream)
    assert list(new.obs_names) == [str(n) for n in range(143, -1, -1)]
    assert_same(load(cell_run).transform(X), new.obsm["X_dmelm"])


def test_a_prediction_goes_into_obs(cells):
    run = fit(cells, "kind", "--array", "obsm/X_pca")
    obs = anndata.read_h5ad(apply(run, cells, "kinds.h5ad", "--probabilities")).obs
    assert obs["dmelm_prediction"].dtype == "category"
    assert list(obs["dmelm_prediction"]) == list(load(run).predict(X))
    assert_same(load(run).predict_proba(X), obs.filter(like="dmelm_probability_"))
    assert summary_of("score", run, cells, *LOCAL)["scores"]["accuracy"] > 0.9


def test_cell_names_reach_every_output_but_an_npy(cells, cell_run):
    expected = load(cell_run).transform(X)
    outputs = [apply(cell_run, cells, name) for name in ("out.zarr", "out.nc")]
    chained = fit(cell_run / "embedding.zarr", "0")
    outputs += [cell_run / "embedding.zarr", apply(chained, outputs[0], "chained.zarr")]
    for path in outputs:
        [result] = opened(path).data_vars.values()
        assert list(result["obs_names"].values) == list(NAMES)
    assert_same(expected, read(cell_run / "embedding.zarr"))
    frame = pd.read_parquet(apply(cell_run, cells, "out.parquet"))
    assert list(frame.index) == list(NAMES)
    assert_same(expected, frame)
    text = pd.read_csv(apply(cell_run, cells, "out.csv"), index_col="obs_names")
    assert list(text.index) == ["'=A1", *NAMES[1:]]
    assert_same(expected, np.load(apply(cell_run, cells, "out.npy")))


def test_a_frames_named_index_comes_back_as_its_index(tmp_path):
    days = pd.date_range("2020-01-01", periods=144)
    index = pd.MultiIndex.from_arrays([NAMES, days], names=["sample id", "day"])
    frame = pd.DataFrame(X, index, list("abcd")).assign(y=Y)
    frame.to_parquet(path := tmp_path / "t.parquet")
    run = fit(path, "y")
    result = pd.read_parquet(apply(run, path, "out.parquet"))
    assert (list(result.index), result.index.names) == (list(index), index.names)
    assert_same(Y, result["prediction"], 0.05)
    assert list(opened(apply(run, path, "out.nc"))["sample id"].values) == list(NAMES)
    kept = apply(run, path, "kept.parquet", "--keep", "day", "--drop", "sample id")
    assert list(pd.read_parquet(kept).reset_index()) == ["index", "day", "prediction"]
    frame.set_axis(NAMES).to_parquet(path)
    assert list(pd.read_csv(apply(run, path, "bare.csv"))) == ["prediction"]


@pytest.fixture(scope="module")
def scene():
    coordinates = {
        "time": pd.date_range("2021-03-01T06", periods=4, freq="7h"),
        "y": ("y", np.linspace(9, 1, 6, dtype="f4"), {"units": "km", "range": np.array([1, 9])}),
        "x": list("uvwxyz"),
        "band": [450, 550, 650, 850],
        "lat": (("x", "y"), RNG.random((6, 6)), {"units": "degrees_north"}),
        "crs": ((), 0, {"grid_mapping_name": "transverse_mercator"}),
        "sensor": "MSI",
    }
    light = (("band", "time", "y", "x"), X.T.reshape(4, 4, 6, 6))
    return xarray.Dataset(
        {"light": light, "depth": (light[0][1:], Y.reshape(4, 6, 6))}, coordinates
    )


@pytest.fixture(scope="module")
def scene_run(scene, tmp_path_factory):
    scene.to_netcdf(path := tmp_path_factory.mktemp("scene") / "scene.nc")
    return fit(path, "depth", "--array", "light", "--feature-axes", "band")


def assert_on_grid(result, truth):
    xarray.testing.assert_allclose(result, truth, atol=0.05 * Y.std())
    for name, coordinate in truth.coords.items():
        np.testing.assert_array_equal(result[name].values, coordinate.values)
        attributes = {key: own for key, own in result[name].attrs.items() if key != "dmelm"}
        np.testing.assert_equal(attributes, coordinate.attrs)


@pytest.mark.parametrize("name", ["out.zarr", "out.nc"])
def test_a_cube_keeps_its_dimensions_and_coordinates(scene, scene_run, name):
    out = apply(scene_run, scene_run.with_name("scene.nc"), name)
    assert_on_grid(opened(out)["prediction"], scene["depth"])
    assert opened(out)["prediction"].attrs["grid_mapping"] == "crs"


def test_an_embedding_of_a_cube_in_zarr_has_them_too(scene, tmp_path):
    scene[["light"]].to_zarr(path := tmp_path / "scene.zarr", consolidated=False, zarr_format=2)
    summary_of("embed", path, "--feature-axes", "band", "--out", run := tmp_path / "run", *FLAT)
    result = opened(run / "embedding.zarr")["embedding"]
    assert result.dims == ("time", "y", "x", "component")
    assert_on_grid(result[..., 0], scene["depth"].copy(data=result[..., 0]))
    with netCDF4.Dataset(apply(run, path, "out.nc")) as file:
        assert_same(result, file["embedding"][:])


def test_files_that_count_time_from_their_own_day_give_one_time_axis(scene, scene_run, tmp_path):
    for day in range(4):
        scene.isel(time=[day]).transpose("time", ...).to_netcdf(tmp_path / f"day{day}.nc")
    out = apply(scene_run, tmp_path / "day*.nc", "out.nc")
    assert_on_grid(opened(out)["prediction"], scene["depth"])


def test_rows_along_one_axis_keep_their_times(scene, scene_run, tmp_path):
    series = scene.isel(x=0, y=0)
    series.to_netcdf(path := tmp_path / "series.nc")
    assert_on_grid(opened(apply(scene_run, path, "out.nc"))["prediction"], series["depth"])
    result = opened(apply(scene_run, path, "out.zarr"))["prediction"]
    assert_on_grid(result.swap_dims(row="time"), series["depth"])


def test_a_lost_coordinate_is_named_and_mended(scene, scene_run):
    arguments = (scene_run, scene_run.with_name("scene.nc"), "mended.zarr")
    (apply(*arguments) / "y/c/0").unlink()
    assert "y/c/0 is missing" in refusal("info", scene_run.with_name("mended.zarr"), "--verify")
    assert_on_grid(opened(apply(*arguments))["prediction"], scene["depth"])
    apply(*arguments, "--trust", "--overwrite")


def test_the_fits_axes_are_remembered_where_they_suit(tmp_path):
    np.savez(path := tmp_path / "cube.npz", light=X.T.reshape(4, 12, 12), y=Y.reshape(12, 12))
    run = fit(path, "y", "--array", "light", "--feature-axes", 0)
    assert_same(Y.reshape(12, 12), np.load(apply(run / "model.zarr", path, "cube.npy")), 0.05)
    np.savez(path, rows=X)
    summary = summary_of("apply", run, path, "--out", out := tmp_path / "rows.npy", *LOCAL)
    assert "read without the fit's --array light --feature-axes 0" in summary["notices"]
    assert_same(Y, np.load(out), 0.05)
    np.savez(path, rows=X[:, :3])
    assert "with --array light" in refusal("apply", run, path, "--out", tmp_path / "no.npy")


def test_a_text_tables_dialect_is_remembered(tmp_path):
    frame = pd.DataFrame({"город": ["Омск", "Пермь"] * 72, "y": [1.5, 4.0] * 72})
    frame.assign(x=X[:, 0]).to_csv(path := tmp_path / "t.csv", index=False, encoding="cp1251")
    run = fit(path, "y", "--encoding", "cp1251", "--task", "regression")
    summary = summary_of("score", run, path, *LOCAL)
    assert summary["scores"]["r2"] > 0.99
    assert "read as in the fit, with --encoding cp1251" in summary["notices"]
    frame.assign(x=X[:, 0]).to_csv(path, index=False)
    assert summary_of("score", run, path, *LOCAL)["scores"] == summary["scores"]


def test_remembered_skipping_loses_no_row_of_a_table_with_no_header(tmp_path):
    np.savetxt(path := tmp_path / "t.csv", np.c_[X, Y], delimiter=",", header="two\nlines")
    run = fit(path, "4", "--skip", 2, "--no-header")
    assert_same(Y, np.load(apply(run, path, "same.npy")), 0.05)
    np.savetxt(path, X, delimiter=",")
    assert_same(Y, np.load(apply(run, path, "bare.npy")), 0.05)
