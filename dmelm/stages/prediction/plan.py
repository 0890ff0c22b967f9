"""The plan of a predictor's fit: its sizes, from shapes, settings and the workers' capacity.

This is the only place where memory decides anything about a predictor.
"""

from dataclasses import dataclass, replace

from dmelm.engine.memory import IDLE_BYTES, USABLE_SHARE, Blocks, Need
from dmelm.engine.running import Capacity
from dmelm.errors import InputError
from dmelm.kernels.moments import MAX_HIDDEN
from dmelm.kernels.prediction.costs import Costs
from dmelm.kernels.prediction.descriptions import AUTO, KernelLayer
from dmelm.kernels.prediction.partitioning import MAX_COLUMNS
from dmelm.kernels.prediction.pilot import TRIED_WIDTHS
from dmelm.kernels.prediction.rare_values import MAX_RAMPS, RAMPS_PER_SIDE
from dmelm.stages.prediction import memory
from dmelm.stages.prediction.spec import PredictorSpec
from dmelm.storage.inputs.source import block_rows

# The sample has this many rows, or fewer if they are wide, but enough for a pilot fit.
USUAL_SAMPLE_ROWS, USUAL_SAMPLE_VALUES, MIN_SAMPLE_ROWS = 16_384, 12_000_000, 4096
# With fewer rows than units the solve holds all hidden features, up to this many values.
MAX_DUAL_VALUES = 2**25
# Past this many columns, direct links would cost more than the layer itself.
MAX_LINKED_COLUMNS = 1024
# On so few rows, a unit at every row with leave-one-out is as good as experts with a fold.
MAX_ROWS_WITHOUT_EXPERTS = 1024
# With fewer, the fold holds under two rows of a class, and cannot judge experts that need GBs.
MIN_ROWS_PER_TARGET = 10
AUTO_WIDTHS = (*TRIED_WIDTHS, 2048, 4096)
# The fewest rows for each unit of the widest layer, and rows times units squared at most: about
# a minute of one core.
ROWS_PER_UNIT, WORK_BUDGET = 3, 2e12
# The experts' units of "auto", which bound a stored model at about 50 MB for 8 columns.
MIN_EXPERT_UNITS, MAX_EXPERT_UNITS, MAX_EXPERT_BYTES = 2**12, 2**21, 600_000_000
# Sizes are chosen for blocks that any input can be cut to, so that chunks change no model.
SMALL_BLOCK_VALUES, SMALL_READING_BYTES = 2**18, 25_000_000


@dataclass(frozen=True)
class TableShape:
    """What a plan knows of the data. `n_targets` counts outputs, or the labels of all outputs."""

    blocks: Blocks
    n_targets: int
    has_groups: bool


@dataclass(frozen=True)
class PredictorPlan:
    """The sizes of a fit. Giving it to `fit_predictor` repeats that fit on any workers.

    `max_hidden` is the last layer's width if that is given, and else the most that tuning may
    choose. `expert_units` is 0 if no local experts are tried. `needs` has each stage's memory,
    and is the only field that depends on how the rows are cut into blocks.
    """

    sample_size: int
    max_hidden: int
    direct_links: bool
    expert_units: int
    needs: tuple[Need, ...] = ()


def plan_predictor(shape: TableShape, spec: PredictorSpec, capacity: Capacity) -> PredictorPlan:
    """Return the plan. What is "auto" shrinks to fit, and a given width that cannot is refused."""
    n_rows, n_columns = shape.blocks.n_rows, shape.blocks.n_columns
    small = in_small_blocks(shape)
    links, layers = spec.stack.direct_links, spec.stack.layers
    if links is None:
        links = n_columns <= MAX_LINKED_COLUMNS or not layers
    size = sample_size(n_rows, n_columns, spec)
    plan = PredictorPlan(size, 0, links, _expert_units(small, spec, capacity))
    if layers and layers[-1].n_hidden == AUTO:
        plan = _with_auto_width(plan, small, spec, capacity)
    else:
        plan = _with_given_width(plan, small, spec, capacity)
    needs = [
        shape.blocks.sampling("sample", size),
        memory.tuning_need(shape.blocks, size, shape.n_targets, spec.n_members or 1),
        *_solving_needs(plan, shape, spec),
    ]
    if plan.expert_units:
        n_inputs = min(n_columns, MAX_COLUMNS)
        needs += memory.expert_needs(shape.blocks, plan.expert_units, n_inputs, shape.n_targets)
    return replace(plan, needs=tuple(needs))


