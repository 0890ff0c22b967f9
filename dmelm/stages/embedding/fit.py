"""The fit of a `ManifoldELM`: a sample, a plan, a search of layouts, and the maps of the best."""

import logging
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
from dask.delayed import Delayed

from dmelm.engine.rows import Rows
from dmelm.engine.running import task
from dmelm.engine.subset import complete_rows
from dmelm.errors import InputError
from dmelm.kernels.embedding.candidates import Candidate
from dmelm.kernels.embedding.diagnostics import (
    component_shares,
    diagnose,
    exclusion_notes,
    extreme_outlier_notes,
    is_torn,
    needs_more_coordinates,
)
from dmelm.kernels.embedding.dimension import Dimension, estimate_dimension
from dmelm.kernels.embedding.inverse import trusting_repeats
from dmelm.model.embedding import Embedder, FitSummary, Manifold
from dmelm.stages.atlas.batch_names import batch_column
from dmelm.stages.atlas.clustering import fit_atlas, is_sheet
from dmelm.stages.embedding.context import Context
from dmelm.stages.embedding.earlier import moved_onto_earlier
from dmelm.stages.embedding.landmarks import find_landmarks
from dmelm.stages.embedding.layouts import LAYOUTS
from dmelm.stages.embedding.maps import MAPS
from dmelm.stages.embedding.plan import Plan
from dmelm.stages.embedding.record import Search
from dmelm.stages.embedding.sampled_input import (
    SampledInput,
    context_of_plan,
    planned_context,
    sampled_input,
    structure_of,
    without_batches,
)
from dmelm.stages.embedding.search import Entry, search_layouts
from dmelm.stages.embedding.spec import ManifoldSpec, check_axes, check_layout, sample_size
from dmelm.storage.work import Stage, Work, WorkStore

log = logging.getLogger(__name__)
DIMENSION = Stage("dimension", Dimension)
# A closed shape needs more coordinates than its dimension: a torus one, a Klein bottle two.
MAX_EXTRA_COMPONENTS = 2


def checked_sample_size(
    n_rows: int, n_columns: int, spec: ManifoldSpec, values_per_row: int | None = None
) -> int:
    """Return how many rows the fit draws, and refuse all settings that cannot suit this shape."""
    size = sample_size(n_rows, n_columns, spec, values_per_row)
    check_layout(spec, size, LAYOUTS)
    if spec.init:
        spec.init.check(n_columns, spec.n_components, spec.cosine, spec.columns)
        check_axes(spec, spec.init.n_components)
    return size


def fit_manifold(
    rows: Rows,
    spec: ManifoldSpec,
    store: WorkStore,
    labels: da.Array | None = None,
    plan: Plan | None = None,
    batch: da.Array | None = None,
) -> tuple[Manifold, Search]:
    """Return the fitted model, and the record of how it was found.

    The rows are read for the sample, for the principal axes if they are wide, and once more if the
    landmarks or each row's `batch` need them all. Later passes read their kept projection.
    `labels` guide the layout, if `spec` gives them weight. A fingerprint must cover `labels` and
    `batch`. With the `plan` of an earlier fit of these rows and settings, that fit is repeated on
    any workers.
    """
    if not spec.label_weight:
        labels = None
    elif labels is None or labels.shape != (rows.n_rows,):
        raise InputError(
            f"label_weight needs y, with a label or a gap for each of {rows.n_rows:,} rows"
        )
    if batch is not None:
        batch = batch_column(batch, rows.n_rows)
    positions = da.arange(rows.n_rows, chunks=(rows.array.chunks[0],))
    rows, [labels, batch, positions], census = complete_rows(
        rows, store, beside=[labels, batch, positions]
    )
    size = checked_sample_size(rows.n_rows, rows.n_columns, spec, rows.values_per_row)
    size = plan.sample_size if plan else size
    positions = positions if census.n_masked else None
    data, correction = sampled_input(rows, labels, size, spec, store, positions), None
    if batch is not None:
        data, correction = without_batches(data, batch)
    manifold, search = fit_sampled(data, plan)
    store.drop_checkpoints()
    return replace(manifold, correction=correction), search


def fit_sampled(data: SampledInput, plan: Plan | None = None) -> tuple[Manifold, Search]:
    """Return what `fit_manifold` does, for rows whose sample is drawn."""
    dimension = None
    n_components = data.spec.init.n_components if data.spec.init else data.spec.n_components
    if plan:
        context = context_of_plan(data, plan)
        entry, candidates = search_layouts(context)
    elif n_components:
        context = planned_context(data, n_components, data.rows.runner.capacity())
        entry, candidates = search_layouts(context)
    else:
        dimension, context, entry, candidates = _in_fewest_components(data)
    structure = partial(structure_of, data, context.prepared, context.plan.n_components)
    if dimension is None and entry.candidate.keeps_distances:
        dimension = _dimension_of_landmarks(context)
    elif dimension is None:
        dimension = structure().dimension
    log.info("the intrinsic dimension looks like %d (%s)", dimension.estimate, dimension.rule)
    manifold, search = _with_maps(context, entry, candidates, dimension)
    is_smooth = False
    if data.spec.clusters:
        is_smooth = is_sheet(context, entry.candidate, dimension, structure().n_groups)
    atlas = fit_atlas(context, entry.landmarks, entry.clusters, is_smooth, data.positions)
    return replace(manifold, atlas=atlas), search


