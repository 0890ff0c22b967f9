"""From an input file and its targets to a run folder with a predictor and a report."""

from dataclasses import asdict, replace
from heapq import nlargest
from operator import itemgetter
from typing import Any

from dmelm.engine.running import Capacity, Runner
from dmelm.errors import InputError, without_secrets
from dmelm.estimators import family
from dmelm.estimators.assessing import assess_last_fit
from dmelm.estimators.base import fitted_record, wide_layer_of
from dmelm.estimators.ensemble import EnsembleClassifier, EnsembleRegressor
from dmelm.estimators.predicting import check_split, last_fit, predictor_spec
from dmelm.estimators.tables import Classifier, Regressor, TablePredictor, encoding_for, table_spec
from dmelm.jobs import settings
from dmelm.jobs.columns import names_of, side_by_side
from dmelm.jobs.features import Features
from dmelm.jobs.fit_report import fit_report
from dmelm.jobs.inputs import OpenInput, open_input
from dmelm.jobs.plan import prediction_plan
from dmelm.jobs.runs import RunJob, configured
from dmelm.jobs.splits import Split, order_warnings, times_of
from dmelm.jobs.summary import LISTED_COLUMNS, importances_by_column
from dmelm.kernels.prediction.descriptions import AUTO, KernelLayer, Layer, RandomLayer
from dmelm.stages.dataset import ArrayDataset, TableDataset
from dmelm.stages.prediction.fit import PredictorFit
from dmelm.stages.prediction.plan import sample_size
from dmelm.stages.prediction.spec import PredictorSpec
from dmelm.stages.prediction.validation import validate
from dmelm.stages.preprocessing.folds import split_keys
from dmelm.stages.preprocessing.task import CLASSIFICATION, REGRESSION
from dmelm.stages.tables.spec import TableSpec
from dmelm.stages.usable import table_targets
from dmelm.storage.work import WorkStore


def predictor_for(step: settings.Fit, task: str | None = None) -> Any:
    """Return the step's estimator: a classifier, which takes every setting, if no task is known."""
    is_classifier = (task or given_task(step)) != REGRESSION
    flags = step.parameters() | {"split": Split.parse(step.split).parameter}
    if step.model_name in family.MODELS:
        return _network_for(step, is_classifier, flags)
    for flag, value in {"--hidden": step.hidden, "--members": step.members}.items():
        if value is not None:
            raise InputError(
                f"{flag} sizes a network, and --model {step.model} sizes itself; leave out {flag}, "
                "or use --model hfsr, elm or llm"
            )
    flags |= {"additive": step.model_name == "additive", "loss": step.loss}
    return configured(Classifier() if is_classifier else Regressor(), flags, step.set)


def given_task(step: settings.Fit) -> str | None:
    """Return the task that the step names, or that its loss implies."""
    if (loss := step.set.get("loss", step.loss)) == AUTO:
        return step.task
    if step.task == CLASSIFICATION:
        raise InputError(f"--loss {loss} is for a regression; leave out --loss or --task")
    return REGRESSION


