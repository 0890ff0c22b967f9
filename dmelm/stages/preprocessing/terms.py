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
from dmelm.kernels.prediction.subjects import subjects_differ
from dmelm.kernels.preprocessing.baseline import (
    Baseline,
    TargetCode,
    fit_baseline,
    fit_target_code,
)
from dmelm.kernels.preprocessing.clocks import drift_persists, find_clocks
from dmelm.kernels.preprocessing.factors import Factor, Term, grains_of, hashes_of, term_keys
from dmelm.kernels.preprocessing.label_sums import N_FOLDS, Residuals
from dmelm.kernels.preprocessing.selection import choose_terms
from dmelm.kernels.randomness import sample_positions
from dmelm.model.preprocessing import AN_ID, Categories, Rules
from dmelm.stages.preprocessing.folds import folds_of, has_target
from dmelm.stages.preprocessing.inference import ADDITIVE, Options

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
    """A target, a split key and any weight for each row, and what kinds they are."""

    targets: da.Array
    split_keys: da.Array
    has_labels: bool
    by_time: bool
    by_group: bool = False
    weights: da.Array | None = None

    @property
    def arrays(self) -> tuple[da.Array, da.Array, da.Array | None]:
        return self.targets, self.split_keys, self.weights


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
    mean_weight: float


def candidates(rules: Rules, options: Options) -> list[Factor]:
    """Return the factors that have no features of their own: many labels, ids and grains."""
    many = [_factor(rule) for rule in rules.categories if len(rule.labels) > MAX_ONE_HOT]
    # An id that repeats, such as a customer's, is a label.
    tries_ids = options.for_layers or not rules.has_vectors
    ids = [name for name, reason in rules.left_out if reason == AN_ID and tries_ids]
    if options.encoding == ADDITIVE:
        return [*(factor for factor in many if factor.name in _capped(rules)), *map(Factor, ids)]
    grains = [grain for rule in rules.dates for grain in grains_of(rule)]
    return [*many, *map(Factor, ids), *grains]


def _capped(rules: Rules) -> set[str]:
    """Return the columns with more labels than codes. The additive layer takes no other means."""
    codes = rules.layer_inputs.codes if rules.layer_inputs else ()
    return {rule.name for rule in codes if rule.is_capped}


def usable_weights(targets: Array, weights: Array | None) -> Array:
    """Return the rows' weights, with 0 where a row has no target. A later pass refuses bad ones."""
    if weights is None:
        return has_target(targets).astype(np.float64)
    return np.where(has_target(targets) & np.isfinite(weights) & (weights > 0), weights, 0.0)


def with_few_labels(rules: Rules) -> Rules:
    """Return the rules with no feature for each label of a column that has many."""
    few = tuple(rule for rule in rules.categories if len(rule.labels) <= MAX_ONE_HOT)
    plain = replace(rules, categories=few)
    lost = [rule.name for rule in rules.categories if rule.name not in plain.columns]
    return replace(plain, left_out=(*rules.left_out, *((name, UNINFORMATIVE) for name in lost)))


def _factor(rule: Categories) -> Factor:
    return Factor(rule.name, labels=rule.labels)


