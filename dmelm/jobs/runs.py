"""The steps that `embed` and `fit` share: checking, claiming and finishing a run's folder."""

import json
import time
from collections.abc import Mapping
from typing import Any

import tomli_w
from sklearn.pipeline import Pipeline
from upath import UPath

from dmelm.engine.running import Capacity, Runner, watching
from dmelm.engine.subset import Census
from dmelm.errors import InputError
from dmelm.estimators.base import set_feature_axes, whole_number
from dmelm.estimators.manifold import ManifoldELM, manifold_spec
from dmelm.estimators.predicting import predictor_spec
from dmelm.jobs import settings
from dmelm.jobs.features import Features
from dmelm.jobs.info import is_whole
from dmelm.jobs.plan import Plan, log_plan
from dmelm.jobs.summary import StageTimes, describe_model, logging_to, versions
from dmelm.jobs.workers import checking_workers, require_visible
from dmelm.kernels.preprocessing.names import hint
from dmelm.model.schema import FORMAT_VERSION
from dmelm.persistence import write_model
from dmelm.storage.groups import read_header
from dmelm.storage.paths import absolute, read_bytes, remove, write_text
from dmelm.storage.records import digest
from dmelm.storage.run_folder import RunFolder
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
    ) -> None:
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
        self.identity = json.loads(json.dumps(identity))
        self.overwrite = overwrite
        self.publication = self.folder.publication(digest([__version__, self.identity]))
        self.publication.precheck(self._check)
        # The results that are to be committed, by name. The others are in place already.
        self.staged = dict[str, UPath]()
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
        publication = self.publication
        self.plan(Runner().capacity())
        require_visible(self.input.paths)
        with publication.claimed(self._check, folder.path):
            if earlier := self._run_of_other_code():
                return earlier
            publication.claim.confirm()
            folder.begin(summary)
            store = publication.open_store()
            with (
                checking_workers(publication, self.input.paths),
                watching(times),
                logging_to(log.append),
            ):
                report = self._work(summary, store)
            self._stage_model(summary["chosen"])
            write_text(self._stage("report"), report)
            # A workflow file that the user wrote stays as it is.
            found = read_bytes(folder.result("workflow"))
            if found is None or found.startswith(FIRST_LINE.encode()):
                write_text(self._stage("workflow"), FIRST_LINE + self.workflow)
            summary |= {"work": sorted(store.used), "seconds": time.perf_counter() - started}
            return folder.finish(publication, summary, self.staged)

    def _check(self) -> None:
        self.folder.check_usable(self.input.paths, self.identity, self.overwrite)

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
            raise self.folder.refusal("is damaged, and that only its own release could mend")
        notice = "another release finished this run, so it is left as it is; --overwrite fits anew"
        return summary | {"notices": [*summary.get("notices", ()), notice]}

    def _stage(self, name: str) -> UPath:
        self.staged[name] = self.publication.staged(self.folder.RESULTS[name])
        return self.staged[name]

    def _stage_model(self, chosen: Mapping[str, Any]) -> None:
        """Stage the model, unless the very same one is in place."""
        # What is chosen can depend on the workers' memory. A float may differ by rounding.
        earlier = {} if self.overwrite else self.folder.finished().get("chosen", {})
        for name, value in earlier.items():
            if not isinstance(value, float) and value != (now := chosen.get(name)):
                raise self.folder.refusal(f"chose {name}={value}, where these workers give {now}")
        remove(staged := self._stage("model"))
        write_model(self._model(), staged, run=self.identity)
        stored = self.folder.result("model")
        if read_header(stored) == read_header(staged) and is_whole(stored):
            del self.staged["model"]

    def _work(self, summary: dict[str, Any], store: WorkStore) -> str:
        """Fit `estimator`, add to `summary`, and return the report."""
        raise NotImplementedError

    def _final_plan(self) -> Plan:
        """Plan again, now that the input is loaded and its shape is known, and log the choice."""
        log_plan(plan := self.plan(Runner().capacity()), self.input)
        return plan

    def _model(self) -> Any:
        set_feature_axes(self.estimator, self.input.feature_axes(self.features.places))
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
