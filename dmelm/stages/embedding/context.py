"""What the landmarks, layouts and maps of one fit work from."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar, cast

import dask.array as da
from dask.delayed import Delayed

from dmelm.engine.rows import Rows
from dmelm.engine.running import Runner, task, task_name
from dmelm.kernels.embedding.preparation import Projector
from dmelm.stages.embedding.plan import Plan
from dmelm.stages.embedding.projected import ProjectedRows
from dmelm.stages.embedding.spec import ManifoldSpec
from dmelm.storage.work import Stage, Work, WorkStore

T = TypeVar("T")


def stored_call(
    store: WorkStore, stage: Stage, function: Callable[..., Any], *inputs: Work, **settings: Any
) -> Work:
    """Return `function` of finished `inputs` as work that is stored, keyed by the call."""
    build = partial(task, function, *(work.value for work in inputs), **settings)
    depends_on = (task_name(function), [work.key for work in inputs], settings)
    return store.get_or_compute(stage, depends_on, build)


@dataclass(frozen=True)
class Context:
    """The input with its guiding `labels`, the settings and the plan.

    `prepared` is the finished `Prepared` sample, whose points have this `shape`.
    """

    projected: ProjectedRows
    labels: da.Array | None
    store: WorkStore
    spec: ManifoldSpec
    plan: Plan
    prepared: Work
    shape: tuple[int, int]
    _results: dict[Any, Any] = field(default_factory=dict)

    @property
    def rows(self) -> Rows:
        return self.projected.rows

    @property
    def runner(self) -> Runner:
        return self.rows.runner

    def rows_to_project(self) -> tuple[Rows, Delayed]:
        """Return the rows for a pass, which may be kept ones, and the `Projector` for those."""
        projector = self.prepared.value.projector
        rows, projection = self.projected.under(projector.projection)
        return rows, task(Projector, projection, projector.step)

    def work(
        self, stage: Stage, function: Callable[..., Any], *inputs: Work, **settings: Any
    ) -> Work:
        """Return the `stored_call`, which is not yet computed."""
        return stored_call(self.store, stage, function, *inputs, **settings)

    def finish(self, title: str, work: Work) -> Work:
        """Compute one piece of work as the stage of this title, and leave it on the workers."""
        return self.runner.persist_stage(title, [work])[0]

    def once(self, function: Callable[..., T], *arguments: Any) -> T:
        """Return ``function(self, *arguments)``, which only the first such call computes."""
        key = (function, *arguments)
        if key not in self._results:
            self._results[key] = function(self, *arguments)
        return cast(T, self._results[key])
