"""The fit of a `ManifoldELM`, from a sample of the rows to a weighted ensemble."""

import logging
from dataclasses import dataclass, replace
from functools import partial

from dmelm.engine.rows import Rows
from dmelm.engine.running import shared, task
from dmelm.engine.sample import sample_work
from dmelm.engine.subset import complete_rows
from dmelm.errors import InputError
from dmelm.kernels.embedding import blend
from dmelm.kernels.embedding.diagnostics import exclusion_notes, misfit
from dmelm.kernels.embedding.dimension import Dimension, estimate_dimension
from dmelm.kernels.embedding.inverse import TrustAndInverse, fit_trust_and_inverse
from dmelm.kernels.embedding.limits import MAX_COMPONENTS, check_sizes
from dmelm.kernels.embedding.members import Hyperparameters, Member, fit_member, tune_members
from dmelm.kernels.embedding.preparation import Prepared, prepare
from dmelm.model.embedding import Manifold, Search
from dmelm.stages.embedding.assembly import complete_manifold
from dmelm.stages.embedding.layouts import LAYOUTS
from dmelm.stages.embedding.layouts.base import LandmarkSets, LayoutSpec
from dmelm.stages.embedding.search import Choice, find_landmark_sets, lay_out
from dmelm.storage.work import Stage, Work, WorkStore

USUAL_SAMPLE_ROWS = 40_000
MIN_SAMPLE_ROWS = 2500
# One task holds the sample, so wide rows get fewer of them.
USUAL_SAMPLE_VALUES = 25_000_000
MAX_SAMPLE_VALUES = 2**29
MAX_EXTRA_COMPONENTS = 2
log = logging.getLogger(__name__)
DIMENSION = Stage("dimension", 1, Dimension)
PREPARED = Stage("prepared", 1, Prepared)
TUNING = Stage("tuning", 1, Hyperparameters)
INVERSE = Stage("inverse", 1, TrustAndInverse)
MEMBER = Stage("member", 1, Member)


@dataclass(frozen=True)
class ManifoldSpec:
    """None leaves a setting to be chosen. `every_row` makes all rows landmarks, unprojected.

    With `finds_dimension`, the layout's `n_components` is only where the search starts.
    """

    layout: LayoutSpec
    finds_dimension: bool
    every_row: bool
    sample_size: int | None
    standardize: bool
    n_members: int
    n_hidden: int | None
    manifold_penalty: float | None
    dtype: str


def fit_manifold(rows: Rows, spec: ManifoldSpec, store: WorkStore) -> Manifold:
    runner, seed = rows.runner, spec.layout.seed
    rows, _, _ = complete_rows(rows, store)
    size = sample_size(rows.n_rows, rows.n_columns, spec)
    sample = sample_work(rows, size, seed, store)
    sets = _landmark_sets(rows, store, sample, spec, spec.layout)
    inputs = [sets.prepared.value.points, *(work.value for work in sets.landmarks.values())]
    keys = [work.key for work in sets.landmarks.values()]
    work = store.get_or_compute(DIMENSION, keys, partial(task, estimate_dimension, *inputs))
    [dimension] = runner.fetch(runner.finish("dimension", [work])[0].value)
    log.info("the intrinsic dimension looks like %d (%s)", dimension.estimate, dimension.rule)
    if spec.finds_dimension:
        sets, choice = _least_fitting(rows, store, sample, spec, dimension.estimate)
    else:
        choice = lay_out(sets, spec.layout)

    hyperparameters, backward, members = _train(sets, choice, spec)
    notes = (
        exclusion_notes(size - sets.shape[0], choice.chosen.n_outliers) if spec.every_row else []
    )
    final = task(
        complete_manifold,
        *(
            item.value
            for item in (sets.prepared, choice.training, hyperparameters, backward, *members)
        ),
        search=Search(size, dimension, choice.chosen, choice.candidates, tuple(notes)),
        dtype=spec.dtype,
    )
    manifold: Manifold = runner.compute("selection", [final])[0]
    error = manifold.embedder.ensemble.error
    log.info("the map has %s, and a validation error of %.3g", manifold.hyperparameters, error)
    store.drop_checkpoints()
    return manifold


