import re
import runpy
from pathlib import Path

import pytest

from dmelm import metrics, read

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLES = {
    f"{page.name}-{number}": code
    for page in PAGES
    for number, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.S))
}


@pytest.mark.parametrize("name", EXAMPLES)
def test_the_examples_run(name, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exec(EXAMPLES[name], {})
    assert capsys.readouterr().out


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\(([^)#:]+)[)#]", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_quickstart_finds_the_windows_position_on_a_default_cluster(tmp_path, capsys):
    runpy.run_path(str(ROOT / "workflows/quickstart.py"))["main"](tmp_path)
    assert str(tmp_path / "flower/report.html") in capsys.readouterr().out
    positions = read(tmp_path / "flower.npz", "position")
    assert metrics.affine_r2(positions, read(tmp_path / "flower/embedding.zarr")).min() > 0.9
