"""Training rows in memory, and which of them are held out."""

from dataclasses import dataclass

import numpy as np

from dmelm.kernels.arrays import Array
from dmelm.kernels.randomness import generator, row_hashes


@dataclass(frozen=True)
class Examples:
    """Rows, their coded targets and weights, and whether each is in the held-out fold."""

    rows: Array
    targets: Array
    weights: Array
    aside: Array

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: Array | slice) -> "Examples":
        return Examples(
            self.rows[index], self.targets[index], self.weights[index], self.aside[index]
        )

    @property
    def has_fold(self) -> bool:
        return bool(self.aside.any() and not self.aside.all())


def join_examples(*parts: Examples) -> Examples:
    fields = zip(*((p.rows, p.targets, p.weights, p.aside) for p in parts), strict=True)
    return Examples(*map(np.concatenate, fields))


def canonical(examples: Examples) -> Examples:
    """The rows that have weight, with copies merged, in an order that follows from their values.

    So a weight of 2 is exactly a repeated row, and no row is validation by its own copy.
    """
    examples = examples[examples.weights > 0]
    hashes = row_hashes(examples.rows, np.column_stack([examples.targets, examples.aside]))
    _, firsts, owners = np.unique(hashes, return_index=True, return_inverse=True)
    distinct, weights = examples[firsts], np.bincount(owners, examples.weights)
    direction = generator(0, "order").standard_normal(distinct.rows.shape[1])
    low, high = (edge.astype(np.float64) for edge in (distinct.rows.min(0), distinct.rows.max(0)))
    keys = np.einsum("ij,j->i", distinct.rows, direction / np.where(high > low, high - low, np.inf))
    merged = Examples(distinct.rows, distinct.targets, weights, distinct.aside)
    return merged[np.argsort(keys, kind="stable")]


def shuffled(examples: Examples, seed: int) -> Examples:
    return examples[generator(seed, "shuffle").permutation(len(examples))]
