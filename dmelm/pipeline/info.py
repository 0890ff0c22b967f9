"""What a run folder or a stored model holds."""

from pathlib import Path
from typing import Any

from dmelm.errors import DamagedError
from dmelm.persistence import load
from dmelm.pipeline.summary import describe_model, plain
from dmelm.storage.paths import absolute
from dmelm.storage.records import read_header
from dmelm.storage.run_folder import RunFolder


def describe(path: Path) -> dict[str, Any]:
    folder = RunFolder(absolute(path))
    summary = folder.read()
    if summary and not folder.is_complete():
        return summary
    model = load(path)
    if "embedding" in summary and read_header(folder.embedding).get("status") != "complete":
        raise DamagedError(f"{folder.embedding} is missing; the same command again restores it")
    # The folder may have been moved since the run.
    files = {name: str(getattr(folder, name)) for name in folder.RESULTS if name in summary}
    return {"settings": plain(model), **summary, **describe_model(model), **files}
