"""An input whose sample is drawn, and the steps from it to a plan and its context."""

import logging
import math
from dataclasses import dataclass, field, replace

import dask.array as da

from dmelm.engine.rows import Rows, as_rows
from dmelm.engine.running import Capacity, task, task_threads
from dmelm.kernels.embedding.axes import PrincipalAxes
from dmelm.kernels.embedding.limits import check_sizes
from dmelm.kernels.embedding.preparation import Prepared, Projector, prepare, projector_for
from dmelm.kernels.embedding.structure import Structure, measure_structure
from dmelm.kernels.projection import Projection
from dmelm.kernels.threads import Threads
from dmelm.model.atlas import BatchCorrection
from dmelm.stages.atlas.batches import corrected_input, fit_correction
from dmelm.stages.embedding.axes import find_axes
from dmelm.stages.embedding.context import Context, stored_call
from dmelm.stages.embedding.layouts import LAYOUTS
from dmelm.stages.embedding.plan import Evidence, Plan, make_plan
from dmelm.stages.embedding.projected import ProjectedRows
from dmelm.stages.embedding.sample import Drawn, compact_sample, draw_sample
from dmelm.stages.embedding.spec import ManifoldSpec, n_whole_rows
from dmelm.storage.work import Stage, Work, WorkStore

log = logging.getLogger(__name__)
PREPARED = Stage("prepared", Prepared)
STRUCTURE = Stage("structure", Structure)


@dataclass(frozen=True)
class SampledInput:
    """The complete rows with their labels, their sample of `size` rows, and the settings.

    Of very wide rows, only a part of the sample is `drawn` yet. `positions` are the rows' places in
    the user's input, if some were left out. `axes` holds the `PrincipalAxes` that were found, by
    their count, each with any rest of the sample. `structures` holds those that were measured, by
    the key of the prepared sample.
    """

    projected: ProjectedRows
    labels: da.Array | None
    drawn: Drawn
    size: int
    spec: ManifoldSpec
    positions: da.Array | None = None
    axes: dict[int, list[Work]] = field(default_factory=dict)
    structures: dict[str, Structure] = field(default_factory=dict)

    @property
    def rows(self) -> Rows:
        return self.projected.rows

    @property
    def store(self) -> WorkStore:
        return self.projected.store


def sampled_input(
    rows: Rows,
    labels: da.Array | None,
    size: int,
    spec: ManifoldSpec,
    store: WorkStore,
    positions: da.Array | None,
) -> SampledInput:
    """Read the complete rows once, and return them with their sample."""
    # Rows that keep all their columns are dense once they are projected.
    rows = as_rows(rows, keep_sparse=spec.reduces(rows.n_columns))
    drawn = draw_sample(rows, n_whole_rows(size, rows.n_columns, spec), spec, store)
    return SampledInput(ProjectedRows(rows, store), labels, drawn, size, spec, positions)


def without_batches(data: SampledInput, batch: da.Array) -> tuple[SampledInput, BatchCorrection]:
    """Return the input as principal components with no batch effect, and the correction."""
    spec, store, runner = data.spec, data.store, data.rows.runner
    n_components = spec.init.n_components if spec.init else spec.n_components or 1
    count = spec.most_axes(n_components)
    axes = find_axes(data.rows, data.drawn, replace(spec, every_row=False), count, store)
    projection = runner.persist(axes.value.truncated(n_components, denoise=False))
    rows, from_rows = data.projected.under(projection, always=True)
    projector = Work(axes.key, runner.persist(task(_projector, from_rows, axes.value)))
    work, codes = fit_correction(rows, batch, data.positions, projector, store, spec.seed)
    corrected = corrected_input(rows, codes, work)
    found, projection = runner.fetch(work.value, projection)
    correction: BatchCorrection = replace(found, projection=projection)
    log.info("corrected %d batches", len(correction.names))
    init = spec.init.through(correction.projection) if spec.init else None
    spec = replace(corrected_spec(spec), init=init)
    return sampled_input(corrected, data.labels, data.size, spec, store, data.positions), correction


