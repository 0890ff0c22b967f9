"""What a preprocessor's rules decided, as notices and as plain values for a summary."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from dmelm.kernels.arrays import Array
from dmelm.kernels.preprocessing.dates import ISO
from dmelm.kernels.preprocessing.factors import terms_of
from dmelm.kernels.preprocessing.names import listed, look_alikes
from dmelm.kernels.preprocessing.target_means import TargetMeans
from dmelm.model.preprocessing import Rules
from dmelm.stages.preprocessing.inference import MAX_CATEGORIES


def rules_notices(rules: Rules) -> list[str]:
    """Return a notice for each decision that the user might not expect."""
    notices = []
    for reason in dict.fromkeys(reason for _, reason in rules.left_out):
        names = listed([repr(name) for name, cause in rules.left_out if cause == reason])
        notices.append(f"left out of the features as {reason}: {names}")
    notices += [
        f"{column.name!r} has look-alike labels, kept apart: {listed(list(map(repr, group)))}"
        for column in rules.categories
        for group in look_alikes(column.labels)[:1]
    ]
    notices += [
        f"{column.name!r} is capped at its {MAX_CATEGORIES} commonest labels; others are zeros"
        for column in rules.categories
        if len(column.labels) == MAX_CATEGORIES and not rules.layer_inputs
    ]
    notices += [
        f"{column.name!r} holds dates, read as {column.layout}"
        for column in rules.dates
        if column.layout != ISO
    ]
    notices += [
        f"{column.name!r} gives no trend, since the target's drift does not carry on"
        for column in rules.dates
        if not column.has_trend
    ]
    if rules.means and rules.means.is_capped:
        notices.append(
            f"target means are capped at {len(rules.means.keys):,} labels and pairs of them; "
            "other rare ones get the prior"
        )
    return notices


def describe_rules(rules: Rules) -> dict[str, Any]:
    """Return what each column became, as JSON values.

    `gaps` are the shares in a sample, of the columns that are not numbers.
    """
    n_labels = {column.name: len(column.labels) for column in rules.categories}
    dates, texts = {rule.name: rule.parts for rule in rules.dates}, {}
    if inputs := rules.layer_inputs:
        n_labels |= {column.name: len(column.labels) for column in inputs.codes}
        texts = {column.name: len(column.vocabulary) for column in inputs.words}
        for calendar in inputs.calendars:
            dates[calendar.name] += calendar.parts
    gaps = {}
    if profile := rules.profile:
        gaps = {column.name: 1 - column.n_filled / profile.n_rows for column in profile.others}
    return {
        "numbers": {
            column.name: {"width": column.width or 1, "gaps": column.gaps}
            for column in rules.numbers
        },
        "categories": {column.name: list(column.labels) for column in rules.categories},
        "n_labels": n_labels,
        "dates": dates,
        "texts": texts,
        "gaps": gaps,
        "target_means": _describe_means(rules.means) if rules.means else {},
        "left_out": dict(rules.left_out),
        "missing": list(rules.spelling.missing),
        "fills_gaps": rules.imputer is not None,
        "normalize": rules.normalize,
    }


def _describe_means(means: TargetMeans) -> dict[str, int]:
    """Return each term's number of labels."""
    counts = np.bincount(terms_of(means.keys), minlength=len(means.terms))
    return dict(zip(means.titles, counts.tolist(), strict=True))


def shares_by_column(shares: Array, sources: Sequence[tuple[str, ...]]) -> dict[str, float]:
    """Return the features' shares added up by the columns that they are made from.

    The share of a pair of columns is divided between its two.
    """
    totals = defaultdict[str, float](float)
    for names, share in zip(sources, shares.tolist(), strict=True):
        for name in names:
            totals[name] += share / len(names)
    return dict(totals)
