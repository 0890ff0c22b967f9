"""Applying a stored model to the rows of a file."""

import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import dask.array as da

from dmelm.errors import InputError
from dmelm.pipeline.stored import StoredModelJob
from dmelm.pipeline.workers import require_visible
from dmelm.stages.rows import as_rows
from dmelm.stages.write import write_rows
from dmelm.storage.exports import check_output, export
from dmelm.storage.outputs import Output
from dmelm.storage.paths import absolute, replacing, scratch_beside
from dmelm.storage.records import digest


@dataclass(frozen=True)
class ApplySettings:
    model: Path
    input: Path
    out: Path
    array: str | None = None
    trust: bool = False
    overwrite: bool = False


class ApplyJob(StoredModelJob):
    def __init__(self, settings: ApplySettings) -> None:
        super().__init__(settings.model, settings.input, settings.array)
        self.trust = settings.trust
        if self.trust and not hasattr(self.model, "score_samples"):
            raise InputError(f"--trust needs an embedding, and {settings.model} holds a predictor")
        self.out = absolute(settings.out)
        check_output(self.out, [self.source.path], settings.overwrite)

    def run(self) -> dict[str, Any]:
        started, summary = time.perf_counter(), self._summary("apply")
        require_visible([self.source.path])
        # Workers write zarr whatever the format, so that there is one parallel path.
        with replacing(self.out) as whole, scratch_beside(self.out) as chunks:
            require_visible([self.out.parent])
            write_rows(self._results(), Output(chunks), digest(summary))
            export(Output(chunks), whole, self.out.suffix)
        seconds = time.perf_counter() - started
        return summary | {"output": str(self.out), "seconds": seconds, "status": "complete"}

    def _results(self) -> dict[str, da.Array]:
        if hasattr(self.model, "predict"):
            return {"prediction": self.model.predict(self.features)}
        # One lazy input serves both, so that each block is read once.
        rows = as_rows(self.features).array
        trust = {"trust": self.model.score_samples(rows)} if self.trust else {}
        return {"embedding": self.model.transform(rows), **trust}