def _in_fewest_components(
    data: SampledInput,
) -> tuple[Dimension, Context, Entry, tuple[Candidate, ...]]:
    """Estimate the dimension, and search in ever more coordinates until a layout fits."""
    planned = partial(planned_context, data, capacity=data.rows.runner.capacity())
    dimension = _dimension_of_landmarks(planned(1))
    intrinsic = dimension.estimate
    most = min(intrinsic + MAX_EXTRA_COMPONENTS, 2 * intrinsic, data.rows.n_columns)
    most = min(most, data.spec.most_axes(most))
    if data.spec.n_neighbors:
        most = min(most, data.spec.n_neighbors - 1)
    for n_components in range(min(intrinsic, most), most + 1):
        context = planned(n_components)
        entry, candidates = search_layouts(context)
        [torn] = context.runner.fetch(_of_layout(is_torn, context, entry))
        if not needs_more_coordinates(candidates, torn):
            break
    return dimension, context, entry, candidates


def _dimension_of_landmarks(context: Context) -> Dimension:
    sets = [find_landmarks(context, plan) for plan in context.plan.sample_landmarks]
    points = Work(context.prepared.key, context.prepared.value.points)
    work = context.work(DIMENSION, estimate_dimension, points, *(s.work for s in sets if s))
    dimension: Dimension = context.runner.fetch(context.finish("dimension", work).value)[0]
    return dimension


def _of_layout(function: Callable[..., Any], context: Context, entry: Entry) -> Delayed:
    return task(function, context.prepared.value, entry.landmarks.work.value, entry.layout.value)


def _with_maps(
    context: Context, entry: Entry, candidates: tuple[Candidate, ...], dimension: Dimension
) -> tuple[Manifold, Search]:
    """Fit the maps of the chosen entry, check them, and return the model and the record."""
    plan, chosen, prepared = context.plan, entry.candidate, context.prepared.value
    if context.spec.init:
        layout = moved_onto_earlier(context, entry.landmarks.work, entry.layout)
        entry = replace(entry, layout=layout)
    forward_task = MAPS[entry.trial.forward].forward(context, entry)
    backward_task = MAPS[entry.trial.backward].backward(context, entry, forward_task)
    checking = task(
        diagnose,
        prepared,
        forward_task.map,
        forward_task.error,
        _of_layout(component_shares, context, entry),
        _of_layout(is_torn, context, entry),
        chosen=chosen,
        candidates=candidates,
        dimension=dimension,
    )
    # One task gathers them, so that the arrays which they share are fetched once.
    trust_task = task(trusting_repeats, backward_task.trust, prepared)
    parts = (forward_task, backward_task, checking, prepared.projection, trust_task)
    [(forward, backward, diagnostics, projection, trust)] = context.runner.compute(
        "selection", [task(_together, *parts)]
    )
    log.info("the %s map has a validation error of %.3g", entry.trial.forward, forward.error)
    summary = FitSummary(
        layout=chosen.layout,
        sample_size=plan.sample_size,
        n_neighbors=chosen.n_neighbors,
        intrinsic_dimension=dimension.estimate,
        member_weights=forward.member_weights,
        manifold_penalty=forward.manifold_penalty,
        distortion=chosen.distortion,
        trustworthiness=diagnostics.trustworthiness,
        inverse_error=backward.error,
    )
    # A refit keeps the earlier map's origin.
    origin = np.zeros_like(forward.origin) if context.spec.init else forward.origin
    manifold = Manifold(
        Embedder(projection, forward.map, origin),
        trust,
        backward.inverse,
        forward.landmarks,
        forward.coordinates - origin,
        summary,
    )
    search = Search(
        plan=plan,
        candidates=candidates,
        chosen=chosen,
        trial=entry.trial,
        dimension=dimension,
        map_error=forward.error,
        map_settings=forward.settings,
        diagnostics=diagnostics,
        warnings=(*diagnostics.warnings, *_notes(context, entry)),
        caption=LAYOUTS[chosen.layout].caption(chosen, context.spec.metric_fit),
    )
    return manifold, search


def _together(*parts: Any) -> tuple[Any, ...]:
    return parts


def _notes(context: Context, entry: Entry) -> list[str]:
    """Return notes on the rows that the fit set aside, and on what memory cost it."""
    [extreme_outliers] = context.runner.fetch(context.prepared.value.extreme_outliers)
    notes = []
    if context.spec.every_row:
        n_copies = context.plan.sample_size - context.shape[0] - len(extreme_outliers)
        notes += exclusion_notes(n_copies, entry.candidate.n_outliers)
    notes += extreme_outlier_notes(extreme_outliers)
    if entry.trial.cut_to_fit:
        notes.append(
            f"A worker's memory holds only {context.plan.gathered_rows:,} landmarks. With more "
            "memory the picture would have more detail."
        )
    return notes
