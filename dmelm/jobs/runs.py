"""The steps that `embed` and `fit` share: checking, claiming and finishing a run's folder."""

import json
import time
from collections.abc import Mapping, Sequence
from typing import Any

import tomli_w
from sklearn.pipeline import Pipeline

from dmelm.engine.running import Capacity, Runner, watching
from dmelm.engine.subset import Census
from dmelm.errors import InputError
from dmelm.estimators.base import whole_number
from dmelm.estimators.manifold import ManifoldELM, manifold_spec
from dmelm.estimators.predicting import predictor_spec
from dmelm.jobs import settings
from dmelm.jobs.features import Features
from dmelm.jobs.plan import Plan, log_plan
from dmelm.jobs.summary import StageTimes, describe_model, logging_to, versions
from dmelm.jobs.workers import require_visible
from dmelm.kernels.preprocessing.names import hint
from dmelm.persistence import save
from dmelm.storage.claim import claiming
from dmelm.storage.paths import CLAIM_NAME, absolute, remove, write_text
from dmelm.storage.run_folder import RunFolder
from dmelm.storage.work import WorkStore

FIRST_LINE = "# Written by dmelm. `dmelm run` on this file repeats the run.\n"


class RunJob:
    """A job that writes a run's folder. Its constructor checks the step and writes nothing."""

    estimator: Any
    results: Sequence[str] = ("model", "report", "workflow")

    def __init__(
        self,
        step: settings.FittingStep,
        features: Features,
        cluster: settings.Cluster,
        overwrite: bool,
    ) -> None:
        assert step.out is not None
        source = self.input = features.input
        self.features = features
        self.folder = RunFolder(absolute(step.out))
        identity = {
            "command": step.given()["command"],
            "input": source.describe(),
            "settings": step.identity(),
        }
        self.identity = json.loads(json.dumps(identity))
        self.overwrite = overwrite
        self.folder.check_usable(source.paths, self.identity, overwrite)
        only_step = step.changed(out=".").given("name", "input")
        repeat = {"input": source.given.given(), "steps": [only_step], "cluster": cluster.given()}
        self.workflow = tomli_w.dumps(_without_nulls(repeat))

    def plan(self, capacity: Capacity) -> dict[str, Any]:
        raise NotImplementedError

    def run(self) -> dict[str, Any]:
        """Do what is not done yet, and return the content of `run.json`."""
        started, times, folder = time.perf_counter(), StageTimes(), self.folder
        summary = {**self.identity, "versions": versions(), "timings": times.stages}
        log = summary["log"] = list[str]()
        self.plan(Runner().capacity())
        require_visible(self.input.paths)
        with claiming(folder.path), watching(times), logging_to(log.append):
            # Another run may have finished here since this job was made.
            folder.check_usable((), self.identity, self.overwrite)
            require_visible([folder.path / CLAIM_NAME])
            folder.begin(summary)
            store = WorkStore.at(folder.work)
            write_text(folder.staged("report"), self._work(summary, store))
            write_text(folder.staged("workflow"), self._workflow_text())
            remove(folder.staged("model"))
            save(self._model(), folder.staged("model"))
            summary |= {"work": sorted(store.used), "seconds": time.perf_counter() - started}
            return folder.finish(summary, self.results)

    def _work(self, summary: dict[str, Any], store: WorkStore) -> str:
        """Fit `estimator`, add to `summary`, and return the report."""
        raise NotImplementedError

    def _final_plan(self) -> Plan:
        """Plan again, now that the input is loaded and its shape is known, and log the choice."""
        log_plan(plan := self.plan(Runner().capacity()), self.input)
        return plan

    def _workflow_text(self) -> str:
        """Return the text of `workflow.toml`. A file that the user wrote stays as it is."""
        path = self.folder.result("workflow")
        found = path.read_bytes().decode(errors="replace") if path.exists() else FIRST_LINE
        return FIRST_LINE + self.workflow if found.startswith(FIRST_LINE) else found

    def _model(self) -> Any:
        preprocessor = self.features.preprocessor
        if preprocessor is None:
            return self.estimator
        return Pipeline([("prepare", preprocessor), ("model", self.estimator)])

    def _describe(self, census: Census) -> dict[str, Any]:
        described = {
            "n_rows": self.input.n_rows,
            **describe_model(self.estimator),
            **self.features.describe(),
        }
        counts = {"are mostly gaps": census.n_masked, "have no target": census.n_unlabelled}
        described["notices"] += [
            f"left out of the fit: {count:,} rows that {flaw}"
            for flaw, count in counts.items()
            if count
        ]
        return described | {
            "n_masked_rows": census.n_masked,
            "n_rows_without_target": census.n_unlabelled,
        }


def configured(estimator: Any, flags: Mapping[str, Any], assigned: Mapping[str, Any]) -> Any:
    """Return `estimator` with the parameters of the flags, and then those of `--set`."""
    # A run keeps its work in its own folder.
    known = [name for name in estimator.get_params() if name != "store"]
    for name in assigned:
        if name not in known:
            raise InputError(
                f"{type(estimator).__name__} has no setting {name!r}; {hint(name, known)}"
            )
    estimator.set_params(**{**flags, **assigned})
    # Resuming needs the same randomness again.
    whole_number("random_state", estimator.random_state, least=0)
    (manifold_spec if isinstance(estimator, ManifoldELM) else predictor_spec)(estimator)
    return estimator


def _without_nulls(value: Any) -> Any:
    """Return `value` without its None entries, which mean defaults and which TOML lacks."""
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item not in (None, {})}
    return list(map(_without_nulls, value)) if isinstance(value, list) else value
