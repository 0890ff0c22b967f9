"""Targets as the columns that a readout fits, and its scores as values or labels."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from dmelm.errors import InputError
from dmelm.kernels.arrays import Array
from dmelm.kernels.examples import Examples
from dmelm.kernels.prediction.labels import restored, storable
from dmelm.kernels.sample import Sample

# Each label is a column of every solve.
MAX_CLASSES = 1000


@dataclass(frozen=True)
class Values:
    """Numbers, each divided by its spread so that all outputs count alike in tuning."""

    spreads: Array
    is_flat: bool

    @property
    def n_outputs(self) -> int:
        return len(self.spreads)

    def encode(self, targets: Array) -> Array:
        return np.asarray(targets / self.spreads)

    def decode(self, scores: Array) -> Array:
        return shaped(scores * self.spreads, self.is_flat)


@dataclass(frozen=True)
class Classes:
    """One output's sorted labels. They are kept as JSON, so that no text is truncated."""

    labels: tuple[Any, ...]
    dtype: str

    @classmethod
    def of(cls, labels: Array) -> "Classes":
        if len(labels) > MAX_CLASSES:
            raise InputError(
                f"the target has over {MAX_CLASSES:,} distinct labels, which is the limit; "
                "is it an id, or a number for regression?"
            )
        return cls(*storable(labels))

    @cached_property
    def array(self) -> Array:
        return restored(self.labels, self.dtype)

    def codes(self, labels: Array) -> Array:
        return np.searchsorted(self.array, labels)


@dataclass(frozen=True)
class Labels:
    """Classes, as a column of zeros and ones for each label of each output."""

    outputs: tuple[Classes, ...]
    is_flat: bool

    @property
    def n_outputs(self) -> int:
        return len(self.outputs)

    def encode(self, targets: Array) -> Array:
        blocks = zip(self.outputs, targets.T, strict=True)
        return np.hstack([np.eye(len(output.labels))[output.codes(y)] for output, y in blocks])

    def split(self, scores: Array) -> list[Array]:
        """Return the columns of each output."""
        return np.hsplit(scores, np.cumsum([len(classes.labels) for classes in self.outputs])[:-1])

    def decode(self, scores: Array) -> Array:
        blocks = zip(self.outputs, self.split(scores), strict=True)
        columns = [classes.array[block.argmax(axis=1)] for classes, block in blocks]
        return shaped(np.column_stack(columns), self.is_flat)

    def joined(self, others: Sequence[Classes]) -> tuple["Labels", Array]:
        """Return the union with `others`, and the old column before which each new label goes."""
        outputs, places, offset = [], [], 0
        for known, other in zip(self.outputs, others, strict=True):
            outputs.append(Classes.of(np.union1d(known.array, other.array)))
            places.append(offset + known.codes(np.setdiff1d(other.array, known.array)))
            offset += len(known.labels)
        return Labels(tuple(outputs), self.is_flat), np.concatenate(places)


@dataclass(frozen=True)
class Coding:
    """The encoding of targets, and the class weights, that a readout is fitted with."""

    targets: Values | Labels
    class_weights: Sequence[Array] = ()

    def examples(self, sample: Sample, threshold: float) -> Examples:
        """Return the coded rows. Those whose split key is at least `threshold` are held out."""
        targets = self.targets.encode(sample.targets)
        weights = self.weigh(sample.targets, sample.weights)
        return Examples(sample.rows, targets, weights, sample.split_keys >= threshold)

    def weigh(self, targets: Array, weights: Array) -> Array:
        """Return the rows' weights times those of their classes."""
        if isinstance(self.targets, Labels):
            outputs = zip(self.targets.outputs, self.class_weights, targets.T, strict=False)
            for classes, factors, column in outputs:
                weights = weights * factors[classes.codes(column)]
        return weights


def class_weights(
    given: Any, outputs: Sequence[Classes], totals: Sequence[Array], is_complete: bool
) -> list[Array]:
    """Return a factor for each label of each output, from scikit-learn's `class_weight`.

    Unless the labels are complete, as they never are in `partial_fit`, it may name others too.
    """
    if given is None:
        return []
    if given == "balanced":
        return [total.sum() / len(total) / np.where(total > 0, total, np.inf) for total in totals]
    per_output = given if isinstance(given, list | tuple) else [given] * len(outputs)
    if len(per_output) != len(outputs) or not all(isinstance(entry, dict) for entry in per_output):
        raise InputError(f'class_weight={given!r} must be "balanced", or a dict for each output')
    return [
        _factors(entry, classes, is_complete)
        for entry, classes in zip(per_output, outputs, strict=True)
    ]


def _factors(given: dict[Any, float], classes: Classes, is_complete: bool) -> Array:
    # The keys of JSON are text, whatever the labels are.
    by_text = {_as_text(key): factor for key, factor in given.items()}
    found = [given.get(label, by_text.get(_as_text(label))) for label in classes.array]
    # As in scikit-learn, spare keys are harmless once every label has its weight.
    if is_complete and None in found and len(found) - found.count(None) < len(given):
        raise InputError(
            f"class_weight={given!r} names a label that the target lacks; "
            f"its labels are {', '.join(map(str, classes.array[:20]))}"
        )
    factors = np.array([1.0 if factor is None else factor for factor in found], np.float64)
    if not (np.isfinite(factors) & (factors >= 0)).all():
        raise InputError(f"class_weight={given!r} must hold numbers of at least 0")
    return factors


def _as_text(label: Any) -> str:
    text = str(label)
    return text.lower() if text in ("True", "False") else text.removesuffix(".0")


def shaped(columns: Array, is_flat: bool) -> Array:
    """Return the columns in the shape that the targets were given in."""
    return columns[:, 0] if is_flat else columns
