"""From an input file and its targets to a run folder with a predictor and a report."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from dmelm.errors import InputError
from dmelm.estimators import base, family
from dmelm.estimators.ensemble import EnsembleClassifier, EnsembleRegressor
from dmelm.kernels.prediction.descriptions import KernelLayer, Layer, RandomLayer
from dmelm.kernels.prediction.validation import validate
from dmelm.pipeline.columns import Column, features_of, find_column, side_by_side
from dmelm.pipeline.parameters import configured
from dmelm.pipeline.report import prediction_report
from dmelm.pipeline.runs import RunJob
from dmelm.pipeline.summary import describe_input, describe_model, plain
from dmelm.stages.predictor import sample_size
from dmelm.stages.rows import as_rows
from dmelm.storage.inputs import open_source

TASKS = ("regression", "classification")
MODELS = {
    "elm": (family.ELMRegressor, family.ELMClassifier),
    "hfsr": (family.HFSRRegressor, family.HFSRClassifier),
    "llm": (family.LLMRegressor, family.LLMClassifier),
}
MAX_GUESSED_CLASSES = 30
PEEKED_ROWS = 5000


@dataclass(frozen=True)
class FitSettings:
    """`parameters` are those of the single model, or of each member, that are not defaults."""

    input: Path
    out: Path
    targets: Sequence[str]
    parameters: Mapping[str, Any]
    model: str = "hfsr"
    task: str | None = None
    n_members: int | None = None
    split: str | None = None
    array: str | None = None
    overwrite: bool = False


class FitJob(RunJob):
    def __init__(self, settings: FitSettings) -> None:
        source = open_source(settings.input, settings.array)
        rows = as_rows(source)
        self.targets = [find_column("--target", name, source) for name in settings.targets]
        kind, _, group_name = (settings.split or "random").partition(":")
        if (kind, bool(group_name)) not in (("random", False), ("time", False), ("group", True)):
            raise InputError(f"--split {settings.split} must be random, time or group:COLUMN")
        self.groups = find_column("--split", group_name, source) if group_name else None
        named = [*self.targets, *([self.groups] if self.groups else [])]
        self.left_out = sorted({column.index for column in named if column.index is not None})
        if len(self.left_out) == rows.n_columns:
            raise InputError(f"every column of {settings.input} is a target or a group")
        task = base.one_of("task", settings.task or _likely_task(self.targets), TASKS)
        self.model = _estimator(settings, TASKS.index(task), by_time=kind == "time")
        sample_size(rows.n_rows, rows.n_columns, self.model._spec())
        identity = {
            "command": "fit",
            "input": describe_input(source),
            "targets": list(settings.targets),
            "split": settings.split or "random",
            "left_out_columns": self.left_out,
            "target_files": [column.source.fingerprint() for column in named],
            "task": task,
            "settings": plain(self.model),
        }
        sources = [source, *(column.source for column in named)]
        super().__init__(sources, settings.out, identity, settings.overwrite)

    def _work(self, summary: dict[str, Any], put_in_place: ExitStack) -> str:
        X, y = features_of(self.source, self.left_out), side_by_side(self.targets)
        groups = self.groups.lazy() if self.groups else None
        spec = self.model._spec()
        fit = self.model._fit(X, y, None, groups, spec, self.folder.work)
        held_out = validate(fit.predictor, fit.solutions, fit.sample)
        summary |= describe_model(self.model) | {"scores": held_out.scores}
        names = [name for column in self.targets for name in column.names]
        return prediction_report(summary, fit, held_out, names)


def _likely_task(targets: Sequence[Column]) -> str:
    """Text is labels, and so are a few whole numbers. Five places in the file are looked at."""
    for column in targets:
        starts = np.linspace(0, max(column.source.shape[0] - PEEKED_ROWS, 0), 5).astype(int)
        if column.source.chunk_rows >= column.source.shape[0]:
            values = column.peek(slice(None))
        else:
            values = np.concatenate([column.peek(slice(at, at + PEEKED_ROWS)) for at in starts])
        if values.dtype.kind in "iuf" and (
            (values != np.round(values)).any() or len(np.unique(values)) > MAX_GUESSED_CLASSES
        ):
            return "regression"
    return "classification"


def _estimator(settings: FitSettings, task: int, by_time: bool) -> Any:
    name = base.one_of("model", settings.model, MODELS)
    parameters = {"split": "time" if by_time else "random", **settings.parameters}
    if name == "llm":
        wanted = parameters.pop("layers", None)
        width = parameters.pop("n_hidden", "auto")
        usual = (*family.USUAL_STACK[:-1], KernelLayer(width))
        parameters["layers"] = usual if wanted in (None, "auto") else _layers(wanted)
    single = configured(MODELS[name][task](), parameters)
    if settings.n_members is None:
        return single
    kind = (EnsembleRegressor, EnsembleClassifier)[task]
    return kind(single, n_members=settings.n_members, random_state=single.random_state)


def _layers(described: Any) -> tuple[Layer, ...]:
    """Layers from JSON objects. One that names a kernel is a kernel layer."""
    try:
        return tuple((KernelLayer if "kernel" in own else RandomLayer)(**own) for own in described)
    except TypeError:
        example = '[{"n_hidden": 64, "activation": "relu"}, {"kernel": "auto"}]'
        raise InputError(f"layers={described!r} must be a JSON list such as {example}") from None
