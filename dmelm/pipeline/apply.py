"""Applying a stored model to the rows of a file."""

import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dmelm.errors import InputError
from dmelm.persistence import load
from dmelm.pipeline.summary import describe_input
from dmelm.pipeline.workers import require_visible
from dmelm.stages.rows import as_rows
from dmelm.stages.write import write_rows
from dmelm.storage.inputs import open_source
from dmelm.storage.outputs import OutputArray, check_output, export
from dmelm.storage.paths import absolute, replacing, scratch_beside
from dmelm.storage.records import digest


@dataclass(frozen=True)
class ApplySettings:
    model: Path
    input: Path
    out: Path
    array: str | None = None
    overwrite: bool = False


class ApplyJob:
    """Making one checks all that can be checked without a cluster, and touches nothing."""

    def __init__(self, settings: ApplySettings) -> None:
        self.model = load(settings.model)
        if not hasattr(self.model, "transform"):
            raise InputError(f"{settings.model} holds an LTSA, which cannot place new rows")
        self.source = open_source(settings.input, settings.array)
        n_columns = as_rows(self.source).n_columns
        if n_columns != self.model.n_features_in_:
            raise InputError(
                f"{settings.input} has {n_columns:,} columns, "
                f"but the model was fitted on {self.model.n_features_in_:,}"
            )
        self.out = absolute(settings.out)
        check_output(self.out, [self.source.path], settings.overwrite)

    def run(self) -> dict[str, Any]:
        started = time.perf_counter()
        described = describe_input(self.source)
        require_visible([self.source.path])
        # Workers write zarr whatever the format, so that there is one parallel path.
        with replacing(self.out) as whole, scratch_beside(self.out) as chunks:
            require_visible([self.out.parent])
            output = OutputArray(chunks, "embedding")
            write_rows(self.model.transform(self.source), output, digest(described))
            export(output, whole, self.out.suffix)
        return {
            "command": "apply",
            "input": described,
            "n_rows": self.source.shape[0],
            "n_features": self.source.shape[1],
            "output": str(self.out),
            "seconds": time.perf_counter() - started,
            "status": "complete",
        }
