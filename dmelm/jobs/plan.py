"""The memory plan: block sizes that fit the workers, or a refusal with a setting that would."""

import logging
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

from dmelm.engine.memory import USABLE_SHARE, Need
from dmelm.engine.running import Capacity
from dmelm.errors import InputError
from dmelm.jobs.features import Features
from dmelm.jobs.inputs import OpenInput
from dmelm.stages.embedding.memory import embedding_needs, lighter_specs
from dmelm.stages.embedding.spec import ManifoldSpec
from dmelm.stages.prediction.plan import TableShape, plan_predictor
from dmelm.stages.prediction.spec import PredictorSpec
from dmelm.stages.prediction.wide import narrowing_needs
from dmelm.stages.preprocessing.columns import plain_rules
from dmelm.stages.preprocessing.encoding import encoding_needs
from dmelm.stages.tables.plan import plan_table
from dmelm.stages.tables.spec import TableSpec
from dmelm.storage.inputs.source import BLOCK_VALUES

BLOCK_SIZES = tuple(BLOCK_VALUES >> halvings for halvings in range(5))
# What a plan allows for a row's results, and for each member's scores on the way to them.
USUAL_OUTPUTS = 8

Plan = dict[str, Any]
Setting = TypeVar("Setting")
logger = logging.getLogger(__name__)


def embedding_plan(
    features: Features, spec: ManifoldSpec, has_batches: bool, capacity: Capacity
) -> Plan:
    def needs(spec: ManifoldSpec) -> list[Need]:
        return embedding_needs(features.blocks(), spec, capacity, has_batches=has_batches)

    lighter = lighter_specs(features.input.n_rows, features.width, spec)
    return _plan(features.input, capacity, needs, spec, lighter)


def prediction_plan(
    features: Features,
    spec: PredictorSpec | TableSpec,
    n_targets: int,
    has_groups: bool,
    capacity: Capacity,
) -> Plan:
    def needs(spec: PredictorSpec | TableSpec) -> list[Need]:
        blocks = features.blocks()
        encoding = encoding_needs(blocks, features.n_candidates) if features.n_candidates else []
        narrowing, blocks = narrowing_needs(blocks, n_targets)
        shape = TableShape(blocks, n_targets, has_groups)
        if isinstance(spec, PredictorSpec):
            return [*encoding, *narrowing, *plan_predictor(shape, spec, capacity).needs]
        rules = features.likely_rules
        if rules is None or rules.width != blocks.n_columns:
            rules = plain_rules(blocks.n_columns)
        plan = plan_table(shape, rules.variables, rules.n_plain, spec, capacity)
        return [*encoding, *narrowing, *plan.needs]

    lighter: dict[str, PredictorSpec | TableSpec] = {}
    if isinstance(spec, PredictorSpec) and spec.experts and spec.experts.max_units:
        lighter["--set max_units=auto"] = replace(
            spec, experts=replace(spec.experts, max_units=None)
        )
    return _plan(features.input, capacity, needs, spec, lighter)


def applying_plan(source: OpenInput, width: int, capacity: Capacity) -> Plan:
    def needs(n_outputs: int) -> list[Need]:
        return [source.shape(width, is_prepared=True).applying(n_outputs)]

    return _plan(source, capacity, needs, USUAL_OUTPUTS, {})


def log_plan(plan: Plan, source: OpenInput) -> None:
    stage = next(
        name for name, need in plan["stages"].items() if need["peak_bytes"] == plan["peak_bytes"]
    )
    logger.info(
        f"memory plan: blocks of up to {source.block_values:,} values, the largest that fit; "
        f"the stage {stage!r} needs the most, about {plan['peak_bytes'] / 1e6:,.0f} MB of a worker"
    )


def _plan(
    source: OpenInput,
    capacity: Capacity,
    needs: Callable[[Setting], list[Need]],
    wanted: Setting,
    lighter: dict[str, Setting],
) -> Plan:
    """Give `source` the largest blocks with which every stage fits, and describe the plan.

    A refusal suggests the first flag of `lighter` whose setting would fit.
    """

    def fits(setting: Setting) -> bool:
        return all(need.fits(capacity) or need.is_optional for need in needs(setting))

    for source.block_values in BLOCK_SIZES:
        if fits(wanted):
            return _described(needs(wanted), capacity)
    worst = max(needs(wanted), key=lambda need: (not need.is_optional, need.peak(capacity)))
    enough = math.ceil(worst.peak(capacity) / USABLE_SHARE / 1e8) * 100
    flag = next((f"{flag}, or " for flag, setting in lighter.items() if fits(setting)), "")
    raise InputError(
        f"the stage {worst.stage!r} needs about {worst.peak(capacity) / 1e6:,.0f} MB of a worker "
        f"that has {capacity.memory / 1e6:,.0f} MB; "
        f"use {flag}workers with --memory-limit {enough}MB"
    )


def _described(stages: list[Need], capacity: Capacity) -> dict[str, Any]:
    return {
        "worker_bytes": capacity.memory if math.isfinite(capacity.memory) else None,
        "peak_bytes": max(need.peak(capacity) for need in stages if not need.is_optional),
        "stages": {
            need.stage: {
                "tasks": need.n_tasks,
                "task_bytes": need.task_bytes,
                "peak_bytes": need.peak(capacity),
                "optional": need.is_optional,
            }
            for need in stages
        },
    }
