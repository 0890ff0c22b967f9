"""The protocol that every layout follows, and a search that several share."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Protocol

from dask.delayed import Delayed

from dmelm.kernels.embedding.candidates import Candidate, Layouts, choose, neighbor_grid
from dmelm.kernels.embedding.landmarks import LandmarkPlan
from dmelm.kernels.embedding.limits import MAX_COMPONENTS
from dmelm.stages.embedding.context import Context
from dmelm.storage.work import Stage, Work

log = logging.getLogger(__name__)
CANDIDATES = Stage("layouts", 2, Layouts)
MANY_LANDMARKS = 5000


@dataclass(frozen=True)
class Entry:
    """A candidate, and where its landmarks and coordinates are.

    One that comes with its landmarks' `neighbors` is mapped by local units, and not by an ensemble.
    """

    candidate: Candidate
    landmarks: Work
    layouts: Work
    index: int
    neighbors: Work | None = None


def entries_of(
    context: Context, landmarks: Work, layouts: Work, neighbors: Work | None = None
) -> list[Entry]:
    """Return an entry for each candidate of finished `layouts`."""
    [candidates] = context.runner.fetch(layouts.value.candidates)
    return [
        Entry(one, landmarks, layouts, index, neighbors) for index, one in enumerate(candidates)
    ]


def best_of(entries: list[Entry]) -> Entry:
    return entries[choose([entry.candidate for entry in entries])]


class Layout(Protocol):
    """A way to give landmarks coordinates. A subclass in `LAYOUTS` is all that a new one needs.

    Attributes
    ----------
    keeps_distances
        If false, it is for clusters: it must score clearly higher to be chosen, and takes labels.
    """

    name: str
    keeps_distances: bool = True
    max_components: int = MAX_COMPONENTS
    max_landmarks: float = 4 * MANY_LANDMARKS

    def search(self, context: Context) -> list[Entry]:
        """Return all of its candidates."""

    def caption(self, chosen: Candidate, metric_fit: bool) -> str:
        """Return a sentence for the report on what distances in the picture mean."""


def grid_search(
    context: Context,
    name: str,
    trial: Callable[[Context, LandmarkPlan, int], Delayed],
    is_enough: Callable[[list[Candidate]], bool] | None = None,
) -> list[Entry]:
    """Return the candidates of `trial` on each set of the sample's landmarks, as parallel tasks.

    ``trial(context, plan, n_neighbors)`` is the task that makes a `Layouts`. With `is_enough`,
    small patches of the two finest sets go first, which suit clean data, and may end the search.
    """
    spec, trials, first = context.spec, [], []
    for place, plan in enumerate(context.landmarks):
        grid = neighbor_grid(spec.n_components, plan.count)
        # Among many landmarks a solve is dear, and small patches are sure to hinge somewhere.
        grid = grid if plan.count <= MANY_LANDMARKS else [grid[-2]]
        own = [(plan, size) for size in ([spec.n_neighbors] if spec.n_neighbors else grid)]
        trials += own
        first += own[1:2] if is_enough and place < 2 else []
    entries = _tried(context, name, trial, first) if first else []
    if entries and is_enough and is_enough([entry.candidate for entry in entries]):
        return entries
    return entries + _tried(context, name, trial, [own for own in trials if own not in first])


def _tried(
    context: Context,
    name: str,
    trial: Callable[[Context, LandmarkPlan, int], Delayed],
    trials: list[tuple[LandmarkPlan, int]],
) -> list[Entry]:
    spec = context.spec
    work = [
        context.store.get_or_compute(
            CANDIDATES,
            (context.landmarks[plan].key, name, size, spec.metric_fit),
            partial(trial, context, plan, size),
        )
        for plan, size in trials
    ]
    groups, entries = context.runner.persist_stage("layouts", work), []
    found = context.runner.fetch(*(group.value.candidates for group in groups))
    for (plan, size), group, candidates in zip(trials, groups, found, strict=True):
        if not candidates:
            log.warning("%s did not converge: %d landmarks, %d neighbours", name, plan.count, size)
        entries += [
            Entry(one, context.landmarks[plan], group, at) for at, one in enumerate(candidates)
        ]
    return entries
