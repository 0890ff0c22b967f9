"""Landmarks, their candidate layouts as parallel tasks, and the choice of one."""

import logging
from dataclasses import dataclass
from functools import partial

from dmelm.engine.running import Runner, task
from dmelm.kernels.embedding.candidates import (
    Candidate,
    Layouts,
    choose,
    is_isometric,
)
from dmelm.kernels.embedding.landmarks import (
    LandmarkPlan,
    Landmarks,
    farthest_seeds,
    find_landmarks,
    plan_landmarks,
)
from dmelm.kernels.embedding.training_set import TrainingSet, make_training_set
from dmelm.stages.embedding.layouts import LAYOUTS
from dmelm.stages.embedding.layouts.base import MANY_LANDMARKS, LandmarkSets, Layout, LayoutSpec
from dmelm.storage.work import Stage, Work, WorkStore

log = logging.getLogger(__name__)
LANDMARKS = Stage("landmarks", 1, Landmarks)
CANDIDATES = Stage("layouts", 1, Layouts)
PLACEMENT = Stage("placement", 1, TrainingSet)


@dataclass(frozen=True)
class Choice:
    """The training that the chosen candidate teaches, and all that were tried."""

    training: Work
    chosen: Candidate
    candidates: tuple[Candidate, ...]


@dataclass(frozen=True)
class _Entry:
    """A candidate, and where its landmarks and coordinates are."""

    candidate: Candidate
    landmarks: Work
    layouts: Work
    index: int


def find_landmark_sets(
    runner: Runner, store: WorkStore, prepared: Work, shape: tuple[int, int], spec: LayoutSpec
) -> LandmarkSets:
    least = (spec.n_neighbors or spec.n_components + 1) + 1
    plans = plan_landmarks(shape[0], spec.n_landmarks, least)
    found = runner.finish("landmarks", _landmark_work(store, prepared, plans))
    return LandmarkSets(runner, store, prepared, shape, dict(zip(plans, found, strict=True)))


def lay_out(sets: LandmarkSets, spec: LayoutSpec) -> Choice:
    """Try the first layout, then each other that could still win, and choose a candidate."""
    first, *others = [LAYOUTS[spec.layout]] if spec.layout else LAYOUTS.values()
    entries = _try(sets, spec, first)
    is_open = spec.metric_fit and max(plan.count for plan in sets.landmarks) <= MANY_LANDMARKS
    if is_open and not (entries and is_isometric(_best(entries).candidate)):
        for layout in others:
            could_win = not entries or _best(entries).candidate.trustworthiness < 1 - layout.margin
            if could_win and spec.n_components <= layout.max_components:
                entries += _try(sets, spec, layout)
    best = _best(entries)
    _log_choice(best.candidate, len(entries))
    inputs = (sets.prepared.value, best.landmarks.value, best.layouts.value)
    build = partial(task, make_training_set, *inputs, index=best.index)
    training = sets.store.get_or_compute(PLACEMENT, (best.layouts.key, best.index), build)
    [training] = sets.runner.finish("placement", [training])
    return Choice(training, best.candidate, tuple(entry.candidate for entry in entries))


def _best(entries: list[_Entry]) -> _Entry:
    return entries[choose([entry.candidate for entry in entries])]


def _try(sets: LandmarkSets, spec: LayoutSpec, layout: Layout) -> list[_Entry]:
    """Return every candidate of one layout, made by parallel tasks."""
    trials = layout.trials(list(sets.landmarks), spec)
    work = [
        sets.store.get_or_compute(
            CANDIDATES,
            (sets.landmarks[plan].key, layout.name, size, spec.metric_fit),
            partial(layout.candidates, sets, plan, size, spec),
        )
        for plan, size in trials
    ]
    groups = sets.runner.finish("layouts", work)
    found = sets.runner.fetch(*(group.value.candidates for group in groups))
    for (plan, size), candidates in zip(trials, found, strict=True):
        if not candidates:
            log.warning(
                "%s did not converge: %d landmarks, %d neighbours", layout.name, plan.count, size
            )
    if tried := [candidate for candidates in found for candidate in candidates]:
        log.info("tried %d layouts; the best was %s", len(tried), tried[choose(tried)])
    return [
        _Entry(candidate, sets.landmarks[plan], group, index)
        for (plan, _), group, candidates in zip(trials, groups, found, strict=True)
        for index, candidate in enumerate(candidates)
    ]


def _landmark_work(store: WorkStore, prepared: Work, plans: list[LandmarkPlan]) -> list[Work]:
    points = prepared.value.points
    most = max((plan.count for plan in plans if plan.seeding == "farthest"), default=0)
    farthest = task(farthest_seeds, points, count=most)
    return [
        store.get_or_compute(
            LANDMARKS,
            (prepared.key, plan),
            partial(task, find_landmarks, points, farthest, plan=plan),
        )
        for plan in plans
    ]


def _log_choice(chosen: Candidate, n_tried: int) -> None:
    reason = "least distorted of the near isometric" if is_isometric(chosen) else "most faithful"
    log.info("of %d layouts, the %s is %s", n_tried, reason, chosen)
