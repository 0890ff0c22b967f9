"""`--keep` carries a column of any type to every form of output."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zarr

from helpers import LOCAL, refusal, summary_of

N_ROWS = 40
ODD = {
    "struct": pa.array([{"a": 1, "b": "x"}, None] * 20),
    "words": pa.array([["x", "y"], []] * 20),
    "ragged": pa.array([[1, 2], [3]] * 20),
    "map": pa.array([[("k", 1)], None] * 20, pa.map_(pa.string(), pa.int64())),
    "bytes": pa.array([b"\xff\x00", None] * 20),
    "gaps": pa.array([2**60 + 1, None] * 20),
}
AS_TEXT = {
    "struct": json.dumps({"a": 1, "b": "x"}),
    "words": '["x", "y"]',
    "ragged": "[1, 2]",
    "map": '[["k", 1]]',
    "bytes": "ff00",
    "gaps": str(2**60 + 1),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, x = tmp_path_factory.mktemp("kept"), np.linspace(0, 1, N_ROWS)
    pq.write_table(pa.table({"x": x, "y": 2 * x} | ODD), folder / "rows.parquet")
    flags = ("--target", "y", "--columns", "x", "--hidden", 8, "--out", folder / "run", *LOCAL)
    summary_of("fit", folder / "rows.parquet", *flags)
    return folder


def applied(folder, name):
    flags = ("--keep", ",".join(ODD), "--out", folder / name, *LOCAL)
    summary_of("apply", folder / "run", folder / "rows.parquet", *flags)
    return folder / name


def test_parquet_keeps_the_types(folder):
    found = pq.read_table(applied(folder, "out.parquet"))
    assert found.select(list(ODD)).to_pylist() == pa.table(ODD).to_pylist()


def test_zarr_gets_text(folder):
    found = zarr.open_group(applied(folder, "out.zarr"), mode="r")
    assert {name: found[name][:][0] for name in ODD} == AS_TEXT


def test_netcdf_gets_text(folder):
    xarray = pytest.importorskip("xarray")
    with xarray.open_dataset(applied(folder, "out.nc")) as found:
        assert {name: found[name].values[0] for name in ODD} == AS_TEXT


def test_csv_gets_text(folder):
    assert pd.read_csv(applied(folder, "out.csv"), dtype=str).loc[0, list(ODD)].to_dict() == AS_TEXT


def test_a_struct_is_refused_as_a_target(folder):
    flags = ("--target", "struct", "--columns", "x", "--out", folder / "other", *LOCAL)
    assert "must be numbers or text" in refusal("fit", folder / "rows.parquet", *flags)
