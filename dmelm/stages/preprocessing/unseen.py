"""Counting the labels of a new table that a model's rules do not know."""

from collections.abc import Iterator
from typing import Any

import dask.array as da
import numpy as np

from dmelm.engine.passes import Pass
from dmelm.engine.running import Runner, shared
from dmelm.kernels.arrays import Array
from dmelm.kernels.preprocessing.factors import hashes_of, places_in, term_keys
from dmelm.kernels.preprocessing.names import listed
from dmelm.model.preprocessing import Rules

N_EXAMPLES = 3
# For each column, how many rows have an unseen label, and the first few of those labels.
Unseen = dict[str, tuple[int, list[str]]]


def unseen_notices(runner: Runner, rules: Rules, blocks: da.Array) -> list[str]:
    """Return a notice for each column with unseen labels, from blocks of the text columns."""
    counting = Pass(_count, blocks, shared(rules)).reduce(runner, "labels", _merged)
    return [
        f"{name!r} has unseen labels in {count:,} rows, such as {listed(list(map(repr, labels)))}"
        for name, (count, labels) in runner.fetch(counting)[0].items()
        if count
    ]


def _count(start: int, table: Any, rules: Rules) -> Unseen:
    found = {}
    for name, is_known in _known_rows(start, table, rules):
        words = rules.spelling.words(table[name].filter(~is_known)).drop_null()
        found[name] = (len(words), words.unique()[:N_EXAMPLES].to_pylist())
    return found


def _known_rows(start: int, table: Any, rules: Rules) -> Iterator[tuple[str, Array]]:
    for rule in rules.categories:
        yield rule.name, np.asarray(rule.read(table[rule.name], rules.spelling).any(axis=1))
    if means := rules.means:
        hashes = hashes_of(means.factors, table, rules.spelling, start + 1)
        for number, term in enumerate(means.terms):
            if len(term) == 1 and not (factor := means.factors[term[0]]).dates:
                yield factor.name, places_in(means.keys, term_keys(hashes, term, number)) >= 0


def _merged(*parts: Unseen) -> Unseen:
    merged: Unseen = {}
    for name in parts[0]:
        labels = dict.fromkeys(label for part in parts for label in part[name][1])
        merged[name] = (sum(part[name][0] for part in parts), list(labels)[:N_EXAMPLES])
    return merged
