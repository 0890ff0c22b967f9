"""A workflow's steps, with their paths settled and checked before any of them starts."""

import json
import tomllib
from collections.abc import Iterator
from typing import Any, Protocol

from upath import UPath

from dmelm.engine.running import Capacity, Runner
from dmelm.errors import InputError
from dmelm.jobs import settings
from dmelm.jobs.apply import ApplyJob
from dmelm.jobs.embed import EmbedJob, embedder_for
from dmelm.jobs.fit import FitJob, predictor_for
from dmelm.jobs.inputs import OpenInput, TableInput
from dmelm.jobs.remembered import open_as_fitted
from dmelm.jobs.score import ScoreJob
from dmelm.jobs.settings import Apply, Embed, Fit, Score, Step, Workflow
from dmelm.jobs.workers import require_same_version
from dmelm.storage.exports import check_output
from dmelm.storage.inputs.files import has_known_suffix
from dmelm.storage.names import folded
from dmelm.storage.paths import absolute, exists, is_url, write_text
from dmelm.storage.retries import retried
from dmelm.storage.run_folder import RunFolder, as_valid_json
from dmelm.storage.web.filesystem import text_with_secrets

CLUSTER_FILES = ("scheduler_file", "tls_ca", "tls_cert", "tls_key")


class Job(Protocol):
    input: OpenInput

    def plan(self, capacity: Capacity) -> dict[str, Any]: ...

    def run(self) -> dict[str, Any]: ...


def read_workflow(path: UPath) -> Workflow:
    try:
        given = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except FileNotFoundError:
        raise InputError(f"{path} does not exist") from None
    except (IsADirectoryError, ValueError) as error:
        raise InputError(f"{path} is not a TOML file in UTF-8: {error}") from None
    return settings.checked(Workflow, given, f"{path}: ")


