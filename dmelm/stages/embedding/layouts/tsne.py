"""The t-SNE layout, for clusters."""

from dataclasses import replace

import numpy as np
from dask.delayed import Delayed

from dmelm.engine.running import task
from dmelm.kernels.arrays import rms_radius
from dmelm.kernels.embedding.blend import blend_of
from dmelm.kernels.embedding.candidates import (
    LOST_DISTANCES,
    Candidate,
    Layouts,
    describe,
    landmark_patches,
)
from dmelm.kernels.embedding.landmarks import LandmarkPlan, Landmarks
from dmelm.kernels.embedding.ltsa import on_principal_axes
from dmelm.kernels.embedding.metric_fit import best_scale, distortion, jacobians
from dmelm.kernels.embedding.preparation import Prepared
from dmelm.kernels.embedding.tsne import tsne
from dmelm.stages.embedding.layouts.base import LandmarkSets, Layout, LayoutSpec

PERPLEXITIES = (8, 30)
# For each unit of perplexity: a small one keeps detail too fine for trustworthiness to see.
PERPLEXITY_MARGIN = 2e-4


class TSNELayout(Layout):
    name = "tsne"
    keeps_distances = False
    margin = LOST_DISTANCES
    max_components = 3

    def trials(self, plans: list[LandmarkPlan], spec: LayoutSpec) -> list[tuple[LandmarkPlan, int]]:
        # It is slow, and gains from every landmark. Its neighbours are its perplexity.
        sizes = [spec.n_neighbors] if spec.n_neighbors else PERPLEXITIES
        return [(plans[0], size) for size in sizes]

    def candidates(
        self, sets: LandmarkSets, plan: LandmarkPlan, n_neighbors: int, spec: LayoutSpec
    ) -> Delayed:
        inputs = (sets.prepared.value, sets.landmarks[plan].value)
        return task(tsne_layout, *inputs, perplexity=n_neighbors, n_components=spec.n_components)

    def caption(self, chosen: Candidate, metric_fit: bool) -> str:
        return "Laid out by t-SNE. Only nearness counts: sizes of clusters and gaps mean nothing."


def tsne_layout(
    prepared: Prepared, landmarks: Landmarks, perplexity: int, n_components: int
) -> Layouts:
    """t-SNE, scaled to the least distortion."""
    points = landmarks.points
    perplexity = max(min(perplexity, (len(points) - 1) // 3), 1)
    # t-SNE magnifies any rounding, so its input is coarse.
    rounded = np.round(points / rms_radius(points) * 2**16) / 2**16
    coordinates = on_principal_axes(tsne(rounded, perplexity, n_components))
    patches = landmark_patches(
        landmarks, min(max(perplexity, n_components + 1), len(points) - 1), n_components
    )
    coordinates *= best_scale(jacobians(patches, coordinates))
    labels = np.zeros(len(points), np.intp)
    validation = blend_of(points, coordinates)(prepared.validation)
    error = distortion(jacobians(patches, coordinates))
    candidate = describe(TSNELayout.name, prepared, landmarks, patches, labels, validation, error)
    margin = TSNELayout.margin + PERPLEXITY_MARGIN * candidate.n_neighbors
    candidate = replace(candidate, keeps_distances=False, margin=margin)
    return Layouts((candidate,), (coordinates,), labels)
