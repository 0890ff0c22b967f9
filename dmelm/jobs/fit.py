"""From an input file and its targets to a run folder with a predictor and a report."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import dask.array as da
import numpy as np

from dmelm.engine.rows import map_with_starts
from dmelm.engine.running import Capacity, Runner
from dmelm.engine.subset import Census, complete_rows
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
from dmelm.jobs.splits import Split, order_warnings, times_of
from dmelm.jobs.summary import importances_by_column
from dmelm.kernels.arrays import Array
from dmelm.kernels.prediction.descriptions import AUTO, KernelLayer, Layer, RandomLayer
from dmelm.kernels.prediction.targets import MAX_CLASSES
from dmelm.kernels.preprocessing.task import MAX_GUESSED_CLASSES, holds_classes, n_whole_values
from dmelm.report.pages import prediction_report
from dmelm.stages.prediction.fit import PredictorSpec, fit_predictor, sample_size
from dmelm.stages.prediction.table import Table, as_table
from dmelm.stages.prediction.validation import validate
from dmelm.stages.preprocessing.folds import split_keys
from dmelm.stages.preprocessing.terms import Supervision
from dmelm.storage.records import digest
from dmelm.storage.work import WorkStore


def predictor_for(step: settings.Fit, task: str | None = None) -> Any:
    """Return the step's estimator: a classifier, which takes every setting, if no task is known."""
    is_classifier = (task or step.task) != "regression"
    flags = step.parameters() | {"split": Split.parse(step.split).parameter}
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
        self.split = Split.parse(step.split)
        self.split_by = [source.find("--split", self.split.column)] if self.split.column else []
        # A time stays a feature, for its trend and cycles.
        never = [*self.targets, *(() if self.split.by_time else self.split_by)]
        features = Features(source, never, encoding="auto", split=self.split.parameter)
        sample_size(source.n_rows, features.width, predictor_spec(self.estimator))
        self.n_targets = len(self.targets)
        super().__init__(step, features, cluster, overwrite)

    def plan(self, capacity: Capacity) -> dict[str, Any]:
        return prediction_plan(
            self.features, predictor_spec(self.estimator), self.n_targets, capacity
        )

    def _work(self, summary: dict[str, Any], store: WorkStore) -> str:
        source, step, features = self.input, self.step, self.features
        named = [*self.targets, *self.split_by]
        numeric = filter(source.holds_numbers, named if self.split.by_time else self.targets)
        numbers = [name for name in numeric if name not in features.labels]
        numbers += self.targets if step.task == "regression" else []
        fingerprint = features.load(store, named, numbers)
        task, guesses = _task_of(step.task, list(map(source.column, self.targets)))
        self.estimator = model = predictor_for(step, task)
        spec = predictor_spec(model)
        self.n_targets = sum(_coded_width(source.column(name), task) for name in self.targets)
        summary["plan"] = self._final_plan()

        about = [self.targets, self.split_by, numbers, task, spec.by_time, spec.seed]
        fingerprint, has_labels = digest([fingerprint, about]), task == "classification"
        groups, keys = self._encode(spec, has_labels, store, fingerprint)
        if features.n_candidates:
            # The target means have changed the number of features.
            summary["plan"] = self.plan(Runner().capacity())
        table, census = self._table(groups, keys, has_labels, store, fingerprint)
        fit = fit_predictor(table, spec, store)
        set_fitted_record(model, fit.predictor, table.rows.n_columns)

        held_out, rules = validate(fit, store), features.rules
        summary |= self._describe(census) | {
            "task": task,
            "targets": self.targets,
            "split": step.split,
            "n_scored_rows": held_out.n_rows,
            "scores": held_out.scores,
            "solver_residual": max(own.residual or 0.0 for own in fit.solutions),
            "importances": importances_by_column(model.feature_importances_, rules),
        }
        summary["notices"] += guesses
        if spec.by_time and not self.split_by and rules and rules.dates:
            summary["warnings"] = order_warnings(source, rules.dates)
        names = [name for target in self.targets for name in names_of(source.column(target))]
        return prediction_report(summary, names, held_out, fit.solutions, fit.sample.has_fold)

    def _encode(
        self, spec: PredictorSpec, has_labels: bool, store: WorkStore, fingerprint: str
    ) -> tuple[da.Array | None, da.Array | None]:
        """Add any target means. Return the groups, and the split keys if the fit must use them."""
        source, features = self.input, self.features
        y, column = side_by_side(list(map(source.column, self.targets))), None
        if self.split_by:
            named, rules = source.column(self.split_by[0]), features.rules
            dates = rules.dates if rules else ()
            column = times_of(named, source.spelling, dates) if self.split.by_time else named.lazy()
        groups = None if self.split.by_time else column
        check_split(spec, groups)
        keys, has_times = None, self.split.by_time and column is not None
        if features.n_candidates or has_times:
            keys = split_keys(Runner(), y, spec.by_time, spec.seed, column)
            supervision = Supervision(y, keys, has_labels, spec.by_time)
            has_means = features.n_candidates and features.encode(supervision, store, fingerprint)
            keys = keys if has_means or has_times else None
        return groups, keys

    def _table(
        self, groups: Any, keys: Any, has_labels: bool, store: WorkStore, fingerprint: str
    ) -> tuple[Table, Census]:
        """Return the rows to fit, with any target means cross-fitted, and the census of all."""
        features = self.features
        rows = replace(features.rows(), fingerprint=digest([fingerprint, features.rules]))
        targets = list(map(self.input.column, self.targets))
        y = side_by_side(targets)
        may_lack = y if y.dtype.kind in "fO" else None
        rows, [y, groups, keys], census = complete_rows(rows, store, may_lack, [y, groups, keys])
        if has_labels and all(isinstance(one, TableColumn) and one.is_numeric for one in targets):
            y = map_with_starts(_whole_numbers, y, like=np.empty((0, *y.shape[1:]), np.int64))
        return replace(as_table(rows, y, None, groups, has_labels), split_keys=keys), census


