"""The steps that `embed` and `fit` share: checking, claiming and finishing a run's folder."""

import json
import sys
import time
from collections.abc import Mapping
from typing import Any

import tomli_w
from sklearn.pipeline import Pipeline
from upath import UPath

from dmelm.engine.memory import USABLE_SHARE
from dmelm.engine.running import Capacity, Runner, watching
from dmelm.engine.subset import Census
from dmelm.errors import InputError, without_secrets
from dmelm.estimators.manifold import ManifoldELM, manifold_spec
from dmelm.estimators.parameters import whole_number
from dmelm.estimators.predicting import predictor_spec
from dmelm.estimators.tables import READING, TablePredictor, table_spec
from dmelm.jobs import settings
from dmelm.jobs.features import Features
from dmelm.jobs.info import is_whole
from dmelm.jobs.plan import Plan, log_plan
from dmelm.jobs.summary import StageTimes, describe_model, logging_to, versions
from dmelm.jobs.workers import checking_workers, require_visible
from dmelm.kernels.preprocessing.names import hint
from dmelm.model.schema import FORMAT_VERSION
from dmelm.notices import collecting_notices
from dmelm.persistence import NOT_STORED, write_model
from dmelm.stages.capacity import settled_capacity
from dmelm.stages.preprocessing.remarks import describe_rules
from dmelm.storage.groups import read_header
from dmelm.storage.migrations import identity_as_written
from dmelm.storage.paths import absolute, read_bytes, remove, write_text
from dmelm.storage.records import digest
from dmelm.storage.run_folder import RunFolder, portable
from dmelm.storage.work import WorkStore
from dmelm.version import __version__

FIRST_LINE = "# Written by dmelm. `dmelm run` on this file repeats the run.\n"


