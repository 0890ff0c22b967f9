"""The fit of a `ManifoldELM`, from a sample of the rows to a weighted ensemble."""

from dataclasses import dataclass, replace
from functools import partial

from dmelm.errors import InputError
from dmelm.kernels.embedding.limits import check_sizes
from dmelm.kernels.embedding.manifold import Manifold, complete_manifold
from dmelm.kernels.embedding.members import Member, Recipe, choose_recipe, fit_member
from dmelm.kernels.embedding.preparation import Prepared, prepare
from dmelm.stages.layout import LayoutSpec, lay_out
from dmelm.stages.rows import Rows
from dmelm.stages.running import Runner, task
from dmelm.stages.sample import sample_work
from dmelm.storage.work import Work, WorkStore

USUAL_SAMPLE_ROWS = 40_000
MIN_SAMPLE_ROWS = 2500
# One task holds the sample, so wide rows get fewer of them.
USUAL_SAMPLE_VALUES = 25_000_000
MAX_SAMPLE_VALUES = 2**29


@dataclass(frozen=True)
class ManifoldSpec:
    """None leaves a setting to be chosen. `every_row` makes all rows landmarks, unprojected."""

    layout: LayoutSpec
    every_row: bool
    sample_size: int | None
    standardize: bool
    n_members: int
    n_hidden: int | None
    manifold_penalty: float | None
    dtype: str


def fit_manifold(rows: Rows, spec: ManifoldSpec, store: WorkStore) -> Manifold:
    runner, layout = rows.runner, spec.layout
    size = sample_size(rows.n_rows, rows.n_columns, spec)
    sample = sample_work(rows, size, layout.seed, store)

    settings = {
        "n_components": layout.n_components,
        "standardize": spec.standardize,
        "project": not spec.every_row,
        "seed": layout.seed,
    }
    build = partial(task, prepare, sample.value, **settings)
    [prepared] = runner.finish(
        "projection", [store.get_or_compute("prepared", (sample.key, settings), Prepared, build)]
    )
    del sample, build  # Lets the cluster drop the raw rows.
    [shape] = runner.fetch(prepared.value.points.shape)
    check_sizes(shape[0], rows.n_columns, layout.n_components, layout.n_neighbors, "distinct rows")

    if spec.every_row:
        layout = replace(layout, n_landmarks=shape[0])
    choice = lay_out(runner, store, prepared, shape, layout)
    recipe, members = _train(runner, store, choice.lesson, spec)
    final = task(
        complete_manifold,
        *(item.value for item in (prepared, choice.lesson, recipe, *members)),
        candidates=choice.candidates,
        chosen=choice.chosen,
        sample_size=size,
        dtype=spec.dtype,
    )
    manifold: Manifold = runner.compute("selection", [final])[0]
    return manifold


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
    if size * n_columns > MAX_SAMPLE_VALUES:
        advice = 'leave n_landmarks at "auto"' if spec.every_row else "lower sample_size"
        raise InputError(
            f"one task would hold {size:,} rows of {n_columns:,} columns, and the limit at this "
            f"width is {MAX_SAMPLE_VALUES // n_columns:,} rows; {advice}"
        )
    return size


def _train(
    runner: Runner, store: WorkStore, lesson: Work, spec: ManifoldSpec
) -> tuple[Work, list[Work]]:
    common = {"dtype": spec.dtype, "seed": spec.layout.seed}
    wishes = {"n_hidden": spec.n_hidden, "manifold_penalty": spec.manifold_penalty, **common}
    build = partial(task, choose_recipe, lesson.value, **wishes)
    [recipe] = runner.finish(
        "tuning", [store.get_or_compute("recipe", (lesson.key, wishes), Recipe, build)]
    )
    members = [
        store.get_or_compute(
            "member",
            (recipe.key, index),
            Member,
            partial(task, fit_member, lesson.value, recipe.value, index=index, **common),
        )
        for index in range(spec.n_members)
    ]
    return recipe, runner.finish("members", members)
