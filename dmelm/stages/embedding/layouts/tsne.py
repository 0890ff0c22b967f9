"""The t-SNE layout, for clusters."""

from dataclasses import replace
from functools import partial

import numpy as np

from dmelm.engine.regions import neighbor_tasks
from dmelm.engine.running import task, task_threads
from dmelm.kernels.arrays import Array, rms_radius
from dmelm.kernels.embedding.alignment import aligned
from dmelm.kernels.embedding.blend import blend_of
from dmelm.kernels.embedding.candidates import Candidate, Layouts, describe
from dmelm.kernels.embedding.guide import Guide, spread_labels
from dmelm.kernels.embedding.landmarks import Landmarks
from dmelm.kernels.embedding.limits import MAX_LANDMARKS
from dmelm.kernels.embedding.metric_fit import best_scale, distortion, jacobians
from dmelm.kernels.embedding.patches import fit_patches
from dmelm.kernels.embedding.preparation import Prepared
from dmelm.kernels.embedding.tsne import (
    Affinities,
    as_start,
    conditional_affinities,
    joint_affinities,
    n_neighbors_for,
    principal_scores,
)
from dmelm.kernels.embedding.tsne_schedule import fresh_schedule, refit_schedule
from dmelm.kernels.neighbors import Neighbors, join_neighbors
from dmelm.kernels.threads import Threads
from dmelm.stages.embedding.context import Context
from dmelm.stages.embedding.earlier import earlier_places
from dmelm.stages.embedding.landmarks.base import LandmarkSet, with_index
from dmelm.stages.embedding.layouts.base import CANDIDATES, Attempt, Layout
from dmelm.storage.work import Stage, Work

AFFINITIES = Stage("affinities", Affinities)
SCORED_PATCHES = 2000


class TSNELayout(Layout):
    name = "tsne"
    keeps_distances = False
    max_landmarks = MAX_LANDMARKS

    def attempt(self, context: Context, landmarks: LandmarkSet, n_neighbors: int) -> Attempt:
        """`n_neighbors` is the perplexity. The graph that it builds stays with the landmarks."""
        landmarks = with_index(context, landmarks)
        points, count = landmarks.work, landmarks.count
        perplexity = max(min(n_neighbors, (count - 1) // 3), 1)
        searches = neighbor_tasks(points.value.index, count, n_neighbors_for(perplexity))
        parts = [task(_affinities, found, perplexity=perplexity) for found in searches]
        build = partial(task, _joined, *parts)
        work = context.store.get_or_compute(AFFINITIES, (points.key, perplexity), build)
        affinities = context.finish("neighbors", work)
        inputs = [context.prepared, points, affinities]
        if context.spec.init:
            inputs.append(earlier_places(context, points))
        layouts = context.work(
            CANDIDATES,
            _laid_out,
            *inputs,
            n_components=context.plan.n_components,
            label_weight=context.spec.label_weight,
        )
        graph = Work(affinities.key, affinities.value.neighbors)
        return Attempt(replace(landmarks, graph=graph), layouts)

    def caption(self, chosen: Candidate, metric_fit: bool) -> str:
        return "Laid out by t-SNE. Only nearness counts: sizes of clusters and gaps mean nothing."


def _affinities(found: Neighbors, perplexity: int) -> Affinities:
    return Affinities(found, conditional_affinities(found, perplexity), perplexity)


def _joined(*parts: Affinities) -> Affinities:
    neighbors = join_neighbors(*(part.neighbors for part in parts))
    return Affinities(
        neighbors, np.vstack([part.conditional for part in parts]), parts[0].perplexity
    )


def _laid_out(
    prepared: Prepared,
    landmarks: Landmarks,
    affinities: Affinities,
    earlier: Array | None = None,
    *,
    n_components: int,
    label_weight: float,
) -> Layouts:
    """Return the one candidate. It starts from the landmarks' `earlier` coordinates, if given."""
    from dmelm.kernels.embedding.tsne_descent import optimise

    count, n_threads = len(landmarks.points), task_threads()
    schedule = (fresh_schedule if earlier is None else refit_schedule)(count, n_components)
    with Threads(n_threads) as threads:
        finish_start = threads.start(
            lambda points: principal_scores(points, n_components) if earlier is None else earlier,
            [landmarks.points],
        )
        pairs = joint_affinities(affinities.neighbors.positions, affinities.conditional)
        start = as_start(finish_start()[0], schedule.radius)
    guide = None
    if landmarks.labels is not None:
        guide = Guide(spread_labels(pairs, landmarks.labels), label_weight)
        pairs = guide.weakened(pairs)
    coordinates = optimise(pairs, start, schedule.steps, landmarks.index, guide, n_threads)
    del pairs
    # The picture's own axes would turn with any small change, since it is nearly round.
    coordinates = aligned(coordinates, start - start.mean(axis=0, dtype=np.float64))
    # t-SNE has no unit of its own, so the picture is as wide as the data.
    coordinates *= prepared.radius / rms_radius(coordinates)
    components = np.zeros(count, np.int8)
    candidate = _described(prepared, landmarks, affinities, coordinates, components)
    return Layouts((candidate,), (coordinates,), components)


def _described(
    prepared: Prepared,
    landmarks: Landmarks,
    affinities: Affinities,
    coordinates: Array,
    components: Array,
) -> Candidate:
    found, n_components = affinities.neighbors, coordinates.shape[1]
    members = found.positions[:SCORED_PATCHES, : max(affinities.perplexity, n_components + 1) + 1]
    patches = fit_patches(landmarks.points, members, n_components)
    slopes = jacobians(patches, coordinates)
    error = distortion(best_scale(slopes) * slopes)
    placed = blend_of(landmarks.points, coordinates, found, landmarks.index)(prepared.validation)
    candidate = describe(TSNELayout.name, prepared, landmarks, patches, components, placed, error)
    return replace(candidate, keeps_distances=False, n_neighbors=affinities.perplexity)