def _landmark_sets(
    rows: Rows, store: WorkStore, sample: Work, spec: ManifoldSpec, layout: LayoutSpec
) -> LandmarkSets:
    settings = {
        "n_components": layout.n_components,
        "standardize": spec.standardize,
        "project": not spec.every_row,
        "seed": layout.seed,
    }
    build = partial(task, prepare, sample.value, **settings)
    work = store.get_or_compute(PREPARED, (sample.key, settings), build)
    [prepared] = rows.runner.finish("projection", [work])
    [shape] = rows.runner.fetch(prepared.value.points.shape)
    check_sizes(shape[0], rows.n_columns, layout.n_components, layout.n_neighbors, "distinct rows")
    layout = replace(layout, n_landmarks=shape[0]) if spec.every_row else layout
    return find_landmark_sets(rows.runner, store, prepared, shape, layout)


def _least_fitting(
    rows: Rows, store: WorkStore, sample: Work, spec: ManifoldSpec, intrinsic: int
) -> tuple[LandmarkSets, Choice]:
    """Return the layout in the fewest coordinates that fit: a closed shape needs extra ones."""
    most = min(intrinsic + MAX_EXTRA_COMPONENTS, 2 * intrinsic, rows.n_columns)
    most = min(most, (spec.layout.n_neighbors or most + 1) - 1)
    for n_components in range(min(intrinsic, most), most + 1):
        layout = replace(spec.layout, n_components=n_components)
        sets = _landmark_sets(rows, store, sample, spec, layout)
        choice = lay_out(sets, layout)
        if not misfit(
            n_components, choice.candidates, *rows.runner.fetch(choice.training.value.is_torn)
        ):
            break
    return sets, choice


def sample_size(n_rows: int, n_columns: int, spec: ManifoldSpec) -> int:
    """Return how many rows the fit draws, and refuse settings that cannot work on this shape."""
    layout = spec.layout
    usual = min(USUAL_SAMPLE_ROWS, max(USUAL_SAMPLE_VALUES // n_columns, MIN_SAMPLE_ROWS))
    wanted = spec.sample_size or max(usual, 4 * (layout.n_landmarks or 0))
    size = n_rows if spec.every_row else min(wanted, n_rows)
    check_sizes(size, n_columns, layout.n_components, layout.n_neighbors)
    if layout.n_landmarks is not None:
        check_sizes(
            layout.n_landmarks, n_columns, layout.n_components, layout.n_neighbors, "landmarks"
        )
    if method := LAYOUTS.get(layout.layout or ""):
        if (
            MAX_COMPONENTS if spec.finds_dimension else layout.n_components
        ) > method.max_components:
            most = method.max_components
            raise InputError(f'layout="{method.name}" needs n_components of at most {most}')
        if (size if spec.every_row else min(layout.n_landmarks or 0, size)) > method.max_landmarks:
            most_rows = f"{method.max_landmarks:,}"
            raise InputError(f'layout="{method.name}" takes at most {most_rows} landmarks')
    if size * n_columns > MAX_SAMPLE_VALUES:
        advice = 'leave n_landmarks at "auto"' if spec.every_row else "lower sample_size"
        raise InputError(
            f"one task would hold {size:,} rows of {n_columns:,} columns, and the limit at this "
            f"width is {MAX_SAMPLE_VALUES // n_columns:,} rows; {advice}"
        )
    return size


def _train(sets: LandmarkSets, choice: Choice, spec: ManifoldSpec) -> tuple[Work, Work, list[Work]]:
    """Return the finished hyperparameters, trust and inverse, and members."""
    store, training, seed = sets.store, choice.training, spec.layout.seed
    common = {"dtype": spec.dtype, "seed": seed}
    options = {"n_hidden": spec.n_hidden, "manifold_penalty": spec.manifold_penalty, **common}
    is_blend = not choice.chosen.keeps_distances
    tune = partial(task, tune_members, training.value, **options)
    if is_blend:
        tune = partial(
            shared, Hyperparameters("blend", choice.chosen.n_landmarks, blend.SCALE, 0.0)
        )
    inputs = (sets.prepared.value, training.value)
    surround = partial(
        task, fit_trust_and_inverse, *inputs, n_neighbors=choice.chosen.n_neighbors, seed=seed
    )
    hyperparameters, backward = sets.runner.finish(
        "tuning",
        [
            store.get_or_compute(TUNING, (training.key, options), tune),
            store.get_or_compute(INVERSE, training.key, surround),
        ],
    )
    members = [
        store.get_or_compute(
            MEMBER,
            (hyperparameters.key, index),
            partial(task, fit_member, training.value, hyperparameters.value, index=index, **common),
        )
        # A mean of several blends would blur across clusters again.
        for index in range(1 if is_blend else spec.n_members)
    ]
    return hyperparameters, backward, sets.runner.finish("members", members)
