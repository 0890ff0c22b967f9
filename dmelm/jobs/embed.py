"""The main job: from an input file to a run folder with coordinates, a model and a report."""

import math
import warnings
from dataclasses import replace
from typing import Any

import dask.array as da

from dmelm.engine.apply import lazily_applied
from dmelm.engine.rows import Rows
from dmelm.engine.running import Capacity, Runner, shared
from dmelm.engine.subset import complete_rows
from dmelm.engine.write import write_rows
from dmelm.errors import EmbeddingWarning, InputError
from dmelm.estimators.base import fitted_record, note_batch_column
from dmelm.estimators.manifold import ManifoldELM, manifold_spec
from dmelm.jobs import settings
from dmelm.jobs.embed_report import Embedded, gather_map, measure_recall, report_page
from dmelm.jobs.features import Features
from dmelm.jobs.inputs import open_input
from dmelm.jobs.plan import embedding_plan
from dmelm.jobs.runs import RunJob, configured
from dmelm.persistence import load, steps_of
from dmelm.stages.atlas.applying import cluster_function, corrected
from dmelm.stages.atlas.markers import markers_csv
from dmelm.stages.embedding.fit import checked_sample_size
from dmelm.stages.embedding.projected import on_kept_rows
from dmelm.storage.names import kept_names
from dmelm.storage.outputs import Output
from dmelm.storage.paths import write_text
from dmelm.storage.records import digest
from dmelm.storage.work import WorkStore

USUAL_LABEL_WEIGHT = 0.3


def embedder_for(step: settings.Embed) -> Any:
    model = ManifoldELM(clusters="auto", label_weight=USUAL_LABEL_WEIGHT if step.guide_by else 0.0)
    model = configured(model, step.parameters(), step.set)
    if model.label_weight and not step.guide_by:
        raise InputError("label_weight needs labels; name their column with --guide-by")
    return model


class EmbedJob(RunJob):
    def __init__(self, step: settings.Embed, cluster: settings.Cluster, overwrite: bool) -> None:
        source = open_input(step.input)
        self.step, self.estimator = step, embedder_for(step)
        self.kept = source.find_kept(step.keep)
        self.colors = [source.find("--color-by", step.color_by)] if step.color_by else []
        self.guides = [source.find("--guide-by", step.guide_by)] if step.guide_by else []
        self.batches = [source.find("--batch", step.batch)] if step.batch else []
        # A picture that was coloured by labels that it had been given would show nothing.
        labels = [name for name in self.colors if not source.holds_numbers(name)]
        features = Features(
            source, [*self.guides, *self.batches], unless_named=[*self.kept, *labels]
        )
        spec, values_per_row = manifold_spec(self.estimator), features.blocks().values_per_row
        checked_sample_size(source.n_rows, features.width, spec, values_per_row)
        shape = step.image_shape
        is_image = len(shape) >= 2 and shape[2:] in ((), (1,), (3,))
        if shape and not (is_image and math.prod(shape) == features.width):
            raise InputError(
                f"--image-shape {shape} must be a height, a width and perhaps 3 colours, "
                f"whose product is the input's {features.width:,} columns"
            )
        earlier = None
        if step.init:
            manifold_spec(self.estimator.set_params(init=load(step.init)))
            earlier = digest(fitted_record(steps_of(self.estimator.init)[-1]).embedder)
        super().__init__(step, features, cluster, overwrite, earlier)

    def plan(self, capacity: Capacity) -> dict[str, Any]:
        spec = manifold_spec(self.estimator)
        return embedding_plan(self.features, spec, bool(self.batches), capacity)

    def _work(self, summary: dict[str, Any], runner: Runner, store: WorkStore) -> str:
        source, model = self.input, self.estimator
        fitted_beside = [*self.guides, *self.batches]
        beside = [*self.colors, *fitted_beside]
        numbers = list(filter(source.holds_numbers, beside))
        about = [self.guides, self.batches]
        features = self.features.prepare(
            self.features.load(runner, store, about, beside, numbers, self.kept)
        )
        summary["plan"] = self._final_plan(runner)
        guide, batch = (source.column(names[0]).lazy() if names else None for names in about)
        with warnings.catch_warnings():
            # The summary holds them.
            warnings.simplefilter("ignore", EmbeddingWarning)
            model.fit(features, guide, batch)
        if self.batches:
            note_batch_column(model, source.column(self.batches[0]).name)
        rows = features.rows()
        census = complete_rows(rows, store)[2]
        run = self._write_output(rows, batch, features.fingerprint, store, census.n_masked > 0)
        summary |= self._describe(census) | {"input_files": source.files.fingerprint()}

        # Row names pass to the output unasked, but a report is for sharing.
        shown = source.find_kept(self.step.keep, with_row_names=False)
        content, markers = gather_map(run, self.colors, self.batches, shown)
        if markers:
            write_text(self._stage("markers"), markers_csv(markers, self.features.feature_names))
        sample = run.sample(run.points)
        summary["scores"]["neighbor_recall"], summary["recall_rows"] = measure_recall(run, sample)
        return report_page(run, summary, content, sample, self.step.image_shape)

    def _write_output(
        self,
        rows: Rows,
        batch: da.Array | None,
        fingerprint: str | None,
        store: WorkStore,
        has_gaps: bool,
    ) -> Embedded:
        """Write each row's coordinates, clusters and kept columns, unless they are in place."""
        model, manifold = self.estimator, fitted_record(self.estimator)
        key = digest([self.identity["input"], fingerprint, self.kept, manifold])
        output = Output(self.folder.result("embedding"))
        output = output if output.is_for(key) else Output(self._stage("embedding"))
        manifold, inputs = on_kept_rows(manifold, rows, store)
        points = corrected(manifold, inputs, batch)
        if manifold.correction:
            points = replace(points, fingerprint=key)
        # One copy on each worker serves every later pass, and builds its search tables once.
        held = rows.runner.persist(shared(manifold))
        results = {"embedding": lazily_applied(manifold, points, held)}
        if hasattr(model, "n_clusters_"):
            levels = da.ma.filled(lazily_applied(cluster_function(manifold, "all"), points), -1)
            results |= {"cluster": levels[:, model.default_level_], "cluster_levels": levels}
        kept = self.input.kept_arrays(self.kept)
        results |= {new: kept[name] for name, new in kept_names(kept, results).items()}
        write_rows(results, output, self.input.grid, key, has_gaps=has_gaps)
        return Embedded(
            model, self.features, rows, inputs, points, batch, manifold, held, output, key, store
        )
