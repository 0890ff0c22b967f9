"""Files of the wrong shape are called damaged, with no traceback and no huge allocation."""

import json
import zipfile
from pathlib import Path

import pytest

from dmelm import load
from dmelm.errors import DamagedError
from dmelm.storage.paths import absolute
from dmelm.storage.run_folder import identity_of, portable

from helpers import edit, refusal, summary_of

WRONG_ENTRIES = [
    ({"input": "rows.csv"}, "'input' must be an object, but is 'rows.csv'"),
    ({"input": {"path": 7}}, "'input.path' must be text"),
    ({"input": {}}, "no entry 'input.path'"),
    ({"work": [1]}, "'work' must be a list of text"),
    ({"chosen": []}, "'chosen' must be an object"),
    ({"n_rows": "many"}, "'n_rows' must be a whole number"),
    ({"command": ["fit"]}, "'command' must be text"),
]


def test_a_summary_of_the_wrong_shape_is_named_and_the_same_command_repairs_it(fit):
    path = Path(fit.out, "run.json")
    summary = json.loads(path.read_text())
    for entries, message in WRONG_ENTRIES:
        path.write_text(json.dumps(summary | entries))
        assert message in refusal("info", fit.out)
        # The model's header has a copy of the settings.
        assert identity_of(absolute(fit.out))["settings"]["seed"] == 1
    assert "differs in its settings" in refusal(*fit.arguments(0))
    summary_of(*fit.arguments(1))
    fit.assert_whole(1)


def test_settings_that_have_no_second_copy_are_not_guessed(tmp_path):
    zipfile.ZipFile(Path(__file__).parents[2] / "storage/format_1_runs.zip").extractall(tmp_path)
    run = absolute(tmp_path / "finished_fit")
    assert identity_of(run)["input"]["path"].endswith("rows.csv")
    edit(run / "run.json", lambda summary: summary.update(input="rows.csv"))
    with pytest.raises(DamagedError, match="'input' must be an object"):
        identity_of(run)


def test_a_journal_of_the_wrong_shape_moves_nothing(fit):
    for moves in (7, [7], [["a"]], [[1, "model.zarr"]]):
        Path(fit.out, "work.zarr/commit.json").write_text(json.dumps({"moves": moves}))
        summary_of(*fit.arguments(1))
    fit.assert_whole(1)


def test_a_huge_stored_shape_is_called_damaged(fit):
    def lengthen(array):
        array["shape"][0] = 10**13

    def widen_with_its_chunks(array):
        array["shape"][-1] = array["chunk_grid"]["configuration"]["chunk_shape"][-1] = 10**13

    arrays = sorted(Path(fit.out).glob("model.zarr/*/zarr.json"))
    for change in (lengthen, widen_with_its_chunks):
        edit(arrays[0], change)
        with pytest.raises(DamagedError, match="more than is stored"):
            load(fit.out)
        assert "damaged" in refusal("info", fit.out)
        summary_of(*fit.arguments(1))
        fit.assert_whole(1)


def test_an_outputs_huge_shape_is_called_damaged(applied):
    edit(Path(applied.out, "prediction/zarr.json"), lambda array: array.update(shape=[10**13]))
    assert "damaged" in refusal("info", applied.out, "--verify")


def test_a_portable_identity_has_names_in_place_of_paths():
    identity = {
        "input": {"path": "/home/ann/parts", "array": "/group/v1.0", "separator": "/"},
        "settings": {"target": ["C:\\ann\\y.npy", "/group/y"], "guide_by": "s3://ann/k.zarr"},
    }
    assert portable(identity) == {
        "input": {"path": "parts", "array": "/group/v1.0", "separator": "/"},
        "settings": {"target": ["y.npy", "/group/y"], "guide_by": "k.zarr"},
    }
