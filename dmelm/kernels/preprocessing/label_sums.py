"""Counts and target sums by label and fold, and the shrunken means that follow from them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dmelm.kernels.arrays import Array, first_near_minimum
from dmelm.kernels.preprocessing.factors import HASH_BITS, factorized, places_in

# The last fold is the one that a predictor holds out.
N_FOLDS = 5
# How many rows the prior may be worth, strongest first.
PRIOR_ROWS = 2.0 ** np.arange(12, -4, -1)
# The sums of all labels fit in 64 MB, since each task may hold several copies.
MAX_VALUES = 2**23


@dataclass(frozen=True)
class Residuals:
    """Some rows' residuals, of shape (n, targets), their folds, and weights of about 1."""

    values: Array
    folds: Array
    weights: Array

    @property
    def scaled(self) -> Array:
        """The residuals times the roots of their weights, whose squares add up to the loss."""
        return np.asarray(self.values * np.sqrt(self.weights)[:, None])


@dataclass(frozen=True)
class LabelSums:
    """For each sorted key and each fold, the count of rows and then the sum of each target.

    Past `most` keys, those of the greatest `ranks`, and then of the greatest hashes, are dropped.
    That rule looks at a key alone, so what remains does not depend on how rows were grouped.
    """

    keys: Array
    totals: Array
    ranks: Array
    most: int

    @property
    def is_capped(self) -> bool:
        return len(self.keys) >= self.most


def most_keys(n_targets: int) -> int:
    """Return how many labels and pairs there is room for."""
    return MAX_VALUES // (N_FOLDS * (1 + n_targets))


def totals_by_code(
    codes: Array, n_codes: int, folds: Array, targets: Array, weights: Array
) -> Array:
    """Return weighted counts and sums, of shape (n_codes, N_FOLDS, 1 + n_targets)."""
    entries = codes * N_FOLDS + folds
    columns = [
        np.bincount(entries, column, n_codes * N_FOLDS)
        for column in (weights, *weights * targets.T)
    ]
    return np.stack(columns, axis=-1, dtype=np.float64).reshape(n_codes, N_FOLDS, len(columns))


def label_sums(keys: Array, rows: Residuals, common: Array, rank: int, most: int) -> LabelSums:
    """Return the sums of one term's rows. Keys among the sorted `common` ones get rank 0."""
    codes, distinct = factorized(keys)
    order = np.argsort(distinct)
    totals = totals_by_code(codes, len(distinct), rows.folds, rows.values, rows.weights)[order]
    ranks = np.where(places_in(common, distinct[order]) >= 0, 0, rank).astype(np.int8)
    return LabelSums(distinct[order], totals, ranks, most)


def join_sums(*parts: LabelSums) -> LabelSums:
    most, (_, *shape) = parts[0].most, parts[0].totals.shape
    keys, firsts = np.unique(np.concatenate([part.keys for part in parts]), return_index=True)
    ranks = np.concatenate([part.ranks for part in parts])[firsts]
    if len(keys) > most:
        kept = np.sort(np.lexsort((keys % np.uint64(2**HASH_BITS), ranks))[:most])
        keys, ranks = keys[kept], ranks[kept]
    totals = np.zeros((len(keys), *shape))
    for part in parts:
        places = places_in(keys, part.keys)
        totals[places[places >= 0]] += part.totals[places >= 0]
    return LabelSums(keys, totals, ranks, most)


def seen_by_fold(totals: Array) -> Array:
    """Return the totals that each fold's rows may use: those of the other kept folds.

    No feature then rests on a held-out target, so held-out rows are just like new ones.
    """
    others = totals[:, :-1].sum(axis=1, keepdims=True) - totals
    others[:, -1] += totals[:, -1]
    return np.asarray(others)


def shrunken_means(totals: Array, prior_rows: float) -> Array:
    """Return the means of centred targets, with `prior_rows` more rows that are 0."""
    return np.asarray(totals[..., 1:] / (totals[..., :1] + prior_rows))


def best_prior_rows(totals: Array) -> float:
    """Return the shrinkage with which the other folds' means best predict each fold's rows."""
    others = seen_by_fold(totals)
    is_used = (totals[..., 0] > 0) & (others[..., 0] > 0)
    held, others = totals[is_used], others[is_used]
    # The squared error is a quadratic in each mean, so sums by the others' count are enough.
    counts, groups = np.unique(others[:, 0], return_inverse=True)
    agreement = np.bincount(groups, np.einsum("ij,ij->i", held[:, 1:], others[:, 1:]))
    size = np.bincount(groups, held[:, 0] * np.einsum("ij,ij->i", others[:, 1:], others[:, 1:]))
    weights = 1 / (counts + PRIOR_ROWS[:, None])
    return float(PRIOR_ROWS[first_near_minimum(weights**2 @ size - 2 * weights @ agreement)])


def means_by_term(totals: Sequence[Array]) -> tuple[Array, Array]:
    """Return every key's mean over all rows, and for each fold its mean over the other folds."""
    whole, by_fold = zip(*map(_means, totals), strict=True)
    return np.concatenate(whole), np.concatenate(by_fold)


def _means(totals: Array) -> tuple[Array, Array]:
    prior_rows = best_prior_rows(totals)
    by_fold = shrunken_means(seen_by_fold(totals), prior_rows)
    # More rows shrink less, which would put ordinary labels outside what a model was trained on.
    trained = by_fold[totals[..., 0] > 0]
    low, high = trained.min(axis=0, initial=0), trained.max(axis=0, initial=0)
    return np.clip(shrunken_means(totals.sum(axis=1), prior_rows), low, high), by_fold
