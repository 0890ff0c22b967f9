"""dmelm reaches dask, distributed and numba only through their public names."""

import ast
from pathlib import Path

import pytest

import dmelm

LIBRARIES = ("dask", "distributed", "numba")
# Modules whose names have no underscore, but which their projects call internal.
INTERNAL = ("dask.layers", "dask.blockwise", "numba.core", "numba.cpython", "numba.np")
SOURCES = sorted(Path(dmelm.__file__).parent.rglob("*.py"))


def private_imports(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for name in (prefix + alias.name for alias in node.names):
                if name.startswith(INTERNAL) or (name.startswith(LIBRARIES) and "._" in name):
                    yield name


def defined_names(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            yield node.name
        elif isinstance(getattr(node, "ctx", None), ast.Store):
            yield getattr(node, "id", None) or getattr(node, "attr", None)


def foreign_attributes(tree, defined):
    """Attributes with an underscore that dmelm never defines, and dask's collection hooks."""
    for node in ast.walk(tree):
        name = node.attr if isinstance(node, ast.Attribute) else ""
        is_private = name.startswith("_") and not name.endswith("__") and name not in defined
        if is_private or name.startswith("__dask"):
            yield name


def offences(trees):
    defined = {name for tree in trees for name in defined_names(tree)}
    return [
        name
        for tree in trees
        for name in (*private_imports(tree), *foreign_attributes(tree, defined))
    ]


def test_the_package_uses_no_private_name():
    assert offences([ast.parse(path.read_bytes()) for path in SOURCES]) == []


@pytest.mark.parametrize(
    "line",
    [
        "array._meta",
        "array.__dask_optimize__()",
        "from dask import _task_spec",
        "from numba.core import cgutils",
    ],
)
def test_the_check_finds_a_private_name(line):
    assert offences([ast.parse(line)])
