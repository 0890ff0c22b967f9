import json
import logging

import numpy as np
import pytest
from typer.testing import CliRunner

from dmelm.cli.app import app
from dmelm.jobs import fit

from processes import finished


def stderr_of(*words):
    result = CliRunner().invoke(app, list(map(str, words)))
    assert result.exit_code == 0, result.output
    assert "memory plan" not in result.stdout
    return result.stderr


@pytest.fixture
def fitting(tmp_path):
    X = np.random.default_rng(0).standard_normal((100, 2))
    np.savez(tmp_path / "data.npz", X=X, y=np.sin(X[:, 0]))
    return "fit", tmp_path / "data.npz", "--target=y", "--hidden=20", "--out", tmp_path / "run"


@pytest.mark.parametrize("verbose", [False, True])
def test_run_json_keeps_the_log_and_verbose_prints_it(
    fitting, tmp_path, cluster, monkeypatch, verbose
):
    def noisy(*arguments, validate=fit.validate):
        logging.getLogger("dmelm.stages").warning("[red] did not converge")
        logging.getLogger("distributed.client").error("a mishap of dask's")
        return validate(*arguments)

    monkeypatch.setattr(fit, "validate", noisy)
    printed = stderr_of(
        *fitting, "--scheduler", cluster.scheduler_address, *["--verbose"] * verbose
    )
    log = json.loads((tmp_path / "run/run.json").read_text())["log"]
    assert sum(line.startswith("memory plan: ") for line in log) == 1
    assert "warning: [red] did not converge" in log
    assert {line in printed for line in log} == {verbose}
    assert "mishap" not in printed + "".join(log)
    assert logging.getLogger("dmelm").level == logging.NOTSET


def test_apply_score_and_run_are_verbose_too(fitting, tmp_path):
    stderr_of(*fitting, "--workers=0")
    run, data = tmp_path / "run", tmp_path / "data.npz"
    for words in (
        ("apply", run, data, "--out", tmp_path / "out.npy"),
        ("score", run, data),
        ("run", run / "workflow.toml"),
    ):
        assert "memory plan: " in stderr_of(*words, "--workers=0", "--verbose")


def test_the_library_is_silent_by_default():
    code = "import logging, dmelm; logging.getLogger('dmelm.stages').warning('unheard')"
    result = finished("python", "-c", code)
    assert (result.returncode, result.stderr) == (0, "")
