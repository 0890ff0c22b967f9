"""Choosing, on a sample, the labels, grains and pairs whose target means are worth a feature."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from dmelm.kernels.arrays import Array, first_near_minimum
from dmelm.kernels.preprocessing.factors import MAX_TERMS, Factor, Term, factorized, term_keys
from dmelm.kernels.preprocessing.label_sums import (
    Residuals,
    best_prior_rows,
    seen_by_fold,
    shrunken_means,
    totals_by_code,
)

# Evidence is a term's reduction of the squared error, in units of one row's variance. For noise it
# is at most twice a chi-square. A column is tested once, so it needs less than the best of many
# extra terms, which are the grains of dates and the pairs.
MIN_COLUMN_EVIDENCE, MIN_EXTRA_EVIDENCE = 10.0, 30.0
# These three bound the width of the features, the pairs that are tried, and the trials' memory.
MAX_EXTRAS = 12
MAX_PAIRED_FACTORS = 12
MAX_COMPARED = 64
# With fewer rows, the means of pairs are so noisy that a network does better without them.
MIN_PAIRED_ROWS = 2000


@dataclass(frozen=True)
class _Trial:
    """A term, its cross-fitted means in a flat array, and what they alone explain.

    `coverage` is the share of rows whose label the other folds hold. A term `is_steady` if its
    means correlate positively with the residuals in every fold.
    """

    term: Term
    feature: Array
    evidence: float
    coverage: float
    n_labels: int
    is_steady: bool


def choose_terms(
    factors: Sequence[Factor],
    hashes: Sequence[Array],
    one_hot: Collection[int],
    rows: Residuals,
    by_time: bool,
    has_extras: bool = True,
) -> list[Term]:
    """Return the terms to encode: each informative column, then the best grains and pairs.

    Factors that are `one_hot` have features already, and serve only in pairs. Without `has_extras`
    no pair is tried.
    """
    flat, trials = rows.scaled.ravel(), list[_Trial]()
    strengths: dict[int, float] = {}
    seen = set[tuple[str, int, int]]()
    for place, factor in enumerate(factors):
        trial = _tried((place,), hashes, rows)
        # A grain finer than the dates themselves repeats the one before it.
        identity = (factor.name, factor.period, trial.n_labels)
        # In a time split, a period that lies within one fold says nothing of later rows.
        is_stale = by_time and factor.dates is not None and trial.coverage < 0.5
        if identity in seen or is_stale or trial.n_labels < 2 or not trial.coverage:
            continue
        seen.add(identity)
        strengths[place] = np.inf if place in one_hot else trial.evidence
        is_candidate = place not in one_hot and (trial.is_steady or not (by_time and factor.dates))
        if is_candidate and trial.evidence > MIN_COLUMN_EVIDENCE:
            trials = _strongest([*trials, trial], MAX_COMPARED)
    columns = [
        (place,)
        for place, evidence in strengths.items()
        if MIN_COLUMN_EVIDENCE < evidence < np.inf and not factors[place].dates
    ]
    has_pairs = has_extras and len(rows.folds) >= MIN_PAIRED_ROWS
    for pair in _pairs(factors, strengths, one_hot) if has_pairs else ():
        trial = _tried(pair, hashes, rows)
        # Rows that are near in time are correlated, so a time split overstates the evidence.
        if trial.evidence > MIN_EXTRA_EVIDENCE and (trial.is_steady or not by_time):
            trials = _strongest([*trials, trial], MAX_COMPARED)
    return [*columns, *_stepwise(trials, columns, flat)][:MAX_TERMS]


def _tried(term: Term, hashes: Sequence[Array], rows: Residuals) -> _Trial:
    """Return how well a term's means from the other folds predict each fold."""
    codes, distinct = factorized(term_keys(hashes, term, 0))
    folds, residuals = rows.folds, rows.scaled
    totals = totals_by_code(codes, len(distinct), folds, rows.values, rows.weights)
    others = seen_by_fold(totals)
    feature = shrunken_means(others, best_prior_rows(totals))[codes, folds]
    # Each fold's overall mean is removed, so that it is not credited to the labels.
    sums = totals_by_code(np.zeros_like(folds), 1, folds, feature, rows.weights)[0]
    feature = (feature - shrunken_means(sums, 1e-9)[folds]) * np.sqrt(rows.weights)[:, None]
    by_fold = np.bincount(folds, np.einsum("ij,ij->i", feature, residuals))
    agreement, size = max(float(by_fold.sum()), 0.0), np.vdot(feature, feature)
    evidence = agreement**2 / (size * np.mean(residuals**2)) if agreement and size > 1e-12 else 0.0
    coverage = totals[..., 0][others[..., 0] > 0].sum() / rows.weights.sum()
    flat = feature.astype(np.float32).ravel()
    return _Trial(term, flat, evidence, coverage, len(distinct), bool((by_fold >= 0).all()))


def _strongest(trials: list[_Trial], count: int) -> list[_Trial]:
    return sorted(trials, key=lambda trial: -trial.evidence)[:count]


def _pairs(
    factors: Sequence[Factor], strengths: dict[int, float], one_hot: Collection[int]
) -> list[Term]:
    """Return the pairs of the strongest factors. One-hot ones may take half the places.

    Without that limit, a table with many one-hot columns would have no pair to try.
    """
    ranked = sorted(strengths, key=lambda place: -strengths[place])
    many = [place for place in ranked if place not in one_hot]
    few = [place for place in ranked if place in one_hot]
    few = few[: max(MAX_PAIRED_FACTORS // 2, MAX_PAIRED_FACTORS - len(many))]
    return [
        (first, second)
        for first, second in combinations(sorted([*few, *many][:MAX_PAIRED_FACTORS]), 2)
        if not (first in one_hot and second in one_hot)
        and (factors[first].name != factors[second].name or factors[first].period)
    ]


def _stepwise(trials: Sequence[_Trial], given: Collection[Term], residuals: Array) -> list[Term]:
    """Return, one at a time, the term that explains most of what those before it have left."""
    vectors = [*(trial.feature for trial in trials), residuals]
    gram = np.zeros((len(vectors), len(vectors)))
    for start in range(0, len(residuals), 8192):
        tile = np.array([vector[start : start + 8192] for vector in vectors], np.float64)
        gram += tile @ tile.T
    sizes = gram.diagonal()[:-1].copy()
    waiting = [place for place, trial in enumerate(trials) if trial.term in given]
    chosen = list[Term]()
    while trials and len(chosen) < MAX_EXTRAS:
        is_new = gram.diagonal()[:-1] > 1e-4 * sizes
        gains = np.where(is_new, gram[-1, :-1] ** 2, 0) / np.where(is_new, gram.diagonal()[:-1], 1)
        if waiting:
            best = waiting.pop(0)
        else:
            best = first_near_minimum(-gains)
            if gains[best] <= MIN_EXTRA_EVIDENCE * gram[-1, -1] / len(residuals):
                break
            chosen.append(trials[best].term)
        if is_new[best]:
            gram -= np.outer(gram[best], gram[best]) / gram[best, best]
    return chosen
