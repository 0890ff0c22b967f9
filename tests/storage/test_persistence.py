import numpy as np
import pandas as pd
import pytest
import zarr
from sklearn.exceptions import NotFittedError

from dmelm import LTSA, ManifoldELM, datasets, load, save
from dmelm.errors import DamagedError, InputError
from dmelm.storage.outputs import Grid, Output
from dmelm.storage.paths import absolute


@pytest.fixture
def saved(roll_model, tmp_path):
    save(roll_model, tmp_path / "model.zarr")
    return tmp_path / "model.zarr"


def test_a_loaded_model_is_the_saved_one(roll, roll_model, saved):
    loaded = load(saved)
    np.testing.assert_array_equal(loaded.transform(roll[0]), roll_model.transform(roll[0]))
    np.testing.assert_array_equal(loaded.landmarks_, roll_model.landmarks_)
    assert loaded.get_params() == roll_model.get_params()


def test_numpy_scalars_and_column_names_survive(tmp_path):
    frame = pd.DataFrame(datasets.s_curve(200)[0], columns=["a", "b", "ü"])
    parameters = {"manifold_penalty": np.float32(0.5), "metric_fit": np.True_, "dtype": np.float32}
    model = ManifoldELM(np.int64(2), random_state=np.uint8(3), **parameters).fit(frame)
    save(model, tmp_path / "m")
    loaded = load(tmp_path / "m")
    assert (loaded.n_components, loaded.manifold_penalty, loaded.dtype) == (2, 0.5, "float32")
    np.testing.assert_array_equal(loaded.transform(frame), model.transform(frame))
    np.testing.assert_array_equal(loaded.transform(frame[["b", "a", "ü"]]), model.transform(frame))


def test_one_model_replaces_another(saved):
    model = LTSA(random_state=0).fit(datasets.s_curve(200)[0])
    save(model, saved)
    np.testing.assert_array_equal(load(saved).embedding_, model.embedding_)
    assert [path.name for path in saved.parent.iterdir()] == ["model.zarr"]


def test_other_files_and_unfitted_models_are_refused(roll_model, tmp_path):
    (tmp_path / "thesis.txt").write_text("years of work")
    with pytest.raises(InputError, match="not a dmelm model"):
        save(roll_model, tmp_path)
    with pytest.raises(NotFittedError):
        save(ManifoldELM(), tmp_path / "model.zarr")
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.txt"]


def test_a_later_format_asks_for_an_upgrade(saved):
    attributes = zarr.open_group(saved, mode="r+").attrs
    attributes["dmelm"] = attributes["dmelm"] | {"format_version": 99}
    with pytest.raises(InputError, match=r"format version 99.*upgrade"):
        load(saved)


@pytest.mark.parametrize("harm", ["flip", "remove"])
def test_a_damaged_chunk_is_noticed(saved, harm):
    chunk = max(saved.glob("*/c/0/0"), key=lambda path: path.stat().st_size)
    content = bytearray(chunk.read_bytes())
    content[100] ^= 1
    chunk.write_bytes(content) if harm == "flip" else chunk.unlink()
    with pytest.raises(DamagedError):
        load(saved)


def test_a_write_that_shares_a_chunk_is_refused(tmp_path):
    output = Output(absolute(tmp_path / "out.zarr"))
    output.create({"embedding": np.empty((25, 2))}, Grid((25,)), 10, "key", has_gaps=False)
    output.chunks().write("embedding", 20, np.ones((5, 2)))
    for start, height in ((0, 15), (5, 10)):
        with pytest.raises(ValueError, match="not one whole chunk"):
            output.chunks().write("embedding", start, np.ones((height, 2)))
