"""Landmarks that are rows of the whole input, gathered so that rare groups are among them."""

from functools import partial
from typing import Any

from dmelm.engine.passes import Pass
from dmelm.engine.running import task_threads
from dmelm.kernels.embedding.landmarks import Landmarks
from dmelm.kernels.embedding.row_landmarks import (
    Novelty,
    fit_novelty,
    landmark_candidates,
    row_landmarks,
)
from dmelm.kernels.regions import Gathered, gather_by_region
from dmelm.kernels.threads import Threads
from dmelm.stages.embedding.context import Context
from dmelm.stages.embedding.landmarks.base import INDEXED, LandmarkSet, finished_sets
from dmelm.storage.work import Stage, Work

NOVELTY = Stage("novelty", Novelty)
GATHER = Stage("gather", Gathered)


def gathered_landmarks(context: Context, count: int) -> LandmarkSet:
    """Return the distinct rows among up to `count` that one pass gathers."""
    gathered = context.once(gather_rows, count)
    work = context.work(INDEXED, _row_landmarks, gathered)
    return finished_sets(context, work)[0]


def _row_landmarks(gathered: Gathered) -> Landmarks:
    with Threads(task_threads()) as threads:
        return row_landmarks(gathered, threads)


def gather_rows(context: Context, count: int) -> Work:
    """Return up to `count` `Gathered` rows, from one pass over all of them."""
    rows, projector = context.rows_to_project()
    prepared, novelty = context.prepared, None
    if rows.n_rows > count:
        novelty = context.finish("regions", context.work(NOVELTY, fit_novelty, prepared)).value
    settings: dict[str, Any] = {"n_rows": rows.n_rows, "most": count, "seed": context.spec.seed}
    inputs = (context.labels, projector, novelty)
    gathering = Pass(partial(landmark_candidates, **settings), rows.array, *inputs)
    depends_on = (prepared.key, settings, context.labels is not None)
    return gathering.stored(rows, context.store, GATHER, depends_on, gather_by_region)
