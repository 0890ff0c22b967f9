"""Compiling where numba can keep no cache."""

import importlib.util

import numba
import pytest

from dmelm.kernels.compiled import compiled


def test_a_loop_compiles_where_no_folder_can_be_written(tmp_path, monkeypatch):
    (source := tmp_path / "loops.py").write_text("def doubled(x):\n    return 2 * x\n")
    spec = importlib.util.spec_from_file_location("loops", source)
    spec.loader.exec_module(loops := importlib.util.module_from_spec(spec))

    def refuse(*_, **__):
        raise PermissionError

    # Permissions do not stop root, so the refusal is simulated.
    monkeypatch.setattr("os.makedirs", refuse)
    with pytest.raises(RuntimeError):
        numba.njit(cache=True)(loops.doubled)
    assert compiled(loops.doubled)(21) == 42
