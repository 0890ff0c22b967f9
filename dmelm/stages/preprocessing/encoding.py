"""Target means for labels and dates: chosen on a sample, summed over all rows, cross-fitted."""

import logging
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
from dask.delayed import Delayed

from dmelm.engine.memory import Blocks, Need
from dmelm.engine.passes import Pass, blocks_each
from dmelm.engine.rows import map_with_starts
from dmelm.engine.running import Runner, task
from dmelm.errors import InputError
from dmelm.kernels.arrays import Array
from dmelm.kernels.preprocessing.baseline import Baseline, fit_baseline, fit_target_code
from dmelm.kernels.preprocessing.factors import (
    Factor,
    Term,
    grains_of,
    hashes_of,
    term_keys,
    terms_of,
)
from dmelm.kernels.preprocessing.label_sums import (
    MAX_VALUES,
    N_FOLDS,
    LabelSums,
    join_sums,
    label_sums,
    means_by_term,
    most_keys,
)
from dmelm.kernels.preprocessing.selection import MAX_COMPARED, MAX_EXTRAS, choose_terms
from dmelm.kernels.preprocessing.target_means import TargetMeans, or_prior
from dmelm.kernels.randomness import sample_positions
from dmelm.model.preprocessing import Rules
from dmelm.stages.preprocessing.folds import folds_of, has_target
from dmelm.stages.preprocessing.inference import AN_ID, require_features
from dmelm.storage.work import Stage, WorkStore

logger = logging.getLogger(__name__)

MAX_ONE_HOT = 64
MOST_SAMPLE_ROWS, FEWEST_SAMPLE_ROWS, SAMPLE_VALUES = 2**18, 2**13, 2**23 + 2**22
# The rows times the coded targets on which terms are compared.
COMPARED_VALUES = 2**19
UNTELLING = "labels that say nothing of the target"


@dataclass(frozen=True)
class Supervision:
    """A target and a split key for each row, and what kinds they are."""

    targets: da.Array
    split_keys: da.Array
    has_labels: bool
    by_time: bool


@dataclass(frozen=True)
class Choice:
    """The terms to encode, the baseline of their residuals, and keys that repeat in the sample."""

    factors: tuple[Factor, ...]
    terms: tuple[Term, ...]
    baseline: Baseline
    common: Array
    n_keys: int


@dataclass(frozen=True)
class Encoded:
    """The means for new rows, and those for training rows, of shape (keys, folds, targets)."""

    means: TargetMeans
    by_fold: Array


CHOICE = Stage("terms", 1, Choice)
SUMS = Stage("label_sums", 1, LabelSums)
ENCODED = Stage("means", 1, Encoded)


def candidates(rules: Rules) -> list[Factor]:
    """Return the factors that have no features of their own: many labels, ids and grains."""
    many = [rule.name for rule in rules.categories if len(rule.labels) > MAX_ONE_HOT]
    # What a sample takes for an id may be a label that repeats in the whole table.
    ids = [name for name, reason in rules.left_out if reason == AN_ID and not rules.has_vectors]
    grains = [grain for rule in rules.dates for grain in grains_of(rule)]
    return [*map(Factor, [*many, *ids]), *grains]


