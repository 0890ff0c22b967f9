"""The fit of a `Preprocessor`: its rules, any target means, and the training rows' features."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import dask.array as da
import numpy as np

from dmelm.engine.passes import Pass
from dmelm.errors import InputError
from dmelm.kernels.preprocessing.names import listed, require_places
from dmelm.model.preprocessing import Rules
from dmelm.notices import notify
from dmelm.stages.dataset import ArrayDataset, TableDataset
from dmelm.stages.drift.profiling import with_final_profile
from dmelm.stages.preprocessing.encoding import cross_fitted, encode
from dmelm.stages.preprocessing.folds import shared_by_copies
from dmelm.stages.preprocessing.inference import Options, require_features
from dmelm.stages.preprocessing.remarks import rules_notices
from dmelm.stages.preprocessing.rules import learn, prepared
from dmelm.stages.preprocessing.terms import Supervision, candidates, with_few_labels
from dmelm.storage.records import digest


def fit_features(
    dataset: TableDataset | ArrayDataset,
    options: Options,
    supervise: Callable[[int], Supervision] | None = None,
) -> ArrayDataset:
    """Return the features of the dataset's rows, which hold the rules that were learnt.

    ``supervise(n_rows)`` gives the targets, and is called only if target means are worth trying.
    """
    places = options.chosen(dataset.names)
    if isinstance(dataset, ArrayDataset):
        array = dataset.densified() if _has_sparse_gaps(dataset, options) else dataset
        rules = _array_rules(array, places, options)
        features = array.as_array(
            lambda: prepared(rules, array.read()), rules.width, array.values_per_row
        )
    else:
        rules, features = _table_features(dataset, places, options, supervise)
        rules = with_final_profile(rules)
    notify(*rules_notices(rules))
    fingerprint = dataset.fingerprint and digest([dataset.fingerprint, rules])
    return replace(features, rules=rules, fingerprint=fingerprint)


def narrowed_options(table: TableDataset, places: Sequence[int], options: Options) -> Options:
    """Return the options for a table of only these columns, with what its reader found out."""
    names = [table.names[place] for place in places]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"the table has several columns named {listed(repeated)}; rename them")
    labels = require_places(options.categorical, table.names, "--categorical")
    return replace(
        options,
        columns=tuple(names) if options.columns else (),
        drop=(),
        categorical=tuple(table.names[place] for place in labels if place in places),
        spelling=table.spelling or options.spelling,
        is_typed=table.is_typed,
    )


def _has_sparse_gaps(array: ArrayDataset, options: Options) -> bool:
    """Return whether the rows are sparse and need the rules for gaps, which take dense rows."""
    if array.values_per_row is None:
        return False
    if options.spelling.missing or options.categorical:
        return True
    return not array.is_strict and any(Pass(_has_nan, array.read()).each(array.runner, "columns"))


def _has_nan(_start: int, block: Any) -> bool:
    return bool(np.isnan(block.data).any())


def _array_rules(array: ArrayDataset, places: Sequence[int], options: Options) -> Rules:
    n_inputs = len(array.names)
    is_complete = array.is_strict or array.values_per_row is not None
    if is_complete and not (options.spelling.missing or options.categorical):
        # With no gaps to fill there is nothing to learn.
        spelling, normalize = options.spelling, options.normalize
        return Rules(n_inputs, np.array(places), (), (), (), spelling, None, normalize)
    # The layers learn from gaps. In a file, though, an empty row is a masked point of a grid.
    skips_rows = array.is_strict or not options.for_layers
    options = replace(options, columns=tuple(map(str, places)), drop=(), skips_rows=skips_rows)
    return learn(array.runner, array.read(), n_inputs, options, array.store, array.fingerprint)


def _table_features(
    table: TableDataset,
    places: Sequence[int],
    options: Options,
    supervise: Callable[[int], Supervision] | None,
) -> tuple[Rules, ArrayDataset]:
    runner, store = table.runner, table.store
    options = narrowed_options(table, places, options)
    width = sum(table.widths.get(table.names[place], 1) for place in places)
    blocks = table.select(places, width)
    key = digest([table.fingerprint, list(places)])
    rules = learn(runner, blocks, width, options, store, key)
    rules = replace(rules, n_inputs=len(table.names), places=np.array(places)[rules.places])

    preparing: Callable[[da.Array], da.Array] | None = None
    factors = candidates(rules, options) if options.encodes else []
    if supervise and (factors or (options.encodes and rules.dates)):
        supervision = supervise(len(blocks))
        blocks = table.select(places, with_few_labels(rules).width + len(factors))
        if not (supervision.by_time or supervision.by_group):
            about = (table, rules, blocks, supervision.targets, supervision.has_labels)
            keys = shared_by_copies(supervision.split_keys, *about)
            supervision = replace(supervision, split_keys=keys)
        key = digest([table.fingerprint, rules, supervision.has_labels, supervision.by_time])
        rules, encoded = encode(runner, rules, blocks, supervision, options, store, key)
        if encoded is not None:
            preparing = partial(cross_fitted, rules, encoded, supervision.split_keys)
            # A predictor must hold out the fold whose targets no training row's means have seen.
            table = replace(table, split_keys=supervision.split_keys)
    elif options.for_layers:
        rules = with_few_labels(rules)
    prepare = preparing or partial(prepared, require_features(rules))
    used = require_places(rules.columns, table.names, "the model's column")
    return rules, table.as_array(lambda: prepare(table.select(used, rules.width)), rules.width)
