"""What every job with a run folder does around its own work."""

import json
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from dmelm.persistence import save
from dmelm.pipeline.summary import StageTimes, versions
from dmelm.pipeline.workers import require_visible
from dmelm.stages.running import watching
from dmelm.storage.inputs import Source
from dmelm.storage.paths import absolute
from dmelm.storage.run_folder import RunFolder


class RunJob:
    """Making one checks all that can be checked without a cluster, and touches nothing."""

    model: Any
    results: tuple[str, ...] = ("model", "report")

    def __init__(
        self, sources: list[Source], out: Path, identity: dict[str, Any], overwrite: bool
    ) -> None:
        """The first source holds the rows. `identity` is all that decides the result."""
        self.source = sources[0]
        self.inputs = list(dict.fromkeys(source.path for source in sources))
        self.folder = RunFolder(absolute(out))
        self.identity = json.loads(json.dumps(identity))
        self.folder.check_usable(self.inputs, self.identity, overwrite)

    def run(self) -> dict[str, Any]:
        """Do what is not done yet, and return the content of `run.json`."""
        started, times, folder = time.perf_counter(), StageTimes(), self.folder
        summary = {**self.identity, "n_rows": self.source.shape[0], "versions": versions()}
        require_visible(self.inputs)
        folder.begin(summary)
        require_visible([folder.summary])
        summary["timings"] = times.stages
        with watching(times), ExitStack() as put_in_place:
            page = self._work(summary, put_in_place)
            # From here on the folder mixes old and new results, until the last line.
            folder.write(summary, "incomplete")
        save(self.model, folder.model)
        folder.report.write_text(page, encoding="utf-8")
        folder.keep_only(self.results)
        summary |= {name: str(getattr(folder, name)) for name in self.results}
        return folder.write(summary | {"seconds": time.perf_counter() - started}, "complete")

    def _work(self, summary: dict[str, Any], put_in_place: ExitStack) -> str:
        """Fit `model`, add to `summary`, and return the report."""
        raise NotImplementedError
