"""A model of format 1 reads its input as it did, though a new fit would type it differently.

The release, commit 80fd250, wrote the archive's models and answers from the inputs beside them.
"""

import zipfile
from pathlib import Path

import numpy as np
import pytest

from helpers import LOCAL, summary_of

INPUTS = ["indexed.parquet", "hive", "table.csv", "book.xlsx", "packed.nc", "cells.h5ad"]


@pytest.mark.parametrize("name", INPUTS)
def test_a_released_model_gives_its_answers_from_its_input(tmp_path, monkeypatch, name):
    zipfile.ZipFile(Path(__file__).with_name("format_1_inputs.zip")).extractall(tmp_path)
    monkeypatch.chdir(tmp_path)
    stem = Path(name).stem
    summary_of("apply", f"{stem}.model.zarr", name, "--out", "again.npy", *LOCAL)
    np.testing.assert_allclose(np.load("again.npy"), np.load(f"{stem}.answers.npy"), rtol=1e-9)
