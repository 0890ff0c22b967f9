"""The first pass over a table: it checks every value, counts the labels and draws the sample."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from dmelm.engine.passes import total
from dmelm.engine.running import task
from dmelm.errors import InputError
from dmelm.kernels.arrays import Array
from dmelm.kernels.prediction.bounds import Extent
from dmelm.kernels.prediction.scaling import mean_and_deviation
from dmelm.kernels.prediction.targets import Classes, Coding, Labels, Values, class_weights
from dmelm.kernels.randomness import sample_positions
from dmelm.kernels.sample import Sample, join_samples
from dmelm.stages.prediction.table import Splitter, Table
from dmelm.storage.records import digest
from dmelm.storage.work import Stage, Work, WorkStore

LARGEST_TARGET = 1e140


@dataclass(frozen=True)
class Survey:
    """A sample in row order; each output's labels with their total weights; a hash of it all.

    The extents are those of all rows that have weight. Labels have an empty one.
    """

    sample: Sample
    classes: tuple[Classes, ...]
    totals: tuple[Array, ...]
    content: str
    row_extent: Extent
    target_extent: Extent

    def coding(self, is_flat: bool, class_weight: Any, is_complete: bool) -> Coding:
        if not self.sample.weights.any():
            raise InputError("every sample_weight in the sample is zero; drop rows with no weight")
        if self.classes:
            factors = class_weights(class_weight, self.classes, self.totals, is_complete)
            return Coding(Labels(self.classes, is_flat), factors)
        sizes = np.maximum(self.target_extent.high, -self.target_extent.low)
        if (
            is_extreme := (sizes > LARGEST_TARGET) | (sizes > 0) & (sizes < 1 / LARGEST_TARGET)
        ).any():
            raise InputError(
                f"the target's values reach {sizes[is_extreme][0]:.3g}, and their squares do not "
                "fit in a float; give it in other units"
            )
        deviations = mean_and_deviation(self.sample.targets, self.sample.weights)[1]
        varies = deviations > 1e-12 * np.abs(self.sample.targets).max(axis=0)
        return Coding(Values(np.where(varies, deviations, 1.0), is_flat))


SURVEY = Stage("survey", 2, Survey)


def survey(table: Table, splitter: Splitter, size: int, store: WorkStore) -> Work:
    """Return a finished `Survey`.

    A fingerprint, which must cover the targets too, lets a stored one stand in for the pass.
    Without one, a store's members are keyed by a hash of every row.
    """
    positions = task(sample_positions, n_rows=table.rows.n_rows, size=size, seed=splitter.seed)
    hashed = store.path is not None and table.rows.fingerprint is None
    function = partial(_survey, has_labels=table.has_labels, hashed=hashed)
    surveying = table.per_batch(function, splitter, positions)
    settings = (table.has_labels, splitter, size)
    return surveying.stored(table.rows, store, SURVEY, settings, _joined, title="sample")


def _survey(_start: int, batch: Sample, positions: Array, has_labels: bool, hashed: bool) -> Survey:
    counted = [_counted(column, batch.weights) for column in batch.targets.T if has_labels]
    classes = tuple(output for output, _ in counted)
    content = ""
    if hashed:
        codes = [output.codes(batch.targets[:, at]) for at, output in enumerate(classes)]
        targets = codes or batch.targets
        content = digest([batch.rows, targets, classes, batch.weights, batch.split_keys])
    used = slice(None) if batch.weights.all() else batch.weights > 0
    numbers = np.empty((0, 0)) if has_labels else batch.targets[used]
    totals, extents = tuple(own for _, own in counted), map(Extent.of, (batch.rows[used], numbers))
    return Survey(batch.take(positions), classes, totals, content, *extents)


def _counted(labels: Array, weights: Array) -> tuple[Classes, Array]:
    try:
        distinct, codes = np.unique(labels, return_inverse=True)
    except TypeError as error:
        raise InputError(f"the target mixes labels of different types: {error}") from error
    return Classes.of(distinct), np.bincount(codes, weights)


def _joined(*parts: Survey) -> Survey:
    classes, totals = [], []
    for output in range(len(parts[0].classes)):
        labels = np.concatenate([part.classes[output].array for part in parts])
        merged, sums = _counted(labels, np.concatenate([part.totals[output] for part in parts]))
        classes.append(merged)
        totals.append(sums)
    sample = join_samples(*(part.sample for part in parts))
    content = digest([part.content for part in parts])
    row_extent = total(*(part.row_extent for part in parts))
    target_extent = total(*(part.target_extent for part in parts))
    return Survey(sample, tuple(classes), tuple(totals), content, row_extent, target_extent)
