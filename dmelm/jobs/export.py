"""A stored model to an ONNX file."""

from typing import Any

from dmelm.errors import InputError
from dmelm.exporting.graph import signature
from dmelm.exporting.models import as_onnx, write_onnx
from dmelm.persistence import load
from dmelm.storage.paths import absolute, exists, is_folder


def export_model(model: str, out: str, overwrite: bool) -> dict[str, Any]:
    """Write the model of a run's folder, and return the file's path, inputs and outputs."""
    target = absolute(out)
    if is_folder(target):
        raise InputError(f"{target} is a folder; name a file, such as model.onnx")
    if exists(target) and not overwrite:
        raise InputError(f"{target} exists; add --overwrite to replace it")
    if any(folder.suffix == ".zarr" for folder in target.parents):
        raise InputError(f"{target} lies inside a zarr store; write elsewhere")
    graph = as_onnx(load(model))
    write_onnx(graph, out)
    return {"command": "export", "output": str(target), **signature(graph)}
