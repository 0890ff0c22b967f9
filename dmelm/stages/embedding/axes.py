"""The passes over all rows that give an embedding its principal axes."""

import logging
from operator import getitem

from dmelm.engine.passes import Pass
from dmelm.engine.rows import Rows
from dmelm.engine.running import task
from dmelm.kernels.embedding.axes import (
    AxesSettings,
    PrincipalAxes,
    axes_of_all_rows,
    axes_of_sample,
    first_measuring,
    next_measuring,
)
from dmelm.kernels.embedding.covariance import Measuring, Products, block_products
from dmelm.stages.embedding.context import stored_call
from dmelm.stages.embedding.sample import Drawn
from dmelm.stages.embedding.spec import ManifoldSpec
from dmelm.storage.records import digest
from dmelm.storage.work import Stage, Work, WorkStore

log = logging.getLogger(__name__)
AXES = Stage("axes", PrincipalAxes)
PRODUCTS = Stage("products", Products)
# Subspace iteration ends with the first pass that adds less than this share to the axes' variance.
MIN_GAIN, MAX_PASSES = 0.02, 5


def find_axes(rows: Rows, drawn: Drawn, spec: ManifoldSpec, count: int, store: WorkStore) -> Work:
    """Return the finished `PrincipalAxes`, at most `count` of them.

    Rows that lose no direction in projection are only turned, so their sample is enough.
    """
    settings = AxesSettings(
        count, spec.standardize, spec.cosine, spec.columns, spec.max_features, spec.seed
    )
    if spec.reduces(rows.n_columns):
        work = _from_all_rows(rows, drawn, settings, store)
    else:
        project = not spec.every_row
        work = stored_call(
            store, AXES, axes_of_sample, drawn.sample, settings=settings, project=project
        )
    return rows.runner.persist_stage("axes", [work])[0]


def _from_all_rows(rows: Rows, drawn: Drawn, settings: AxesSettings, store: WorkStore) -> Work:
    runner = rows.runner

    def passes() -> Work:
        measuring = runner.persist(
            task(first_measuring, drawn.sample.value, drawn.column_sums, settings=settings)
        )
        [(width, n_products)] = runner.fetch(task(_product_shape, measuring))
        log.info("the principal axes come from %d of %d columns", width, rows.n_columns)
        n_values = width * n_products if n_products < width else width**2 // 2
        size, held = 8 * (n_values + 2 * rows.n_columns), 0.0
        for number in range(1, MAX_PASSES + 1):
            summing = Pass(block_products, rows.array, measuring)
            about = (drawn.sample.key, settings, number)
            products = summing.stored(rows, store, PRODUCTS, about, title="axes", result_bytes=size)
            if n_products == width or number == MAX_PASSES:
                break
            step = runner.persist(
                task(next_measuring, products.value, measuring, settings=settings)
            )
            earlier, [held] = held, runner.fetch(task(getitem, step, 1))
            if held - earlier <= MIN_GAIN * held:
                break
            measuring = runner.persist(task(getitem, step, 0))
        found = task(axes_of_all_rows, products.value, measuring, settings=settings)
        return Work(digest([drawn.sample.key, products.key, settings]), found)

    if rows.fingerprint:
        about = (rows.fingerprint, drawn.sample.key, settings)
        return store.get_or_compute(AXES, about, lambda: passes().value)
    # Only the passes themselves show whether these are the rows of an earlier fit.
    work = passes()
    return store.get_or_compute(AXES, work.key, lambda: work.value)


def _product_shape(measuring: Measuring) -> tuple[int, int]:
    width = len(measuring.centred.mean[measuring.chosen])
    return width, width if measuring.basis is None else measuring.basis.shape[1]
