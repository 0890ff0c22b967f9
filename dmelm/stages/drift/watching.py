"""When new rows are compared with a model's profile: at once, on another pass, or not at all."""

import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.task_spec import DataNode

from dmelm.engine.passes import Pass
from dmelm.engine.rows import map_with_starts
from dmelm.engine.running import Runner, shared
from dmelm.kernels.arrays import Array
from dmelm.model.preprocessing import Rules
from dmelm.notices import notify
from dmelm.stages.drift.comparing import MIN_ROWS_FOR_GAPS, Change, find_changes, notices_of
from dmelm.stages.drift.counting import BlockCounts, added, count_block


@dataclass(frozen=True)
class DriftCheck:
    """A comparison that is yet to be made: rules with a profile, and the blocks that they read.

    `labels` are the names of an array's columns, if it has any. `absent` are the places of the
    numbers that the input lacks.
    """

    rules: Rules
    blocks: da.Array
    runner: Runner
    labels: Sequence[str] = ()
    absent: Sequence[int] = ()

    def run(self) -> list[Change]:
        """Return the changes, from a pass of their own."""
        counting = Pass(count_block, self.blocks, shared(self.rules), len(self.blocks))
        return self.changes(self.runner.fetch(counting.reduce(self.runner, "drift", added)))

    def summaries(self) -> da.Array:
        """Return each block's counts in its first row, for another pass over the rows to gather."""
        others = (shared(self.rules), len(self.blocks))
        return map_with_starts(_in_first_row, self.blocks, *others, like=np.empty(0, object))

    def changes(self, counts: Sequence[BlockCounts]) -> list[Change]:
        """Return the changes that the counts of all blocks show."""
        return find_changes(self.rules, added(*counts), self.labels, self.absent)


_deferred: ContextVar[list[DriftCheck] | None] = ContextVar("drift_checks", default=None)


@contextmanager
def deferring_drift() -> Iterator[list[DriftCheck]]:
    """Gather the checks that come up within the block, so that the caller can make them."""
    checks = list[DriftCheck]()
    token = _deferred.set(checks)
    try:
        yield checks
    finally:
        _deferred.reset(token)


def watched_blocks(check: DriftCheck, is_table: bool) -> da.Array:
    """Return the blocks, after a notice of each change in them, unless the check is deferred.

    A lazy array is not read before its result is asked for, so it is not checked. A dask
    dataframe is: it has been read already, to count its rows.
    """
    profile, n_rows, in_memory = check.rules.profile, len(check.blocks), check.runner.in_process
    if profile is None or not n_rows:
        return check.blocks
    if (deferred := _deferred.get()) is not None:
        deferred.append(check)
    elif profile.others or n_rows >= MIN_ROWS_FOR_GAPS:
        if in_memory and check.blocks.ndim == 1:
            return _watched_in_memory(check)
        if is_table or in_memory:
            notify(*notices_of(check.run()))
    return check.blocks


def _watched_in_memory(check: DriftCheck) -> da.Array:
    """Convert a dataframe to Arrow once, and count it with no graph, which would cost more."""
    lazy, name = check.blocks, f"table-{uuid.uuid4().hex}"
    tables = dask.get(dict(lazy.dask), [(lazy.name, place) for place in range(lazy.numblocks[0])])
    starts = accumulate(lazy.chunks[0], initial=0)
    pairs = zip(starts, tables, strict=False)
    counts = [count_block(int(start), table, check.rules, len(lazy)) for start, table in pairs]
    notify(*notices_of(check.changes(counts)))
    graph = {(name, place): DataNode((name, place), table) for place, table in enumerate(tables)}
    return da.Array(graph, name, lazy.chunks, meta=np.empty(0, object))


def watch_matrix(rules: Rules, matrix: Any, labels: Sequence[str]) -> None:
    """Give a notice of each change in a NumPy or sparse array, without building a graph."""
    if rules.profile is not None and (n_rows := matrix.shape[0]) >= MIN_ROWS_FOR_GAPS:
        notify(*notices_of(find_changes(rules, count_block(0, matrix, rules, n_rows), labels)))


def _in_first_row(start: int, block: Any, rules: Rules, n_rows: int) -> Array:
    summaries = np.full(block.shape[0], None)
    if len(summaries):
        summaries[0] = count_block(start, block, rules, n_rows)
    return summaries
