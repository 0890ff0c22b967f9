"""An input whose sample is drawn, and the steps from it to a plan and its context."""

import logging
from dataclasses import dataclass, field, replace

import dask.array as da

from dmelm.engine.rows import Rows
from dmelm.engine.running import Capacity
from dmelm.kernels.embedding.limits import check_sizes
from dmelm.kernels.embedding.preparation import Prepared, prepare
from dmelm.kernels.embedding.structure import Structure, measure_structure
from dmelm.model.atlas import BatchCorrection
from dmelm.stages.atlas.batches import corrected_input, fit_correction
from dmelm.stages.embedding.context import Context, stored_call
from dmelm.stages.embedding.layouts import LAYOUTS
from dmelm.stages.embedding.plan import Evidence, Plan, make_plan
from dmelm.stages.embedding.spec import ManifoldSpec
from dmelm.storage.work import Stage, Work, WorkStore

log = logging.getLogger(__name__)
PREPARED = Stage("prepared", Prepared)
STRUCTURE = Stage("structure", Structure)


@dataclass(frozen=True)
class SampledInput:
    """The complete rows with their labels, a finished `Sample` of `size` of them, and settings.

    `positions` are the rows' places in the user's input, if some were left out. `structures` holds
    those that were measured, by the key of the prepared sample.
    """

    rows: Rows
    labels: da.Array | None
    sample: Work
    size: int
    spec: ManifoldSpec
    store: WorkStore
    positions: da.Array | None = None
    structures: dict[str, Structure] = field(default_factory=dict)


def without_batches(data: SampledInput, batch: da.Array) -> tuple[SampledInput, BatchCorrection]:
    """Return the input as principal components with no batch effect, and the correction."""
    spec, store = data.spec, data.store
    n_components = spec.init.n_components if spec.init else spec.n_components or 1
    projected = replace(data, spec=replace(spec, every_row=False))
    prepared, _ = _prepared(projected, n_components, denoise=False)
    projector = Work(prepared.key, data.rows.runner.persist(prepared.value.projector))
    work, codes = fit_correction(data.rows, batch, data.positions, projector, store, spec.seed)
    rows, sample = corrected_input(data.rows, codes, data.sample, work, store)
    correction: BatchCorrection = rows.runner.fetch(work.value)[0]
    log.info("corrected %d batches", len(correction.names))
    init = spec.init.through(correction.projection) if spec.init else None
    spec = replace(spec, standardize=False, cosine=False, columns=None, init=init)
    return replace(data, rows=rows, sample=sample, spec=spec), correction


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
        data.sample,
        n_components=n_components,
        standardize=spec.standardize,
        columns=spec.columns,
        cosine=spec.cosine,
        project=not spec.every_row,
        denoise=denoise,
        seed=spec.seed,
    )
    [prepared] = runner.persist_stage("projection", [work])
    [shape] = runner.fetch(prepared.value.points.shape)
    check_sizes(shape[0], data.rows.n_columns, n_components, spec.n_neighbors, "distinct rows")
    return prepared, shape


def structure_of(data: SampledInput, prepared: Work, n_components: int) -> Structure:
    """Return what the patches of a prepared sample show, which is measured only once."""
    if prepared.key not in data.structures:
        runner = data.rows.runner
        work = stored_call(
            data.store, STRUCTURE, measure_structure, prepared, n_components=n_components
        )
        [work] = runner.persist_stage("structure", [work])
        [data.structures[prepared.key]] = runner.fetch(work.value)
    return data.structures[prepared.key]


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
    return Context(data.rows, data.labels, data.store, data.spec, plan, prepared, shape)
