"""The t-SNE layout, for clusters."""

from dataclasses import replace
from functools import partial

import numpy as np

from dmelm.engine.regions import neighbor_tasks
from dmelm.engine.running import task
from dmelm.kernels.arrays import Array, rms_radius
from dmelm.kernels.embedding.blend import blend_of
from dmelm.kernels.embedding.candidates import Candidate, Layouts, describe
from dmelm.kernels.embedding.guide import Guide, spread_labels
from dmelm.kernels.embedding.landmarks import Landmarks
from dmelm.kernels.embedding.limits import MAX_LANDMARKS
from dmelm.kernels.embedding.ltsa import on_principal_axes
from dmelm.kernels.embedding.metric_fit import best_scale, distortion, jacobians
from dmelm.kernels.embedding.patches import fit_patches
from dmelm.kernels.embedding.preparation import Prepared
from dmelm.kernels.embedding.tsne import (
    Affinities,
    coarse_layout,
    conditional_affinities,
    joint_affinities,
    n_neighbors_for,
    optimise,
)
from dmelm.kernels.neighbors import Neighbors, join_neighbors
from dmelm.stages.embedding.context import Context
from dmelm.stages.embedding.landmarks.base import LandmarkSet, with_index
from dmelm.stages.embedding.layouts.base import CANDIDATES, Attempt, Layout
from dmelm.storage.work import Stage, Work

START = Stage("start", 1, np.ndarray)
AFFINITIES = Stage("affinities", 1, Affinities)
SCORED_PATCHES = 2000


class TSNELayout(Layout):
    name = "tsne"
    keeps_distances = False
    max_components = 3
    max_landmarks = MAX_LANDMARKS

    def attempt(self, context: Context, landmarks: LandmarkSet, n_neighbors: int) -> Attempt:
        """`n_neighbors` is the perplexity. The graph that it builds stays with the landmarks."""
        landmarks = with_index(context, landmarks)
        points, count, m = landmarks.work, landmarks.count, context.plan.n_components
        perplexity = max(min(n_neighbors, (count - 1) // 3), 1)
        searches = neighbor_tasks(points.value.index, count, n_neighbors_for(perplexity))
        parts = [task(_affinities, found, perplexity=perplexity) for found in searches]
        build = partial(task, _joined, *parts)
        # The coarse layout is one task, so the search fills the other workers meanwhile.
        start, affinities = context.runner.persist_stage(
            "neighbors",
            [
                context.work(START, _start, points, m=m, perplexity=perplexity),
                context.store.get_or_compute(AFFINITIES, (points.key, perplexity), build),
            ],
        )
        inputs = (context.prepared, points, affinities, start)
        layouts = context.work(CANDIDATES, _laid_out, *inputs, weight=context.spec.label_weight)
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


def _start(landmarks: Landmarks, m: int, perplexity: int) -> Array:
    return coarse_layout(landmarks.points, m, perplexity)


def _laid_out(
    prepared: Prepared, landmarks: Landmarks, affinities: Affinities, start: Array, weight: float
) -> Layouts:
    found, guide = affinities.neighbors, None
    pairs = joint_affinities(found.positions, affinities.conditional)
    if landmarks.labels is not None:
        guide = Guide(spread_labels(pairs, landmarks.labels), weight)
        pairs = guide.weakened(pairs)
    coordinates = on_principal_axes(optimise(pairs, start, landmarks.index, guide))
    # t-SNE has no unit of its own, so the picture is as wide as the data.
    coordinates *= prepared.radius / rms_radius(coordinates)
    members = found.positions[:SCORED_PATCHES, : max(affinities.perplexity, start.shape[1] + 1) + 1]
    patches = fit_patches(landmarks.points, members, start.shape[1])
    slopes, labels = jacobians(patches, coordinates), np.zeros(len(start), np.int8)
    validation = blend_of(landmarks.points, coordinates, found, landmarks.index)(
        prepared.validation
    )
    error = distortion(best_scale(slopes) * slopes)
    candidate = describe(TSNELayout.name, prepared, landmarks, patches, labels, validation, error)
    candidate = replace(candidate, keeps_distances=False, n_neighbors=affinities.perplexity)
    return Layouts((candidate,), (coordinates,), labels)