class Steps:
    """A workflow's jobs. The constructor checks each whose input exists, and writes nothing.

    Paths are relative to `folder`. A workflow file also keeps receipts and scores in its `out`.
    `table_values` and `array_values` are the sizes of the largest input of each kind.
    """

    def __init__(self, workflow: Workflow, folder: UPath, overwrite: bool, is_file: bool) -> None:
        self._folder, self._overwrite, self._is_file = folder, overwrite, is_file
        self._out = _within(folder, workflow.out)
        self.cluster = with_files_in(folder, workflow.cluster)
        self._steps, self._jobs = dict[str, Step](), dict[str, Job]()
        self.table_values = self.array_values = 0
        for step in workflow.steps:
            name = step.name or step.command
            if folded(name) in map(folded, self._steps):
                raise InputError(f"two steps are named {name!r}; give each a name of its own")
            self._add(name, step, workflow.input)

    def plans(self, capacity: Capacity) -> dict[str, Any]:
        """Return the memory plans of the steps whose shapes are known by now."""
        return {name: job.plan(capacity) for name, job in self._jobs.items()}

    def run(self) -> Iterator[tuple[str, dict[str, Any]]]:
        """Run the steps in turn, and yield each one's name and summary."""
        Runner().capacity()  # An adaptive cluster starts its first worker for this.
        require_same_version()
        for name, step in self._steps.items():
            summary = (self._jobs.pop(name, None) or self._job(name, step)).run()
            if self._is_file and isinstance(step, Score):
                text = json.dumps(as_valid_json(summary), indent=2)
                write_text(self._out / f"{name}.json", text + "\n")
            yield name, summary

    def _add(self, name: str, step: Step, shared: settings.Input | None) -> None:
        given = step.input or shared
        if given is None:
            raise InputError(f"the step {name!r} has no input, and nor has the workflow")
        reads_step = given.path in self._steps
        if reads_step:
            given = given.changed(path=self._output_of(given.path))
        else:
            # A file of the same kind as the workflow's input is read in the same way.
            path = _within(self._folder, given.path)
            if shared and _within(self._folder, shared.path).suffix == path.suffix:
                given = shared.changed(**given.model_dump(exclude_unset=True))
            given = given.changed(path=text_with_secrets(path))
        maker = self._steps.get(step.model) if isinstance(step, Apply | Score) else None
        self._steps[name] = step = step.changed(input=given, **self._paths(name, step))
        outs = [earlier.out for earlier in self._steps.values() if not isinstance(earlier, Score)]
        if len({folded(str(out)) for out in outs}) < len(outs):
            raise InputError(f"the step {name!r} would write over an earlier step's result")
        has_earlier_map = isinstance(step, Embed) and step.init in outs[:-1]
        if not (reads_step or maker or has_earlier_map):
            self._jobs[name] = self._job(name, step)
            self._count(self._jobs[name].input)
            return
        if maker and maker.input and not reads_step:
            self._count(retried(given.path, open_as_fitted, given, maker.input.given()))
        if isinstance(step, Embed):
            embedder_for(step)
        elif isinstance(step, Fit):
            predictor_for(step)
        elif isinstance(step, Apply):
            check_output(absolute(str(step.out)), ())

    def _count(self, source: OpenInput) -> None:
        if isinstance(source, TableInput):
            self.table_values = max(self.table_values, source.n_values)
        else:
            self.array_values = max(self.array_values, source.n_values)

    def _paths(self, name: str, step: Step) -> dict[str, Any]:
        def as_file(path: str) -> str:
            is_file = has_known_suffix(path) and exists(_within(self._folder, path))
            return text_with_secrets(_within(self._folder, path)) if is_file else path

        paths: dict[str, Any] = {}
        if not isinstance(step, Score):
            usual = f"{name}.zarr" if isinstance(step, Apply) else name
            paths["out"] = str(_within(self._out, step.out or usual))
        if isinstance(step, Apply | Score):
            paths["model"] = self._model_path(step.model)
        for key in ("target", "keep"):
            if hasattr(step, key):
                paths[key] = tuple(map(as_file, getattr(step, key)))
        for key in ("color_by", "guide_by", "batch"):
            if column := getattr(step, key, None):
                paths[key] = as_file(column)
        if isinstance(step, Embed) and step.init:
            paths["init"] = self._model_path(step.init)
        return paths

    def _model_path(self, model: str) -> str:
        """Return the folder of the earlier step of this name, or else the path that it is."""
        maker = self._steps.get(model)
        if isinstance(maker, Apply | Score):
            raise InputError(f"the step {model!r} makes no model")
        return str(maker.out) if maker else text_with_secrets(_within(self._folder, model))

    def _output_of(self, name: str) -> str:
        step = self._steps[name]
        if isinstance(step, Fit | Score):
            raise InputError(
                f"the step {name!r} writes no rows; read those of an embed or an apply"
            )
        out = absolute(str(step.out))
        return str(RunFolder(out).result("embedding") if isinstance(step, Embed) else out)

    def _job(self, name: str, step: Step) -> Job:
        assert step.input is not None
        return retried(step.input.path, self._opened_job, name, step)

    def _opened_job(self, name: str, step: Step) -> Job:
        if isinstance(step, Embed):
            return EmbedJob(step, self.cluster, self._overwrite)
        if isinstance(step, Fit):
            return FitJob(step, self.cluster, self._overwrite)
        if isinstance(step, Apply):
            receipt = self._out / f".{name}.receipt" if self._is_file else None
            return ApplyJob(step, self._overwrite, receipt)
        return ScoreJob(step, is_local=not (self.cluster.is_remote or self.cluster.slurm))


def with_files_in(folder: UPath, cluster: settings.Cluster) -> settings.Cluster:
    """Return the cluster's settings, with their relative paths taken from `folder`."""
    files = {key: path for key, path in cluster.given().items() if key in CLUSTER_FILES and path}
    return cluster.changed(**{key: str(_within(folder, path)) for key, path in files.items()})


def _within(folder: UPath, path: str) -> UPath:
    is_whole = is_url(path) or UPath(path).expanduser().is_absolute()
    return absolute(path if is_whole else str(folder) if path == "." else f"{folder}/{path}")
