"""Applying a stored model to the rows of a file."""

import time
from typing import Any

import dask.array as da
from upath import UPath

from dmelm.engine.rows import Rows, may_skip
from dmelm.engine.running import Runner, watching
from dmelm.engine.write import write_rows
from dmelm.errors import DamagedError, InputError
from dmelm.estimators.base import fitted_record
from dmelm.jobs import settings
from dmelm.jobs.plan import log_plan
from dmelm.jobs.stored import StoredModelJob
from dmelm.jobs.summary import StageTimes
from dmelm.jobs.workers import require_visible
from dmelm.storage.claim import claiming
from dmelm.storage.exports import TABLE_SUFFIXES, check_output, export
from dmelm.storage.inputs.files import stamp
from dmelm.storage.outputs import Output
from dmelm.storage.paths import CLAIM_NAME, absolute, remove, write_text
from dmelm.storage.records import digest
from dmelm.storage.work import WorkStore


class ApplyJob(StoredModelJob):
    def __init__(self, step: settings.Apply, overwrite: bool, receipt: UPath | None = None) -> None:
        """`receipt` is where a workflow records what a single output file was made from."""
        super().__init__(step)
        assert step.out is not None
        self.trust, self.out, self.receipt = step.trust, absolute(step.out), receipt
        self.kept = [self.input.find("--keep", name) for name in self.input.split(step.keep)]
        self._match_columns(self.kept)
        if self.trust and not hasattr(self.estimator, "score_samples"):
            raise InputError(f"--trust needs an embedding, and {step.model} holds a predictor")
        check_output(self.out, self.input.paths)
        if self.kept and self.out.suffix.lower() == ".npy":
            raise InputError(
                "an .npy has no columns by name; with --keep write .parquet, .csv or .zarr"
            )
        fitted = [fitted_record(step) for step in (*self.between, self.estimator)]
        self.key = digest([self.input.describe(), self.rules, fitted, self.kept, self.trust])
        if self.out.exists() and not (
            overwrite or Output(self.out).is_for(self.key) or self._has_receipt()
        ):
            raise InputError(f"{self.out} exists; add --overwrite to replace it")

    def run(self) -> dict[str, Any]:
        started, times = time.perf_counter(), StageTimes()
        staging = self.out.with_name(f".{self.out.name}.staged")
        log_plan(self.plan(Runner().capacity()), self.input)
        require_visible(self.input.paths)
        reused = self._has_receipt()
        if not reused:
            with claiming(staging), watching(times):
                try:
                    self._write(staging)
                except InputError as error:
                    # Going on would meet the same mistake, so nothing is worth keeping.
                    if not isinstance(error, DamagedError):
                        remove(staging)
                    raise
            remove(staging)
        summary = self._summary()
        summary.update(output=str(self.out), timings=times.stages)
        if reused:
            summary["n_rows"] = int(self._receipt()[2])
            summary["notices"].append(f"{self.out} is up to date")
        elif self.receipt and not self.out.is_dir():
            write_text(self.receipt, f"{self.key} {stamp(self.out)} {self.input.n_rows}\n")
        return summary | {"seconds": time.perf_counter() - started, "status": "complete"}

    def _write(self, staging: UPath) -> None:
        """Write the results as zarr in parallel, and then export them to any other format."""
        require_visible([staging / CLAIM_NAME])
        rows = self._features(WorkStore.at(staging / "work.zarr"), (), (), self.kept)
        is_table = self.out.suffix.lower() in TABLE_SUFFIXES
        results = self._results(rows) | self.input.kept_arrays(() if is_table else self.kept)
        output = Output(self.out if Output(self.out).is_for(self.key) else staging / "rows.zarr")
        write_rows(results, output, self.input.grid, self.key, has_gaps=may_skip(rows.array))
        if output.path != self.out:
            export(output, self.out, self._kept_cells)

    def _kept_cells(self, span: slice) -> dict[str, Any]:
        cells = (self.input.column(name).kept_cells(span) for name in self.kept)
        return dict(pair for columns in cells for pair in columns.items())

    def _results(self, rows: Rows) -> dict[str, da.Array]:
        if hasattr(self.estimator, "predict"):
            return {"prediction": self.estimator.predict(rows)}
        trust = {"trust": self.estimator.score_samples(rows)} if self.trust else {}
        return {"embedding": self.estimator.transform(rows), **trust}

    def _receipt(self) -> list[str]:
        """Return the recorded key, file stamp and row count of the last output, if any."""
        return self.receipt.read_text().split() if self.receipt and self.receipt.exists() else []

    def _has_receipt(self) -> bool:
        return self.out.is_file() and self._receipt()[:2] == [self.key, stamp(self.out)]
