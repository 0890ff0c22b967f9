"""The folder of one run: its files, its `run.json`, and what may be written over."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from upath import UPath

from dmelm.errors import DamagedError, InputError
from dmelm.storage import migrations
from dmelm.storage.checksums import SEAL_SUFFIX, file_checksum
from dmelm.storage.groups import read_header, read_json
from dmelm.storage.outputs import REPAIR
from dmelm.storage.paths import (
    SCRATCH,
    entries,
    exists,
    is_vacant,
    refuse_overlap,
    remove,
    write_text,
)
from dmelm.storage.publishing import WORK_NAME, Publication, readable
from dmelm.storage.records import sealed
from dmelm.storage.summary_types import identity_fault, summary_fault
from dmelm.storage.work import CHECKPOINT_MARK

RUN_FORMAT_VERSION = 1
SUMMARY_NAME = "run.json"
# Other programs write a run.json too. This entry marks dmelm's.
FORMAT_KEY = "dmelm_run_format"
# An absolute path or a URL, with a suffix. `/group/y` has none, and is an array inside HDF5.
_FILE = re.compile(r"(?s)(/|\\\\|[A-Za-z]:[/\\]|[\w+]+://).*\.\w+/?")


@dataclass(frozen=True)
class RunFolder:
    RESULTS: ClassVar = {
        "embedding": "embedding.zarr",
        "markers": "markers.csv",
        "model": "model.zarr",
        "report": "report.html",
        "workflow": "workflow.toml",
    }

    path: UPath

    @property
    def summary(self) -> UPath:
        return self.path / SUMMARY_NAME

    @property
    def work(self) -> UPath:
        return self.path / WORK_NAME

    def result(self, name: str) -> UPath:
        return self.path / self.RESULTS[name]

    def publication(self, key: str) -> Publication:
        return Publication(self.path, self.path, [SUMMARY_NAME, *self.RESULTS.values()], key)

    def read(self) -> dict[str, Any]:
        """Return the content of `run.json`, or {} if it is missing, malformed or not dmelm's."""
        summary = read_json(self.summary)
        return summary if FORMAT_KEY in summary and not summary_fault(summary) else {}

    def malformed(self) -> str | None:
        """Return a sentence on what is wrong, if `run.json` has an entry of the wrong type."""
        summary = read_json(self.summary)
        fault = summary_fault(summary) if FORMAT_KEY in summary else None
        return f"{self.summary} is damaged: {fault}" if fault else None

    def model_header(self) -> dict[str, Any]:
        return read_header(readable(self.result("model")))

    def finished(self) -> dict[str, Any]:
        """Return what is known of the finished run here, if any: at least its identity.

        The model's header repeats that, for when `run.json` is lost or damaged.
        """
        summary = self.read()
        is_finished = migrations.describes_finished_run(summary)
        if is_finished and is_unchanged(summary):
            return summary
        model = self.model_header()
        if identity := _identity_in(model):
            return identity
        if is_finished:
            return summary
        return {"command": None} if model and not summary else {}

    def require_complete(self) -> None:
        if self.read().get("status") != "complete":
            raise InputError(
                f"the run in {self.path} has not finished; the same command again resumes it"
            )

    def check_usable(
        self,
        inputs: Iterable[UPath],
        identity: Mapping[str, Any],
        overwrite: bool,
        notes: Sequence[str] = (),
    ) -> None:
        """Refuse, before anything is touched, a folder where a run would destroy something.

        `identity` holds the entries of `run.json` that decide the result. `notes` say why the
        input may count as another although it looks the same.
        """
        refuse_overlap(self.path, inputs)
        if not self._is_run_folder() and not is_vacant(self.path, but=self.RESULTS["workflow"]):
            raise InputError(f"{self.path} holds other files; choose a new or empty folder")
        if overwrite:
            return
        earlier = self.finished()
        if earlier and not earlier.get("command"):
            raise self.refusal(f"has lost its {SUMMARY_NAME}, so its settings are unknown")
        # Where `run.json` is lost, `earlier` comes from the model, which holds no paths.
        shortened = portable(identity)
        changed = [
            key
            for key, value in identity.items()
            if earlier.get(key, value) not in (value, shortened[key])
        ]
        if changed:
            # Other settings or another input explain other features, so only they are named.
            causes = [key for key in changed if key != "features"] or changed
            why = f" ({'; '.join(notes)})" if notes and "input" in causes else ""
            raise self.refusal(f"differs in its {' and '.join(causes)}{why}")
        for name in {*results_of(identity)} - {*results_of(earlier)}:
            if name != "workflow" and exists(self.result(name)):
                raise InputError(f"{self.result(name)} exists; add --overwrite to replace it")

    def refusal(self, difference: str) -> InputError:
        """Return the error for a finished run that may not be replaced."""
        return InputError(
            f"{self.path} holds a finished run that {difference}; "
            "choose another folder, or add --overwrite to replace it"
        )

    def begin(self, summary: dict[str, Any]) -> None:
        """Mark a run as begun. A finished one stays readable until the new one is complete."""
        names = (SUMMARY_NAME, *self.RESULTS.values())
        for name in entries(self.path):
            if (scratch := SCRATCH.fullmatch(name)) and scratch[1] in names:
                remove(self.path / name)
        if not self.finished():
            _write(self.summary, summary, "incomplete")

    def finish(
        self, publication: Publication, summary: dict[str, Any], staged: Mapping[str, UPath]
    ) -> dict[str, Any]:
        """Commit the `staged` results and then `run.json`, and drop what no later run can use."""
        if "markers" in staged:
            summary = summary | {"markers_checksum": file_checksum(staged["markers"])}
        names = results_of(summary)
        summary = summary | {name: str(self.result(name)) for name in names}
        summary["report_checksum"] = file_checksum(staged["report"])
        summary = _write(last := publication.staged(SUMMARY_NAME), summary, "complete")
        earlier = results_of(self.finished())
        removals = [self.RESULTS[name] for name in earlier if name not in names]
        # No `run.json` says "complete" of results that are half old and half new.
        if removals or {"model", "embedding"} & set(staged):
            removals.insert(0, SUMMARY_NAME)
        results = {self.RESULTS[name]: path for name, path in staged.items()}
        publication.commit(results | {SUMMARY_NAME: last}, removals)

        def is_obsolete(name: str) -> bool:
            is_bulky = CHECKPOINT_MARK in name or name.startswith(("parsed-", "projected-"))
            return is_bulky and name.removesuffix(SEAL_SUFFIX) not in summary["work"]

        publication.tidy(is_obsolete)
        return summary

    def _is_run_folder(self) -> bool:
        if summary := read_json(self.summary):
            return FORMAT_KEY in summary or "run" in self.model_header()
        model = self.model_header()
        has_work = bool(read_header(self.work).get("work"))
        return has_work or "run" in model or (bool(model) and exists(self.summary))


