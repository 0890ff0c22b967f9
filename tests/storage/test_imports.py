"""The modules of `dmelm.storage` import each other in no circle, not even for types or lazily."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

import dmelm

ROOT = Path(dmelm.__file__).parents[1]


def imported_by(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import, which this test cannot follow"
            yield from (node.module, *(f"{node.module}.{alias.name}" for alias in node.names))


def test_storage_has_no_import_cycle():
    graph = {
        ".".join(path.relative_to(ROOT).with_suffix("").parts): set(imported_by(path))
        for path in ROOT.glob("dmelm/storage/**/*.py")
    }
    assert "dmelm.storage.paths" in graph["dmelm.storage.outputs"]
    # This raises an error that lists the modules of any cycle.
    TopologicalSorter(graph).prepare()
