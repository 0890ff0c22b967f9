"""Landmarks, their candidate layouts as parallel tasks, and the choice of one."""

from dataclasses import dataclass
from functools import partial

from dask.delayed import Delayed

from dmelm.kernels.arrays import Array, spans
from dmelm.kernels.embedding.landmarks import (
    LandmarkPlan,
    Landmarks,
    farthest_points,
    find_landmarks,
    plan_landmarks,
)
from dmelm.kernels.embedding.layouts import (
    Candidate,
    Layouts,
    choose,
    landmark_patches,
    ltsa_layouts,
    neighbor_grid,
)
from dmelm.kernels.embedding.lesson import Lesson, make_lesson
from dmelm.kernels.embedding.patches import join_patches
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
    metric_fit: bool
    seed: int


@dataclass(frozen=True)
class Choice:
    """The lesson that the chosen candidate teaches, and all that were tried."""

    lesson: Work
    chosen: Candidate
    candidates: tuple[Candidate, ...]


def lay_out(
    runner: Runner, store: WorkStore, prepared: Work, shape: tuple[int, int], spec: LayoutSpec
) -> Choice:
    """`shape` is that of the prepared points."""
    least = (spec.n_neighbors or spec.n_components + 1) + 1
    plans = plan_landmarks(shape[0], spec.n_landmarks, least)
    landmark_sets = runner.finish("landmarks", _landmark_work(store, prepared, plans))

    trials = [
        (landmarks, plan, n_neighbors)
        for landmarks, plan in zip(landmark_sets, plans, strict=True)
        for n_neighbors in _neighbor_counts(plan, spec)
    ]
    work = [
        store.get_or_compute(
            "layouts",
            (landmarks.key, n_neighbors, spec.metric_fit),
            Layouts,
            partial(_ltsa_task, prepared, landmarks, plan, shape[1], n_neighbors, spec),
        )
        for landmarks, plan, n_neighbors in trials
    ]
    groups = runner.finish("layouts", work)
    found = runner.fetch(*(group.value.candidates for group in groups))
    places = [(trial, index) for trial, own in enumerate(found) for index in range(len(own))]
    candidates = tuple(candidate for own in found for candidate in own)
    best = choose(candidates)

    trial, index = places[best]
    inputs = (prepared.value, trials[trial][0].value, groups[trial].value)
    lesson = store.get_or_compute(
        "lesson",
        (groups[trial].key, index),
        Lesson,
        lambda: task(make_lesson, *inputs, index=index),
    )
    return Choice(runner.finish("placement", [lesson])[0], candidates[best], candidates)


def _landmark_work(store: WorkStore, prepared: Work, plans: list[LandmarkPlan]) -> list[Work]:
    points = prepared.value.points
    most = max((plan.count for plan in plans if plan.seeding == "farthest"), default=0)
    farthest = task(farthest_points, points, count=most)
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


def _ltsa_task(
    prepared: Work,
    landmarks: Work,
    plan: LandmarkPlan,
    width: int,
    n_neighbors: int,
    spec: LayoutSpec,
) -> Delayed:
    if plan.count <= MANY_LANDMARKS or plan.seeding != "rows":
        patches = task(
            landmark_patches,
            landmarks.value,
            n_neighbors=n_neighbors,
            n_components=spec.n_components,
        )
    else:
        cuts = list(spans(plan.count, reference_rows(width)))
        blocks = [task(_block, landmarks.value, span=span) for span in cuts]
        heights = [span.stop - span.start for span in cuts]
        parts = patch_tasks(blocks, heights, width, n_neighbors, spec.n_components)
        patches = task(join_patches, *parts)
    inputs = (prepared.value, landmarks.value, patches)
    return task(ltsa_layouts, *inputs, metric_fit=spec.metric_fit, seed=spec.seed)


def _block(landmarks: Landmarks, span: slice) -> Array:
    return landmarks.points[span]
