import json
import os
import re
import runpy
import tomllib
from pathlib import Path

import pytest
import typer

import dmelm
from dmelm import metrics, read
from dmelm.cli.app import app
from dmelm.jobs.settings import Workflow, checked

from processes import finished

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
TUTORIAL, WORKED = ROOT / "docs/tutorial.md", ROOT / "docs/examples.md"


def blocks(text, language):
    return re.findall(rf"```({language})\n(.*?)```", text, re.S)


def last_output(text, folder):
    """Run the Python and shell blocks in order."""
    for language, code in blocks(text, "python|sh"):
        result = finished(
            *(["sh", "-e"] if language == "sh" else ["python"]), "-c", code, cwd=folder
        )
        assert result.returncode == 0, result.stderr
    return result.stdout


EXAMPLES = {
    f"{page.name}-{number}": code
    for page in PAGES
    for number, (_, code) in enumerate(blocks(page.read_text("utf-8"), "python"))
    if page not in (TUTORIAL, WORKED)
}


@pytest.mark.parametrize("name", EXAMPLES)
def test_the_examples_run(name, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exec(EXAMPLES[name], {})
    assert capsys.readouterr().out


@pytest.mark.slow
def test_the_tutorial_runs_from_top_to_bottom(tmp_path):
    assert float(last_output(TUTORIAL.read_text("utf-8"), tmp_path).split()[-1]) > 0.99
    assert (tmp_path / "placed.csv").read_text().splitlines()[1].startswith('"new-00000",')


@pytest.mark.slow
@pytest.mark.parametrize(
    ("place", "run", "score", "least"),
    [
        (1, "cells", "trustworthiness", 0.9),
        (2, "texts", "neighbor_recall", 0.4),
        (3, "customers", "trustworthiness", 0.9),
        (4, "sales", "r2", 0.85),
    ],
)
def test_a_worked_example_ends_in_a_picture(tmp_path, place, run, score, least):
    example = WORKED.read_text("utf-8").split("\n## ")[place]
    if "DMELM_DATA" in example and not os.environ.get("DMELM_DATA"):
        pytest.skip("set DMELM_DATA to the folder of public data sets")
    last_output(example, tmp_path)
    assert json.loads((tmp_path / run / "run.json").read_text("utf-8"))["scores"][score] > least
    assert "data:image/png" in (tmp_path / run / "report.html").read_text("utf-8")


def test_the_workflow_in_the_manual_is_valid():
    [(_, text)] = blocks((ROOT / "docs/workflows.md").read_text("utf-8"), "toml")
    assert len(checked(Workflow, tomllib.loads(text)).steps) == 2


def test_the_references_have_every_flag_and_name_and_no_other_flag():
    group = typer.main.get_command(app)
    flags = {
        name
        for command in (group, *group.commands.values())
        for parameter in command.params
        for name in (*parameter.opts, *parameter.secondary_opts)
        if name.startswith("--")
    }
    listed = re.findall(r"--[a-z][a-z-]+", (ROOT / "docs/commands.md").read_text("utf-8"))
    assert set(listed) == flags | {"--help"}
    words = re.findall(r"\w+", (ROOT / "docs/api.md").read_text("utf-8"))
    assert set(dmelm.__all__) - set(words) == {"__version__"}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\(([^)#:]+)[)#]", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.slow
def test_the_quickstart_finds_the_windows_position_on_a_default_cluster(tmp_path, capsys):
    runpy.run_path(str(ROOT / "workflows/quickstart.py"))["main"](tmp_path)
    assert str(tmp_path / "flower/report.html") in capsys.readouterr().out
    positions = read(tmp_path / "flower.npz", "position")
    assert metrics.affine_r2(positions, read(tmp_path / "flower/embedding.zarr")).min() > 0.9
