"""Landmarks, their candidate layouts as parallel tasks, and the choice of one."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from dask.delayed import Delayed

from dmelm.kernels.arrays import Array, spans
from dmelm.kernels.embedding.landmarks import (
    LandmarkPlan,
    Landmarks,
    farthest_seeds,
    find_landmarks,
    plan_landmarks,
)
from dmelm.kernels.embedding.layouts import (
    TSNE_MARGIN,
    Candidate,
    Layouts,
    choose,
    is_isometric,
    landmark_patches,
    ltsa_layouts,
    neighbor_grid,
)
from dmelm.kernels.embedding.lesson import Lesson, make_lesson
from dmelm.kernels.embedding.limits import check_memory
from dmelm.kernels.embedding.patches import join_patches
from dmelm.kernels.embedding.rivals import (
    MAX_TSNE_COMPONENTS,
    PERPLEXITIES,
    isomap_layout,
    tsne_layout,
)
from dmelm.stages.patches import patch_tasks, reference_rows
from dmelm.stages.running import Runner, task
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
class Choice:
    """The lesson that the chosen candidate teaches, and all that were tried."""

    lesson: Work
    chosen: Candidate
    candidates: tuple[Candidate, ...]


@dataclass(frozen=True)
class _Entry:
    """A candidate, and where its landmarks and coordinates are."""

    candidate: Candidate
    landmarks: Work
    layouts: Work
    index: int


@dataclass(frozen=True)
class Groundwork:
    """The prepared sample, of this `shape`, and its sets of landmarks from fine to coarse."""

    runner: Runner
    store: WorkStore
    prepared: Work
    shape: tuple[int, int]
    landmarks: dict[LandmarkPlan, Work]


def find_landmark_sets(
    runner: Runner, store: WorkStore, prepared: Work, shape: tuple[int, int], spec: LayoutSpec
) -> Groundwork:
    least = (spec.n_neighbors or spec.n_components + 1) + 1
    plans = plan_landmarks(shape[0], spec.n_landmarks, least)
    found = runner.finish("landmarks", _landmark_work(store, prepared, plans))
    return Groundwork(runner, store, prepared, shape, dict(zip(plans, found, strict=True)))


def lay_out(ground: Groundwork, spec: LayoutSpec) -> Choice:
    """LTSA first. Its rivals compete only where it is not near isometric and they could win."""
    entries = _try(ground, spec, spec.layout or "ltsa")
    is_open = spec.layout is None and spec.metric_fit
    is_open = is_open and max(plan.count for plan in ground.landmarks) <= MANY_LANDMARKS
    if is_open and not (entries and is_isometric(_best(entries).candidate)):
        entries += _try(ground, spec, "isomap")
        could_win = _best(entries).candidate.trustworthiness < 1 - TSNE_MARGIN
        if could_win and spec.n_components <= MAX_TSNE_COMPONENTS:
            entries += _try(ground, spec, "tsne")
    best = _best(entries)
    inputs = (ground.prepared.value, best.landmarks.value, best.layouts.value)
    build = partial(task, make_lesson, *inputs, index=best.index)
    lesson = ground.store.get_or_compute("lesson", (best.layouts.key, best.index), Lesson, build)
    [lesson] = ground.runner.finish("placement", [lesson])
    return Choice(lesson, best.candidate, tuple(entry.candidate for entry in entries))


def _best(entries: list[_Entry]) -> _Entry:
    return entries[choose([entry.candidate for entry in entries])]


def _try(ground: Groundwork, spec: LayoutSpec, layout: str) -> list[_Entry]:
    """Every candidate of one layout, as parallel tasks."""
    plans = list(ground.landmarks)
    if layout == "tsne":
        # It is slow, and gains from every landmark.
        trials = [
            (plans[0], size) for size in ([spec.n_neighbors] if spec.n_neighbors else PERPLEXITIES)
        ]
    else:
        trials = [(plan, size) for plan in plans for size in _neighbor_counts(plan, spec)]
    work = [
        ground.store.get_or_compute(
            "layouts",
            (ground.landmarks[plan].key, layout, size, spec.metric_fit),
            Layouts,
            partial(_layout_task, ground, plan, layout, size, spec),
        )
        for plan, size in trials
    ]
    groups = ground.runner.finish("layouts" if layout == "ltsa" else layout, work)
    found = ground.runner.fetch(*(group.value.candidates for group in groups))
    return [
        _Entry(candidate, ground.landmarks[plan], group, index)
        for (plan, _), group, candidates in zip(trials, groups, found, strict=True)
        for index, candidate in enumerate(candidates)
    ]


def _landmark_work(store: WorkStore, prepared: Work, plans: list[LandmarkPlan]) -> list[Work]:
    points = prepared.value.points
    most = max((plan.count for plan in plans if plan.seeding == "farthest"), default=0)
    farthest = task(farthest_seeds, points, count=most)
    return [
        store.get_or_compute(
            "landmarks",
            (prepared.key, plan),
            Landmarks,
            partial(task, find_landmarks, points, farthest, plan=plan),
        )
        for plan in plans
    ]


def _neighbor_counts(plan: LandmarkPlan, spec: LayoutSpec) -> list[int]:
    if spec.n_neighbors is not None:
        return [spec.n_neighbors]
    grid = neighbor_grid(spec.n_components, plan.count)
    # Among many landmarks a solve is dear, and small patches are sure to hinge somewhere.
    return grid if plan.count <= MANY_LANDMARKS else [grid[-2]]


def _layout_task(
    ground: Groundwork, plan: LandmarkPlan, layout: str, size: int, spec: LayoutSpec
) -> Delayed:
    """`size` is the number of neighbours, which t-SNE takes as its perplexity."""
    inputs, m = (ground.prepared.value, ground.landmarks[plan].value), spec.n_components
    if layout == "tsne":
        return task(tsne_layout, *inputs, perplexity=size, n_components=m)
    if layout == "isomap":
        return task(isomap_layout, *inputs, n_neighbors=size, n_components=m)
    memory, width = np.inf, ground.shape[1]
    if plan.count <= MANY_LANDMARKS or plan.seeding != "rows":
        patches = task(landmark_patches, inputs[1], n_neighbors=size, n_components=m)
    else:
        memory = ground.runner.capacity().memory
        check_memory(plan.count, m, size, memory)
        cuts = list(spans(plan.count, reference_rows(width)))
        blocks = [task(_block, inputs[1], span=span) for span in cuts]
        heights = [span.stop - span.start for span in cuts]
        patches = task(join_patches, *patch_tasks(blocks, heights, width, size, m))
    return task(
        ltsa_layouts, *inputs, patches, metric_fit=spec.metric_fit, seed=spec.seed, memory=memory
    )


def _block(landmarks: Landmarks, span: slice) -> Array:
    return landmarks.points[span]
