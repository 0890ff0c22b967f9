"""The plan of the fit of a table's model: its sizes, from shapes and the workers' capacity."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from dmelm.engine.memory import Need
from dmelm.engine.running import Capacity
from dmelm.kernels.prediction.partitioning import MAX_COLUMNS
from dmelm.kernels.tables.axes import most_inputs
from dmelm.kernels.tables.variables import NUMBER, Variable
from dmelm.stages.prediction.memory import expert_needs
from dmelm.stages.prediction.plan import (
    AUTO_WIDTHS,
    PredictorPlan,
    TableShape,
    affordable_units,
    in_small_blocks,
    plan_predictor,
    sample_size,
)
from dmelm.stages.tables.additive import additive_needs
from dmelm.stages.tables.spec import TableSpec


@dataclass(frozen=True)
class TablePlan:
    """The sizes of a fit. A member that is not tried has 0 `expert_units`, or no `network`."""

    sample_size: int
    expert_units: int
    network: PredictorPlan | None
    needs: tuple[Need, ...]


def plan_table(
    shape: TableShape,
    variables: Sequence[Variable],
    n_plain: int,
    spec: TableSpec,
    capacity: Capacity,
) -> TablePlan:
    """Return the plan. The experts and the network shrink to fit the workers."""
    blocks, n_targets = shape.blocks, shape.n_targets
    size = sample_size(blocks.n_rows, blocks.n_columns, spec.network)
    needs = [blocks.sampling("sample", size), *additive_needs(blocks, variables, n_targets)]
    n_units, network = 0, None
    if not spec.additive and (n_inputs := most_inputs(variables)):
        n_units = affordable_units(in_small_blocks(shape), n_inputs, capacity)
        for need in expert_needs(blocks, n_units, n_inputs, n_targets):
            needs.append(replace(need, stage=f"axis {need.stage}"))
    if not spec.additive and n_plain:
        plain = replace(shape, blocks=replace(blocks, n_columns=n_plain))
        network = replace(plan_predictor(plain, spec.network, capacity), sample_size=size)
        # One-hot labels alone do not call for a wide layer: the other members read labels better.
        if variables and sum(each.kind == NUMBER for each in variables) <= MAX_COLUMNS < n_plain:
            network = replace(network, max_hidden=min(network.max_hidden, AUTO_WIDTHS[0]))
        needs += [need for need in network.needs if need.stage != "sample"]
    return TablePlan(size, n_units, network, tuple(needs))