def corrected_spec(spec: ManifoldSpec) -> ManifoldSpec:
    """Return the settings for rows that are corrected principal components already."""
    return replace(spec, standardize=False, cosine=False, columns=None, max_features=None)


def _projector(projection: Projection, axes: PrincipalAxes) -> Projector:
    return projector_for(projection, math.sqrt(axes.variances.sum()))


def context_of_plan(data: SampledInput, plan: Plan) -> Context:
    """Return the context in which a recorded plan is followed."""
    return _context(data, plan, *_prepared(data, plan.n_components, plan.denoise))


def _prepared(data: SampledInput, n_components: int, denoise: bool) -> tuple[Work, tuple[int, int]]:
    """Return the finished `Prepared` sample, and the shape of its points."""
    spec, runner = data.spec, data.rows.runner
    work = stored_call(
        data.store,
        PREPARED,
        prepare,
        data.drawn.sample,
        *_axes_and_more_rows(data, spec.most_axes(n_components)),
        n_components=n_components,
        columns=spec.columns,
        denoise=denoise and not spec.n_principal,
        seed=spec.seed,
    )
    [prepared] = runner.persist_stage("projection", [work])
    [shape] = runner.fetch(prepared.value.points.shape)
    check_sizes(shape[0], data.rows.n_columns, n_components, spec.n_neighbors, "distinct rows")
    return prepared, shape


def _axes_and_more_rows(data: SampledInput, count: int) -> list[Work]:
    """Return the `PrincipalAxes`, and then the rest of the sample if only a part is drawn."""
    if count not in data.axes:
        spec, store = data.spec, data.store
        axes = find_axes(data.rows, data.drawn, spec, count, store)
        data.axes[count] = [axes]
        if n_whole_rows(data.size, data.rows.n_columns, spec) < data.size:
            rows, projection = data.projected.under(axes.value.truncated(count, denoise=False))
            more = compact_sample(rows, projection, axes.key, data.size, spec.seed, store)
            data.axes[count].append(more)
    return data.axes[count]


def structure_of(data: SampledInput, prepared: Work, n_components: int) -> Structure:
    """Return what the patches of a prepared sample show, which is measured only once."""
    if prepared.key not in data.structures:
        runner = data.rows.runner
        work = stored_call(
            data.store, STRUCTURE, _measure_structure, prepared, n_components=n_components
        )
        [work] = runner.persist_stage("structure", [work])
        [data.structures[prepared.key]] = runner.fetch(work.value)
    return data.structures[prepared.key]


def _measure_structure(prepared: Prepared, n_components: int) -> Structure:
    with Threads(task_threads()) as threads:
        return measure_structure(prepared, n_components, threads)


def planned_context(data: SampledInput, n_components: int, capacity: Capacity) -> Context:
    """Gather the evidence for a layout in `n_components` dimensions, and return its context."""
    prepared, shape = _prepared(data, n_components, denoise=True)
    structure = structure_of(data, prepared, n_components)
    evidence = Evidence(*data.rows.shape, data.size, *shape, n_components, structure)
    plan = make_plan(evidence, data.spec, capacity, LAYOUTS)
    log.info(
        "patches hold up to %.0f%% of their variance in %d dimensions, in %d separate groups: %s",
        100 * max(structure.flat_shares),
        n_components,
        structure.n_groups,
        "clusters" if plan.is_clustered else "perhaps a sheet",
    )
    if not plan.denoise:
        prepared, shape = _prepared(data, n_components, denoise=False)
    return _context(data, plan, prepared, shape)


def _context(data: SampledInput, plan: Plan, prepared: Work, shape: tuple[int, int]) -> Context:
    return Context(data.projected, data.labels, data.store, data.spec, plan, prepared, shape)
