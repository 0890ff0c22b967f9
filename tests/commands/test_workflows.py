import json
import runpy
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from dmelm import read

from helpers import LOCAL, assert_same, command, refusal, summary_of

EXAMPLES = Path(__file__).parents[2] / "workflows"


def example(name):
    return runpy.run_path(str(EXAMPLES / name))["main"]


@pytest.fixture
def folder(tmp_path):
    shutil.copytree(EXAMPLES / "readings", tmp_path / "readings")
    shutil.copy(EXAMPLES / "embed_then_classify.toml", tmp_path / "flow.toml")
    return tmp_path


def test_steps_read_each_others_outputs_and_a_second_run_redoes_nothing(folder):
    steps = summary_of("run", folder / "flow.toml", *LOCAL)["steps"]
    out = folder / "runs/embed_then_classify"
    found, truth = (
        pd.read_csv(path, dtype=str) for path in (out / "zones.csv", folder / "readings/new.csv")
    )
    assert list(found["id"]) == list(truth["id"])
    assert (
        (found["prediction"] == truth["zone"]).mean() == steps["score"]["scores"]["accuracy"] > 0.9
    )
    assert json.loads((out / "score.json").read_text()) == steps["score"]

    again = summary_of("run", folder / "flow.toml", *LOCAL)["steps"]
    assert (
        again["classify"]["timings"]["solve"]["reused"]
        == again["place"]["timings"]["apply"]["reused"]
        == 1
    )
    assert "is up to date" in again["label"]["notices"][-1]


def test_a_run_from_flags_writes_the_workflow_file_that_repeats_it(folder, monkeypatch):
    monkeypatch.chdir(folder)
    flags = (
        "--drop",
        "sensor 1,zone",
        "--missing",
        0.5,
        "--layout",
        "ltsa",
        "--seed",
        3,
        "--set",
        "n_hidden=50",
    )
    first = summary_of("embed", "readings/past.csv", "--out", "run", *flags, *LOCAL)
    (folder / "again").mkdir()
    shutil.copy(folder / "run/workflow.toml", folder / "again")
    monkeypatch.chdir(folder / "readings")
    [second] = summary_of("run", folder / "again/workflow.toml")["steps"].values()
    assert (first["input"], first["settings"]) == (second["input"], second["settings"])
    assert_same(*(read(folder / own / "embedding.zarr").compute() for own in ("run", "again")))
    assert "reused" in command("run", folder / "run/workflow.toml").stderr


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("color_by", "colour_by", "no key 'colour_by'; did you mean 'color_by'?"),
        ("[input]", "[inptu]", "did you mean 'input'?"),
        ('"fit"', '"train"', "'embed', 'fit', 'apply', 'score'"),
        ('target = "zone"', 'target = "zone"\nhidden = "many"', "steps.1.fit.hidden"),
        ('target = "zone"', 'target = "zone"\nset.alfa = 1', "did you mean 'alpha'?"),
        ("readings/new.csv", "readings/old.csv", "does not exist"),
        ("zones.csv", "zones.txt", "must end in"),
        ('name = "label"', 'name = "place"', "two steps are named"),
        ('input = "embed"', 'input = "place"', "does not exist"),
        ("[[steps]]", "[[steps", "not a TOML file"),
    ],
)
def test_a_mistake_in_any_step_is_named_before_work_starts(folder, old, new, message):
    (folder / "flow.toml").write_text((folder / "flow.toml").read_text().replace(old, new))
    assert message in refusal("run", folder / "flow.toml")
    assert not (folder / "runs").exists()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_elm_ltsa_recognises_held_out_images_as_well_as_ltsa_alone():
    accuracies = example("elm_ltsa.py")()
    assert accuracies["ELM-LTSA"] > max(accuracies["LTSA"] - 0.03, 0.9)


@pytest.mark.slow
def test_every_machine_of_the_comparison_beats_a_straight_line():
    # A linear fit's error on this problem is 2.4.
    assert max(example("least_learning_machine.py")().values()) < 2


@pytest.mark.slow
def test_the_out_of_core_example(tmp_path, capsys):
    example("out_of_core.py")(tmp_path, 300_000)
    assert float(capsys.readouterr().out.split()[-1]) > 0.99
    assert np.isfinite(read(tmp_path / "embed/embedding.zarr")).all().compute()
