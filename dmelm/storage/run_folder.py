"""The folder of one run: its files, its `run.json`, and what may be written over."""

import json
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from upath import UPath

from dmelm.errors import InputError
from dmelm.storage.paths import SCRATCH_PATTERN, is_vacant, move, refuse_overlap, remove, write_text
from dmelm.storage.work import CHECKPOINT_MARK

RUN_FORMAT_VERSION = 1


@dataclass(frozen=True)
class RunFolder:
    RESULTS: ClassVar = {
        "embedding": "embedding.zarr",
        "model": "model.zarr",
        "report": "report.html",
        "workflow": "workflow.toml",
    }

    path: UPath

    @property
    def summary(self) -> UPath:
        return self.path / "run.json"

    @property
    def work(self) -> UPath:
        return self.path / "work.zarr"

    def result(self, name: str) -> UPath:
        return self.path / self.RESULTS[name]

    def staged(self, name: str) -> UPath:
        """Return where a result waits until all of them are whole."""
        return self.work / f"next-{self.RESULTS[name]}"

    def read(self) -> dict[str, Any]:
        """Return the content of `run.json`, or nothing if this is no folder of dmelm's."""
        try:
            summary = json.loads(self.summary.read_bytes())
        except (FileNotFoundError, NotADirectoryError, ValueError):
            return {}
        return summary if isinstance(summary, dict) and "dmelm_run_format" in summary else {}

    def write(self, summary: dict[str, Any], status: str) -> dict[str, Any]:
        stamped = {"dmelm_run_format": RUN_FORMAT_VERSION, **summary, "status": status}
        write_text(self.summary, json.dumps(stamped, indent=2) + "\n")
        return stamped

    def is_complete(self) -> bool:
        return self.read().get("status") == "complete"

    def require_complete(self) -> None:
        if not self.is_complete():
            raise InputError(
                f"the run in {self.path} has not finished; the same command again resumes it"
            )

    def check_usable(
        self, inputs: Iterable[UPath], identity: Mapping[str, Any], overwrite: bool
    ) -> None:
        """Refuse, before anything is touched, a folder where a run would destroy something.

        `identity` holds the entries of `run.json` that decide the result.
        """
        refuse_overlap(self.path, inputs)
        earlier = self.read()
        if not earlier and not is_vacant(self.path, but=self.RESULTS["workflow"]):
            raise InputError(f"{self.path} holds other files; choose a new or empty folder")
        changed = [key for key, value in identity.items() if earlier.get(key) != value]
        if changed and self.is_complete() and not overwrite:
            raise InputError(
                f"{self.path} holds a finished run that differs in its {' and '.join(changed)}; "
                "choose another folder, or add --overwrite to replace it"
            )

    def begin(self, summary: dict[str, Any]) -> None:
        """Mark a run as begun. A finished one stays readable until its successor is whole."""
        for folder in (self.path, self.work):
            for leftover in folder.glob(SCRATCH_PATTERN):
                remove(leftover)
        if not self.is_complete():
            self.write(summary, "incomplete")

    def finish(self, summary: dict[str, Any], results: Collection[str]) -> dict[str, Any]:
        """Put the staged results in place, drop what no later run can use, and say "complete"."""
        self.write(summary, "incomplete")
        for name in self.RESULTS:
            if name not in results:
                remove(self.result(name))
            elif self.staged(name).exists():
                move(self.staged(name), self.result(name))
        for entry in list(self.work.iterdir()):
            is_bulky = CHECKPOINT_MARK in entry.name or entry.name.startswith(("parsed-", "next-"))
            if is_bulky and entry.name not in summary["work"]:
                remove(entry)
        return self.write(summary | {name: str(self.result(name)) for name in results}, "complete")
