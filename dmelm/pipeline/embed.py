"""The main job: from an input file to a run folder with coordinates, a model and a report."""

import math
import warnings
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dmelm.errors import EmbeddingWarning, InputError
from dmelm.estimators.base import whole_number
from dmelm.estimators.manifold import ManifoldELM
from dmelm.kernels.arrays import Array
from dmelm.kernels.embedding.close_up import CloseUp, close_up
from dmelm.pipeline.columns import find_column
from dmelm.pipeline.parameters import configured
from dmelm.pipeline.report import embedding_report
from dmelm.pipeline.runs import RunJob
from dmelm.pipeline.summary import describe_input, describe_model, plain
from dmelm.stages.manifold import sample_size
from dmelm.stages.rows import as_rows
from dmelm.stages.running import Runner, task
from dmelm.stages.sample import gather_together, sample_work
from dmelm.stages.write import is_whole, write_rows
from dmelm.storage.inputs import open_source, read
from dmelm.storage.outputs import Output
from dmelm.storage.paths import replacing
from dmelm.storage.records import digest
from dmelm.storage.work import WorkStore

OUTPUT_NAME = "embedding"
MAX_DRAWN_ROWS = 1_000_000
MAX_COLORINGS = 3


@dataclass(frozen=True)
class EmbedSettings:
    """`parameters` are those of `ManifoldELM` that differ from its defaults."""

    input: Path
    out: Path
    parameters: Mapping[str, Any]
    array: str | None = None
    color_by: str | None = None
    image_shape: tuple[int, ...] | None = None
    overwrite: bool = False


class EmbedJob(RunJob):
    results = (OUTPUT_NAME, *RunJob.results)

    def __init__(self, settings: EmbedSettings) -> None:
        source = open_source(settings.input, settings.array)
        rows = as_rows(source)
        self.model = configured(ManifoldELM(), settings.parameters)
        whole_number("random_state", self.model.random_state, least=0)
        sample_size(rows.n_rows, rows.n_columns, self.model._spec())
        self.image_shape = shape = settings.image_shape
        if shape and (
            math.prod(shape) != rows.n_columns
            or shape[2:] not in ((), (1,), (3,))
            or len(shape) < 2
        ):
            raise InputError(
                f"--image-shape {shape} must be a height, a width and perhaps 3 colours, "
                f"whose product is the input's {rows.n_columns:,} columns"
            )
        name = settings.color_by
        self.colors = [] if name is None else [find_column("--color-by", name, source)]
        identity = {
            "command": "embed",
            "input": describe_input(source),
            "settings": plain(self.model),
        }
        sources = [source, *(column.source for column in self.colors)]
        super().__init__(sources, settings.out, identity, settings.overwrite)

    def _work(self, summary: dict[str, Any], put_in_place: ExitStack) -> str:
        with warnings.catch_warnings():
            # The doubts reach the user through the summary and the report.
            warnings.simplefilter("ignore", EmbeddingWarning)
            self.model.set_params(store=self.folder.work).fit(self.source)
        self.model.set_params(store=None)
        output = Output(self.folder.embedding)
        key = digest([self.identity["input"], self.model._fitted.embedder])
        if not is_whole(output, OUTPUT_NAME, key):
            output = Output(put_in_place.enter_context(replacing(self.folder.embedding)))
            write_rows({OUTPUT_NAME: self.model.transform(self.source)}, output, key)
        summary |= describe_model(self.model)
        return embedding_report(
            summary,
            self.model._fitted,
            *self._drawn_rows(output),
            self._close_up(),
            self.image_shape,
        )

    def _close_up(self) -> CloseUp:
        """A few thousand rows of the stored sample, which spares a third pass over the input."""
        rows, manifold = as_rows(self.source), self.model._fitted
        store = WorkStore.open(self.folder.work)
        sample = sample_work(
            rows, self.model.sample_size_, self.model.random_state, store, "report"
        )
        found: CloseUp = rows.runner.fetch(task(close_up, sample.value, manifold=manifold))[0]
        return found

    def _drawn_rows(self, output: Output) -> tuple[Array, dict[str, Array]]:
        arrays = [read(output.path, OUTPUT_NAME)]
        for column in self.colors:
            values = column.lazy()
            arrays.append(values[:, None] if values.ndim == 1 else values[:, :MAX_COLORINGS])
        drawn, *colors = gather_together(Runner(), "report", arrays, MAX_DRAWN_ROWS, seed=0)
        return drawn, dict(zip(self.colors[0].names, colors[0].T, strict=False)) if colors else {}
