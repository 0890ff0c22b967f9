"""Targets as the columns that a readout fits, and its scores as values or labels."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from dmelm.errors import InputError
from dmelm.kernels.arrays import Array
from dmelm.kernels.examples import Examples
from dmelm.kernels.sample import Sample

MAX_CLASSES = 1000


@dataclass(frozen=True)
class Values:
    """Numbers, each divided by its spread so that all outputs count alike in tuning."""

    spreads: Array
    is_flat: bool

    def encode(self, targets: Array) -> Array:
        return np.asarray(targets / self.spreads)

    def decode(self, scores: Array) -> Array:
        return shaped(scores * self.spreads, self.is_flat)


@dataclass(frozen=True)
class Classes:
    """One output's sorted labels. They are kept as JSON, which cuts no text short."""

    labels: tuple[Any, ...]
    dtype: str

    @classmethod
    def of(cls, labels: Array) -> "Classes":
        if len(labels) > MAX_CLASSES:
            raise InputError(
                f"the target has over {MAX_CLASSES:,} distinct labels, which is the limit; "
                "is it an id, or a number for regression?"
            )
        plain = labels.astype(str) if labels.dtype.kind in "SMm" else labels
        return cls(tuple(plain.tolist()), "T" if labels.dtype.kind == "T" else labels.dtype.str)

    @cached_property
    def array(self) -> Array:
        return np.array(self.labels, dtype=self.dtype)

    def codes(self, labels: Array) -> Array:
        return np.searchsorted(self.array, labels)


@dataclass(frozen=True)
class Labels:
    """Classes, as a column of zeros and ones for each label of each output."""

    outputs: tuple[Classes, ...]
    is_flat: bool

    def encode(self, targets: Array) -> Array:
        blocks = zip(self.outputs, targets.T, strict=True)
        return np.hstack([np.eye(len(own.labels))[own.codes(column)] for own, column in blocks])

    def split(self, scores: Array) -> list[Array]:
        """The columns of each output."""
        return np.hsplit(scores, np.cumsum([len(own.labels) for own in self.outputs])[:-1])

    def decode(self, scores: Array) -> Array:
        blocks = zip(self.outputs, self.split(scores), strict=True)
        columns = [own.array[block.argmax(axis=1)] for own, block in blocks]
        return shaped(np.column_stack(columns), self.is_flat)

    def joined(self, others: Sequence[Classes]) -> tuple["Labels", Array]:
        """With these labels too, and the old column before which each new one goes."""
        outputs, places, offset = [], [], 0
        for own, theirs in zip(self.outputs, others, strict=True):
            outputs.append(Classes.of(np.union1d(own.array, theirs.array)))
            places.append(offset + own.codes(np.setdiff1d(theirs.array, own.array)))
            offset += len(own.labels)
        return Labels(tuple(outputs), self.is_flat), np.concatenate(places)


@dataclass(frozen=True)
class Coding:
    """How rows' targets and weights are put to the readout."""

    targets: Values | Labels
    class_weights: Sequence[Array] = ()

    def examples(self, sample: Sample, threshold: float) -> Examples:
        """Return the coded rows. Those whose split key is at least `threshold` are held out."""
        targets, weights = (
            self.targets.encode(sample.targets),
            self.weigh(sample.targets, sample.weights),
        )
        return Examples(sample.rows, targets, weights, sample.split_keys >= threshold)

    def weigh(self, targets: Array, weights: Array) -> Array:
        if isinstance(self.targets, Labels):
            for own, factors, column in zip(
                self.targets.outputs, self.class_weights, targets.T, strict=False
            ):
                weights = weights * factors[own.codes(column)]
        return weights


def class_weights(wish: Any, outputs: Sequence[Classes], totals: Sequence[Array]) -> list[Array]:
    """A factor for each label of each output, as scikit-learn's `class_weight` means them."""
    if wish is None:
        return []
    if wish == "balanced":
        return [total.sum() / len(total) / np.where(total > 0, total, np.inf) for total in totals]
    wishes = wish if isinstance(wish, list | tuple) else [wish] * len(outputs)
    if len(wishes) != len(outputs) or not all(isinstance(own, dict) for own in wishes):
        raise InputError(f'class_weight={wish!r} must be "balanced", or a dict for each output')
    return [_factors(own, classes) for own, classes in zip(wishes, outputs, strict=True)]


def _factors(wish: dict[Any, float], classes: Classes) -> Array:
    factors = np.array([wish.get(label, 1.0) for label in classes.array], dtype=np.float64)
    if not (np.isfinite(factors) & (factors >= 0)).all():
        raise InputError(f"class_weight={wish!r} must hold numbers of at least 0")
    return factors


def shaped(columns: Array, is_flat: bool) -> Array:
    """In the shape that the targets were given in."""
    return columns[:, 0] if is_flat else columns