def encode(
    runner: Runner,
    rules: Rules,
    blocks: da.Array,
    supervision: Supervision,
    store: WorkStore,
    fingerprint: str | None = None,
) -> tuple[Rules, Delayed | None]:
    """Return the rules with target means, and any `Encoded`, which is left on the workers.

    `fingerprint` must cover the rules, the rows, their targets and their split.
    """
    few = tuple(rule for rule in rules.categories if len(rule.labels) <= MAX_ONE_HOT)
    plain = replace(rules, categories=few)
    factors = (*(Factor(rule.name) for rule in few), *candidates(rules))
    arrays = (blocks, supervision.targets, supervision.split_keys)

    def choosing() -> Delayed:
        size = sample_size(plain.width + len(factors))
        positions = task(sample_positions, n_rows=len(blocks), size=size, seed=0)
        drawing = Pass(partial(_draw, plain, factors), *arrays, positions)
        drawn = drawing.reduce(runner, "terms", _joined)
        settings = {"has_labels": supervision.has_labels, "by_time": supervision.by_time}
        return task(_choose, drawn, rules=rules, factors=factors, n_few=len(few), **settings)

    chosen = runner.settle("terms", store.get_or_compute(CHOICE, fingerprint, choosing))
    terms, n_keys, used = runner.fetch(task(_outline, chosen.value))[0]
    left_out = {rule.name: UNTELLING for rule in rules.categories if len(rule.labels) > MAX_ONE_HOT}
    left_out = dict(rules.left_out) | left_out
    left_out = {name: reason for name, reason in left_out.items() if name not in used}
    if not terms:
        return require_features(replace(plain, left_out=tuple(left_out.items()))), None

    def summing() -> Delayed:
        size = 8 * min(MAX_VALUES, n_keys * N_FOLDS * 2 * (1 + len(blocks) // MOST_SAMPLE_ROWS))
        checkpoints = store.checkpoints(SUMS, chosen.key)
        sums = Pass(partial(_sum, plain), *arrays, chosen.value)
        total = sums.reduce(runner, "means", join_sums, checkpoints, size)
        return task(_encoded, total, chosen.value)

    encoded = runner.settle("means", store.get_or_compute(ENCODED, chosen.key, summing)).value
    [means] = runner.fetch(encoded.means)
    logger.info(f"target means of {len(means.keys):,} labels in all: {', '.join(means.titles)}")
    return replace(plain, left_out=tuple(left_out.items()), means=means), encoded


def cross_fitted(rules: Rules, encoded: Delayed, keys: da.Array, blocks: da.Array) -> da.Array:
    """Return the training rows' features, whose means rest on the other folds' targets alone."""
    features = partial(_cross_fit, replace(rules, means=None))
    return map_with_starts(features, blocks, keys, encoded, like=np.empty((0, rules.width)))


def sample_size(width: int) -> int:
    return int(np.clip(SAMPLE_VALUES // width, FEWEST_SAMPLE_ROWS, MOST_SAMPLE_ROWS))


def encoding_needs(blocks: Blocks, n_factors: int) -> list[Need]:
    """Return the memory needs of the two passes, with as many terms as may be chosen."""
    width = blocks.n_columns + n_factors
    n_sampled = min(sample_size(width), blocks.n_rows)
    choosing = 3 * 8 * n_sampled * width + 4 * MAX_COMPARED * min(COMPARED_VALUES, 2 * n_sampled)
    sums = 8 * min(MAX_VALUES, blocks.n_rows * (n_factors + MAX_EXTRAS) * N_FOLDS * 2)
    return [
        Need("terms", 1, blocks.reading_bytes + choosing),
        Need("means", blocks.count, blocks.reading_bytes + 2 * sums, blocks_each(sums) * sums),
    ]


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


def _joined(*parts: list[Array]) -> list[Array]:
    return list(map(np.concatenate, zip(*parts, strict=True)))


def _choose(
    drawn: list[Array],
    rules: Rules,
    factors: tuple[Factor, ...],
    n_few: int,
    has_labels: bool,
    by_time: bool,
) -> Choice:
    features, all_hashes, targets, folds = drawn
    if not len(targets):
        raise InputError("no sampled row has a target")
    is_kept = folds < N_FOLDS - 1
    is_kept |= not is_kept.any()
    code = fit_target_code(targets, has_labels)
    baseline = fit_baseline(features[is_kept], targets[is_kept], code)
    some = sample_positions(len(folds), COMPARED_VALUES // code.mix.shape[1], 0)
    residuals = baseline.residuals(features, targets)[some]
    hashes = list(np.ascontiguousarray(all_hashes[some].T))
    terms = choose_terms(factors, hashes, range(n_few), folds[some], residuals, by_time)
    if not terms and not features.shape[1] and rules.categories:
        # A model that finds nothing says more than a refusal would.
        terms = [(0,)]
    used = sorted({place for term in terms for place in term})
    counted = [
        np.unique(term_keys(list(all_hashes.T), term, number), return_counts=True)
        for number, term in enumerate(terms)
    ]
    common = np.concatenate([np.empty(0, np.uint64), *(keys[n > 1] for keys, n in counted)])
    return Choice(
        tuple(factors[place] for place in used),
        tuple(tuple(map(used.index, term)) for term in terms),
        baseline,
        common,
        sum(len(keys) for keys, _ in counted),
    )


def _outline(choice: Choice) -> tuple[tuple[Term, ...], int, set[str]]:
    return choice.terms, choice.n_keys, {factor.name for factor in choice.factors}


def _sum(
    rules: Rules, start: int, block: Any, targets: Array, keys: Array, choice: Choice
) -> LabelSums:
    is_used = has_target(targets)
    residuals = choice.baseline.residuals(rules(start, block)[is_used], targets[is_used])
    hashes = [own[is_used] for own in hashes_of(choice.factors, block, rules.spelling, start + 1)]
    folds, most = folds_of(keys[is_used]), most_keys(residuals.shape[1])
    parts = []
    for number, term in enumerate(choice.terms):
        labels = term_keys(hashes, term, number)
        parts.append(label_sums(labels, folds, residuals, choice.common, len(term), most))
        if sum(len(part.keys) for part in parts) > most:
            parts = [join_sums(*parts)]
    return join_sums(*parts)


def _encoded(sums: LabelSums, choice: Choice) -> Encoded:
    cuts = np.searchsorted(terms_of(sums.keys), range(1, len(choice.terms)))
    whole, by_fold = (one.astype(np.float32) for one in means_by_term(np.split(sums.totals, cuts)))
    means = TargetMeans(choice.factors, choice.terms, sums.keys, whole, sums.is_capped)
    return Encoded(means, by_fold)


def _cross_fit(plain: Rules, start: int, block: Any, keys: Array, encoded: Encoded) -> Array:
    places = encoded.means.places(block, plain.spelling, start + 1)
    means = encoded.by_fold[places, folds_of(keys)[:, None]]
    return np.hstack([plain(start, block), or_prior(means, places)])