def results_of(run: Mapping[str, Any]) -> list[str]:
    """Return the results in the folder of a finished run, or those that a new one may write."""
    if not run.get("command"):
        return []
    lacking = ["embedding", "markers"] if run["command"] == "fit" else []
    if "work" in run and "markers_checksum" not in run:
        lacking.append("markers")
    return [name for name in RunFolder.RESULTS if name not in lacking]


def identity_of(path: UPath) -> dict[str, Any]:
    """Return the ``command``, ``input`` and ``settings`` that made a run's folder or a model.

    Each that is present has its proper type. A model that no command made gives {}. If `run.json`
    is damaged, the copy in the model's header is used; with no such copy, raise `DamagedError`.
    """
    folder = RunFolder(path)
    identity = folder.finished() or _identity_in(read_header(readable(path)))
    if not identity.get("command") and (fault := folder.malformed()):
        raise DamagedError(f"{fault}; {REPAIR}")
    return {key: identity[key] for key in ("command", "input", "settings") if identity.get(key)}


def portable(identity: Mapping[str, Any]) -> dict[str, Any]:
    """Return a run's identity with each path cut to its last part, for a model's header."""

    def last_part(path: str) -> str:
        return re.split(r"[/\\]", path.rstrip("/\\"))[-1]

    def shortened(key: str, value: Any) -> Any:
        if isinstance(value, dict):
            return {name: shortened(name, item) for name, item in value.items()}
        if isinstance(value, list):
            return [shortened(key, item) for item in value]
        if isinstance(value, str) and key != "array" and (key == "path" or _FILE.fullmatch(value)):
            return last_part(value)
        return value

    return {key: shortened(key, value) for key, value in identity.items()}


def _identity_in(model_header: Mapping[str, Any]) -> dict[str, Any]:
    identity = model_header.get("run")
    return dict(identity) if isinstance(identity, dict) and not identity_fault(identity) else {}


def is_unchanged(summary: Mapping[str, Any]) -> bool:
    """Return whether `run.json` matches its checksum."""
    if migrations.is_format_1_summary(summary):
        return True
    return bool(summary.get("checksum") == sealed(summary)["checksum"])


def as_valid_json(summary: Mapping[str, Any]) -> dict[str, Any]:
    """Return a summary as JSON reads it back, with null for NaN and infinity, which JSON lacks."""
    return dict(json.loads(json.dumps(summary), parse_constant=lambda _: None))


def _write(path: UPath, summary: dict[str, Any], status: str) -> dict[str, Any]:
    stamped = {FORMAT_KEY: RUN_FORMAT_VERSION, **summary, "status": status}
    stamped = sealed(as_valid_json(stamped))
    write_text(path, json.dumps(stamped, indent=2) + "\n")
    return dict(stamped)
