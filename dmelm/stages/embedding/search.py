"""Following a plan's rounds of trials, and choosing among their candidates."""

import logging
from dataclasses import dataclass

from dmelm.engine.running import task
from dmelm.kernels.embedding.candidates import Candidate, Layouts
from dmelm.kernels.embedding.choice import STOPPING_RULES, choose, is_isometric
from dmelm.stages.atlas.clustering import levels_of
from dmelm.stages.embedding.context import Context
from dmelm.stages.embedding.landmarks import find_landmarks
from dmelm.stages.embedding.landmarks.base import LandmarkSet
from dmelm.stages.embedding.layouts import LAYOUTS
from dmelm.stages.embedding.plan import Round, Trial
from dmelm.storage.work import Work

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Entry:
    """A candidate with its trial, its landmarks, and the work of its `LaidOut` coordinates.

    `clusters` is the finished work of the landmarks' `Clusters`, if they were found beside it.
    """

    candidate: Candidate
    trial: Trial
    landmarks: LandmarkSet
    layout: Work
    clusters: Work | None = None


def search_layouts(context: Context) -> tuple[Entry, tuple[Candidate, ...]]:
    """Return the entry that wins, and all candidates that were tried."""
    entries: list[Entry] = []
    candidates: list[Candidate] = []
    for round_ in context.plan.rounds:
        if candidates and round_.unless and STOPPING_RULES[round_.unless](candidates):
            continue
        found = _run_round(context, round_)
        entries += found
        candidates += [entry.candidate for entry in found]
        if found:
            best_so_far = candidates[choose(candidates)]
            log.info("tried %d layouts; the best so far is %s", len(candidates), best_so_far)
    best = entries[choose(candidates)]
    if is_isometric(best.candidate):
        reason = "least distorted of the near isometric"
    else:
        reason = "most faithful"
    log.info("of %d layouts, the %s is %s", len(entries), reason, best.candidate)
    return best, tuple(candidates)


def _run_round(context: Context, round_: Round) -> list[Entry]:
    attempts = {
        trial: LAYOUTS[trial.layout].attempt(context, landmarks, trial.n_neighbors)
        for trial in round_.trials
        if (landmarks := find_landmarks(context, trial.landmarks))
    }
    if not attempts:
        return []
    runner, entries = context.runner, []
    # A layout is one long task, so the other workers can find the clusters meanwhile.
    beside = {
        trial: levels_of(context, attempt.landmarks)
        for trial, attempt in attempts.items()
        if _finds_clusters_beside(context, trial, attempt.landmarks)
    }
    layouts = [attempt.layouts for attempt in attempts.values()]
    finished = runner.persist_stage("layouts", [*layouts, *beside.values()])
    clusters = dict(zip(beside, finished[len(layouts) :], strict=True))
    finished = finished[: len(layouts)]
    found = runner.fetch(*(work.value.candidates for work in finished))
    for (trial, attempt), work, candidates in zip(attempts.items(), finished, found, strict=True):
        if not candidates:
            sizes = f"{trial.landmarks.count:,} landmarks, {trial.n_neighbors} neighbours"
            log.warning("%s did not converge: %s", trial.layout, sizes)
        for index, candidate in enumerate(candidates):
            layout = Work(f"{work.key}.{index}", task(Layouts.pick, work.value, index=index))
            entries.append(Entry(candidate, trial, attempt.landmarks, layout, clusters.get(trial)))
    return entries


def _finds_clusters_beside(context: Context, trial: Trial, landmarks: LandmarkSet) -> bool:
    """Return whether it is already sure that clusters are wanted, of rows that have a graph."""
    is_wanted = bool(context.spec.clusters) and context.plan.is_clustered
    return is_wanted and trial.landmarks.seeding == "rows" and landmarks.graph is not None
