"""The folder of one run: its files, its `run.json`, and what may be written over."""

import json
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from dmelm.errors import InputError
from dmelm.storage.paths import SCRATCH_PATTERN, is_vacant, refuse_overlap, remove, replacing

RUN_FORMAT_VERSION = 1


@dataclass(frozen=True)
class RunFolder:
    RESULTS: ClassVar = ("embedding", "model", "report")

    path: Path

    @property
    def summary(self) -> Path:
        return self.path / "run.json"

    @property
    def model(self) -> Path:
        return self.path / "model.zarr"

    @property
    def work(self) -> Path:
        return self.path / "work.zarr"

    @property
    def embedding(self) -> Path:
        return self.path / "embedding.zarr"

    @property
    def report(self) -> Path:
        return self.path / "report.html"

    def read(self) -> dict[str, Any]:
        """The content of `run.json`, or nothing if this is no folder of dmelm's."""
        try:
            summary = json.loads(self.summary.read_bytes())
        except (OSError, ValueError):
            return {}
        return summary if isinstance(summary, dict) and "dmelm_run_format" in summary else {}

    def write(self, summary: dict[str, Any], status: str) -> dict[str, Any]:
        stamped = {"dmelm_run_format": RUN_FORMAT_VERSION, **summary, "status": status}
        with replacing(self.summary) as scratch:
            scratch.write_text(json.dumps(stamped, indent=2) + "\n", encoding="utf-8")
        return stamped

    def is_run(self) -> bool:
        return bool(self.read())

    def is_complete(self) -> bool:
        return self.read().get("status") == "complete"

    def require_complete(self) -> None:
        if not self.is_complete():
            raise InputError(
                f"the run in {self.path} has not finished; the same command again resumes it"
            )

    def check_usable(self, inputs: list[Path], identity: dict[str, Any], overwrite: bool) -> None:
        """Refuse, before anything is touched, a folder where a run would destroy something.

        `identity` holds the entries of `run.json` that decide the result.
        """
        refuse_overlap(self.path, inputs)
        earlier = self.read()
        if not earlier and not is_vacant(self.path):
            raise InputError(f"{self.path} holds other files; choose a new or empty folder")
        changed = [key for key, value in identity.items() if earlier.get(key) != value]
        if changed and self.is_complete() and not overwrite:
            raise InputError(
                f"{self.path} holds a finished run that differs in its {' and '.join(changed)}; "
                "choose another folder, or add --overwrite to replace it"
            )

    def keep_only(self, results: Collection[str]) -> None:
        """Remove what an earlier run of another command left."""
        for name in set(self.RESULTS) - set(results):
            remove(getattr(self, name))

    def begin(self, summary: dict[str, Any]) -> None:
        """Claim the folder. A finished run in it stays readable until its successor is whole."""
        for folder in (self.path, self.work):
            for leftover in folder.glob(SCRATCH_PATTERN):
                remove(leftover)
        if not self.is_complete():
            self.write(summary, "incomplete")
