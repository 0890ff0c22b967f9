"""The LTSA layout: the alignment's eigenvectors, mapped to the data's units."""

from dataclasses import replace

import numpy as np
from dask.delayed import Delayed

from dmelm.engine.regions import QUERY_ROWS
from dmelm.engine.running import task
from dmelm.kernels.arrays import Array, spans
from dmelm.kernels.embedding.candidates import Candidate, Layouts, describe, landmark_patches
from dmelm.kernels.embedding.choice import is_isometric
from dmelm.kernels.embedding.components import OUTLIER
from dmelm.kernels.embedding.eigensolver import UnsolvedError
from dmelm.kernels.embedding.landmarks import Landmarks
from dmelm.kernels.embedding.limits import MANY_LANDMARKS
from dmelm.kernels.embedding.ltsa import (
    Component,
    align,
    assemble,
    on_principal_axes,
    unit_coordinates,
)
from dmelm.kernels.embedding.metric_fit import fit_metric, jacobians, transported_frames
from dmelm.kernels.embedding.patches import Patches, fit_patches, join_patches
from dmelm.kernels.embedding.placement import place
from dmelm.kernels.embedding.preparation import Prepared
from dmelm.kernels.embedding.refinement import landmark_recall
from dmelm.stages.embedding.context import Context
from dmelm.stages.embedding.landmarks.base import LandmarkSet
from dmelm.stages.embedding.layouts.base import CANDIDATES, Attempt, Layout
from dmelm.stages.embedding.patches import patch_tasks, reference_rows

# How many eigenvectors beyond the first m the metric fit may mix, each as a candidate.
EXTRA_VECTORS = (0, 2, 5)
# Along a long sheet, many harmonics can come before its width.
LONG_SHEET_VECTORS = (2, 12, 22)
# Eigenvectors that are far from linear within patches get a scale far beyond the data's.
MAX_STRETCH = 2.0


class LTSALayout(Layout):
    name = "ltsa"
    unrolls_long_sheets = True
    max_landmarks = np.inf

    def attempt(self, context: Context, landmarks: LandmarkSet, n_neighbors: int) -> Attempt:
        spec = context.spec

        def build() -> Delayed:
            patches = _patches(context, landmarks, n_neighbors)
            inputs = (context.prepared.value, landmarks.work.value, patches)
            memory = context.plan.solve_bytes or np.inf
            return task(
                ltsa_layouts, *inputs, metric_fit=spec.metric_fit, seed=spec.seed, memory=memory
            )

        depends_on = (landmarks.work.key, self.name, n_neighbors, spec.metric_fit)
        return Attempt(landmarks, context.store.get_or_compute(CANDIDATES, depends_on, build))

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


def _patches(context: Context, landmarks: LandmarkSet, n_neighbors: int) -> Delayed:
    """Return the task of the landmarks' `Patches`. Those of many landmarks are shared out."""
    m, width, points = context.plan.n_components, context.shape[1], landmarks.work.value.points
    if landmarks.graph:
        members = landmarks.graph.value.positions
        cuts = list(spans(landmarks.count, QUERY_ROWS))
        parts = [task(fit_patches, points, members[span], n_components=m) for span in cuts]
    elif landmarks.count > MANY_LANDMARKS:
        cuts = list(spans(landmarks.count, reference_rows(width)))
        heights = [span.stop - span.start for span in cuts]
        parts = patch_tasks([points[span] for span in cuts], heights, width, n_neighbors, m)
    else:
        return task(landmark_patches, landmarks.work.value, n_neighbors=n_neighbors, n_components=m)
    return task(join_patches, *parts)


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
    extras: tuple[int, ...] = (0,)
    if metric_fit:
        extras = LONG_SHEET_VECTORS if landmarks.finer_than_sample else EXTRA_VECTORS
    try:
        labels, components = align(
            patches, n_components + extras[-1], balanced=True, seed=seed, memory=memory
        )
    except UnsolvedError:
        return Layouts((), (), np.zeros(len(patches.members), np.intp))
    placed = labels != OUTLIER
    placement = place(prepared.validation, landmarks.points[placed], n_components, size - 1)
    sizes = [len(component.positions) for component in components]
    fits = [
        _metric_fits(component, extras, metric_fit, _frames(landmarks, patches, component))
        for component in components
    ]
    candidates, layouts = [], []
    for extra, fitted in zip(extras, zip(*fits, strict=True), strict=True):
        by_component, errors = zip(*fitted, strict=True)
        layouts.append(assemble(patches, labels, list(by_component)))
        error = np.sqrt(np.average(np.square(errors), weights=sizes))
        validation = placement.of(layouts[-1][placed])
        candidate = describe(
            LTSALayout.name, prepared, landmarks, patches, labels, validation, float(error)
        )
        if landmarks.finer_than_sample:
            recall = landmark_recall(patches, layouts[-1])
            candidate = replace(candidate, recall=recall, group_recall=recall)
        candidates.append(replace(candidate, n_vectors=n_components + extra))
    return Layouts(tuple(candidates), tuple(layouts), labels)


def _frames(landmarks: Landmarks, patches: Patches, component: Component) -> Array | None:
    """Return the start for the metric fit of a long sheet, or None for any other."""
    if not landmarks.finer_than_sample:
        return None
    held = np.unique(patches.members[component.positions])
    return transported_frames(component.patches, landmarks.points[held])


def _metric_fits(
    component: Component, extras: tuple[int, ...], metric_fit: bool, frames: Array | None
) -> list[tuple[Array, float]]:
    """Return a component's coordinates and distortion for each number of extra eigenvectors."""
    patches, vectors = component.patches, component.eigenpairs.vectors
    slopes, m, fits = jacobians(patches, vectors), patches.bases.shape[2], []
    for extra in extras:
        mapping, error = fit_metric(slopes[:, :, : m + extra], frames)
        values = vectors[:, : len(mapping)] @ mapping
        reaches = np.linalg.norm(values[patches.members[:, -1]] - values[patches.members[:, 0]])
        if (stretch := reaches / np.linalg.norm(patches.radii)) > MAX_STRETCH:
            values, error = values / stretch, max(error, 1.0)
        placed = on_principal_axes(values[patches.members[:, 0]])
        fits.append((placed if metric_fit else unit_coordinates(component, m), error))
    return fits
