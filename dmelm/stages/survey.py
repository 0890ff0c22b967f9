"""The first pass over a table: it checks every value, counts the labels and draws the sample."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from dmelm.errors import InputError
from dmelm.kernels.arrays import Array
from dmelm.kernels.prediction.scaling import mean_and_deviation
from dmelm.kernels.prediction.targets import Classes, Coding, Labels, Values, class_weights
from dmelm.kernels.randomness import sample_positions
from dmelm.stages.running import task
from dmelm.stages.sample import positions_within
from dmelm.stages.table import Batch, Lottery, Table, join_batches
from dmelm.storage.records import digest
from dmelm.storage.work import Work, WorkStore

USUAL_SAMPLE_ROWS = 16_384
MIN_SAMPLE_ROWS = 4096
USUAL_SAMPLE_VALUES = 12_000_000


@dataclass(frozen=True)
class Survey:
    """A sample in row order; each output's labels with their total weights; a hash of it all."""

    sample: Batch
    classes: tuple[Classes, ...]
    totals: tuple[Array, ...]
    content: str

    def coding(self, is_flat: bool, class_weight: Any) -> Coding:
        if not self.sample.weights.any():
            raise InputError("every sample_weight in the sample is zero; drop rows with no weight")
        if self.classes:
            factors = class_weights(class_weight, self.classes, self.totals)
            return Coding(Labels(self.classes, is_flat), factors)
        deviations = mean_and_deviation(self.sample.targets, self.sample.weights)[1]
        varies = deviations > 1e-12 * np.abs(self.sample.targets).max(axis=0)
        return Coding(Values(np.where(varies, deviations, 1.0), is_flat))


def sample_rows(n_columns: int, least: int) -> int:
    """The sample's size. It has at least `least` rows, to draw that many exemplars from."""
    return max(min(USUAL_SAMPLE_ROWS, USUAL_SAMPLE_VALUES // n_columns), MIN_SAMPLE_ROWS, least)


def survey(table: Table, lottery: Lottery, size: int, store: WorkStore) -> Work:
    """A finished `Survey`.

    A fingerprint, which must cover the targets too, lets a stored one stand in for the pass.
    Without one, a store's members are keyed by a hash of every row.
    """
    runner, fingerprint = table.rows.runner, table.rows.fingerprint
    positions = task(sample_positions, n_rows=table.rows.n_rows, size=size, seed=lottery.seed)
    hashed = store.path is not None and fingerprint is None
    function = partial(_survey, has_labels=table.has_labels, hashed=hashed)
    reduce = partial(
        table.per_batch(function, lottery, positions).reduce, runner, "sample", _joined
    )
    if fingerprint is None:
        found = reduce()
        return Work(runner.fetch(found.content)[0], found)
    about = ("survey", (fingerprint, table.has_labels, lottery, size), Survey)
    return runner.settle(
        "sample", store.get_or_compute(*about, lambda: reduce(store.checkpoints(*about)))
    )


def _survey(start: int, batch: Batch, positions: Array, has_labels: bool, hashed: bool) -> Survey:
    counted = [_counted(column, batch.weights) for column in batch.targets.T if has_labels]
    classes = tuple(own for own, _ in counted)
    content = ""
    if hashed:
        codes = [own.codes(column) for own, column in zip(classes, batch.targets.T, strict=False)]
        content = digest([batch.rows, codes or batch.targets, classes, batch.weights, batch.lots])
    sample = batch[positions_within(positions, start, len(batch.rows))]
    return Survey(sample, classes, tuple(totals for _, totals in counted), content)


def _counted(labels: Array, weights: Array) -> tuple[Classes, Array]:
    try:
        distinct, codes = np.unique(labels, return_inverse=True)
    except TypeError as error:
        raise InputError(f"the target mixes labels of different types: {error}") from error
    return Classes.of(distinct), np.bincount(codes, weights)


def _joined(*parts: Survey) -> Survey:
    counted = [
        _counted(
            np.concatenate([part.classes[output].array for part in parts]),
            np.concatenate([part.totals[output] for part in parts]),
        )
        for output in range(len(parts[0].classes))
    ]
    return Survey(
        join_batches(*(part.sample for part in parts)),
        tuple(classes for classes, _ in counted),
        tuple(totals for _, totals in counted),
        digest([part.content for part in parts]),
    )
