"""Wide, mostly zero rows: fitting their first layer, and the narrow table that a network takes.

The values decide whether rows are wide, so a sparse matrix and its dense copy give one model.
"""

import logging
import math
from dataclasses import replace
from functools import partial
from typing import Any, Protocol

import dask.array as da
import numpy as np
from dask.delayed import Delayed
from scipy import sparse

from dmelm.engine.memory import Blocks, Need
from dmelm.engine.rows import MIN_BLOCK_ROWS, Rows, as_rows, is_lazy, map_with_starts, may_skip
from dmelm.engine.running import Runner, shared, task
from dmelm.errors import InputError
from dmelm.kernels.arrays import Array, masking_rows, stacked
from dmelm.kernels.prediction.targets import Classes, Coding, Labels, class_weights
from dmelm.kernels.prediction.wide_columns import most_columns
from dmelm.kernels.prediction.wide_components import COUNTS_TRIED
from dmelm.kernels.prediction.wide_fit import N_FOLDS, WideFit, fit_wide_layer
from dmelm.kernels.prediction.wide_layer import MAX_NARROW_COLUMNS, WideLayer, is_wide
from dmelm.kernels.prediction.wide_solver import TARGETS_AT_ONCE
from dmelm.kernels.randomness import derive_seed, uniform_at
from dmelm.kernels.sample import Sample, join_samples
from dmelm.kernels.sparse_rows import canonical, content_hashes
from dmelm.stages.prediction.spec import PredictorSpec
from dmelm.stages.prediction.survey import Survey, survey
from dmelm.stages.prediction.table import Splitter, Table
from dmelm.stages.prediction.training import KEPT_SHARE
from dmelm.stages.preprocessing.folds import split_keys
from dmelm.storage.inputs.source import block_rows
from dmelm.storage.inputs.sparse_blocks import VALUES_PER_ENTRY
from dmelm.storage.records import digest
from dmelm.storage.work import Stage, Work, WorkStore

logger = logging.getLogger(__name__)

WIDE_LAYER = Stage("wide_layer", WideFit)
# One task learns from a shard of this many non-zeros and targets, and passes the layer on.
SHARD_VALUES = 2**23
# About a fifth of the rows are held out, so those of this many shards fit in one.
LATER_SHARDS_JOINED = 4
# A shard's value with its column, in the copies that centring and the folds make of it.
BYTES_PER_VALUE = 72
# Enough rows to find the mean count of non-zeros, and the spread of the targets.
SURVEYED_ROWS = 16_384
# Equal rows share a fold, or each would be scored by its own copy. Rows with fewer non-zeros than
# this are equal by chance, as those of one label are, and must be spread over the folds.
MIN_ENTRIES_OF_A_COPY = 4


class WideSettings(Protocol):
    """What a wide layer takes from the settings of any predictor."""

    @property
    def by_time(self) -> bool: ...

    @property
    def class_weight(self) -> Any: ...

    @property
    def seed(self) -> int: ...


def narrow_table(
    table: Table, spec: WideSettings, store: WorkStore, classes: Any = None
) -> tuple[Table, WideLayer | None]:
    """Return a table of dense features, and the layer that made them if the rows are wide.

    The features are cross-fitted. Of a large table they cover the last shard, which is a random
    part of it. `classes` are those of `partial_fit`: one list of labels, or one for each output.
    """
    rows = table.rows
    if rows.n_columns > MAX_NARROW_COLUMNS:
        store = store if rows.fingerprint else WorkStore()
        expects_more = isinstance(spec, PredictorSpec) and spec.expects_more
        splitter = Splitter(spec.by_time, rows.n_rows, 0, spec.seed)
        found = _surveyed(table, splitter, store)
        if is_wide(rows.n_columns, found.sample.rows.mean()):
            coding = found.coding(table.targets.ndim == 1, spec.class_weight, not expects_more)
            if classes is not None and isinstance(coding.targets, Labels):
                lists = [classes] if coding.targets.n_outputs == 1 else classes
                expected = [Classes.of(np.unique(labels)) for labels in lists]
                coding = _label_coding(coding.targets.joined(expected)[0], spec)
            return _learnt(table, splitter, found, coding, None, store, expects_more)
    return replace(table, rows=as_rows(rows)), None