def _network_for(step: settings.Fit, is_classifier: bool, flags: dict[str, Any]) -> Any:
    if step.loss != AUTO:
        raise InputError(
            f"--loss needs --model auto or additive, and {step.model_name} has squared error alone"
        )
    n_members = flags.pop("n_members", None)
    assigned = dict(step.set)
    if step.model_name == "llm":
        last = KernelLayer(assigned.pop("n_hidden", flags.pop("n_hidden", None) or AUTO))
        usual = (*family.USUAL_STACK[:-1], last)
        wanted = assigned.get("layers")
        assigned["layers"] = usual if wanted in (None, AUTO) else _layers(wanted)
    single = configured(family.MODELS[step.model_name][is_classifier](), flags, assigned)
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
        self.weight = [find_weight(source, step.weight)] if step.weight else []
        # A time stays a feature, for its trend and cycles.
        never = [*self.targets, *self.weight, *(() if self.split.by_time else self.split_by)]
        spec = self._spec()
        encoding = encoding_for(spec) if isinstance(spec, TableSpec) else "auto"
        features = Features(source, never, encoding=encoding, date_format=source.given.date_format)
        if isinstance(spec, PredictorSpec):
            sample_size(source.n_rows, features.width, spec)
        self.n_targets = len(self.targets)
        super().__init__(step, features, cluster, overwrite)

    def plan(self, capacity: Capacity) -> dict[str, Any]:
        spec = self._spec()
        has_groups = bool(self.split_by) and not self.split.by_time
        return prediction_plan(self.features, spec, self.n_targets, has_groups, capacity)

    def _spec(self) -> PredictorSpec | TableSpec:
        if isinstance(self.estimator, TablePredictor):
            return table_spec(self.estimator)
        return predictor_spec(self.estimator)

    def _work(self, summary: dict[str, Any], runner: Runner, store: WorkStore) -> str:
        source, step, features = self.input, self.step, self.features
        dataset = self._load(runner, store)
        targets = side_by_side(list(map(source.column, self.targets)))
        y, task = table_targets(dataset, targets, given_task(step))
        self.estimator, self.n_targets = predictor_for(step, task.name), task.n_columns
        spec, groups = self._spec(), None
        weights = source.column(self.weight[0]).lazy() if self.weight else None
        if self.split_by and self.split.by_time:
            column = source.column(self.split_by[0])
            times = times_of(column, source.spelling, (), source.given.date_format)
            dataset = replace(dataset, split_keys=split_keys(runner, y, True, spec.seed, times))
        elif self.split_by:
            groups = source.column(self.split_by[0]).lazy()
        check_split(spec.by_time, groups)
        if features.preprocessor:
            split = "time" if spec.by_time else "random"
            features.preprocessor.set_params(task=task.name, split=split, random_state=spec.seed)
        prepared = features.prepare(dataset, y, groups, weights)
        summary["plan"] = self._final_plan(runner)
        self.estimator.fit(prepared, y, sample_weight=weights, groups=groups)

        fit, census = last_fit(self.estimator)
        held_out, rules = validate(fit, store), features.rules
        if isinstance(fit, PredictorFit):
            # `Regressor` and `Classifier` assess their own fits.
            assess_last_fit(self.estimator, rules)
        summary |= self._describe(census) | {
            **self.estimator.findings_,
            "task": task.name,
            "targets": list(map(without_secrets, self.targets)),
            "split": step.split,
            "n_scored_rows": held_out.n_rows,
            "scores": held_out.scores,
            "importances": self._importances(),
        }
        if wide_layer_of(self.estimator):
            summary["has_wide_layer"] = True
        if self.weight:
            summary["weight"] = without_secrets(self.weight[0])
        solutions = fit.solutions if isinstance(fit, PredictorFit) else ()
        if solutions:
            summary["predictor_plan"] = asdict(fit.plan)
            summary["solver_residual"] = max(solution.residual or 0.0 for solution in solutions)
        if spec.by_time and not self.split_by and rules and rules.dates:
            summary["warnings"] = order_warnings(source, rules.dates)
        names = [name for target in self.targets for name in names_of(source.column(target))]
        roles = dict.fromkeys(self.split_by, "it holds the groups")
        roles |= dict.fromkeys(self.weight, "it weighs the rows")
        roles |= dict.fromkeys(self.targets, "it is the target")
        return fit_report(summary, names, held_out, fit, features, roles)

    def _importances(self) -> dict[str, float]:
        """Return the greatest shares by the input's own columns."""
        if wide_layer_of(self.estimator) is None:
            return importances_by_column(fitted_record(self.estimator), self.features.rules)
        shares = zip(self.features.names, self.estimator.feature_importances_, strict=False)
        return dict(nlargest(LISTED_COLUMNS, shares, key=itemgetter(1)))

    def _load(self, runner: Runner, store: WorkStore) -> TableDataset | ArrayDataset:
        named, task, spec = [*self.targets, *self.split_by], given_task(self.step), self._spec()
        numeric = filter(self.input.holds_numbers, named if self.split.by_time else self.targets)
        numbers = [name for name in numeric if name not in self.features.labels] + self.weight
        if task == REGRESSION:
            numbers += self.targets
        about = [self.targets, self.split_by, self.weight, numbers, task, spec.by_time, spec.seed]
        return self.features.load(runner, store, about, [*named, *self.weight], numbers)


def find_weight(source: OpenInput, name: str) -> str:
    """Return the exact name of the column or the array of weights."""
    found = source.find("--weight", name)
    if not source.holds_numbers(found):
        raise InputError(f"--weight {name} holds text, but must hold numbers of at least 0")
    return found


def _layers(described: Any) -> tuple[Layer, ...]:
    """Return the layers that JSON objects describe. One that names a kernel is a kernel layer."""
    try:
        return tuple(
            (KernelLayer if "kernel" in layer else RandomLayer)(**layer) for layer in described
        )
    except TypeError:
        example = '[{"n_hidden": 64, "activation": "relu"}, {"kernel": "auto"}]'
        raise InputError(f"layers={described!r} must be a JSON list such as {example}") from None
