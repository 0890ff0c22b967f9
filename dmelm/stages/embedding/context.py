"""What every layout of one fit works from."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import dask.array as da

from dmelm.engine.passes import Pass
from dmelm.engine.rows import Rows
from dmelm.engine.running import Runner, task
from dmelm.kernels.embedding.landmarks import (
    LandmarkPlan,
    Landmarks,
    farthest_seeds,
    find_landmarks,
    plan_landmarks,
)
from dmelm.kernels.embedding.row_landmarks import Novelty, fit_novelty, landmark_candidates
from dmelm.kernels.embedding.structure import Structure, find_structure
from dmelm.kernels.regions import Gathered, gather_by_region
from dmelm.stages.embedding.memory import GRAPH_BYTES, most_that_fit
from dmelm.storage.work import Stage, Work, WorkStore

STRUCTURE = Stage("structure", 1, Structure)
LANDMARKS = Stage("landmarks", 2, Landmarks)
NOVELTY = Stage("novelty", 1, Novelty)
GATHER = Stage("gather", 1, Gathered)


@dataclass(frozen=True)
class LayoutSpec:
    """None leaves a setting to be chosen."""

    n_components: int
    n_neighbors: int | None
    n_landmarks: int | None
    layout: str | None
    metric_fit: bool
    seed: int
    max_landmarks: int
    label_weight: float


@dataclass(frozen=True)
class Context:
    """The input with its guiding `labels`, and the prepared sample, of this `shape`.

    Landmarks are found when a layout first asks for them.
    """

    rows: Rows
    labels: da.Array | None
    store: WorkStore
    prepared: Work
    shape: tuple[int, int]
    spec: LayoutSpec

    @property
    def runner(self) -> Runner:
        return self.rows.runner

    def work(
        self, stage: Stage, function: Callable[..., Any], *inputs: Work, **settings: Any
    ) -> Work:
        """Return `function` of finished `inputs` as work that is stored, keyed by its arguments."""
        build = partial(task, function, *(work.value for work in inputs), **settings)
        return self.store.get_or_compute(stage, ([work.key for work in inputs], settings), build)

    @cached_property
    def structure(self) -> Structure:
        """The early evidence for a sheet or for clusters."""
        m = self.spec.n_components
        work = self.work(STRUCTURE, find_structure, self.prepared, n_components=m)
        [work] = self.runner.persist_stage("structure", [work])
        structure: Structure = self.runner.fetch(work.value)[0]
        return structure

    @cached_property
    def landmarks(self) -> dict[LandmarkPlan, Work]:
        """Sets of landmarks of the sample, from fine to coarse."""
        least = (self.spec.n_neighbors or self.spec.n_components + 1) + 1
        plans = plan_landmarks(self.shape[0], self.spec.n_landmarks, least)
        points = self.prepared.value.points
        most = max((plan.count for plan in plans if plan.seeding == "farthest"), default=0)
        find = partial(task, find_landmarks, points, task(farthest_seeds, points, count=most))
        work = [
            self.store.get_or_compute(
                LANDMARKS, (self.prepared.key, plan), partial(find, plan=plan)
            )
            for plan in plans
        ]
        return dict(zip(plans, self.runner.persist_stage("landmarks", work), strict=True))

    @cached_property
    def most_rows(self) -> int:
        """The most rows that become landmarks: as many as were allowed, if a worker holds them."""
        spec, width = self.spec, self.shape[1]
        wanted = min(spec.max_landmarks, self.rows.n_rows)
        return spec.n_landmarks or most_that_fit(self.runner.capacity(), wanted, width, GRAPH_BYTES)

    @cached_property
    def gathered(self) -> Work:
        """Rows that may be landmarks, from one pass over all of them."""
        most, novelty = self.most_rows, None
        if self.rows.n_rows > most:
            [novelty] = self.runner.persist_stage(
                "regions", [self.work(NOVELTY, fit_novelty, self.prepared)]
            )
        settings: dict[str, Any] = {
            "n_rows": self.rows.n_rows,
            "most": most,
            "seed": self.spec.seed,
        }
        inputs = (self.labels, self.prepared.value.projector, novelty and novelty.value)
        gathering = Pass(partial(landmark_candidates, **settings), self.rows.array, *inputs)
        about = (self.prepared.key, settings, self.labels is not None)
        return gathering.stored(self.rows, self.store, GATHER, about, gather_by_region)