def narrow_batch(
    table: Table, layer: WideLayer, spec: WideSettings, first_position: int
) -> tuple[Table, WideLayer]:
    """Return the features of a further batch, and the layer that has learnt from it too."""
    if table.targets.size != table.rows.n_rows * layer.targets.n_outputs:
        raise InputError(
            f"y has shape {table.targets.shape}, "
            f"but the model has {layer.targets.n_outputs} outputs"
        )
    splitter = Splitter(spec.by_time, table.rows.n_rows, first_position, spec.seed)
    found, coding = _surveyed(table, splitter, WorkStore()), Coding(layer.targets)
    if isinstance(layer.targets, Labels):
        for known, given in zip(layer.targets.outputs, found.classes, strict=True):
            for label in np.setdiff1d(given.array, known.array)[:1].tolist():
                raise InputError(
                    f"a model of wide sparse rows must know all labels from its first batch, and "
                    f"{label!r} is new; start again, and give partial_fit all labels as classes="
                )
        coding = _label_coding(layer.targets, spec)
    return _learnt(table, splitter, found, coding, shared(layer), WorkStore(), True)


def network_rows(layer: WideLayer | None, rows: Rows) -> Rows:
    """Return the dense rows that a network takes: the layer's features, if there is one."""
    if layer is None:
        return as_rows(rows)
    like = (np.ma.empty if may_skip(rows.array) else np.empty)((0, layer.width))
    return Rows(map_with_starts(_features, rows.array, shared(layer), like=like), rows.runner)


def wide_features(layer: WideLayer, data: Any) -> Rows | Array:
    """Return the layer's features of any array: lazily if it is lazy."""
    rows = network_rows(layer, as_rows(data, skipping=True, keep_sparse=True))
    if is_lazy(data):
        return rows
    return stacked(rows.runner.fetch(*rows.array.to_delayed().ravel()))


