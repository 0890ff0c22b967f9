"""From an input file and its targets to a run folder with a predictor and a report."""

from dataclasses import asdict, replace
from typing import Any

from dmelm.engine.running import Capacity, Runner
from dmelm.errors import InputError, without_secrets
from dmelm.estimators import family
from dmelm.estimators.ensemble import EnsembleClassifier, EnsembleRegressor
from dmelm.estimators.predicting import check_split, last_fit, predictor_spec
from dmelm.jobs import settings
from dmelm.jobs.columns import names_of, side_by_side
from dmelm.jobs.features import Features
from dmelm.jobs.inputs import open_input
from dmelm.jobs.plan import prediction_plan
from dmelm.jobs.runs import RunJob, configured
from dmelm.jobs.splits import Split, order_warnings, times_of
from dmelm.jobs.summary import importances_by_column
from dmelm.kernels.prediction.descriptions import AUTO, KernelLayer, Layer, RandomLayer
from dmelm.report.pages import prediction_report
from dmelm.stages.dataset import ArrayDataset, TableDataset
from dmelm.stages.prediction.plan import sample_size
from dmelm.stages.prediction.validation import validate
from dmelm.stages.preprocessing.folds import split_keys
from dmelm.stages.usable import table_targets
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
        features = Features(source, never, encoding="auto", date_format=source.given.date_format)
        sample_size(source.n_rows, features.width, predictor_spec(self.estimator))
        self.n_targets = len(self.targets)
        super().__init__(step, features, cluster, overwrite)

    def plan(self, capacity: Capacity) -> dict[str, Any]:
        spec = predictor_spec(self.estimator)
        has_groups = bool(self.split_by) and not self.split.by_time
        return prediction_plan(self.features, spec, self.n_targets, has_groups, capacity)

    def _work(self, summary: dict[str, Any], runner: Runner, store: WorkStore) -> str:
        source, step, features = self.input, self.step, self.features
        dataset = self._load(runner, store)
        targets = side_by_side(list(map(source.column, self.targets)))
        y, task = table_targets(dataset, targets, step.task)
        self.estimator, self.n_targets = predictor_for(step, task.name), task.n_columns
        spec, groups = predictor_spec(self.estimator), None
        if self.split_by and self.split.by_time:
            column = source.column(self.split_by[0])
            times = times_of(column, source.spelling, (), source.given.date_format)
            dataset = replace(dataset, split_keys=split_keys(runner, y, True, spec.seed, times))
        elif self.split_by:
            groups = source.column(self.split_by[0]).lazy()
        check_split(spec, groups)
        if features.preprocessor:
            split = "time" if spec.by_time else "random"
            features.preprocessor.set_params(task=task.name, split=split, random_state=spec.seed)
        prepared = features.prepare(dataset, y, groups)
        summary["plan"] = self._final_plan(runner)
        self.estimator.fit(prepared, y, groups=groups)

        fit, census = last_fit(self.estimator)
        held_out, rules = validate(fit, store), features.rules
        summary |= self._describe(census) | {
            "task": task.name,
            "predictor_plan": asdict(fit.plan),
            "targets": list(map(without_secrets, self.targets)),
            "split": step.split,
            "n_scored_rows": held_out.n_rows,
            "scores": held_out.scores,
            "solver_residual": max(solution.residual or 0.0 for solution in fit.solutions),
            "importances": importances_by_column(self.estimator.feature_importances_, rules),
        }
        if spec.by_time and not self.split_by and rules and rules.dates:
            summary["warnings"] = order_warnings(source, rules.dates)
        names = [name for target in self.targets for name in names_of(source.column(target))]
        return prediction_report(summary, names, held_out, fit.solutions, fit.sample.has_fold)

    def _load(self, runner: Runner, store: WorkStore) -> TableDataset | ArrayDataset:
        named = [*self.targets, *self.split_by]
        numeric = filter(self.input.holds_numbers, named if self.split.by_time else self.targets)
        numbers = [name for name in numeric if name not in self.features.labels]
        if self.step.task == "regression":
            numbers += self.targets
        spec = predictor_spec(self.estimator)
        about = [self.targets, self.split_by, numbers, self.step.task, spec.by_time, spec.seed]
        return self.features.load(runner, store, about, named, numbers)


def _layers(described: Any) -> tuple[Layer, ...]:
    """Return the layers that JSON objects describe. One that names a kernel is a kernel layer."""
    try:
        return tuple(
            (KernelLayer if "kernel" in layer else RandomLayer)(**layer) for layer in described
        )
    except TypeError:
        example = '[{"n_hidden": 64, "activation": "relu"}, {"kernel": "auto"}]'
        raise InputError(f"layers={described!r} must be a JSON list such as {example}") from None
