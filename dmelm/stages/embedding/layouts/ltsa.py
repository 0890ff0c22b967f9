"""The LTSA layout: the alignment's eigenvectors, mapped to the data's units."""

from dataclasses import replace

import numpy as np
from dask.delayed import Delayed

from dmelm.engine.running import task
from dmelm.kernels.arrays import spans
from dmelm.kernels.embedding.candidates import (
    Candidate,
    Layouts,
    describe,
    is_isometric,
    landmark_patches,
)
from dmelm.kernels.embedding.components import OUTLIER
from dmelm.kernels.embedding.eigensolver import UnsolvedError
from dmelm.kernels.embedding.landmarks import LandmarkPlan, Landmarks
from dmelm.kernels.embedding.limits import check_memory
from dmelm.kernels.embedding.ltsa import align, assemble, on_principal_axes, unit_coordinates
from dmelm.kernels.embedding.metric_fit import fit_metric, jacobians
from dmelm.kernels.embedding.patches import Patches, join_patches
from dmelm.kernels.embedding.placement import place
from dmelm.kernels.embedding.preparation import Prepared
from dmelm.stages.embedding.layouts.base import MANY_LANDMARKS, LandmarkSets, Layout, LayoutSpec
from dmelm.stages.embedding.patches import patch_tasks, reference_rows

EXTRA_VECTORS = (0, 2, 5)


class LTSALayout(Layout):
    name = "ltsa"
    max_landmarks = np.inf

    def candidates(
        self, sets: LandmarkSets, plan: LandmarkPlan, n_neighbors: int, spec: LayoutSpec
    ) -> Delayed:
        landmarks, m = sets.landmarks[plan].value, spec.n_components
        memory, width = np.inf, sets.shape[1]
        if plan.count <= MANY_LANDMARKS or plan.seeding != "rows":
            patches = task(landmark_patches, landmarks, n_neighbors=n_neighbors, n_components=m)
        else:
            memory = sets.runner.capacity().memory
            check_memory(plan.count, m, n_neighbors, memory)
            cuts = list(spans(plan.count, reference_rows(width)))
            blocks = [landmarks.points[span] for span in cuts]
            heights = [span.stop - span.start for span in cuts]
            patches = task(join_patches, *patch_tasks(blocks, heights, width, n_neighbors, m))
        settings = {"metric_fit": spec.metric_fit, "seed": spec.seed, "memory": memory}
        return task(ltsa_layouts, sets.prepared.value, landmarks, patches, **settings)

    def caption(self, chosen: Candidate, metric_fit: bool) -> str:
        if not metric_fit:
            meaning = (
                "The coordinates have unit variance, so distances are not in the data's units."
            )
        elif is_isometric(chosen):
            meaning = "Distances in the picture are distances along the data, in its own units."
        else:
            meaning = (
                "It was stretched to lie flat, so trust the order of rows over their distances."
            )
        return f"Laid out by LTSA. {meaning}"


def ltsa_layouts(
    prepared: Prepared,
    landmarks: Landmarks,
    patches: Patches,
    *,
    metric_fit: bool,
    seed: int,
    memory: float,
) -> Layouts:
    """Return a candidate for each number of extra eigenvectors, or none if the solve fails."""
    _, size, n_components = patches.bases.shape
    extras = EXTRA_VECTORS if metric_fit else (0,)
    try:
        labels, components = align(
            patches, n_components + extras[-1], balanced=True, seed=seed, memory=memory
        )
    except UnsolvedError:
        return Layouts((), (), np.zeros(len(patches.members), np.intp))
    placed = labels != OUTLIER
    placement = place(prepared.validation, landmarks.points[placed], n_components, size - 1)
    slopes = [
        jacobians(component.patches, component.eigenpairs.vectors) for component in components
    ]
    sizes = [len(component.positions) for component in components]
    candidates, layouts = [], []
    for extra in extras:
        fits = [fit_metric(slope[:, :, : n_components + extra]) for slope in slopes]
        by_component = [
            on_principal_axes(component.vectors[:, : len(mapping)] @ mapping)
            if metric_fit
            else unit_coordinates(component, n_components)
            for component, (mapping, _) in zip(components, fits, strict=True)
        ]
        layouts.append(assemble(patches, labels, by_component))
        error = np.sqrt(np.average([distortion**2 for _, distortion in fits], weights=sizes))
        validation = placement.of(layouts[-1][placed])
        candidate = describe(
            LTSALayout.name, prepared, landmarks, patches, labels, validation, float(error)
        )
        candidates.append(replace(candidate, n_vectors=n_components + extra))
    return Layouts(tuple(candidates), tuple(layouts), labels)
