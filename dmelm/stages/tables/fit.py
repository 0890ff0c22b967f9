"""The fit of a table's model: its members, and then their weights."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from dmelm.engine.running import one_blas_thread
from dmelm.kernels.arrays import Array
from dmelm.kernels.examples import Examples
from dmelm.kernels.prediction.targets import Values
from dmelm.kernels.ridge import validation_part
from dmelm.kernels.tables.additive.joining import FittedLayer
from dmelm.kernels.tables.blend import ADDITIVE_ALONE, MIN_SHARE, MemberBlend, Members, fit_blend
from dmelm.kernels.tables.losses import Loss, target_columns
from dmelm.kernels.tables.variables import Variable
from dmelm.model.tables import TableModel
from dmelm.stages.prediction.fit import NetworkFit, check_enough_rows, fit_network, shape_of
from dmelm.stages.prediction.plan import PredictorPlan
from dmelm.stages.prediction.table import Table
from dmelm.stages.prediction.training import CodedTable, Training, prepare_training
from dmelm.stages.tables.additive import fit_additive_layer
from dmelm.stages.tables.copies import find_known_rows
from dmelm.stages.tables.evidence import described, score_limits, table_bounds, table_intervals
from dmelm.stages.tables.experts import SecondLayer, fit_second_layer
from dmelm.stages.tables.network import network_may_help, plain_training
from dmelm.stages.tables.plan import TablePlan, plan_table
from dmelm.stages.tables.spec import TableSpec
from dmelm.storage.work import WorkStore

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class TableFit:
    """A model, and the by-products of its fit that its held-out scores need.

    `trial` is the model without the held-out fold, or None if too few rows make one. `scores` are
    out of sample, for the sample's validation rows, and on the scale of `TableModel.scores`.
    `first_layer` and `expert_ridge`, which is for a row of mean weight, allow a refit.
    """

    model: TableModel
    trial: TableModel | None
    coded: CodedTable
    sample: Examples
    scores: Array
    n_rows: int
    first_layer: FittedLayer
    expert_ridge: float


def fit_table_model(
    table: Table,
    variables: tuple[Variable, ...],
    n_plain: int,
    spec: TableSpec,
    store: WorkStore,
    sources: Sequence[tuple[str, ...]] = (),
) -> TableFit:
    """Fit a model to rows of features, of which HFSR reads the first `n_plain`.

    `sources` names the columns that each feature is made from, if the variables do not cover all.
    """
    check_enough_rows(table)
    plan, training = _planned_training(table, variables, n_plain, spec, store)
    sample, targets = training.sample, training.coded.coding.targets
    work = fit_additive_layer(training, variables, spec.loss, spec.seed, store)
    [first] = table.rows.runner.fetch(work.value)
    second, network, limits = SecondLayer(), None, None
    # A sample of more rows may miss a rare label whose scores are rightly the highest.
    if training.is_whole and not spec.additive:
        limits = score_limits(first.final.model, sample.rows)
    if plan.expert_units and sample.has_fold:
        second = fit_second_layer(
            training, first, limits, work.key, variables, plan.expert_units, store
        )
    if plan.network and sample.has_fold and network_may_help(second.kernel, training, variables):
        network = fit_network(plain_training(training, n_plain), spec.network, plan.network, store)
    store.drop_checkpoints()

    def assembled(layer: FittedLayer) -> TableModel:
        bounds = table_bounds(layer.model, variables, training.extents[0], not spec.additive)
        bounds = replace(bounds, scores=limits)
        blends = (ADDITIVE_ALONE,) * targets.n_outputs
        return TableModel(variables, n_plain, targets, layer.model, None, None, blends, bounds)

    with one_blas_thread:
        model, trial = assembled(first.final), None
        if sample.has_fold:
            trial, scores = _weighed(assembled(first.trial), second, network, sample, spec.by_time)
            model = replace(
                model,
                experts=second.final if trial.experts else None,
                network=network.final if network and trial.network else None,
                blends=trial.blends,
            )
        else:
            scores = first.final.left_out_scores(sample.rows, sample.targets, sample.weights)
            scores = model.additive.means(scores)
        if isinstance(targets, Values):
            ratios = _error_ratios(model.blends, second, network)
            model = replace(model, intervals=table_intervals(first.final, sample, scores, ratios))
        sources = sources or _own_sources(variables, table.rows.n_columns)
        model = described(model, sample, sources, may_hold_rows=not spec.additive)
    if not spec.additive:
        model = replace(model, known=find_known_rows(training, variables, scores))
    shares = ", ".join(f"{name} {share:.2f}" for name, share in model.member_weights.items())
    logger.info("loss: %s; weights: %s", model.loss, shares)
    ridge, n_rows = second.kernel.ridge if second.kernel else 1.0, table.rows.n_rows
    return TableFit(model, trial, training.coded, sample, scores, n_rows, first.final, ridge)


def _planned_training(
    table: Table, variables: Sequence[Variable], n_plain: int, spec: TableSpec, store: WorkStore
) -> tuple[TablePlan, Training]:
    """Return the plan and the surveyed table. Only the survey can count a classifier's labels."""
    shape, capacity = shape_of(table), table.rows.runner.capacity()
    size = plan_table(shape, variables, n_plain, spec, capacity).sample_size
    # A survey for experts always holds out a fold, which every model of a table needs.
    surveying = PredictorPlan(size, max_hidden=0, direct_links=False, expert_units=1)
    training = prepare_training(table, spec.network, surveying, store)
    shape = replace(shape, n_targets=training.n_targets)
    return plan_table(shape, variables, n_plain, spec, capacity), training


def _weighed(
    trial: TableModel,
    second: SecondLayer,
    network: NetworkFit | None,
    sample: Examples,
    by_time: bool,
) -> tuple[TableModel, Array]:
    """Return the trial model with the members that earn a weight, and its held-out scores."""
    held_out, losses = validation_part(sample), trial.additive.losses
    members = replace(trial, experts=second.trial).members(held_out.rows)
    if network:
        members = replace(members, network=network.final.means(network.scores))
    blends = _blends(losses, members, held_out, by_time)
    is_kept = np.max([blend.shares for blend in blends], axis=0) >= MIN_SHARE
    if (members.present & ~is_kept)[1:].any():
        corrections = members.corrections if is_kept[1] else None
        members = Members(members.additive, corrections, members.network if is_kept[2] else None)
        blends = _blends(losses, members, held_out, by_time)
    trial = replace(
        trial,
        experts=second.trial if is_kept[1] else None,
        network=network.trial if network and is_kept[2] else None,
        blends=blends,
    )
    return trial, trial.blended(members)


def _blends(
    losses: Sequence[Loss], members: Members, held_out: Examples, by_time: bool
) -> tuple[MemberBlend, ...]:
    return tuple(
        fit_blend(loss, members[:, at], held_out.targets[:, at], held_out.weights, by_time)
        for loss, at in zip(losses, target_columns(losses), strict=True)
    )


def _error_ratios(
    blends: Sequence[MemberBlend], second: SecondLayer, network: NetworkFit | None
) -> Array:
    """Return how each numeric output's errors compare, in the final model and in the trial."""
    shares = np.transpose([blend.shares for blend in blends])
    of_network = network.error_ratios if network else 1.0
    return np.asarray(shares[0] + shares[1] * second.error_ratios + shares[2] * of_network)


def _own_sources(variables: Sequence[Variable], n_features: int) -> list[tuple[str, ...]]:
    names = {feature: (each.column,) for each in variables for feature in each.features}
    return [names.get(feature, ()) for feature in range(n_features)]
