"""The main job: from an input file to a run folder with coordinates, a model and a report."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from dmelm.engine.memory import Need
from dmelm.engine.rows import Rows
from dmelm.engine.running import Capacity, Runner, task
from dmelm.engine.sample import gather_together, sample_work
from dmelm.engine.subset import complete_rows
from dmelm.engine.write import write_rows
from dmelm.errors import InputError
from dmelm.estimators.manifold import ManifoldELM
from dmelm.jobs import settings
from dmelm.jobs.columns import names_of
from dmelm.jobs.features import Features
from dmelm.jobs.inputs import open_input
from dmelm.jobs.parameters import configured
from dmelm.jobs.plan import Remedy, fit_blocks, halvings
from dmelm.jobs.results import with_kept
from dmelm.jobs.runs import RunJob
from dmelm.kernels.arrays import Array
from dmelm.report.pages import embedding_report
from dmelm.stages.embedding.fit import MIN_SAMPLE_ROWS, ManifoldSpec, sample_size
from dmelm.stages.embedding.layouts import LAYOUTS
from dmelm.stages.embedding.memory import USUAL_LANDMARKS, embedding_needs
from dmelm.stages.embedding.row_diagnostics import RowDiagnostics, row_diagnostics
from dmelm.stages.preprocessing.reading import read
from dmelm.storage.outputs import Output
from dmelm.storage.paths import remove
from dmelm.storage.records import digest
from dmelm.storage.work import WorkStore

MAX_DRAWN_ROWS = 1_000_000
MAX_COLORINGS = 3
WIDEST_AUTO_MEMBER = 1024


def embedder_for(step: settings.Embed) -> Any:
    flags = {
        "n_components": step.dim,
        "n_neighbors": step.neighbors,
        "n_landmarks": step.landmarks,
        "layout": step.layout,
        "n_members": step.members,
        "standardize": step.standardize,
        "random_state": step.seed,
    }
    return configured(ManifoldELM(), flags, step.set)


class EmbedJob(RunJob):
    results = ("embedding", *RunJob.results)

    def __init__(self, step: settings.Embed, cluster: settings.Cluster, overwrite: bool) -> None:
        source = open_input(step.input)
        self.step, self.estimator = step, embedder_for(step)
        self.kept = [source.find("--keep", name) for name in source.split(step.keep)]
        self.colors = [source.find("--color-by", step.color_by)] if step.color_by else []
        # A picture that was coloured by labels that it had been given would show nothing.
        labels = [name for name in self.colors if not source.holds_numbers(name)]
        features = Features(source, unless_named=[*self.kept, *labels])
        sample_size(source.n_rows, features.width, self.estimator._spec())
        shape = step.image_shape
        if shape and (
            math.prod(shape) != features.width
            or shape[2:] not in ((), (1,), (3,))
            or len(shape) < 2
        ):
            raise InputError(
                f"--image-shape {shape} must be a height, a width and perhaps 3 colours, "
                f"whose product is the input's {features.width:,} columns"
            )
        super().__init__(step, source, features, cluster, overwrite)

    def plan(self, capacity: Capacity) -> dict[str, Any]:
        spec = self.estimator._spec()

        def remedies() -> Iterator[Remedy]:
            if spec.every_row:
                yield "--landmarks auto", self._needs(replace(spec, every_row=False))
            for size in halvings(
                sample_size(self.input.n_rows, self.features.width, spec), MIN_SAMPLE_ROWS // 5
            ):
                yield f"--set sample_size={size}", self._needs(replace(spec, sample_size=size))

        return fit_blocks(self.input, capacity, lambda: self._needs(spec), remedies)

    def _needs(self, spec: ManifoldSpec) -> list[Need]:
        blocks = self.input.shape(self.features.width, self.features.preprocessor is not None)
        size = sample_size(blocks.n_rows, blocks.n_columns, spec)
        n_landmarks = (
            size if spec.every_row else min(spec.layout.n_landmarks or USUAL_LANDMARKS, size)
        )
        n_hidden = spec.n_hidden or min(WIDEST_AUTO_MEMBER, size)
        return embedding_needs(
            blocks, size, n_landmarks, spec.layout.n_components, n_hidden, spec.every_row
        )

    def _work(self, summary: dict[str, Any], store: WorkStore) -> str:
        source, model = self.input, self.estimator
        numbers = list(filter(source.holds_numbers, self.colors))
        fingerprint = self.features.load(store, self.colors, numbers, self.kept).fingerprint
        summary["plan"] = self.plan(Runner().capacity())
        rows = replace(self.features.rows(), fingerprint=fingerprint)
        usable, _, census = complete_rows(rows, store)
        model._fit(usable, model._spec(), store)

        key = digest([self.identity["input"], fingerprint, self.kept, model._fitted.embedder])
        output = Output(self.folder.result("embedding"))
        output = output if output.is_for(key) else Output(self.folder.staged("embedding"))
        results = with_kept({"embedding": model.transform(rows)}, source, self.kept)
        if output.path != self.folder.staged("embedding"):
            remove(self.folder.staged("embedding"))
        write_rows(results, output, source.grid, key, has_gaps=census.n_masked > 0)

        summary |= self._describe(census)
        summary["notices"] += [] if model.standardize else self.features.units_hint()
        return embedding_report(
            summary,
            model._fitted,
            LAYOUTS[model.layout_].caption(model._fitted.search.chosen, model.metric_fit),
            *self._drawn_rows(output),
            self._row_diagnostics(usable, store),
            self.step.image_shape,
        )

    def _row_diagnostics(self, rows: Rows, store: WorkStore) -> RowDiagnostics:
        """A few thousand rows of the stored sample, which spares a third pass over the input."""
        model = self.estimator
        sample = sample_work(rows, model.sample_size_, model.random_state, store, "report")
        found: RowDiagnostics = rows.runner.fetch(
            task(row_diagnostics, sample.value, manifold=model._fitted)
        )[0]
        return found

    def _drawn_rows(self, output: Output) -> tuple[Array, dict[str, Array]]:
        columns = list(map(self.input.column, self.colors))
        arrays = [read(output.path)]
        for column in columns:
            values = column.lazy()
            arrays.append(values[:, None] if values.ndim == 1 else values[:, :MAX_COLORINGS])
        drawn, *colors = gather_together(Runner(), "report", arrays, MAX_DRAWN_ROWS, seed=0)
        is_placed = np.isfinite(drawn[:, 0])
        named = zip(names_of(columns[0]), colors[0].T, strict=False) if columns else ()
        return drawn[is_placed], {name: values[is_placed] for name, values in named}
