"""The LTSA layout: the alignment's eigenvectors, mapped to the data's units."""

from dataclasses import replace
from functools import partial

import numpy as np
from dask.delayed import Delayed

from dmelm.engine.regions import QUERY_ROWS
from dmelm.engine.running import task
from dmelm.kernels.arrays import Array, spans
from dmelm.kernels.embedding.candidates import (
    Candidate,
    Layouts,
    choose,
    describe,
    is_isometric,
    is_resolved,
    landmark_patches,
)
from dmelm.kernels.embedding.components import OUTLIER
from dmelm.kernels.embedding.eigensolver import UnsolvedError
from dmelm.kernels.embedding.landmarks import LandmarkPlan, Landmarks
from dmelm.kernels.embedding.limits import check_memory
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
from dmelm.stages.embedding.layouts.base import (
    CANDIDATES,
    MANY_LANDMARKS,
    Entry,
    Layout,
    entries_of,
    grid_search,
)
from dmelm.stages.embedding.patches import patch_tasks, reference_rows
from dmelm.stages.embedding.refinement import refined_landmarks
from dmelm.storage.work import Work

EXTRA_VECTORS = (0, 2, 5)
# Along a long sheet, many harmonics can come before its width.
LONG_SHEET_VECTORS = (2, 12, 22)
# A layout with more may still hold a bridge between layers, which finer regions would not.
SETTLED_DISTORTION = 0.05
FLAWLESS = 0.003
MAX_STRETCH = 2.0


class LTSALayout(Layout):
    name = "ltsa"
    max_landmarks = np.inf

    def search(self, context: Context) -> list[Entry]:
        """Align the sample's landmarks, and then ever finer regions, until a layout is isometric."""
        entries, spec = grid_search(context, self.name, _trial, _is_flawless), context.spec
        if spec.n_landmarks or not spec.metric_fit or _is_simple([e.candidate for e in entries]):
            return entries
        memory = context.runner.capacity().memory
        for landmarks, neighbors in refined_landmarks(context):
            inputs = (context.prepared, landmarks, neighbors)
            build = partial(_refined_trial, context, landmarks, neighbors, memory)
            work = context.store.get_or_compute(CANDIDATES, [one.key for one in inputs], build)
            entries += entries_of(
                context, landmarks, context.runner.persist_stage("layouts", [work])[0], neighbors
            )
            resolved = filter(is_resolved, (entry.candidate for entry in entries))
            if any(candidate.distortion < SETTLED_DISTORTION for candidate in resolved):
                break
        return entries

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


def _is_simple(candidates: list[Candidate]) -> bool:
    """Return whether the sample resolves the sheet with room to spare."""
    finest = max((candidate.n_landmarks for candidate in candidates), default=0)
    coarser = [one for one in candidates if one.n_landmarks < finest / 2 and is_isometric(one)]
    return bool(coarser) and is_isometric(candidates[choose(candidates)])


def _is_flawless(candidates: list[Candidate]) -> bool:
    """Return whether no other landmarks or patches could do visibly better."""
    best = candidates[choose(candidates)]
    is_whole = best.n_connected == 1 and not best.n_outliers
    is_true = best.distortion < FLAWLESS and best.trustworthiness > 1 - FLAWLESS / 4
    return is_whole and is_true and _is_simple(candidates)


def _trial(context: Context, plan: LandmarkPlan, n_neighbors: int) -> Delayed:
    spec, memory, width = context.spec, np.inf, context.shape[1]
    landmarks, m = context.landmarks[plan].value, spec.n_components
    if plan.count <= MANY_LANDMARKS or plan.seeding != "rows":
        patches = task(landmark_patches, landmarks, n_neighbors=n_neighbors, n_components=m)
    else:
        memory = context.runner.capacity().memory
        check_memory(plan.count, m, n_neighbors, memory)
        cuts = list(spans(plan.count, reference_rows(width)))
        blocks = [landmarks.points[span] for span in cuts]
        heights = [span.stop - span.start for span in cuts]
        patches = task(join_patches, *patch_tasks(blocks, heights, width, n_neighbors, m))
    settings = {
        "extras": EXTRA_VECTORS if spec.metric_fit else (),
        "seed": spec.seed,
        "memory": memory,
    }
    return task(ltsa_layouts, context.prepared.value, landmarks, patches, **settings)


def _refined_trial(context: Context, landmarks: Work, neighbors: Work, memory: float) -> Delayed:
    [count], members = context.runner.fetch(landmarks.value.plan.count), neighbors.value.positions
    parts = [
        task(
            fit_patches,
            landmarks.value.points,
            members[span],
            n_components=context.spec.n_components,
        )
        for span in spans(count, QUERY_ROWS)
    ]
    inputs = (context.prepared.value, landmarks.value, task(join_patches, *parts))
    return task(
        ltsa_layouts, *inputs, extras=LONG_SHEET_VECTORS, seed=context.spec.seed, memory=memory
    )


def ltsa_layouts(
    prepared: Prepared,
    landmarks: Landmarks,
    patches: Patches,
    *,
    extras: tuple[int, ...],
    seed: int,
    memory: float,
) -> Layouts:
    """Return a candidate for each number of extra eigenvectors, or none if the solve fails.

    With no `extras` there is no metric fit.
    """
    _, size, n_components = patches.bases.shape
    metric_fit, extras = bool(extras), extras or (0,)
    try:
        labels, components = align(
            patches, n_components + extras[-1], balanced=True, seed=seed, memory=memory
        )
    except UnsolvedError:
        return Layouts((), (), np.zeros(len(patches.members), np.intp))
    placed = labels != OUTLIER
    placement = place(prepared.validation, landmarks.points[placed], n_components, size - 1)
    sizes = [len(component.positions) for component in components]
    is_refined = landmarks.plan.seeding == "regions"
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
        if is_refined:
            recall = landmark_recall(patches, layouts[-1])
            candidate = replace(candidate, recall=recall, group_recall=recall)
        candidates.append(replace(candidate, n_vectors=n_components + extra))
    return Layouts(tuple(candidates), tuple(layouts), labels)


def _frames(landmarks: Landmarks, patches: Patches, component: Component) -> Array | None:
    """Return the start for the metric fit of a long sheet, which only regions resolve."""
    if landmarks.plan.seeding != "regions":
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
        # Eigenvectors that are far from linear within patches get a scale far beyond the data's.
        reaches = np.linalg.norm(values[patches.members[:, -1]] - values[patches.members[:, 0]])
        if (stretch := reaches / np.linalg.norm(patches.radii)) > MAX_STRETCH:
            values, error = values / stretch, max(error, 1.0)
        placed = on_principal_axes(values[patches.members[:, 0]])
        fits.append((placed if metric_fit else unit_coordinates(component, m), error))
    return fits