def in_small_blocks(shape: TableShape) -> TableShape:
    """Return the shape in the blocks that sizes are chosen for."""
    n_rows, n_columns = shape.blocks.n_rows, shape.blocks.n_columns
    height = block_rows((n_rows, n_columns), values=SMALL_BLOCK_VALUES)
    # Even a short table may be cut into a few blocks, which threads then hold at once.
    height = min(height, max(n_rows // 8, MIN_SAMPLE_ROWS))
    return replace(shape, blocks=Blocks(n_rows, n_columns, 8, height, SMALL_READING_BYTES))


def sample_size(n_rows: int, n_columns: int, spec: PredictorSpec) -> int:
    """Return the number of rows to sample. A layer too wide for any worker is refused."""
    given = [layer for layer in spec.stack.layers if layer.n_hidden != AUTO]
    exemplars = [int(layer.n_hidden) for layer in given if isinstance(layer, KernelLayer)]
    usual = min(USUAL_SAMPLE_ROWS, USUAL_SAMPLE_VALUES // n_columns)
    size = min(max(usual, MIN_SAMPLE_ROWS, *exemplars), n_rows)
    may_use_dual = size == n_rows and spec.readout.alpha != 0 and not spec.expects_more
    for layer in given:
        width = int(layer.n_hidden)
        if isinstance(layer, KernelLayer):
            width = min(width, n_rows)
        most, height = MAX_HIDDEN, width
        if may_use_dual and layer is spec.stack.layers[-1]:
            most, height = max(MAX_HIDDEN, MAX_DUAL_VALUES // max(n_rows, n_columns)), n_rows
        if width > most:
            raise InputError(
                f"n_hidden={width:,} on {n_rows:,} rows needs {8 * width * height / 1e9:,.1f} GB "
                f"for each matrix of the solve; use at most {most:,}"
            )
    return size


def widest_affordable(n_rows: int, n_columns: int | None = None) -> int:
    """Return the widest layer that the rows can use and `WORK_BUDGET` allows.

    With `n_columns`, the layer may be solved from a sketch, which affords one more doubling.
    """
    width = TRIED_WIDTHS[-1]
    if n_rows <= width:
        return width
    widest = AUTO_WIDTHS[-1] if n_rows >= ROWS_PER_UNIT * AUTO_WIDTHS[-1] else 2 * width
    while width < widest and n_rows * (2 * width) ** 2 <= WORK_BUDGET:
        width *= 2
    if n_columns is None or width == widest:
        return width
    # No more than one, since a sketch that fails leaves the exact solve of that width.
    budget = max(WORK_BUDGET / 2, Costs(n_rows, n_columns, width).exact)
    return 2 * width if Costs(n_rows, n_columns, 2 * width).sketched <= budget else width


def _with_auto_width(
    plan: PredictorPlan, shape: TableShape, spec: PredictorSpec, capacity: Capacity
) -> PredictorPlan:
    n_rows, n_columns = shape.blocks.n_rows, shape.blocks.n_columns
    # Local experts do best under a narrow network, since they cannot undo the noise that a wide
    # one fits. But they see few of many columns, and may learn nothing of other times or groups.
    if not plan.expert_units or n_columns > MAX_COLUMNS:
        wanted = widest_affordable(n_rows, None if spec.is_exact else n_columns)
    elif spec.by_time or shape.has_groups:
        wanted = 1024
    else:
        wanted = 128 if n_columns <= 16 else 256
    if spec.stack.direct_links is None:
        narrowest = replace(plan, max_hidden=min(wanted, AUTO_WIDTHS[0]))
        unlinked = replace(narrowest, direct_links=False)
        if not _fits(narrowest, shape, spec, capacity) and _fits(unlinked, shape, spec, capacity):
            plan = unlinked
    return replace(plan, max_hidden=min(wanted, _widest_that_fits(plan, shape, spec, capacity)))


def _with_given_width(
    plan: PredictorPlan, shape: TableShape, spec: PredictorSpec, capacity: Capacity
) -> PredictorPlan:
    for last in spec.stack.layers[-1:]:
        width = int(last.n_hidden)
        if isinstance(last, KernelLayer):
            width = min(width, shape.blocks.n_rows)
        plan = replace(plan, max_hidden=width)
    if _fits(plan, shape, spec, capacity):
        return plan
    widest = _widest_that_fits(plan, shape, spec, capacity)
    if plan.max_hidden > widest:
        advice = f"set n_hidden to at most {widest:,} (in the command, use --hidden {widest})"
    elif plan.direct_links and shape.blocks.n_columns > MAX_LINKED_COLUMNS:
        advice = "use a hidden layer with direct_links=False"
    else:
        # So narrow a layer is not what fills the worker.
        return plan
    peak = max(need.peak(capacity) for need in _solving_needs(plan, shape, spec))
    raise InputError(
        f"{plan.max_hidden:,} hidden units need about {peak / 1e9:.1f} GB of a worker that has "
        f"{capacity.memory / 1e9:.1f} GB; give the workers more memory, or {advice}"
    )


def _widest_that_fits(
    plan: PredictorPlan, shape: TableShape, spec: PredictorSpec, capacity: Capacity
) -> int:
    """Return the widest of `AUTO_WIDTHS` that fits with room to spare, or else the narrowest."""
    for width in reversed(AUTO_WIDTHS):
        candidate = replace(plan, max_hidden=width)
        solve = _solving_needs(candidate, shape, spec)[-1]
        # Room for a second solve is left to the caller's rows, which the plan cannot see.
        has_room = Need("solve", 1, 2 * solve.task_bytes).fits(capacity)
        if has_room and _fits(candidate, shape, spec, capacity):
            return width
    return AUTO_WIDTHS[0]


def _expert_units(shape: TableShape, spec: PredictorSpec, capacity: Capacity) -> int:
    """Return the most units of all local experts together, or 0 if none are tried."""
    if spec.experts is None or spec.expects_more:
        return 0
    too_few = max(MAX_ROWS_WITHOUT_EXPERTS, MIN_ROWS_PER_TARGET * shape.n_targets)
    if not spec.experts.n_regions and shape.blocks.n_rows <= too_few:
        return 0
    if spec.experts.max_units:
        return spec.experts.max_units
    return affordable_units(shape, min(shape.blocks.n_columns, MAX_COLUMNS), capacity)


def affordable_units(shape: TableShape, n_inputs: int, capacity: Capacity) -> int:
    """Return the most units that the workers have room for, of experts with `n_inputs`."""
    unit_bytes = memory.bytes_per_expert_unit(n_inputs, shape.n_targets)
    # Half of the room is left to the caller's rows.
    room = (USABLE_SHARE * capacity.memory - IDLE_BYTES) / 2
    count = min(MAX_EXPERT_UNITS, MAX_EXPERT_BYTES // unit_bytes)
    while count > MIN_EXPERT_UNITS:
        needs = memory.expert_needs(shape.blocks, count, n_inputs, shape.n_targets)
        if count * unit_bytes <= room and all(need.fits(capacity) for need in needs):
            return count
        count //= 2
    return MIN_EXPERT_UNITS


def _n_features(plan: PredictorPlan, shape: TableShape) -> int:
    """Return the most columns that H can have."""
    n_links = shape.blocks.n_columns if plan.direct_links else 0
    n_ramps = min(MAX_RAMPS, 2 * RAMPS_PER_SIDE * shape.blocks.n_columns)
    return plan.max_hidden + n_links + (n_ramps if plan.sample_size < shape.blocks.n_rows else 0)


def _solving_needs(plan: PredictorPlan, shape: TableShape, spec: PredictorSpec) -> list[Need]:
    width, n_members = _n_features(plan, shape), spec.n_members or 1
    return memory.solving_needs(shape.blocks, plan.sample_size, width, shape.n_targets, n_members)


def _fits(plan: PredictorPlan, shape: TableShape, spec: PredictorSpec, capacity: Capacity) -> bool:
    return all(need.fits(capacity) for need in _solving_needs(plan, shape, spec))
