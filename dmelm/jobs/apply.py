"""Applying a stored model to the rows of a file."""

import time
from dataclasses import replace
from typing import Any

import dask.array as da
from upath import UPath

from dmelm.engine.rows import Rows, may_skip
from dmelm.engine.running import Runner, watching
from dmelm.engine.write import write_rows
from dmelm.errors import ClaimError, DamagedError, InputError, WorkerError
from dmelm.estimators.base import fitted_record, model_columns
from dmelm.estimators.pipeline import last_estimator
from dmelm.jobs import settings
from dmelm.jobs.answers import (
    TEXT_IN_NPY,
    check_answers,
    embedding_answers,
    explanation_answers,
    outside_flags,
    outside_notice,
    predictor_answers,
)
from dmelm.jobs.drift import add_drift
from dmelm.jobs.inputs import ArrayInput
from dmelm.jobs.plan import log_plan
from dmelm.jobs.stored import StoredModelJob
from dmelm.jobs.summary import StageTimes
from dmelm.jobs.transfer import TrainingColumn
from dmelm.jobs.workers import checking_workers, require_visible
from dmelm.kernels.preprocessing.names import numbered
from dmelm.model.embedding import Manifold
from dmelm.notices import collecting_notices
from dmelm.stages.drift.comparing import Change
from dmelm.stages.drift.watching import deferring_drift
from dmelm.storage.annotated import to_anndata, to_netcdf
from dmelm.storage.exports import TABLE_SUFFIXES, check_output, export
from dmelm.storage.inputs.files import stamp
from dmelm.storage.names import kept_names
from dmelm.storage.outputs import ROW_AXIS, Output
from dmelm.storage.paths import absolute, exists, read_bytes, write_text
from dmelm.storage.publishing import Publication, check_no_foreign_files
from dmelm.storage.records import digest
from dmelm.storage.retries import retried
from dmelm.storage.work import WorkStore


