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

# The sum of the squares of many larger values would overflow.
LARGEST_TARGET = 1e140


@dataclass(frozen=True)
class Survey:
    """A sample in row order; each output's labels with their total weights; a hash of it all.

    The rest covers all rows that have weight. Labels have an empty `target_extent`. `extremes` has
    the first row of each label, or the rows with the least and the greatest of each target.
    """

    sample: Sample
    classes: tuple[Classes, ...]
    totals: tuple[Array, ...]
    content: str
    row_extent: Extent
    target_extent: Extent
    extremes: Sample

    def coding(self, is_flat: bool, class_weight: Any, is_complete: bool) -> Coding:
        """Return how targets are coded. With `is_complete`, no further labels will come."""
        if not self.sample.weights.any():
            raise InputError("every sample_weight in the sample is zero; drop rows with no weight")
        if self.classes:
            factors = class_weights(class_weight, self.classes, self.totals, is_complete)
            return Coding(Labels(self.classes, is_flat), factors)
        sizes = np.maximum(self.target_extent.high, -self.target_extent.low)
        is_extreme = (sizes > LARGEST_TARGET) | ((sizes > 0) & (sizes < 1 / LARGEST_TARGET))
        if is_extreme.any():
            raise InputError(
                f"the target's values reach {sizes[is_extreme][0]:.3g}, and their squares do not "
                "fit in a float; give it in other units"
            )
        deviations = mean_and_deviation(self.sample.targets, self.sample.weights)[1]
        varies = deviations > 1e-12 * np.abs(self.sample.targets).max(axis=0)
        # A target that varies only outside the sample is scaled as if one sampled row differed.
        ranges = self.target_extent.high - self.target_extent.low
        missed = np.where(ranges > 1e-12 * sizes, ranges / np.sqrt(len(self.sample.rows)), 1.0)
        return Coding(Values(np.where(varies, deviations, missed), is_flat))


SURVEY = Stage("survey", Survey)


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
    totals = tuple(weights for _, weights in counted)
    extents = (Extent.of(batch.rows[used]), Extent.of(numbers))
    extremes = _extremes(batch, has_labels)
    return Survey(batch.take(positions), classes, totals, content, *extents, extremes)


def _extremes(rows: Sample, has_labels: bool) -> Sample:
    places = np.flatnonzero(rows.weights > 0)
    if len(places):
        targets = rows.targets[places]
        if has_labels:
            found = [np.unique(column, return_index=True)[1] for column in targets.T]
        else:
            found = [targets.argmin(axis=0), targets.argmax(axis=0)]
        places = places[np.unique(np.concatenate(found))]
    return Sample(*(column[places] for column in rows.columns))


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
    extremes = _extremes(join_samples(*(part.extremes for part in parts)), bool(classes))
    return Survey(
        sample, tuple(classes), tuple(totals), content, row_extent, target_extent, extremes
    )