def _coded_width(target: Column, task: str) -> int:
    """Return about how many columns the readout fits for a target, for the memory plan."""
    n_labels = len(np.unique(target.peek().astype(str))) if task == "classification" else 1
    return (target.width or 1) * min(n_labels, MAX_CLASSES)


def _whole_numbers(_start: int, labels: Array) -> Array:
    """Return labels as integers, since a table's numbers are read as floats."""
    if (is_broken := labels != np.round(labels)).any():
        raise InputError(
            f"the target holds {labels[is_broken][0]}, which is no label; "
            "add --task regression, or name the column in --categorical"
        )
    return labels.astype(np.int64)


def _task_of(given: str | None, targets: Sequence[Column]) -> tuple[str, list[str]]:
    """Return the task, and a notice if it was guessed from a few whole numbers."""
    numeric = [] if given else [column.peek() for column in targets if column.is_numeric]
    task = given or ("classification" if all(map(holds_classes, numeric)) else "regression")
    if not 2 < max(map(n_whole_values, numeric), default=0) <= MAX_GUESSED_CLASSES:
        return task, []
    is_scale = task == "regression"
    kind, other = ("a scale", "classification") if is_scale else ("classes", "regression")
    return task, [f"took the target's few whole numbers for {kind}; --task {other} overrules that"]


def _layers(described: Any) -> tuple[Layer, ...]:
    """Return the layers that JSON objects describe. One that names a kernel is a kernel layer."""
    try:
        return tuple(
            (KernelLayer if "kernel" in layer else RandomLayer)(**layer) for layer in described
        )
    except TypeError:
        example = '[{"n_hidden": 64, "activation": "relu"}, {"kernel": "auto"}]'
        raise InputError(f"layers={described!r} must be a JSON list such as {example}") from None