def sample_size(width: int) -> int:
    return int(np.clip(SAMPLE_VALUES // width, FEWEST_SAMPLE_ROWS, MOST_SAMPLE_ROWS))


def choosing(
    runner: Runner, rules: Rules, blocks: da.Array, supervision: Supervision, options: Options
) -> Delayed:
    """Return the task that makes a `ChosenTerms`. Numbers that the user named are kept."""
    plain = with_few_labels(rules)
    factors = (*map(_factor, plain.categories), *candidates(rules, options))
    size = sample_size(plain.n_plain + len(factors))
    positions = task(sample_positions, n_rows=len(blocks), size=size, seed=0)
    draw = partial(_draw, replace(plain, layer_inputs=None), factors)
    drawn = Pass(draw, blocks, *supervision.arrays, positions).reduce(runner, "terms", concatenated)
    kinds = {"has_labels": supervision.has_labels, "by_time": supervision.by_time}
    return task(_choose, drawn, plain=plain, factors=factors, options=options, **kinds)


def _draw(
    rules: Rules,
    factors: tuple[Factor, ...],
    start: int,
    block: Any,
    targets: Array,
    keys: Array,
    weights: Array | None,
    positions: Array,
) -> list[Array]:
    """Return the sampled rows' plain features, factors' hashes, targets, folds and weights."""
    weights = usable_weights(targets, weights)
    taken = positions[slice(*np.searchsorted(positions, [start, start + len(block)]))] - start
    taken = taken[weights[taken] > 0]
    # All the block is read, so that a bad cell is reported with its own row.
    features = rules(start, block)[taken]
    hashes = hashes_of(factors, block.take(taken), rules.spelling, start + 1)
    by_factor = np.column_stack([np.empty((len(taken), 0), np.uint64), *hashes])
    return [features, by_factor, targets[taken], folds_of(keys[taken]), weights[taken]]


def _choose(
    drawn: list[Array],
    plain: Rules,
    factors: tuple[Factor, ...],
    options: Options,
    has_labels: bool,
    by_time: bool,
) -> ChosenTerms:
    features, all_hashes, targets, folds, weights = drawn
    if not len(targets):
        raise InputError("no sampled row has a target and a weight above zero")
    code, mean_weight = fit_target_code(targets, has_labels), float(weights.mean())
    weights = weights / mean_weight
    if by_time and plain.dates:
        is_named = bool(options.columns)
        is_useless = _useless_clocks(plain, features, targets, folds, weights, code, is_named)
        plain, features = plain.without(is_useless, A_CLOCK), features[:, ~is_useless]
    is_kept = folds < N_FOLDS - 1
    is_kept |= not is_kept.any()
    baseline = fit_baseline(features[is_kept], targets[is_kept], weights[is_kept], code)

    some = sample_positions(len(folds), COMPARED_VALUES // code.mix.shape[1], 0)
    rows = Residuals(baseline.residuals(features, targets)[some], folds[some], weights[some])
    hashes, one_hot = list(np.ascontiguousarray(all_hashes[some].T)), range(len(plain.categories))
    terms = choose_terms(factors, hashes, one_hot, rows, by_time, options.encoding != ADDITIVE)
    if not terms and not plain.n_plain and UNINFORMATIVE in dict(plain.left_out).values():
        # A fit that reports no signal is more useful than a refusal.
        terms = [(0,)]

    names = {factors[place].name for term in terms for place in term}
    if plain.layer_inputs and plain.left_out:
        coded = code(targets[some])
        names |= {
            factor.name
            for factor, column in zip(factors, hashes, strict=True)
            if _is_subject(factor.name, plain, column, folds[some], coded)
        }
    if options.encoding == ADDITIVE:
        terms = [term for term in terms if factors[term[0]].name in _capped(plain)]
    used = sorted({place for term in terms for place in term})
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
        mean_weight,
    )


def _is_subject(name: str, plain: Rules, hashes: Array, folds: Array, targets: Array) -> bool:
    """Return whether an id with codes names subjects whose targets differ.

    It then keeps its codes, even if other columns explain as much, since those may only be giving
    the subject away. The scores and the intervals of unseen subjects need it.
    """
    assert plain.layer_inputs is not None
    has_codes = any(rule.name == name for rule in plain.layer_inputs.codes)
    if not has_codes or (name, AN_ID) not in plain.left_out:
        return False
    # Near-copies share a fold, and must not count as a subject's rows.
    firsts = np.unique(hashes + folds.astype(np.uint64), return_index=True)[1]
    return subjects_differ((hashes[firsts] >> 11).astype(np.float64), targets[firsts])


def _using(plain: Rules, names: set[str]) -> Rules:
    """Return the rules once these columns have target means. Any other id loses its codes."""
    if inputs := plain.layer_inputs:
        ids = {name for name, reason in plain.left_out if reason == AN_ID} - names
        codes = tuple(rule for rule in inputs.codes if rule.name not in ids)
        plain = replace(plain, layer_inputs=replace(inputs, codes=codes))
    return replace(plain, left_out=tuple(pair for pair in plain.left_out if pair[0] not in names))


def _useless_clocks(
    plain: Rules,
    features: Array,
    targets: Array,
    folds: Array,
    weights: Array,
    code: TargetCode,
    is_named: bool,
) -> Array:
    """Return which features are trends or numbers that only rise with time, if no drift lasts."""
    may_drop = np.zeros(plain.n_plain, bool)
    may_drop[: plain.n_numbers] = not (is_named or plain.has_vectors or plain.normalize)
    may_drop[plain.trend_places] = True
    is_clock = np.zeros(plain.n_plain, bool)
    is_clock[may_drop] = find_clocks(features[:, may_drop], folds)
    others = features[:, ~is_clock]
    residuals = fit_baseline(others, targets, weights, code).residuals(others, targets)
    return is_clock & (not is_clock.all() and not drift_persists(residuals, folds))
