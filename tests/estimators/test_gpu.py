"""`device="cuda"` against the same fit on the processor."""

import sys

import numpy as np
import pytest

from dmelm import ELMClassifier, ELMRegressor, HFSRRegressor, LLMRegressor, load, save
from dmelm.errors import InputError
from dmelm.kernels.activations import ACTIVATIONS, KERNELS

from helpers import assert_same

X = np.random.default_rng(0).standard_t(5, (40_000, 6))
Y = np.sin(X[:, 0]) + X[:, 1] * np.tanh(X[:, 2])
FIXED = {"scale": 1.0, "alpha": 0.1, "solver": "exact", "random_state": 0}
MODELS = [
    *(ELMRegressor(60, activation=name, **FIXED) for name in ACTIVATIONS),
    *(HFSRRegressor(60, kernel=name, **FIXED) for name in KERNELS),
    ELMRegressor(60, dtype="float32", **FIXED),
    LLMRegressor(solver="exact", random_state=0),
]


@pytest.fixture
def gpu():
    if not pytest.importorskip("cupy").cuda.is_available():
        pytest.skip("needs an NVIDIA GPU")


@pytest.mark.parametrize("model", MODELS, ids=repr)
@pytest.mark.parametrize("n_rows", [3000, len(X)])
def test_a_fit_on_the_gpu_is_that_on_the_processor(gpu, model, n_rows):
    data = (X[:n_rows], Y[:n_rows], 1 + np.arange(n_rows) % 3)
    found = [model.set_params(device=own).fit(*data).predict(X) for own in ("cpu", "cuda")]
    assert_same(*found, 1e-2 if model.dtype == "float32" else 1e-5)


def test_a_model_from_the_gpu_loads_and_predicts_without_one(gpu, tmp_path, monkeypatch):
    model = ELMClassifier(60, device="cuda", random_state=0).fit(X, Y > 0)
    save(model, tmp_path / "model")
    monkeypatch.setitem(sys.modules, "cupy", None)
    assert load(tmp_path / "model").score(X, Y > 0) > 0.85


def test_without_cupy_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(InputError, match="needs the extra 'cuda'"):
        ELMRegressor(60, device="cuda", **FIXED).fit(X, Y)
