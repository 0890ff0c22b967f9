"""Labels, the grains of dates, and pairs of those, as one integer key for each row."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np

from dmelm.kernels.arrays import Array
from dmelm.kernels.preprocessing.dates import DAY, HOUR, WEEK, Dates
from dmelm.kernels.preprocessing.labels import distinct_cells, labels_of, text_hashes, words_in_full
from dmelm.kernels.preprocessing.names import require_places
from dmelm.kernels.preprocessing.values import Spelling
from dmelm.kernels.randomness import mixed

# A key's high bits number its term, so that sorted keys keep each term's together.
HASH_BITS = 52
MAX_TERMS = 2 ** (64 - HASH_BITS) - 1
# The most labels of one column whose text a model keeps, in about 4 MB.
MAX_NAMED_LABELS = 200_000
# Each grain's length in seconds, and after how many it repeats, or 0 for never.
GRAINS = {
    "week": (WEEK, 0),
    "day": (DAY, 0),
    "4 hours": (4 * HOUR, 0),
    "hour": (HOUR, 0),
    "weekday": (DAY, 7),
    "hour of day": (HOUR, 24),
}


# The places of one factor or two.
Term = tuple[int, ...]


@dataclass(frozen=True)
class Factor:
    """A column whose values are labels, or else a `grain` of its `dates`. A gap is a label too.

    `labels` are the commonest ones, by which `labels_of` reads a column that was saved in another
    type. They are None in a model whose keys were hashed from the cells as they were written.
    `all_labels` are those of all training rows, for an export that cannot hash text. They are None
    for dates, and where there were over `MAX_NAMED_LABELS`.
    """

    name: str
    dates: Dates | None = None
    grain: str = ""
    step: int = 0
    period: int = 0
    labels: tuple[str, ...] | None = ()
    all_labels: tuple[str, ...] | None = None

    @property
    def title(self) -> str:
        return f"{self.name}:{self.grain}" if self.dates else self.name


def grains_of(dates: Dates) -> list[Factor]:
    return [Factor(dates.name, dates, grain, *sizes) for grain, sizes in GRAINS.items()]


def hashes_of(
    factors: Sequence[Factor], table: Any, spelling: Spelling, first_row: int
) -> list[Array]:
    """Return each factor's labels as 64-bit numbers, the same on any machine and in any format."""
    names = [factor.name for factor in factors]
    places = require_places(names, table.column_names, "the model's column")
    seconds, hashes = dict[int, Array](), []
    for factor, place in zip(factors, places, strict=True):
        if factor.dates is None:
            distinct, positions = distinct_cells(table[place])
            hashes.append(text_hashes(_words(factor, distinct, spelling))[positions])
            continue
        if place not in seconds:
            seconds[place] = factor.dates.seconds(table[place], spelling, first_row)
        steps = np.floor(seconds[place] / factor.step)
        steps = steps % factor.period if factor.period else steps
        hashes.append(np.nan_to_num(steps, nan=2.0**62).astype(np.int64).view(np.uint64))
    return hashes


def named_labels(factor: Factor, table: Any, spelling: Spelling) -> tuple[str, ...] | None:
    """Return a block's part of the factor's `all_labels`."""
    if factor.dates:
        return None
    [place] = require_places([factor.name], table.column_names, "the model's column")
    labels = _words(factor, distinct_cells(table[place])[0], spelling)
    return tuple(labels.drop_null().to_pylist())


def joined_labels(*parts: tuple[str, ...] | None) -> tuple[str, ...] | None:
    """Return the labels of all the parts, or None once there are too many."""
    if None in parts:
        return None
    labels = dict.fromkeys(chain.from_iterable(part or () for part in parts))
    return tuple(labels) if len(labels) <= MAX_NAMED_LABELS else None


def _words(factor: Factor, cells: Any, spelling: Spelling) -> Any:
    if factor.labels is None:
        return words_in_full(cells, spelling)
    return labels_of(cells, spelling, factor.labels)


def term_keys(hashes: Sequence[Array], term: Term, number: int) -> Array:
    """Return each row's key for a term, which lists the places of its factors among `hashes`."""
    keys = np.zeros_like(hashes[0])
    for place in term:
        keys = mixed(hashes[place], keys)
    return (keys >> np.uint64(64 - HASH_BITS)) | np.uint64(number << HASH_BITS)


def terms_of(keys: Array) -> Array:
    """Return the number of each key's term."""
    return (keys >> np.uint64(HASH_BITS)).astype(np.intp)


def factorized(keys: Array) -> tuple[Array, Array]:
    """Return each key's place among the distinct keys, and those in the order first met."""
    from pandas import factorize

    codes, distinct = factorize(keys)
    return codes, distinct


def places_in(known: Array, keys: Array) -> Array:
    """Return each key's place among the sorted `known` ones, or -1."""
    codes, distinct = factorized(keys)
    places = np.searchsorted(known, distinct)
    is_known = places < len(known)
    is_known[is_known] = known[places[is_known]] == distinct[is_known]
    return np.asarray(np.where(is_known, places, -1)[codes])
