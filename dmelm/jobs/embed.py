"""The main job: from an input file to a run folder with coordinates, a model and a report."""

import math
import warnings
from typing import Any

from dmelm.engine.apply import lazily_applied
from dmelm.engine.running import Capacity, Runner, shared, task
from dmelm.engine.subset import complete_rows
from dmelm.engine.write import write_rows
from dmelm.errors import EmbeddingWarning, InputError
from dmelm.estimators.base import fitted_record
from dmelm.estimators.manifold import ManifoldELM, manifold_spec, search_record
from dmelm.jobs import settings
from dmelm.jobs.features import Features
from dmelm.jobs.inputs import open_input
from dmelm.jobs.plan import embedding_plan
from dmelm.jobs.runs import RunJob, configured
from dmelm.report.pages import embedding_report
from dmelm.stages.embedding.drawing import Drawing, draw_rows, single_columns, with_inputs
from dmelm.stages.embedding.fit import checked_sample_size
from dmelm.stages.embedding.recall import recall_of
from dmelm.stages.embedding.row_diagnostics import row_diagnostics
from dmelm.stages.embedding.sample import uniform_sample
from dmelm.stages.preprocessing.reading import read
from dmelm.storage.outputs import Output
from dmelm.storage.records import digest
from dmelm.storage.retries import retried
from dmelm.storage.work import WorkStore

USUAL_LABEL_WEIGHT = 0.3


def embedder_for(step: settings.Embed) -> Any:
    model = ManifoldELM(label_weight=USUAL_LABEL_WEIGHT if step.guide_by else 0.0)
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
        # A picture that was coloured by labels that it had been given would show nothing.
        labels = [name for name in self.colors if not source.holds_numbers(name)]
        features = Features(source, self.guides, unless_named=[*self.kept, *labels])
        checked_sample_size(source.n_rows, features.width, manifold_spec(self.estimator))
        shape = step.image_shape
        is_image = len(shape) >= 2 and shape[2:] in ((), (1,), (3,))
        if shape and not (is_image and math.prod(shape) == features.width):
            raise InputError(
                f"--image-shape {shape} must be a height, a width and perhaps 3 colours, "
                f"whose product is the input's {features.width:,} columns"
            )
        super().__init__(step, features, cluster, overwrite)

    def plan(self, capacity: Capacity) -> dict[str, Any]:
        return embedding_plan(self.features, manifold_spec(self.estimator), capacity)

    def _work(self, summary: dict[str, Any], runner: Runner, store: WorkStore) -> str:
        source, model = self.input, self.estimator
        beside = [*self.colors, *self.guides]
        numbers = list(filter(source.holds_numbers, beside))
        dataset = self.features.load(runner, store, self.guides, beside, numbers, self.kept)
        features = self.features.prepare(dataset)
        summary["plan"] = self._final_plan(runner)
        with warnings.catch_warnings():
            # The summary holds them.
            warnings.simplefilter("ignore", EmbeddingWarning)
            model.fit(features, *(source.column(name).lazy() for name in self.guides))
        manifold, search, rows = fitted_record(model), search_record(model), features.rows()
        assert search is not None
        usable, _, census = complete_rows(rows, store)

        key = digest([self.identity["input"], features.fingerprint, self.kept, manifold.embedder])
        output = Output(self.folder.result("embedding"))
        output = output if output.is_for(key) else Output(self._stage("embedding"))
        # One copy on each worker serves every later pass, and builds its search tables once.
        held = rows.runner.persist(shared(manifold))
        kept = source.kept_arrays(self.kept)
        results = {"embedding": lazily_applied(manifold, rows, held)} | kept
        write_rows(results, output, source.grid, key, has_gaps=census.n_masked > 0)

        summary |= self._describe(census)
        drawn = uniform_sample(usable, model.sample_size_, model.random_state, store, "report")
        [diagnostics] = usable.runner.fetch(task(row_diagnostics, drawn.value.sample, held))
        recall, n_rows = recall_of(manifold, held, usable, drawn.value.sample)
        summary["scores"]["neighbor_recall"], summary["recall_rows"] = recall, n_rows
        drawing, colors = self._drawing(output, kept)
        names, variances = self.features.feature_names, diagnostics.rows.var(axis=0, dtype=float)
        drawing = with_inputs(rows.runner, drawing, rows.array, names, variances, held)
        return embedding_report(
            summary, search, drawing, colors, vars(diagnostics), self.step.image_shape
        )

    def _drawing(self, output: Output, kept: dict[str, Any]) -> tuple[Drawing, list[str]]:
        """Return the rows for the map, and the names of the columns that colour it."""
        named = map(self.input.column, self.colors)
        colors = single_columns({column.name: column.lazy() for column in named})
        coordinates = retried(output.path, read, output.path)
        return draw_rows(Runner(), coordinates, single_columns(kept) | colors), list(colors)