def narrowing_needs(blocks: Blocks, n_targets: int) -> tuple[list[Need], Blocks]:
    """Return the need of any wide layer for sparse rows, and the blocks that a network then takes.

    Dense rows are planned as they are, since only reading them shows how many are zeros.
    """
    if blocks.values_per_row is None:
        return [], blocks
    n_entries = blocks.values_per_row // VALUES_PER_ENTRY
    if not is_wide(blocks.n_columns, n_entries):
        height = min(blocks.height, block_rows((0, blocks.n_columns)))
        reading = blocks.reading_bytes + 2 * blocks.itemsize * height * blocks.n_columns
        return [], replace(blocks, height=height, reading_bytes=reading, values_per_row=None)
    n_values = blocks.n_rows * (n_entries + n_targets)
    n_used = min(blocks.n_columns, most_columns(n_targets))
    # The prior, two starts and the solution, and the arrays of one descent.
    coefficients = 8 * n_used * (5 * n_targets + 6 * min(n_targets, TARGETS_AT_ONCE))
    held = BYTES_PER_VALUE * min(n_values, SHARD_VALUES) + coefficients
    n_rows, width = -(-blocks.n_rows // _count_shards(n_values)), n_targets + COUNTS_TRIED[-1]
    height = min(n_rows, MIN_BLOCK_ROWS)
    features = Blocks(n_rows, width, 8, height, 8 * height * width)
    return [Need("linear layer", blocks.count, blocks.reading_bytes, held)], features


def _count_shards(n_values: float) -> int:
    return max(math.ceil(n_values / SHARD_VALUES), 1)


def _label_coding(labels: Labels, spec: WideSettings) -> Coding:
    return Coding(labels, class_weights(spec.class_weight, labels.outputs, (), is_complete=False))


def _surveyed(table: Table, splitter: Splitter, store: WorkStore) -> Survey:
    """Return the survey of the targets, in which a row is its count of non-zeros."""
    rows = table.rows
    counts = map_with_starts(_count_entries, rows.array, like=np.empty((0, 1), np.int64))
    key = rows.fingerprint and digest([rows.fingerprint, "entries"])
    counted = replace(table, rows=Rows(counts, rows.runner, key))
    found: Survey = rows.runner.fetch(survey(counted, splitter, SURVEYED_ROWS, store).value)[0]
    return found


def _learnt(
    table: Table,
    splitter: Splitter,
    found: Survey,
    coding: Coding,
    earlier: Delayed | None,
    store: WorkStore,
    expects_more: bool,
) -> tuple[Table, WideLayer]:
    """Return the last shard's features and the layer. Each shard takes one pass."""
    runner, n_rows = table.rows.runner, table.rows.n_rows
    if not coding.weigh(found.sample.targets, found.sample.weights).any() and earlier is None:
        raise InputError("class_weight leaves every sampled row with zero weight")
    if table.groups is not None and table.split_keys is None:
        keys = split_keys(runner, table.targets, False, splitter.seed, table.groups)
        table = replace(table, split_keys=keys)
    has_split = table.split_keys is not None or splitter.by_time
    n_targets = coding.targets.encode(found.sample.targets[:1]).shape[1]
    n_shards = _count_shards(n_rows * (found.sample.rows.mean() + n_targets))
    # The network must meet every label, and the whole range of the targets.
    taking = partial(_shard_rows, n_shards, found.extremes.positions, has_split, splitter.seed)

    def fitting(shard: int, layer: Delayed | None) -> Delayed:
        drawing = table.per_batch(partial(taking, shard), splitter)
        rows = drawing.reduce(runner, "non-zeros", join_samples)
        settings = {"cross_fit": shard == n_shards - 1, "is_new": earlier is None}
        return task(
            fit_wide_layer, rows, layer, coding=coding, expects_more=expects_more, **settings
        )

    # Under a split, most held-out rows wait until the features are made, and then follow.
    n_later = -(-(n_shards - 1) // LATER_SHARDS_JOINED) if has_split else 0
    latest = earlier
    for shard in range(n_shards + n_later):
        about = (table.rows.fingerprint, splitter, coding, n_shards, shard, expects_more)
        work = store.get_or_compute(WIDE_LAYER, about, partial(fitting, shard, latest))
        [work] = runner.persist_stage("linear layer", [work])
        latest = work.value.layer
        if shard == n_shards - 1:
            cross_fitted = work
    layer: WideLayer = runner.fetch(work.value.layer)[0]
    logger.info(
        f"the rows are wide and mostly zero, so the network takes {len(layer.intercept)} linear "
        f"scores of {len(layer.columns.places):,} columns, at a ridge of {layer.state.ridge:.3g}, "
        f"and {layer.components.axes.shape[1]} principal components"
    )
    return _table_of(cross_fitted, table, has_split, runner), layer


def _table_of(work: Work, table: Table, has_split: bool, runner: Runner) -> Table:
    """Return the table of a finished `WideFit`'s features, which stay on the workers."""
    sample = work.value.features
    [(n_rows, width)] = runner.fetch(sample.rows.shape)

    def blocks(values: Delayed, shape: tuple[int, ...], dtype: Any = np.float64) -> da.Array:
        whole = da.from_delayed(values.reshape(shape), shape, dtype)
        cut: da.Array = whole.rechunk((MIN_BLOCK_ROWS, *shape[1:]))
        return cut

    return Table(
        Rows(blocks(sample.rows, (n_rows, width)), runner, table.rows.fingerprint and work.key),
        blocks(sample.targets, (n_rows, *table.targets.shape[1:]), table.targets.dtype),
        None if table.weights is None else blocks(sample.weights, (n_rows,)),
        None,
        table.has_labels,
        blocks(sample.split_keys, (n_rows,)) if has_split else None,
    )


def _count_entries(_start: int, block: Any) -> Array:
    counts = np.diff(block.indptr) if sparse.issparse(block) else np.count_nonzero(block, axis=1)
    return np.asarray(counts, np.int64)[:, None]


def _shard_rows(
    n_shards: int,
    in_last: Array,
    has_split: bool,
    seed: int,
    shard: int,
    _start: int,
    batch: Sample,
) -> Sample:
    """Return the batch's rows in this shard, as sparse ones. A shard has a slice of each fold.

    Under a split by groups or times, no held-out row is in a shard before the cross-fitted one.
    """
    rows, keys, last = canonical(batch.rows), batch.split_keys, n_shards - 1
    if has_split:
        draws = uniform_at(batch.positions, derive_seed(seed, "shards"))
    else:
        may_be_copy = np.diff(rows.indptr) >= MIN_ENTRIES_OF_A_COPY
        keys = np.where(may_be_copy, uniform_at(content_hashes(rows), seed), keys)
        draws = keys * N_FOLDS % 1
    shards = (draws * n_shards).astype(np.intp)
    shards[np.isin(batch.positions, in_last)] = last
    if has_split:
        is_later = (keys >= KEPT_SHARE) & (shards < last)
        shards[is_later] = n_shards + shards[is_later] // LATER_SHARDS_JOINED
    return replace(batch, rows=rows, split_keys=keys).take(batch.positions[shards == shard])


def _features(_start: int, block: Any, layer: WideLayer) -> Array:
    if not np.ma.is_masked(block):
        return layer(block)
    return masking_rows(layer(np.ma.filled(block, 0)), np.ma.getmaskarray(block)[:, 0])
