"""The memory plan: block sizes that fit the workers, or a refusal with a setting that would."""

import math
from collections.abc import Callable, Iterable
from typing import Any

from dmelm.engine.memory import USABLE_SHARE, Need
from dmelm.engine.running import Capacity
from dmelm.errors import InputError
from dmelm.jobs.inputs import Input
from dmelm.storage.inputs.source import BLOCK_VALUES

BLOCK_SIZES = tuple(BLOCK_VALUES >> halvings for halvings in range(5))

# A flag, and what the stages would need with it.
Remedy = tuple[str, list[Need]]


def fit_blocks(
    source: Input,
    capacity: Capacity,
    needs: Callable[[], list[Need]],
    remedies: Callable[[], Iterable[Remedy]] = tuple,
) -> dict[str, Any]:
    """Give `source` the largest blocks with which every stage fits, and describe the plan."""
    for source.block_values in BLOCK_SIZES:
        stages = needs()
        if _fit(stages, capacity):
            return _described(stages, capacity)
    worst = max(stages, key=lambda need: need.peak(capacity))
    enough = math.ceil(worst.peak(capacity) / USABLE_SHARE / 1e8) * 100
    flag = next((f"{flag}, or " for flag, lighter in remedies() if _fit(lighter, capacity)), "")
    raise InputError(
        f"the stage {worst.stage!r} needs about {worst.peak(capacity) / 1e6:,.0f} MB of a worker "
        f"that has {capacity.memory / 1e6:,.0f} MB; "
        f"use {flag}workers with --memory-limit {enough}MB"
    )


def halvings(start: int, least: int) -> Iterable[int]:
    while (start := start // 2) >= least:
        yield start


def _fit(stages: list[Need], capacity: Capacity) -> bool:
    return all(need.fits(capacity) for need in stages)


def _described(stages: list[Need], capacity: Capacity) -> dict[str, Any]:
    return {
        "worker_bytes": capacity.memory if math.isfinite(capacity.memory) else None,
        "peak_bytes": max(need.peak(capacity) for need in stages),
        "stages": {
            need.stage: {
                "tasks": need.n_tasks,
                "task_bytes": need.task_bytes,
                "peak_bytes": need.peak(capacity),
            }
            for need in stages
        },
    }
