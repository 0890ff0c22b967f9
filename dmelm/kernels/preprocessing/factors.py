"""Labels, the grains of dates, and pairs of those, as one integer key for each row."""

from collections.abc import Sequence
from dataclasses import dataclass
from hashlib import blake2b
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dmelm.kernels.arrays import Array
from dmelm.kernels.preprocessing.dates import DAY, HOUR, WEEK, Dates
from dmelm.kernels.preprocessing.names import require_places
from dmelm.kernels.preprocessing.values import Spelling
from dmelm.kernels.randomness import mixed

# A key's high bits number its term, so that sorted keys keep each term's together.
HASH_BITS = 52
MAX_TERMS = 2 ** (64 - HASH_BITS) - 1
TRUTHS = ("TRUE", "True", "FALSE", "False")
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
    """A column whose values are labels, or else a `grain` of its `dates`. A gap is a label too."""

    name: str
    dates: Dates | None = None
    grain: str = ""
    step: int = 0
    period: int = 0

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
            hashes.append(text_hashes(_labels(table[place], spelling)))
            continue
        if place not in seconds:
            seconds[place] = factor.dates.seconds(table[place], spelling, first_row)
        steps = np.floor(seconds[place] / factor.step)
        steps = steps % factor.period if factor.period else steps
        hashes.append(np.nan_to_num(steps, nan=2.0**62).astype(np.int64).view(np.uint64))
    return hashes


def text_hashes(words: Any) -> Array:
    """Return a hash of each word of an Arrow column, and 0 for a gap."""
    distinct = words.drop_null().unique()
    # One program writes 7.0 for 7, and a spreadsheet TRUE for true.
    plain = pc.replace_substring_regex(distinct, r"^(-?\d+)\.0+$", r"\1")
    plain = pc.if_else(pc.is_in(plain, pa.array(TRUTHS)), pc.ascii_lower(plain), plain)
    digests = [blake2b(word.encode(), digest_size=8).digest() for word in plain.to_pylist()]
    hashes = np.frombuffer(b"".join([*digests, bytes(8)]), "<u8")
    return np.asarray(hashes[np.asarray(pc.index_in(words, distinct).fill_null(-1))], np.uint64)


def _labels(cells: Any, spelling: Spelling) -> Any:
    """Return the cells as words. Whole floats are spelt in full, as a text file would."""
    words = spelling.words(cells)
    if not pa.types.is_floating(cells.type):
        return words
    cells = cells.cast(pa.float64())
    is_whole = pc.and_(pc.equal(pc.floor(cells), cells), pc.less(pc.abs(cells), 2.0**63))
    whole = spelling.words(pc.if_else(is_whole, cells, None).cast(pa.int64()))
    return pc.if_else(is_whole, whole, pc.if_else(pc.is_nan(cells), None, words))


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
