"""The interface of a kind of landmarks, and what any set of them offers."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from dmelm.engine.regions import neighbor_tasks
from dmelm.engine.running import task
from dmelm.kernels.embedding.landmarks import Landmarks
from dmelm.kernels.embedding.preparation import Prepared
from dmelm.kernels.neighbors import Neighbors, join_neighbors
from dmelm.kernels.regions import build_index
from dmelm.stages.embedding.context import Context
from dmelm.storage.work import Stage, Work

POINTS = Stage("landmarks", Landmarks)
INDEXED = Stage("indexed", Landmarks)
GRAPH = Stage("neighbors", Neighbors)


@dataclass(frozen=True)
class LandmarkSet:
    """Finished `Landmarks` on the workers, of `count` points.

    `graph`, where it is known already, holds each one's `Neighbors` among them, itself first.
    """

    work: Work
    count: int
    has_index: bool
    graph: Work | None = None


# A kind of landmarks is a function in `LANDMARKS`. It finds at most this many landmarks, or returns
# None if so many are not worth trying.
LandmarkFinder = Callable[[Context, int], LandmarkSet | None]


def finished_sets(context: Context, *work: Work, title: str = "landmarks") -> list[LandmarkSet]:
    """Compute these `Landmarks` side by side, and return their sets."""
    finished = context.runner.persist_stage(title, work)
    facts = context.runner.fetch(*(task(_count_and_has_index, item.value) for item in finished))
    return [LandmarkSet(item, *fact) for item, fact in zip(finished, facts, strict=True)]


def with_index(context: Context, landmarks: LandmarkSet) -> LandmarkSet:
    """Return the set with a search index on its points."""
    if landmarks.has_index:
        return landmarks
    work = context.work(INDEXED, _indexed, context.prepared, landmarks.work)
    return replace(landmarks, work=context.finish("landmarks", work), has_index=True)


def with_graph(context: Context, landmarks: LandmarkSet, n_neighbors: int) -> LandmarkSet:
    """Return the set with an index and a graph: the one that it has, or one of `n_neighbors`."""
    landmarks = with_index(context, landmarks)
    if landmarks.graph:
        return landmarks
    searches = neighbor_tasks(landmarks.work.value.index, landmarks.count, n_neighbors)
    build = partial(task, join_neighbors, *searches)
    graph = context.store.get_or_compute(GRAPH, (landmarks.work.key, n_neighbors), build)
    return replace(landmarks, graph=context.finish("neighbors", graph))


def _count_and_has_index(landmarks: Landmarks) -> tuple[int, bool]:
    return len(landmarks.points), landmarks.index is not None


def _indexed(prepared: Prepared, landmarks: Landmarks) -> Landmarks:
    points = prepared.projector.rounded(landmarks.points)
    return replace(landmarks, points=points, index=build_index(points))
