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
from dmelm.kernels.preprocessing.selection import MAX_COMPARED, MAX_EXTRAS
from dmelm.kernels.preprocessing.target_means import TargetMeans, or_prior
from dmelm.model.preprocessing import Rules
from dmelm.stages.preprocessing.folds import folds_of, has_target
from dmelm.stages.preprocessing.inference import Options, require_features
from dmelm.stages.preprocessing.terms import (
    COMPARED_VALUES,
    MOST_SAMPLE_ROWS,
    ChosenTerms,
    Supervision,
    choosing,
    sample_size,
)
from dmelm.storage.work import Stage, WorkStore

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Encoded:
    """The means for new rows, and those for training rows, of shape (keys, folds, targets)."""

    means: TargetMeans
    by_fold: Array


CHOICE = Stage("terms", ChosenTerms)
SUMS = Stage("label_sums", LabelSums)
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
    build = partial(choosing, runner, rules, blocks, supervision, bool(options.columns))
    chosen = runner.persist_pass(
        "terms", store.get_or_compute(CHOICE, (fingerprint, options), build)
    )
    plain, n_keys = runner.fetch(chosen.value.plain, chosen.value.n_keys)
    if not n_keys:
        return require_features(plain), None

    def summing() -> Delayed:
        size = 8 * min(MAX_VALUES, n_keys * N_FOLDS * 2 * (1 + len(blocks) // MOST_SAMPLE_ROWS))
        sums = Pass(_sum, blocks, supervision.targets, supervision.split_keys, chosen.value)
        total = sums.reduce(runner, "means", join_sums, store.checkpoints(SUMS, chosen.key), size)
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


def _sum(start: int, block: Any, targets: Array, keys: Array, choice: ChosenTerms) -> LabelSums:
    rules, is_used = replace(choice.plain, layer_inputs=None), has_target(targets)
    residuals = choice.baseline.residuals(rules(start, block)[is_used], targets[is_used])
    all_hashes = hashes_of(choice.factors, block, rules.spelling, start + 1)
    hashes = [column[is_used] for column in all_hashes]
    folds, most = folds_of(keys[is_used]), most_keys(residuals.shape[1])
    parts = []
    for number, term in enumerate(choice.terms):
        labels = term_keys(hashes, term, number)
        parts.append(label_sums(labels, folds, residuals, choice.common, len(term), most))
        if sum(len(part.keys) for part in parts) > most:
            parts = [join_sums(*parts)]
    return join_sums(*parts)


def _encoded(sums: LabelSums, choice: ChosenTerms) -> Encoded:
    cuts = np.searchsorted(terms_of(sums.keys), range(1, len(choice.terms)))
    whole, by_fold = (one.astype(np.float32) for one in means_by_term(np.split(sums.totals, cuts)))
    means = TargetMeans(choice.factors, choice.terms, sums.keys, whole, sums.is_capped)
    return Encoded(means, by_fold)


def _cross_fit(plain: Rules, start: int, block: Any, keys: Array, encoded: Encoded) -> Array:
    places = encoded.means.places(block, plain.spelling, start + 1)
    means = encoded.by_fold[places, folds_of(keys)[:, None]]
    return replace(plain, means=encoded.means)(start, block, or_prior(means, places))