class RunJob:
    """A job that writes a run's folder. Its constructor checks the step and writes nothing."""

    estimator: Any

    def __init__(
        self,
        step: settings.FittingStep,
        features: Features,
        cluster: settings.Cluster,
        overwrite: bool,
        earlier_map: str | None = None,
    ) -> None:
        """`earlier_map` is a digest of the model that the fit starts from."""
        assert step.out is not None
        source = self.input = features.input
        self.features = features
        self.folder = RunFolder(absolute(step.out))
        identity = {
            "command": step.given()["command"],
            "input": source.describe(),
            "settings": step.identity(),
            # A flag that only shows a column still takes it out of the features.
            "features": digest(features.names),
        }
        if earlier_map:
            identity["init"] = earlier_map
        self.identity = _to_store(json.loads(json.dumps(identity)))
        self.overwrite = overwrite
        self.publication = self.folder.publication(digest([__version__, self.identity]))
        self.publication.precheck(self._check)
        # The results that are to be committed, by name. The others are in place already.
        self.staged = dict[str, UPath]()
        self._step, self._cluster = step, cluster

    def plan(self, capacity: Capacity) -> dict[str, Any]:
        raise NotImplementedError

    def run(self) -> dict[str, Any]:
        """Do what is not done yet, and return the content of `run.json`."""
        started, times, folder = time.perf_counter(), StageTimes(), self.folder
        summary = {**self.identity, "versions": versions(), "timings": times.stages}
        log = summary["log"] = list[str]()
        publication = self.publication
        self.plan(Runner().capacity())
        require_visible(self.input.paths)
        with publication.claimed(self._check, folder.path):
            if earlier := self._run_of_other_code():
                return earlier
            publication.claim.confirm()
            folder.begin(summary)
            store = publication.open_store()
            runner = Runner(planned=self._settled_capacity(store))
            summary["planned_for"] = _size_of(runner.capacity())
            with (
                checking_workers(publication, self.input.paths),
                collecting_notices(self.input.notices),
                watching(times),
                logging_to(log.append),
            ):
                self._check_plan_fits(self.plan(runner.capacity()))
                report = self._work(summary, runner, store)
            self._stage_model()
            write_text(self._stage("report"), report)
            # A workflow file that the user wrote stays as it is.
            found = read_bytes(folder.result("workflow"))
            if found is None or found.startswith(FIRST_LINE.encode()):
                write_text(self._stage("workflow"), self._workflow(summary["planned_for"]))
            summary |= {"work": sorted(store.used), "seconds": time.perf_counter() - started}
            return folder.finish(publication, summary, self.staged)

    def _settled_capacity(self, store: WorkStore) -> Capacity:
        """Return the capacity that the step names, or that this same run was begun with."""
        finished = self.folder.finished()
        named = self._step.planned_for
        if named is None and not self.overwrite and "planned_for" in finished:
            named = settings.checked(settings.WorkerSize, finished["planned_for"])
        if named is None:
            # Replacing a finished run is a new beginning.
            return settled_capacity(Runner(), store, [self.identity, finished.get("checksum")])
        return Capacity(named.memory, named.threads, named.threads)

    def _check_plan_fits(self, plan: Plan) -> None:
        """Refuse a plan for the workers that the step names, if those at hand are too small."""
        peak = max(stage["peak_bytes"] for stage in plan["stages"].values())
        memory = Runner().capacity().memory
        if (named := self._step.planned_for) and memory < min(named.memory, peak / USABLE_SHARE):
            raise InputError(
                f"the step is planned for workers of {named.memory / 1e6:,.0f} MB and needs about "
                f"{peak / 1e6:,.0f} MB, but these have {memory / 1e6:,.0f} MB; use larger ones, "
                "or remove planned_for to fit a model that suits these"
            )

    def _workflow(self, planned_for: Mapping[str, Any]) -> str:
        """Return the text of the workflow file that repeats this run."""
        step = self._step.changed(out=".").given("name", "input") | {"planned_for": planned_for}
        repeat = {"input": self.input.given.given(), "steps": [step]}
        return FIRST_LINE + tomli_w.dumps(_to_store(repeat | {"cluster": self._cluster.given()}))

    def _check(self) -> None:
        source, header = self.input, self.folder.model_header()
        identity = identity_as_written(self.identity, header.get("format_version"))
        self.folder.check_usable(source.paths, identity, self.overwrite, source.files.notices)

    def _run_of_other_code(self) -> dict[str, Any] | None:
        """Return the same run if another release finished it: this one's result may differ."""
        header, summary = self.folder.model_header(), self.folder.read()
        code = (header.get("format_version"), header.get("written_by"))
        is_this_code = code == (FORMAT_VERSION, __version__)
        if self.overwrite or not header or (is_this_code and "run" in header):
            return None
        if not is_whole(self.folder.result("model")):
            return None
        if is_this_code:
            raise self.folder.refusal("has had another model saved over its own")
        if not (summary and is_whole(self.folder.path)):
            raise self.folder.refusal("is damaged, and was made by another release")
        notice = "another release finished this run, so it is left as it is; --overwrite fits anew"
        return summary | {"notices": [*summary.get("notices", ()), notice]}

    def _stage(self, name: str) -> UPath:
        self.staged[name] = self.publication.staged(self.folder.RESULTS[name])
        return self.staged[name]

    def _stage_model(self) -> None:
        """Stage the model, unless the very same one is in place."""
        remove(staged := self._stage("model"))
        write_model(self._model(), staged, run=portable(self.identity))
        stored = self.folder.result("model")
        if read_header(stored) == read_header(staged) and is_whole(stored):
            del self.staged["model"]

    def _work(self, summary: dict[str, Any], runner: Runner, store: WorkStore) -> str:
        """Fit `estimator`, add to `summary`, and return the report."""
        raise NotImplementedError

    def _final_plan(self, runner: Runner) -> Plan:
        """Plan again, now that the input is loaded and its shape is known, and log the choice."""
        log_plan(plan := self.plan(runner.capacity()), self.input)
        return plan

    def _model(self) -> Any:
        preprocessor = self.features.preprocessor
        if preprocessor is None:
            return self.estimator
        return Pipeline([("prepare", preprocessor), ("model", self.estimator)])

    def _describe(self, census: Census) -> dict[str, Any]:
        rules = self.features.rules
        return {
            "n_rows": self.input.n_rows,
            **describe_model(self.estimator),
            "notices": list(self.input.notices),
            **({"preparation": describe_rules(rules)} if rules else {}),
            "n_masked_rows": census.n_masked,
            "n_rows_without_target": census.n_unlabelled,
        }


def configured(estimator: Any, flags: Mapping[str, Any], assigned: Mapping[str, Any]) -> Any:
    """Return `estimator` with the parameters of the flags, and then those of `--set`."""
    # A run keeps its work in its own folder, --init names an earlier one, and the flags of the
    # input say how to read it.
    known = [name for name in estimator.get_params() if name not in (*NOT_STORED, *READING)]
    for name in assigned:
        if name not in known:
            raise InputError(
                f"{type(estimator).__name__} has no setting {name!r}; {hint(name, known)}"
            )
    estimator.set_params(**{**flags, **assigned})
    # Resuming needs the same randomness again.
    whole_number("random_state", estimator.random_state, least=0)
    if isinstance(estimator, ManifoldELM):
        manifold_spec(estimator)
    elif isinstance(estimator, TablePredictor):
        table_spec(estimator)
    else:
        predictor_spec(estimator)
    return estimator


def _size_of(capacity: Capacity) -> dict[str, Any]:
    # A worker with no limit, on a host that cannot be asked, has infinite memory. JSON has none.
    return {"memory": int(min(capacity.memory, sys.maxsize)), "threads": capacity.threads}


def _to_store(value: Any) -> Any:
    """Return settings without the secrets in URLs, and without None, which TOML lacks."""
    if isinstance(value, dict):
        kept = {key: item for key, item in value.items() if item is not None}
        return {key: _to_store(item) for key, item in kept.items()}
    if isinstance(value, list):
        return list(map(_to_store, value))
    return without_secrets(value) if isinstance(value, str) else value
