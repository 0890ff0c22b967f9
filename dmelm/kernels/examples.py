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
    is_validation: Array

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: Array | slice) -> "Examples":
        return Examples(*(column[index] for column in vars(self).values()))

    @property
    def has_fold(self) -> bool:
        return bool(self.is_validation.any() and not self.is_validation.all())


def join_examples(*parts: Examples) -> Examples:
    fields = zip(*(vars(part).values() for part in parts), strict=True)
    return Examples(*map(np.concatenate, fields))


def canonical(examples: Examples) -> Examples:
    """Return the rows that have weight, with copies merged, in an order set by their values.

    So a weight of 2 is exactly a repeated row, and no row is validated by its own copy.
    """
    examples = examples[examples.weights > 0]
    hashes = row_hashes(examples.rows, np.column_stack([examples.targets, examples.is_validation]))
    _, firsts, owners = np.unique(hashes, return_index=True, return_inverse=True)
    distinct, weights = examples[firsts], np.bincount(owners, examples.weights)
    direction = generator(0, "order").standard_normal(distinct.rows.shape[1])
    low, high = (edge.astype(np.float64) for edge in (distinct.rows.min(0), distinct.rows.max(0)))
    keys = np.einsum("ij,j->i", distinct.rows, direction / np.where(high > low, high - low, np.inf))
    merged = Examples(distinct.rows, distinct.targets, weights, distinct.is_validation)
    return merged[np.argsort(keys, kind="stable")]
