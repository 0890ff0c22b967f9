"""The main job: from an input file to a run folder with coordinates, a model and a report."""

import json
import time
import warnings
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dmelm.errors import EmbeddingWarning
from dmelm.estimators.manifold import ManifoldELM
from dmelm.kernels.arrays import Array
from dmelm.persistence import save
from dmelm.pipeline.colors import ColorSource, find_colors
from dmelm.pipeline.parameters import configured
from dmelm.pipeline.report import embedding_report
from dmelm.pipeline.summary import StageTimes, describe_input, describe_model, versions
from dmelm.pipeline.workers import require_visible
from dmelm.stages.manifold import sample_size
from dmelm.stages.rows import as_rows
from dmelm.stages.running import Runner, watching
from dmelm.stages.sample import gather_sample
from dmelm.stages.write import is_whole, write_rows
from dmelm.storage.inputs import Source, open_source
from dmelm.storage.outputs import OutputArray
from dmelm.storage.paths import absolute, replacing
from dmelm.storage.records import digest
from dmelm.storage.run_folder import RunFolder

OUTPUT_NAME = "embedding"
MAX_DRAWN_ROWS = 1_000_000


@dataclass(frozen=True)
class EmbedSettings:
    """`parameters` are those of `ManifoldELM` that differ from its defaults."""

    input: Path
    out: Path
    parameters: Mapping[str, Any]
    array: str | None = None
    color_by: str | None = None
    overwrite: bool = False


class EmbedJob:
    """Making one checks all that can be checked without a cluster, and touches nothing."""

    def __init__(self, settings: EmbedSettings) -> None:
        self.source: Source = open_source(settings.input, settings.array)
        rows = as_rows(self.source)
        self.model: ManifoldELM = configured(ManifoldELM(), settings.parameters)
        sample_size(rows.n_rows, rows.n_columns, self.model._spec())
        self.colors: ColorSource | None = None
        self.inputs = [self.source.path]
        if settings.color_by is not None:
            self.colors = find_colors(settings.color_by, self.source)
            self.inputs.append(self.colors.source.path)
        self.folder = RunFolder(absolute(settings.out))
        self.identity = {
            "command": "embed",
            "input": describe_input(self.source),
            "settings": json.loads(json.dumps(self.model.get_params())),
        }
        self.folder.check_usable(self.inputs, self.identity, settings.overwrite)

    def run(self) -> dict[str, Any]:
        """Do what is not done yet, and return the content of `run.json`."""
        started, times, folder = time.perf_counter(), StageTimes(), self.folder
        summary = {**self.identity, "n_rows": self.source.shape[0], "versions": versions()}
        require_visible(self.inputs)
        folder.begin(summary)
        require_visible([folder.summary])
        with watching(times), ExitStack() as put_in_place:
            self._fit()
            output = OutputArray(folder.embedding, OUTPUT_NAME)
            key = digest([self.identity["input"], self.model._fitted.embedder])
            if not is_whole(output, key):
                scratch = put_in_place.enter_context(replacing(folder.embedding))
                output = OutputArray(scratch, OUTPUT_NAME)
                write_rows(self.model.transform(self.source), output, key)
            drawn, colors = self._drawn_rows(output)
            summary |= describe_model(self.model) | {"timings": times.stages}
            page = embedding_report(summary, self.model._fitted, drawn, colors)
            # From here on the folder mixes old and new results, until the last line.
            folder.write(summary, "incomplete")
        save(self.model, folder.model)
        folder.report.write_text(page, encoding="utf-8")
        summary |= {name: str(getattr(folder, name)) for name in folder.RESULTS}
        return folder.write(summary | {"seconds": time.perf_counter() - started}, "complete")

    def _fit(self) -> None:
        with warnings.catch_warnings():
            # The doubts reach the user through the summary and the report.
            warnings.simplefilter("ignore", EmbeddingWarning)
            self.model.set_params(store=self.folder.work).fit(self.source)
        self.model.set_params(store=None)

    def _drawn_rows(self, output: OutputArray) -> tuple[Array, dict[str, Array]]:
        arrays = [open_source(output.path, output.name).lazy()]
        if self.colors is not None:
            arrays.append(self.colors.lazy())
        samples = [gather_sample(array, MAX_DRAWN_ROWS, seed=0) for array in arrays]
        steps = [piece for _, pieces in samples for piece in pieces]
        drawn, *values = Runner().compute("report", [sample for sample, _ in samples], steps)
        return drawn, {} if self.colors is None else self.colors.named_columns(values[0])
