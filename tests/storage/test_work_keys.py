"""Stored work is keyed to the code that made it."""

import shutil
from pathlib import Path

from dmelm.storage import work

SAMPLE = work.Stage("sample")


def test_a_key_changes_with_the_source_but_not_with_its_place(tmp_path, monkeypatch):
    installed = SAMPLE.key("settings")
    ignored = shutil.ignore_patterns("__pycache__")
    copy = shutil.copytree(Path(work.__file__).parents[1], tmp_path / "dmelm", ignore=ignored)
    monkeypatch.setattr(work, "__file__", str(copy / "storage/work.py"))
    monkeypatch.setattr(work, "code_digest", work.code_digest.__wrapped__)
    assert SAMPLE.key("settings") == installed
    with (copy / "kernels/sample.py").open("a") as source:
        source.write("CHANGED = True\n")
    assert SAMPLE.key("settings") != installed
