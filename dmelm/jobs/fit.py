"""From an input file and its targets to a run folder with a predictor and a report."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from dmelm.engine.rows import map_with_starts
from dmelm.engine.running import Capacity
from dmelm.engine.subset import complete_rows
from dmelm.errors import InputError
from dmelm.estimators import family
from dmelm.estimators.base import set_fitted_record
from dmelm.estimators.ensemble import EnsembleClassifier, EnsembleRegressor
from dmelm.estimators.predicting import check_split, predictor_spec
from dmelm.jobs import settings
from dmelm.jobs.columns import Column, TableColumn, names_of, side_by_side
from dmelm.jobs.features import Features
from dmelm.jobs.inputs import open_input
from dmelm.jobs.plan import prediction_plan
from dmelm.jobs.runs import RunJob, configured
from dmelm.kernels.arrays import Array
from dmelm.kernels.prediction.descriptions import KernelLayer, Layer, RandomLayer
from dmelm.kernels.prediction.tuning import AUTO
from dmelm.report.pages import prediction_report
from dmelm.stages.prediction.fit import fit_predictor, sample_size
from dmelm.stages.prediction.table import as_table
from dmelm.stages.prediction.validation import validate
from dmelm.storage.records import digest
from dmelm.storage.work import WorkStore

MAX_GUESSED_CLASSES = 30


def predictor_for(step: settings.Fit, task: str | None = None) -> Any:
    """Return the step's estimator: a classifier, which takes every setting, if no task is known."""
    kind, _, group = step.split.partition(":")
    if (kind, bool(group)) not in (("random", False), ("time", False), ("group", True)):
        raise InputError(f"--split {step.split} must be random, time or group:COLUMN")
    is_classifier = (task or step.task) != "regression"
    flags = step.parameters() | {"split": "time" if kind == "time" else "random"}
    n_members = flags.pop("n_members", None)
    assigned = dict(step.set)
    if step.model == "llm":
        last = KernelLayer(assigned.pop("n_hidden", flags.pop("n_hidden", None) or AUTO))
        usual = (*family.USUAL_STACK[:-1], last)
        wanted = assigned.get("layers")
        assigned["layers"] = usual if wanted in (None, AUTO) else _layers(wanted)
    single = configured(family.MODELS[step.model][is_classifier](), flags, assigned)
    if n_members is None:
        return single
    ensemble = (EnsembleRegressor, EnsembleClassifier)[is_classifier](single)
    return configured(ensemble, {"n_members": n_members, "random_state": single.random_state}, {})


class FitJob(RunJob):
    def __init__(self, step: settings.Fit, cluster: settings.Cluster, overwrite: bool) -> None:
        source = open_input(step.input)
        self.step, self.estimator = step, predictor_for(step)
        self.targets = [source.find("--target", name) for name in source.split(step.target)]
        group = step.split.partition(":")[2]
        self.groups = [source.find("--split", group)] if group else []
        features = Features(source, never=[*self.targets, *self.groups])
        sample_size(source.n_rows, features.width, predictor_spec(self.estimator))
        super().__init__(step, features, cluster, overwrite)

    def plan(self, capacity: Capacity) -> dict[str, Any]:
        return prediction_plan(self.features, predictor_spec(self.estimator), capacity)

    def _work(self, summary: dict[str, Any], store: WorkStore) -> str:
        source, step = self.input, self.step
        named = [*self.targets, *self.groups]
        numeric = filter(source.holds_numbers, self.targets)
        numbers = [name for name in numeric if name not in self.features.labels]
        numbers = self.targets if step.task == "regression" else numbers
        fingerprint = self.features.load(store, named, numbers).fingerprint
        task = step.task or _likely_task(list(map(source.column, self.targets)))
        self.estimator = model = predictor_for(step, task)
        summary["plan"] = self._final_plan()

        fingerprint = digest([fingerprint, self.targets, self.groups, numbers])
        rows = replace(self.features.rows(), fingerprint=fingerprint)
        targets = list(map(source.column, self.targets))
        y = side_by_side(targets)
        groups = source.column(self.groups[0]).lazy() if self.groups else None
        may_lack = y if y.dtype.kind in "fO" else None
        rows, [y, groups], census = complete_rows(rows, store, may_lack, [y, groups])
        if task == "classification" and all(
            isinstance(column, TableColumn) and column.is_numeric for column in targets
        ):
            y = map_with_starts(_whole_numbers, y, like=np.empty((0, *y.shape[1:]), np.int64))
        check_split(spec := predictor_spec(model), groups)
        table = as_table(rows, y, None, groups, has_labels=task == "classification")
        fit = fit_predictor(table, spec, store)
        set_fitted_record(model, fit.predictor, rows.n_columns)

        held_out = validate(fit, store)
        summary |= self._describe(census) | {
            "task": task,
            "targets": self.targets,
            "split": step.split,
            "n_scored_rows": held_out.n_rows,
            "scores": held_out.scores,
        }
        names = [name for column in targets for name in names_of(column)]
        return prediction_report(
            summary, names, held_out.truth, held_out.predicted, fit.solutions, fit.sample.has_fold
        )


def _whole_numbers(_start: int, labels: Array) -> Array:
    """Return labels as integers, since a table's numbers are read as floats."""
    if (is_broken := labels != np.round(labels)).any():
        raise InputError(
            f"the target holds {labels[is_broken][0]}, which is no label; "
            "add --task regression, or name the column in --categorical"
        )
    return labels.astype(np.int64)


def _likely_task(targets: Sequence[Column]) -> str:
    """Return "classification" for text or a few whole numbers, and otherwise "regression"."""
    for column in targets:
        if column.is_numeric:
            values = np.unique(column.peek().astype(np.float64))
            values = values[np.isfinite(values)]
            if (values % 1).any() or len(values) > MAX_GUESSED_CLASSES:
                return "regression"
    return "classification"


def _layers(described: Any) -> tuple[Layer, ...]:
    """Return the layers that JSON objects describe. One that names a kernel is a kernel layer."""
    try:
        return tuple(
            (KernelLayer if "kernel" in layer else RandomLayer)(**layer) for layer in described
        )
    except TypeError:
        example = '[{"n_hidden": 64, "activation": "relu"}, {"kernel": "auto"}]'
        raise InputError(f"layers={described!r} must be a JSON list such as {example}") from None
