"""The fit of a `ManifoldELM`, from the rows to its maps and the evidence for them."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import dask.array as da
import numpy as np

from dmelm.engine.rows import Rows
from dmelm.engine.running import task
from dmelm.engine.sample import sample_work
from dmelm.engine.subset import complete_rows
from dmelm.errors import InputError
from dmelm.kernels.embedding.diagnostics import (
    diagnose,
    exclusion_notes,
    extreme_outlier_notes,
    misfit,
)
from dmelm.kernels.embedding.dimension import Dimension, estimate_dimension
from dmelm.kernels.embedding.inverse import round_trip_error
from dmelm.kernels.embedding.landmarks import n_reserved
from dmelm.kernels.embedding.limits import MAX_COMPONENTS, check_sizes
from dmelm.kernels.embedding.preparation import Prepared, prepare
from dmelm.kernels.projection import most_components
from dmelm.model.embedding import Embedder, Manifold, Search
from dmelm.stages.embedding.context import Context, LayoutSpec
from dmelm.stages.embedding.layouts import LAYOUTS
from dmelm.stages.embedding.maps import EnsembleSpec, Maps, fit_maps, training_work
from dmelm.stages.embedding.search import Choice, contenders, lay_out
from dmelm.storage.work import Stage, Work, WorkStore

log = logging.getLogger(__name__)
PREPARED = Stage("prepared", 2, Prepared)
DIMENSION = Stage("dimension", 2, Dimension)
USUAL_SAMPLE_ROWS = 40_000
MIN_SAMPLE_ROWS = 2500
# One task holds the sample, so wide rows get fewer of them.
USUAL_SAMPLE_VALUES = 25_000_000
MAX_SAMPLE_VALUES = 2**29
MAX_EXTRA_COMPONENTS = 2
ORIGIN_ROWS = 20_000
ROUND_TRIP_ROWS = 2000


@dataclass(frozen=True)
class ManifoldSpec:
    """None leaves a setting to be chosen. `every_row` makes all rows landmarks, unprojected.

    With `finds_dimension`, the layout's `n_components` is only where the search starts.
    """

    layout: LayoutSpec
    ensemble: EnsembleSpec
    finds_dimension: bool
    every_row: bool
    sample_size: int | None
    standardize: bool
    cosine: bool


def fit_manifold(
    rows: Rows, spec: ManifoldSpec, store: WorkStore, labels: da.Array | None = None
) -> Manifold:
    """Read the rows once for a simple sheet, twice for clusters, and more for a long sheet.

    `labels` guide the layout, if `spec` gives them weight. A fingerprint must cover them.
    """
    if spec.layout.label_weight and (labels is None or labels.shape != (rows.n_rows,)):
        raise InputError(
            f"label_weight needs y, with a label or a gap for each of {rows.n_rows:,} rows"
        )
    rows, [labels], _ = complete_rows(
        rows, store, beside=[labels if spec.layout.label_weight else None]
    )
    size = sample_size(rows.n_rows, rows.n_columns, spec, rows.values_per_row)
    sample = sample_work(rows, size, spec.layout.seed, store)
    context_for = partial(_context, rows, labels, store, sample, spec)
    context = context_for(spec.layout.n_components)
    if spec.finds_dimension:
        dimension = _dimension(context)
        context, choice = _least_fitting(context_for, context, dimension.estimate)
    else:
        choice = lay_out(context)
        dimension = (
            _dimension(context)
            if choice.best.candidate.keeps_distances
            else context.structure.dimension
        )
    log.info("the intrinsic dimension looks like %d (%s)", dimension.estimate, dimension.rule)
    chosen, [extreme_outliers] = (
        choice.best.candidate,
        rows.runner.fetch(context.prepared.value.extreme_outliers),
    )
    notes = (
        exclusion_notes(size - context.shape[0] - len(extreme_outliers), chosen.n_outliers)
        * spec.every_row
    )
    notes += extreme_outlier_notes(extreme_outliers) + (
        _memory_notes(context) if choice.best.neighbors else []
    )
    search = Search(size, dimension, chosen, choice.candidates, tuple(notes))
    inputs = (context.prepared.value, fit_maps(context, choice.best, spec.ensemble))
    final = task(_manifold, *inputs, search=search, is_clustered=context.structure.is_clustered)
    manifold: Manifold = rows.runner.compute("selection", [final])[0]
    error = manifold.embedder.ensemble.error
    log.info("the map has %s, and a validation error of %.3g", manifold.hyperparameters, error)
    store.drop_checkpoints()
    return manifold


def _memory_notes(context: Context) -> list[str]:
    spec = context.spec
    if spec.n_landmarks or context.most_rows == min(spec.max_landmarks, context.rows.n_rows):
        return []
    return [
        f"A worker's memory holds only {context.most_rows:,} landmarks. With more memory the "
        "picture would have more detail."
    ]


def _context(
    rows: Rows,
    labels: da.Array | None,
    store: WorkStore,
    sample: Work,
    spec: ManifoldSpec,
    n_components: int,
) -> Context:
    """Return the context of a layout. For clusters the projection keeps what looks like noise.

    A rare group may differ in a direction in which the sample shows nothing else.
    """
    settings = {"standardize": spec.standardize, "cosine": spec.cosine, "seed": spec.layout.seed}
    settings |= {"n_components": n_components, "project": not spec.every_row}

    def prepared_for(layout: LayoutSpec, denoise: bool) -> Context:
        build = partial(task, prepare, sample.value, denoise=denoise, **settings)
        work = store.get_or_compute(PREPARED, (sample.key, settings, denoise), build)
        [prepared] = rows.runner.persist_stage("projection", [work])
        [shape] = rows.runner.fetch(prepared.value.points.shape)
        check_sizes(shape[0], rows.n_columns, n_components, layout.n_neighbors, "distinct rows")
        return Context(rows, labels, store, prepared, shape, layout)

    n_landmarks = rows.n_rows if spec.every_row else spec.layout.n_landmarks
    context = prepared_for(
        replace(spec.layout, n_components=n_components, n_landmarks=n_landmarks), denoise=True
    )
    first, widest = contenders(context)[0], min(rows.n_columns, most_components(n_components))
    if first.keeps_distances or context.shape[1] >= widest:
        return context
    return prepared_for(replace(context.spec, layout=first.name), denoise=False)


def _dimension(context: Context) -> Dimension:
    points = Work(context.prepared.key, context.prepared.value.points)
    work = context.work(DIMENSION, estimate_dimension, points, *context.landmarks.values())
    dimension: Dimension = context.runner.fetch(
        context.runner.persist_stage("dimension", [work])[0].value
    )[0]
    return dimension


def _least_fitting(
    context_for: Callable[[int], Context], first: Context, intrinsic: int
) -> tuple[Context, Choice]:
    """Return the layout in the fewest coordinates that fit: a closed shape needs extra ones."""
    most = min(intrinsic + MAX_EXTRA_COMPONENTS, 2 * intrinsic, first.rows.n_columns)
    most = min(most, (first.spec.n_neighbors or most + 1) - 1)
    for n_components in range(min(intrinsic, most), most + 1):
        choice = lay_out(context := context_for(n_components))
        is_torn = (
            not choice.best.neighbors
            and context.runner.fetch(training_work(context, choice.best).value.is_torn)[0]
        )
        if not misfit(n_components, choice.candidates, is_torn):
            break
    return context, choice


def _manifold(prepared: Prepared, maps: Maps, search: Search, is_clustered: bool) -> Manifold:
    ensemble, backward = maps.ensemble, maps.backward
    is_local = maps.hyperparameters.units == "blend"
    origin = (
        np.zeros(maps.coordinates.shape[1])
        if is_local
        else ensemble(prepared.points[:ORIGIN_ROWS]).mean(axis=0)
    )
    reserved = slice(-min(n_reserved(len(prepared.points)), ROUND_TRIP_ROWS), None)
    noticed = (maps.component_shares, maps.is_torn, is_clustered)
    return Manifold(
        Embedder(prepared.projection, ensemble, origin),
        backward.trust,
        backward.inverse,
        round_trip_error(backward, prepared, ensemble, reserved),
        maps.landmarks,
        maps.coordinates - origin,
        search,
        maps.hyperparameters,
        diagnose(prepared, ensemble, ensemble.error, search.chosen, search.candidates, *noticed),
    )


def sample_size(
    n_rows: int, n_columns: int, spec: ManifoldSpec, values_per_row: int | None = None
) -> int:
    """Return how many rows the fit draws, and refuse settings that cannot work on this shape.

    `values_per_row` is how many numbers a sparse row takes.
    """
    layout, stored = spec.layout, values_per_row or n_columns
    usual = min(USUAL_SAMPLE_ROWS, max(USUAL_SAMPLE_VALUES // stored, MIN_SAMPLE_ROWS))
    wanted = spec.sample_size or max(usual, 4 * (layout.n_landmarks or 0))
    size = n_rows if spec.every_row else min(wanted, n_rows)
    check_sizes(size, n_columns, layout.n_components, layout.n_neighbors)
    if layout.n_landmarks is not None:
        check_sizes(
            layout.n_landmarks, n_columns, layout.n_components, layout.n_neighbors, "landmarks"
        )
    method = LAYOUTS.get(layout.layout or "")
    if layout.label_weight:
        guided = next(one for one in LAYOUTS.values() if not one.keeps_distances)
        if (method := method or guided).keeps_distances:
            raise InputError(f'labels cannot guide layout="{method.name}"; use "{guided.name}"')
    if method:
        if (
            MAX_COMPONENTS if spec.finds_dimension else layout.n_components
        ) > method.max_components:
            most = method.max_components
            raise InputError(f'layout="{method.name}" needs n_components of at most {most}')
        if (size if spec.every_row else min(layout.n_landmarks or 0, size)) > method.max_landmarks:
            most_rows = f"{method.max_landmarks:,}"
            raise InputError(f'layout="{method.name}" takes at most {most_rows} landmarks')
    if size * (n_columns if spec.every_row else stored) > MAX_SAMPLE_VALUES:
        advice = 'leave n_landmarks at "auto"' if spec.every_row else "lower sample_size"
        raise InputError(
            f"one task would hold {size:,} rows of {n_columns:,} columns, and the limit at this "
            f"width is {MAX_SAMPLE_VALUES // n_columns:,} rows; {advice}"
        )
    return size
