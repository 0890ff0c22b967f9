"""Target means for labels and dates: summed over all rows, and cross-fitted."""

import logging
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
from dask.delayed import Delayed

from dmelm.engine.memory import Blocks, Need
from dmelm.engine.passes import Pass, results_held
from dmelm.engine.rows import map_with_starts
from dmelm.engine.running import Runner, task
from dmelm.kernels.arrays import Array
from dmelm.kernels.preprocessing.factors import (
    hashes_of,
    joined_labels,
    named_labels,
    term_keys,
    terms_of,
)
from dmelm.kernels.preprocessing.label_sums import (
    MAX_VALUES,
    N_FOLDS,
    LabelSums,
    Residuals,
    join_sums,
    label_sums,
    means_by_term,
    most_keys,
)
from dmelm.kernels.preprocessing.selection import MAX_COMPARED, MAX_EXTRAS
from dmelm.kernels.preprocessing.target_means import TargetMeans, or_prior
from dmelm.model.preprocessing import Rules
from dmelm.stages.preprocessing.folds import folds_of
from dmelm.stages.preprocessing.inference import Options, require_features
from dmelm.stages.preprocessing.terms import (
    COMPARED_VALUES,
    MOST_SAMPLE_ROWS,
    ChosenTerms,
    Supervision,
    choosing,
    sample_size,
    usable_weights,
)
from dmelm.storage.work import Stage, WorkStore

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Encoded:
    """The means for new rows, and those for training rows, of shape (keys, folds, targets)."""

    means: TargetMeans
    by_fold: Array


@dataclass(frozen=True)
class TermSums:
    """The sums of some rows for all terms, and the text of each factor's labels among them."""

    sums: LabelSums
    labels: tuple[tuple[str, ...] | None, ...]


CHOICE = Stage("terms", ChosenTerms)
SUMS = Stage("label_sums", TermSums)
ENCODED = Stage("means", Encoded)


def encode(
    runner: Runner,
    rules: Rules,
    blocks: da.Array,
    supervision: Supervision,
    options: Options,
    store: WorkStore,
    fingerprint: str | None = None,
) -> tuple[Rules, Delayed | None]:
    """Return the rules with target means, and any `Encoded`, which is left on the workers.

    `fingerprint` must cover the rules, the rows, their targets and their split.
    """
    build = partial(choosing, runner, rules, blocks, supervision, options)
    chosen = runner.persist_pass(
        "terms", store.get_or_compute(CHOICE, (fingerprint, options), build)
    )
    plain, n_keys = runner.fetch(chosen.value.plain, chosen.value.n_keys)
    if not n_keys:
        return require_features(plain), None

    def summing() -> Delayed:
        size = 8 * min(MAX_VALUES, n_keys * N_FOLDS * 2 * (1 + len(blocks) // MOST_SAMPLE_ROWS))
        sums = Pass(_sum, blocks, *supervision.arrays, chosen.value)
        total = sums.reduce(runner, "means", _joined, store.checkpoints(SUMS, chosen.key), size)
        return task(_encoded, total, chosen.value)

    encoded = runner.persist_pass("means", store.get_or_compute(ENCODED, chosen.key, summing)).value
    [means] = runner.fetch(encoded.means)
    logger.info(f"target means of {len(means.keys):,} labels in all: {', '.join(means.titles)}")
    return replace(plain, means=means), encoded


def cross_fitted(rules: Rules, encoded: Delayed, keys: da.Array, blocks: da.Array) -> da.Array:
    """Return the training rows' features, whose means rest on the other folds' targets alone."""
    features = partial(_cross_fit, replace(rules, means=None))
    return map_with_starts(features, blocks, keys, encoded, like=np.empty((0, rules.width)))


def encoding_needs(blocks: Blocks, n_factors: int) -> list[Need]:
    """Return the memory needs of the two passes, with as many terms as may be chosen."""
    width = blocks.n_columns + n_factors
    n_sampled = min(sample_size(width), blocks.n_rows)
    choosing = 3 * 8 * n_sampled * width + 4 * MAX_COMPARED * min(COMPARED_VALUES, 2 * n_sampled)
    sums = 8 * min(MAX_VALUES, blocks.n_rows * (n_factors + MAX_EXTRAS) * N_FOLDS * 2)
    return [
        Need("terms", 1, blocks.reading_bytes + choosing),
        Need("means", blocks.count, blocks.reading_bytes + 2 * sums, results_held(sums) * sums),
    ]


def _sum(
    start: int, block: Any, targets: Array, keys: Array, weights: Array | None, choice: ChosenTerms
) -> TermSums:
    rules = replace(choice.plain, layer_inputs=None)
    weights = usable_weights(targets, weights) / choice.mean_weight
    is_used = weights > 0
    residuals = choice.baseline.residuals(rules(start, block)[is_used], targets[is_used])
    rows = Residuals(residuals, folds_of(keys[is_used]), weights[is_used])
    all_hashes = hashes_of(choice.factors, block, rules.spelling, start + 1)
    hashes, most = [column[is_used] for column in all_hashes], most_keys(residuals.shape[1])
    parts = []
    for number, term in enumerate(choice.terms):
        labels = term_keys(hashes, term, number)
        parts.append(label_sums(labels, rows, choice.common, len(term), most))
        if sum(len(part.keys) for part in parts) > most:
            parts = [join_sums(*parts)]
    named = (joined_labels(named_labels(one, block, rules.spelling)) for one in choice.factors)
    return TermSums(join_sums(*parts), tuple(named))


def _joined(*parts: TermSums) -> TermSums:
    labels = map(joined_labels, *(part.labels for part in parts))
    return TermSums(join_sums(*(part.sums for part in parts)), tuple(labels))


def _encoded(total: TermSums, choice: ChosenTerms) -> Encoded:
    sums = total.sums
    cuts = np.searchsorted(terms_of(sums.keys), range(1, len(choice.terms)))
    whole, by_fold = (one.astype(np.float32) for one in means_by_term(np.split(sums.totals, cuts)))
    factors = tuple(
        replace(factor, all_labels=None if labels is None else tuple(sorted(labels)))
        for factor, labels in zip(choice.factors, total.labels, strict=True)
    )
    return Encoded(TargetMeans(factors, choice.terms, sums.keys, whole, sums.is_capped), by_fold)


def _cross_fit(plain: Rules, start: int, block: Any, keys: Array, encoded: Encoded) -> Array:
    places = encoded.means.places(block, plain.spelling, start + 1)
    means = encoded.by_fold[places, folds_of(keys)[:, None]]
    return replace(plain, means=encoded.means)(start, block, or_prior(means, places))
