"""Damage to a finished result is noticed, and the same command mends it."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import zarr

from dmelm import load, read
from dmelm.errors import DamagedError

from helpers import LOCAL, edit, refusal, summary_of
from trials import FIT, TRUTH, X


@pytest.mark.parametrize("rest", [None, b"", b'{"dmelm_run_format": 1, "comm'])
def test_a_folder_that_has_lost_its_summary_is_used_guarded_and_mended(fit, disk, rest):
    summary = Path(fit.out, "run.json")
    summary.unlink() if rest is None else summary.write_bytes(rest)
    shutil.rmtree(Path(fit.out, "work.zarr"))
    summary_of("apply", fit.out, f"{disk.root}/in/rows.npz", "--out", f"{disk.root}/y.npy", *LOCAL)
    np.testing.assert_allclose(np.load(f"{disk.root}/y.npy"), fit.answers[1])
    assert "run.json" in refusal("info", fit.out, "--verify")
    assert "differs in its settings" in refusal(*fit.arguments(0))
    summary_of(*fit.arguments(1))
    fit.assert_whole(1)


def set_byte_order(array):
    array["codecs"][0]["configuration"]["endian"] = "big"


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("prediction/zarr.json", set_byte_order),
        ("prediction/zarr.json", lambda array: array["attributes"].update(scale_factor=2)),
        ("prediction/zarr.json", lambda array: array.update(dimension_names=["x"])),
        ("zarr.json", lambda group: group["attributes"]["dmelm"].update(has_gaps=True)),
        ("zarr.json", lambda group: group["attributes"]["dmelm"].update(key="0" * 20)),
        ("zarr.json", lambda group: group["attributes"]["dmelm"].pop("checksum")),
        ("zarr.json", dict.clear),
    ],
)
def test_an_outputs_edited_metadata_is_noticed_and_mended(applied, name, change):
    edit(Path(applied.out, name), change)
    assert "damaged" in refusal("info", applied.out, "--verify")
    if change is not dict.clear:
        with pytest.raises(DamagedError):
            read(applied.out)
    summary_of(*applied.arguments(1))
    applied.assert_whole(1)


def test_an_attribute_that_the_user_adds_is_told_of_and_kept(applied):
    zarr.open_group(applied.out, mode="r+").attrs["title"] = "mine"
    Path(applied.out, "prediction/c/0").unlink()
    summary_of(*applied.arguments(1))
    assert "'title'" in summary_of("info", applied.out, "--verify")["notices"][0]


def test_a_runs_edited_summary_report_or_model_header_is_noticed_and_mended(fit):
    run = Path(fit.out)
    harms = {
        "run.json": lambda path: edit(path, lambda summary: summary.update(n_rows=81)),
        "report.html": lambda path: path.write_text("other"),
        "model.zarr": lambda path: edit(
            path / "zarr.json", lambda group: group["attributes"]["dmelm"].update(written_by="9")
        ),
    }
    for name, harm in harms.items():
        harm(run / name)
        assert name in refusal("info", run, "--verify")
        if name == "model.zarr":
            with pytest.raises(DamagedError):
                load(run)
        summary_of(*fit.arguments(1))
        fit.assert_whole(1)


def test_a_column_name_flipped_in_the_parsed_table_is_noticed_and_mended(tmp_path):
    table = pd.DataFrame(X, columns=["first", "second", "third"]).assign(y=TRUTH[:, 0])
    table.to_csv(tmp_path / "rows.csv", index=False)
    arguments = ("fit", tmp_path / "rows.csv", *FIT, "--out", tmp_path / "run", *LOCAL)
    summary_of(*arguments)
    [parsed] = tmp_path.glob("run/work.zarr/parsed-*.parquet")
    parsed.write_bytes(parsed.read_bytes().replace(b"second", b"secone"))
    assert parsed.name in refusal("info", tmp_path / "run", "--verify")
    assert summary_of(*arguments)["timings"]["parse"]["reused"] == 0
    assert summary_of("info", tmp_path / "run", "--verify")["verified"]