class ApplyJob(StoredModelJob):
    def __init__(self, step: settings.Apply, overwrite: bool, receipt: UPath | None = None) -> None:
        """`receipt` is where a workflow records what a single output file was made from."""
        super().__init__(step)
        assert step.out is not None
        self.step, self.out, self.receipt = step, absolute(step.out), receipt
        suffix = self.out.suffix.lower()
        self.asked = self.input.find_kept(step.keep, with_row_names=False)
        self.kept = self.asked if suffix in (".npy", ".h5ad") else self.input.find_kept(step.keep)
        self._find_columns(self.kept)
        check_answers(self.estimator, step, suffix)
        self.labels = TrainingColumn.find(step.model, step.transfer) if step.transfer else None
        if self.labels and not self.labels.is_numeric and suffix == ".npy":
            raise InputError(TEXT_IN_NPY)
        if suffix == ".h5ad":
            self._check_cells()
        if self.kept and suffix == ".npy":
            raise InputError(
                "an .npy has no columns by name; with --keep write .parquet, .csv or .zarr"
            )
        fitted = [(model_columns(member).rules, fitted_record(member)) for member in self.steps]
        flags = step.given("name", "input", "out", "model")
        labels = self.labels and self.labels.fingerprint
        self.key = digest([self.input.describe(), fitted, self.kept, flags, labels])
        self.counts = dict[str, Any]()
        self.changes: list[Change] | None = None
        self.overwrite, self.publication = overwrite, Publication.of_output(self.out, self.key)
        self.publication.precheck(self._check)

    def run(self) -> dict[str, Any]:
        started, times, publication = time.perf_counter(), StageTimes(), self.publication
        log_plan(self.plan(Runner().capacity()), self.input)
        require_visible(self.input.paths)
        with publication.claimed(self._check, self.out):
            if (n_rows := self._receipted_rows()) is None:
                with watching(times):
                    self._publish()
                if self.receipt and self.out.suffix.lower() != ".zarr":
                    write_text(self.receipt, f"{self.key} {stamp(self.out)} {self.input.n_rows}\n")
            publication.tidy()
        summary = self._summary()
        summary.update(output=str(self.out), timings=times.stages)
        self._add_counts(summary)
        if n_rows is not None:
            summary["n_rows"] = n_rows
            summary["notices"].append(f"{self.out} is up to date")
        return summary | {"seconds": time.perf_counter() - started, "status": "complete"}

    def _check(self) -> None:
        """Refuse to replace anything but what this very job has written, unless asked to."""
        check_output(self.out, self.input.paths)
        if not exists(self.out) or Output(self.out).is_for(self.key):
            return
        if not (
            self.overwrite
            or Output(self.out).key() == self.key
            or self._receipted_rows() is not None
            or self.publication.has_committed(self.out.name)
        ):
            raise InputError(f"{self.out} exists; add --overwrite to replace it")
        check_no_foreign_files(self.out)

    def _check_cells(self) -> None:
        """Refuse an .h5ad output unless there is one such file to copy, with a result a cell."""
        source, suffixes = self.input, [path.suffix.lower() for path in self.input.files.members]
        if suffixes != [".h5ad"] or not isinstance(source, ArrayInput) or source.row_axis != "obs":
            raise InputError(
                "an .h5ad output is a copy of the input, which must be one .h5ad file with a row "
                "for each cell; write .parquet, .csv or .zarr"
            )
        if self.kept:
            raise InputError("an .h5ad output has all of the input already; leave out --keep")

    def _publish(self) -> None:
        publication, suffix = self.publication, self.out.suffix.lower()
        store = publication.open_store()
        try:
            with checking_workers(publication, self.input.paths):
                output = self._write(store)
        except InputError as error:
            # Going on would meet the same mistake, so nothing is worth keeping.
            if not isinstance(error, DamagedError | ClaimError | WorkerError):
                publication.tidy()
            raise
        if output.path == self.out:
            return
        staged = publication.staged(f"rows{suffix}")
        if suffix != ".zarr":
            retried(self.out, self._export, output, staged, suffix)
        # Programs that take no claim may have written there meanwhile.
        self._check()
        publication.commit({self.out.name: staged})

    def _export(self, output: Output, path: UPath, suffix: str) -> None:
        source = self.input
        if suffix == ".h5ad":
            to_anndata(output, path, *source.files.members)
        elif suffix == ".nc":
            axis = source.row_axis if isinstance(source, ArrayInput) else ""
            to_netcdf(output, path, {ROW_AXIS: axis} if axis else {})
        else:
            index = [name for name in self.kept if name not in self.asked]
            export(output, path, suffix, self._kept_cells, index)

    def _write(self, store: WorkStore) -> Output:
        """Write the results as zarr, in parallel, or repair this job's earlier output in place."""
        with deferring_drift() as checks:
            rows = self._features(store, (), (), self.kept)
        suffix, grid = self.out.suffix.lower(), self.input.grid
        is_table = suffix in TABLE_SUFFIXES
        grid = grid if suffix in (".zarr", ".nc") else replace(grid, coordinates={})
        results = self._answers(rows, store)
        kept = self.input.kept_arrays(() if is_table else self.kept)
        results |= {new: kept[name] for name, new in kept_names(kept, results).items()}
        output = Output(self.out)
        output = output if output.is_for(self.key) else Output(self.publication.staged("rows.zarr"))
        flags, has_gaps = outside_flags(self.estimator, rows), may_skip(rows.array)
        if checks:
            flags["drift"] = checks[0].summaries()
        self.counts = write_rows(results, output, grid, self.key, has_gaps, flags)
        if checks:
            self.changes = checks[0].changes(self.counts["drift"])
        return output

    def _answers(self, rows: Rows, store: WorkStore) -> dict[str, da.Array]:
        manifold = fitted_record(self.estimator)
        if not isinstance(manifold, Manifold):
            with collecting_notices(self.input.notices):
                answers = predictor_answers(self.estimator, rows, self.step)
            if self.step.explain:
                answers |= explanation_answers(last_estimator(self.steps), rows)
            return answers
        points = self._corrected(rows)
        answers = embedding_answers(manifold, points, self.step)
        if self.labels:
            answers |= self.labels.transferred(manifold, points, store)
        return answers

    def _kept_cells(self, span: slice) -> dict[str, Any]:
        cells = (self.input.column(name).kept_cells(span) for name in self.kept)
        return dict(pair for columns in cells for pair in columns.items())

    def _add_counts(self, summary: dict[str, Any]) -> None:
        if self.changes is not None:
            add_drift(summary, self.changes)
        if (outside := self.counts.get("outside")) is None:
            return
        summary["n_rows_outside"] = int(outside[0])
        if outside[0]:
            rules = [self.columns.rules] if len(self.steps) <= 2 else []
            named = (step.sources for step in rules if step.width == len(outside) - 1)
            sources = next(named, [(name,) for name in numbered(len(outside) - 1)])
            summary["notices"].append(outside_notice(outside, sources))

    def _receipted_rows(self) -> int | None:
        """Return the output's number of rows if the receipt says that it is this job's."""
        words = (self.receipt and read_bytes(self.receipt)) or b""
        match words.decode(errors="replace").split():
            case [self.key, stamped, n_rows] if exists(self.out) and stamped == stamp(self.out):
                return int(n_rows)
        return None
