"""Models stored by a release must open, and answer as they did, in every later one."""

import zipfile
from pathlib import Path

import numpy as np
import pytest

from dmelm import load

ARCHIVE = Path(__file__).with_name("format_1.zip")
NAMES = sorted(
    name.removesuffix(".npz")
    for name in zipfile.ZipFile(ARCHIVE).namelist()
    if name.endswith(".npz")
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    unpacked = tmp_path_factory.mktemp("format_1")
    with zipfile.ZipFile(ARCHIVE) as archive:
        archive.extractall(unpacked)
    return unpacked


@pytest.mark.parametrize("name", NAMES)
def test_a_stored_model_gives_its_stored_answers(folder, name):
    """Beside each model are some rows X, and its methods' answers or attributes by name."""
    model, answers = load(folder / f"{name}.zarr"), dict(np.load(folder / f"{name}.npz"))
    X = answers.pop("X")
    assert answers
    for member, expected in answers.items():
        found = getattr(model, member)
        if callable(found):
            found = found(X[:, :2] if member == "inverse_transform" else X)
        np.testing.assert_allclose(found, expected, rtol=1e-6, atol=1e-6)


def test_a_stored_stream_goes_on(folder):
    model, X = load(folder / "stream.zarr"), np.load(folder / "stream.npz")["X"]
    assert list(model.partial_fit(X, np.full(len(X), 7)).classes_) == [0, 1, 7]
