"""The stored format is what the schema declares, whatever the classes are called."""

import dataclasses
import json
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from dmelm import ELMRegressor, load, save
from dmelm.errors import DamagedError
from dmelm.kernels.readout import Readout
from dmelm.model import schema
from dmelm.model.estimator import SavedEstimator
from dmelm.storage.groups import read_header
from dmelm.storage.paths import absolute
from dmelm.storage.records import read_record, write_record

HERE = Path(__file__).parent
FRAME = pd.DataFrame(np.random.default_rng(0).random((60, 2)), columns=["a", "b"])


@pytest.fixture(scope="module")
def model():
    return ELMRegressor(8, scale=1, random_state=0).fit(FRAME, FRAME["a"] ** 2)


def test_the_schema_is_that_of_its_version():
    """If this fails for a released version, raise FORMAT_VERSION and write a migration."""
    snapshot = json.loads((HERE / f"schema_{schema.FORMAT_VERSION}.json").read_text())
    assert {tag: schema.fields_of(tag) for tag in schema.SCHEMA} == snapshot


@pytest.mark.parametrize("tag", schema.SCHEMA)
def test_every_field_of_a_class_is_declared(tag):
    fields = dataclasses.fields(schema.SCHEMA[tag][0])
    assert list(schema.fields_of(tag)) == [field.name for field in fields]


def test_the_manual_shows_the_schema():
    assert schema.as_markdown() in (HERE.parents[1] / "docs/formats.md").read_text("utf-8")


def stored_bytes(model, folder):
    save(model, folder)
    files = [path for path in folder.rglob("*") if path.is_file()]
    return {path.relative_to(folder): path.read_bytes() for path in files}


def test_renaming_every_class_changes_no_stored_byte(model, tmp_path, request):
    before = stored_bytes(model, tmp_path / "before")
    for number, kind in enumerate(schema.TAGS):
        request.addfinalizer(partial(setattr, kind, "__name__", kind.__name__))
        kind.__name__ = f"Renamed{number}"
    assert stored_bytes(model, tmp_path / "after") == before
    np.testing.assert_array_equal(load(tmp_path / "before").predict(FRAME), model.predict(FRAME))


def test_a_model_that_breaks_the_schema_is_refused(model, tmp_path):
    save(model, path := absolute(tmp_path / "model"))
    record = read_record(path, SavedEstimator)
    readout = Readout(np.zeros((10, 1)), np.zeros(3))
    machines = (dataclasses.replace(record.state.machines[0], readout=readout),)
    state = dataclasses.replace(record.state, machines=machines)
    write_record(path, dataclasses.replace(record, state=state), read_header(path))
    with pytest.raises(DamagedError, match=r"intercept of its readout is no float\[outputs\]"):
        load(path)


def test_loading_and_predicting_do_not_import_distributed(model, tmp_path):
    save(model, tmp_path / "model")
    program = """
import sys, warnings, dmelm, numpy, pandas
warnings.simplefilter("ignore")
model = dmelm.load("model")
for rows in (numpy.ones((5, 2)), numpy.ones((50_000, 2))):
    model.predict(rows), model.predict(pandas.DataFrame(rows, columns=["a", "b"]))
print("distributed" in sys.modules)
"""
    assert (
        subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path).strip() == b"False"
    )
