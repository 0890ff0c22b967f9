"""The protocol that every layout follows, and what it is given."""

from dataclasses import dataclass
from typing import Protocol

from dask.delayed import Delayed

from dmelm.engine.running import Runner
from dmelm.kernels.embedding.candidates import Candidate, neighbor_grid
from dmelm.kernels.embedding.landmarks import LandmarkPlan
from dmelm.kernels.embedding.limits import MAX_COMPONENTS
from dmelm.storage.work import Work, WorkStore

MANY_LANDMARKS = 5000


@dataclass(frozen=True)
class LayoutSpec:
    """None leaves a setting to be chosen."""

    n_components: int
    n_neighbors: int | None
    n_landmarks: int | None
    layout: str | None
    metric_fit: bool
    seed: int


@dataclass(frozen=True)
class LandmarkSets:
    """The prepared sample, of this `shape`, and its sets of landmarks from fine to coarse."""

    runner: Runner
    store: WorkStore
    prepared: Work
    shape: tuple[int, int]
    landmarks: dict[LandmarkPlan, Work]


class Layout(Protocol):
    """A way to give landmarks coordinates. A subclass in `LAYOUTS` is all that a new one needs.

    Attributes
    ----------
    keeps_distances
        If false, the layout has gaps that a linear readout would blur, so local units map it.
    margin
        The trustworthiness that it must gain over other layouts to be chosen.
    """

    name: str
    keeps_distances: bool = True
    margin: float = 0.0
    max_components: int = MAX_COMPONENTS
    max_landmarks: float = 4 * MANY_LANDMARKS

    def trials(self, plans: list[LandmarkPlan], spec: LayoutSpec) -> list[tuple[LandmarkPlan, int]]:
        """Return the sets of landmarks and numbers of neighbours that are worth trying."""
        trials = []
        for plan in plans:
            grid = neighbor_grid(spec.n_components, plan.count)
            # Among many landmarks a solve is dear, and small patches are sure to hinge somewhere.
            grid = grid if plan.count <= MANY_LANDMARKS else [grid[-2]]
            trials += [(plan, size) for size in ([spec.n_neighbors] if spec.n_neighbors else grid)]
        return trials

    def candidates(
        self, sets: LandmarkSets, plan: LandmarkPlan, n_neighbors: int, spec: LayoutSpec
    ) -> Delayed:
        """Return the task that makes the `Layouts` of one trial."""

    def caption(self, chosen: Candidate, metric_fit: bool) -> str:
        """Return a sentence for the report on what distances in the picture mean."""
