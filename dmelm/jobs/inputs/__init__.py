"""A job's input, whether arrays or a table."""

from collections.abc import Sequence

from dmelm.jobs import settings
from dmelm.jobs.inputs.arrays import ArrayInput
from dmelm.jobs.inputs.base import TABLE_KEYS, OpenInput
from dmelm.jobs.inputs.tables import TableInput
from dmelm.kernels.preprocessing.axes import Axis
from dmelm.model.preprocessing import Rules
from dmelm.storage.inputs.files import Files, find_files
from dmelm.storage.inputs.opening import is_table

__all__ = ["TABLE_KEYS", "ArrayInput", "OpenInput", "TableInput", "open_input"]


def open_input(
    given: settings.Input | None,
    model: Rules | None = None,
    axes: Sequence[Axis] = (),
    files: Files | None = None,
) -> OpenInput:
    """Return the opened input. For a stored `model`, it has that model's gaps and feature axes."""
    assert given is not None
    files = files or find_files(given.path)
    if is_table(files):
        return TableInput(given, files, model)
    return ArrayInput(given, files, model, axes)
