"""Choosing a table's target means, and the features to do without, on a sample of its rows."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
from dask.delayed import Delayed

from dmelm.engine.passes import Pass
from dmelm.engine.running import Runner, task
from dmelm.errors import InputError
from dmelm.kernels.arrays import Array, concatenated
from dmelm.kernels.preprocessing.baseline import (
    Baseline,
    TargetCode,
    fit_baseline,
    fit_target_code,
)
from dmelm.kernels.preprocessing.clocks import drift_persists, find_clocks
from dmelm.kernels.preprocessing.factors import Factor, Term, grains_of, hashes_of, term_keys
from dmelm.kernels.preprocessing.label_sums import N_FOLDS
from dmelm.kernels.preprocessing.selection import choose_terms
from dmelm.kernels.randomness import sample_positions
from dmelm.model.preprocessing import AN_ID, Categories, Rules
from dmelm.stages.preprocessing.folds import folds_of, has_target

# Beyond this, one target mean serves a network better than a feature for each label.
MAX_ONE_HOT = 64
# The sample fits in 100 MB, unless the table is very wide.
MOST_SAMPLE_ROWS, FEWEST_SAMPLE_ROWS, SAMPLE_VALUES = 2**18, 2**13, 3 * 2**22
# The rows times the coded targets on which terms are compared.
COMPARED_VALUES = 2**19
UNINFORMATIVE = "labels that say nothing of the target"
A_CLOCK = "a measure of time whose trend does not carry on"


@dataclass(frozen=True)
class Supervision:
    """A target and a split key for each row, and what kinds they are."""

    targets: da.Array
    split_keys: da.Array
    has_labels: bool
    by_time: bool
    by_group: bool = False


@dataclass(frozen=True)
class ChosenTerms:
    """The rules for all but the means; the terms to encode; and the baseline of their residuals.

    Of the sample's `n_keys` labels and pairs, those that repeat are `common`.
    """

    plain: Rules
    factors: tuple[Factor, ...]
    terms: tuple[Term, ...]
    baseline: Baseline
    common: Array
    n_keys: int


def candidates(rules: Rules) -> list[Factor]:
    """Return the factors that have no features of their own: many labels, ids and grains."""
    many = [_factor(rule) for rule in rules.categories if len(rule.labels) > MAX_ONE_HOT]
    # An id that repeats, such as a customer's, is a label.
    ids = [name for name, reason in rules.left_out if reason == AN_ID and not rules.has_vectors]
    grains = [grain for rule in rules.dates for grain in grains_of(rule)]
    return [*many, *map(Factor, ids), *grains]


def _factor(rule: Categories) -> Factor:
    return Factor(rule.name, labels=rule.labels)


def sample_size(width: int) -> int:
    return int(np.clip(SAMPLE_VALUES // width, FEWEST_SAMPLE_ROWS, MOST_SAMPLE_ROWS))


def choosing(
    runner: Runner, rules: Rules, blocks: da.Array, supervision: Supervision, is_named: bool
) -> Delayed:
    """Return the task that makes a `ChosenTerms`. Numbers that the user named are kept."""
    few = tuple(rule for rule in rules.categories if len(rule.labels) <= MAX_ONE_HOT)
    many = tuple(
        (rule.name, UNINFORMATIVE) for rule in rules.categories if len(rule.labels) > MAX_ONE_HOT
    )
    plain = replace(rules, categories=few, left_out=rules.left_out + many)
    factors = (*map(_factor, few), *candidates(rules))
    size = sample_size(plain.n_plain + len(factors))
    positions = task(sample_positions, n_rows=len(blocks), size=size, seed=0)
    arrays = (blocks, supervision.targets, supervision.split_keys)
    draw = partial(_draw, replace(plain, layer_inputs=None), factors)
    drawn = Pass(draw, *arrays, positions).reduce(runner, "terms", concatenated)
    kinds = {"has_labels": supervision.has_labels, "by_time": supervision.by_time}
    return task(_choose, drawn, plain=plain, factors=factors, is_named=is_named, **kinds)


def _draw(
    rules: Rules,
    factors: tuple[Factor, ...],
    start: int,
    block: Any,
    targets: Array,
    keys: Array,
    positions: Array,
) -> list[Array]:
    """Return the sampled rows' plain features, their factors' hashes, their targets and folds."""
    taken = positions[slice(*np.searchsorted(positions, [start, start + len(block)]))] - start
    taken = taken[has_target(targets[taken])]
    # All the block is read, so that a bad cell is reported with its own row.
    features = rules(start, block)[taken]
    hashes = np.column_stack(hashes_of(factors, block.take(taken), rules.spelling, start + 1))
    return [features, hashes, targets[taken], folds_of(keys[taken])]


def _choose(
    drawn: list[Array],
    plain: Rules,
    factors: tuple[Factor, ...],
    is_named: bool,
    has_labels: bool,
    by_time: bool,
) -> ChosenTerms:
    features, all_hashes, targets, folds = drawn
    if not len(targets):
        raise InputError("no sampled row has a target")
    code = fit_target_code(targets, has_labels)
    if by_time and plain.dates:
        is_useless = _useless_clocks(plain, features, targets, folds, code, is_named)
        plain, features = plain.without(is_useless, A_CLOCK), features[:, ~is_useless]
    is_kept = folds < N_FOLDS - 1
    is_kept |= not is_kept.any()
    baseline = fit_baseline(features[is_kept], targets[is_kept], code)

    some = sample_positions(len(folds), COMPARED_VALUES // code.mix.shape[1], 0)
    residuals = baseline.residuals(features, targets)[some]
    hashes, one_hot = list(np.ascontiguousarray(all_hashes[some].T)), range(len(plain.categories))
    terms = choose_terms(factors, hashes, one_hot, folds[some], residuals, by_time)
    if not terms and not plain.n_plain and UNINFORMATIVE in dict(plain.left_out).values():
        # A fit that reports no signal is more useful than a refusal.
        terms = [(0,)]

    used = sorted({place for term in terms for place in term})
    names = {factors[place].name for place in used}
    counted = [
        np.unique(term_keys(list(all_hashes.T), term, number), return_counts=True)
        for number, term in enumerate(terms)
    ]
    return ChosenTerms(
        _using(plain, names),
        tuple(factors[place] for place in used),
        tuple(tuple(map(used.index, term)) for term in terms),
        baseline,
        np.concatenate([np.empty(0, np.uint64), *(keys[counts > 1] for keys, counts in counted)]),
        sum(len(keys) for keys, _ in counted),
    )


def _using(plain: Rules, names: set[str]) -> Rules:
    """Return the rules once these columns have target means. Any other id loses its codes."""
    if inputs := plain.layer_inputs:
        ids = {name for name, reason in plain.left_out if reason == AN_ID} - names
        codes = tuple(rule for rule in inputs.codes if rule.name not in ids)
        plain = replace(plain, layer_inputs=replace(inputs, codes=codes))
    used = names | set(plain.columns)
    return replace(plain, left_out=tuple(pair for pair in plain.left_out if pair[0] not in used))


def _useless_clocks(
    plain: Rules, features: Array, targets: Array, folds: Array, code: TargetCode, is_named: bool
) -> Array:
    """Return which features are trends or numbers that only rise with time, if no drift lasts."""
    may_drop = np.zeros(plain.n_plain, bool)
    may_drop[: plain.n_numbers] = not (is_named or plain.has_vectors or plain.normalize)
    may_drop[plain.trend_places] = True
    is_clock = np.zeros(plain.n_plain, bool)
    is_clock[may_drop] = find_clocks(features[:, may_drop], folds)
    others = features[:, ~is_clock]
    residuals = fit_baseline(others, targets, code).residuals(others, targets)
    return is_clock & (not is_clock.all() and not drift_persists(residuals, folds))
