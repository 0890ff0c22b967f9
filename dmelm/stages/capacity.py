"""The workers' memory is measured once for a fit, so that a resumed fit makes the same model."""

from dataclasses import replace
from typing import Any

from dmelm.engine.rows import Rows
from dmelm.engine.running import Capacity, Runner, shared
from dmelm.storage.work import Stage, WorkStore

CAPACITY = Stage("capacity", Capacity)


def settled_capacity(runner: Runner, store: WorkStore, fit: Any) -> Capacity:
    """Return the capacity with which the work on `fit` began, and record it if it begins now.

    On smaller workers than those, the earlier plan may not fit, so they get their own.
    """
    present = runner.capacity()
    if store.path is None:
        return present
    recorded = store.get_or_compute(CAPACITY, fit, lambda: shared(present))
    first: Capacity = Runner(in_process=True).fetch(recorded.value)[0]
    return first if holds(present, first) else present


def with_settled_capacity(rows: Rows, store: WorkStore) -> Rows:
    """Return the rows with a runner that gives every stage the same capacity."""
    if rows.runner.planned:
        return rows
    planned = settled_capacity(rows.runner, store, rows.shape)
    return replace(rows, runner=replace(rows.runner, planned=planned))


def holds(workers: Capacity, planned: Capacity) -> bool:
    """Return whether whatever fits the `planned` capacity also fits these workers."""
    per_thread = workers.memory / workers.threads >= planned.memory / planned.threads
    return workers.memory >= planned.memory and per_thread
