"""The fit of a `ManifoldELM`, from a sample of the rows to a weighted ensemble."""

from dataclasses import dataclass, replace
from functools import partial

from dmelm.errors import InputError
from dmelm.kernels.embedding import blend
from dmelm.kernels.embedding.diagnosis import misfit, oddities
from dmelm.kernels.embedding.dimension import Dimension, estimate_dimension
from dmelm.kernels.embedding.limits import check_sizes
from dmelm.kernels.embedding.manifold import Manifold, Search, complete_manifold
from dmelm.kernels.embedding.members import Member, Recipe, choose_recipe, fit_member
from dmelm.kernels.embedding.preparation import Prepared, prepare
from dmelm.kernels.embedding.rivals import MAX_TSNE_COMPONENTS
from dmelm.kernels.embedding.surroundings import Surroundings, fit_surroundings
from dmelm.stages.layout import (
    MANY_LANDMARKS,
    Choice,
    Groundwork,
    LayoutSpec,
    find_landmark_sets,
    lay_out,
)
from dmelm.stages.rows import Rows
from dmelm.stages.running import shared, task
from dmelm.stages.sample import sample_work
from dmelm.stages.subset import complete_rows
from dmelm.storage.work import Work, WorkStore

USUAL_SAMPLE_ROWS = 40_000
MIN_SAMPLE_ROWS = 2500
# One task holds the sample, so wide rows get fewer of them.
USUAL_SAMPLE_VALUES = 25_000_000
MAX_SAMPLE_VALUES = 2**29
MAX_EXTRA_COMPONENTS = 2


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
    ground = _groundwork(rows, store, sample, spec, spec.layout)
    inputs = [ground.prepared.value.points, *(own.value for own in ground.landmarks.values())]
    keys = [own.key for own in ground.landmarks.values()]
    work = store.get_or_compute(
        "dimension", keys, Dimension, partial(task, estimate_dimension, *inputs)
    )
    [dimension] = runner.fetch(runner.finish("dimension", [work])[0].value)
    if spec.finds_dimension:
        ground, choice = _least_fitting(rows, store, sample, spec, dimension.estimate)
    else:
        choice = lay_out(ground, spec.layout)

    recipe, surroundings, members = _train(ground, choice, spec)
    notes = oddities(size - ground.shape[0], choice.chosen.n_outliers) if spec.every_row else []
    final = task(
        complete_manifold,
        *(item.value for item in (ground.prepared, choice.lesson, recipe, surroundings, *members)),
        search=Search(size, dimension, choice.chosen, choice.candidates, tuple(notes)),
        dtype=spec.dtype,
    )
    manifold: Manifold = runner.compute("selection", [final])[0]
    store.drop_checkpoints()
    return manifold


def _groundwork(
    rows: Rows, store: WorkStore, sample: Work, spec: ManifoldSpec, layout: LayoutSpec
) -> Groundwork:
    settings = {
        "n_components": layout.n_components,
        "standardize": spec.standardize,
        "project": not spec.every_row,
        "seed": layout.seed,
    }
    build = partial(task, prepare, sample.value, **settings)
    work = store.get_or_compute("prepared", (sample.key, settings), Prepared, build)
    [prepared] = rows.runner.finish("projection", [work])
    [shape] = rows.runner.fetch(prepared.value.points.shape)
    check_sizes(shape[0], rows.n_columns, layout.n_components, layout.n_neighbors, "distinct rows")
    layout = replace(layout, n_landmarks=shape[0]) if spec.every_row else layout
    return find_landmark_sets(rows.runner, store, prepared, shape, layout)


def _least_fitting(
    rows: Rows, store: WorkStore, sample: Work, spec: ManifoldSpec, intrinsic: int
) -> tuple[Groundwork, Choice]:
    """A closed shape needs more coordinates than it has dimensions, so add some until it fits."""
    most = min(intrinsic + MAX_EXTRA_COMPONENTS, 2 * intrinsic, rows.n_columns)
    most = min(most, (spec.layout.n_neighbors or most + 1) - 1)
    for n_components in range(min(intrinsic, most), most + 1):
        layout = replace(spec.layout, n_components=n_components)
        ground = _groundwork(rows, store, sample, spec, layout)
        choice = lay_out(ground, layout)
        if not misfit(
            n_components, choice.candidates, *rows.runner.fetch(choice.lesson.value.is_torn)
        ):
            break
    return ground, choice


def sample_size(n_rows: int, n_columns: int, spec: ManifoldSpec) -> int:
    """How many rows the fit draws. Settings that cannot work on this shape are refused."""
    layout = spec.layout
    usual = min(USUAL_SAMPLE_ROWS, max(USUAL_SAMPLE_VALUES // n_columns, MIN_SAMPLE_ROWS))
    wanted = spec.sample_size or max(usual, 4 * (layout.n_landmarks or 0))
    size = n_rows if spec.every_row else min(wanted, n_rows)
    check_sizes(size, n_columns, layout.n_components, layout.n_neighbors)
    if layout.n_landmarks is not None:
        check_sizes(
            layout.n_landmarks, n_columns, layout.n_components, layout.n_neighbors, "landmarks"
        )
    if layout.layout == "tsne" and (
        spec.finds_dimension or layout.n_components > MAX_TSNE_COMPONENTS
    ):
        raise InputError(f'layout="tsne" needs n_components of at most {MAX_TSNE_COMPONENTS}')
    n_landmarks = size if spec.every_row else min(layout.n_landmarks or 0, size)
    if layout.layout in ("isomap", "tsne") and n_landmarks > 4 * MANY_LANDMARKS:
        raise InputError(f'layout="{layout.layout}" takes at most {4 * MANY_LANDMARKS:,} landmarks')
    if size * n_columns > MAX_SAMPLE_VALUES:
        advice = 'leave n_landmarks at "auto"' if spec.every_row else "lower sample_size"
        raise InputError(
            f"one task would hold {size:,} rows of {n_columns:,} columns, and the limit at this "
            f"width is {MAX_SAMPLE_VALUES // n_columns:,} rows; {advice}"
        )
    return size


def _train(ground: Groundwork, choice: Choice, spec: ManifoldSpec) -> tuple[Work, Work, list[Work]]:
    """The members' recipe, the trust and inverse, and the members."""
    store, lesson, seed = ground.store, choice.lesson, spec.layout.seed
    common = {"dtype": spec.dtype, "seed": seed}
    wishes = {"n_hidden": spec.n_hidden, "manifold_penalty": spec.manifold_penalty, **common}
    is_blend = choice.chosen.layout == "tsne"
    tune = partial(task, choose_recipe, lesson.value, **wishes)
    if is_blend:
        tune = partial(shared, Recipe("blend", choice.chosen.n_landmarks, blend.SCALE, 0.0))
    inputs = (ground.prepared.value, lesson.value)
    surround = partial(
        task, fit_surroundings, *inputs, n_neighbors=choice.chosen.n_neighbors, seed=seed
    )
    recipe, surroundings = ground.runner.finish(
        "tuning",
        [
            store.get_or_compute("recipe", (lesson.key, wishes), Recipe, tune),
            store.get_or_compute("surroundings", lesson.key, Surroundings, surround),
        ],
    )
    members = [
        store.get_or_compute(
            "member",
            (recipe.key, index),
            Member,
            partial(task, fit_member, lesson.value, recipe.value, index=index, **common),
        )
        # A mean of several blends would blur across clusters again.
        for index in range(1 if is_blend else spec.n_members)
    ]
    return recipe, surroundings, ground.runner.finish("members", members)
