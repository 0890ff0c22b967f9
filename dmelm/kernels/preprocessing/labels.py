"""One spelling for each label, whichever program saved it and in whatever type."""

import re
from collections import defaultdict
from collections.abc import Sequence
from decimal import Decimal
from hashlib import blake2b
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dmelm.kernels.arrays import Array
from dmelm.kernels.preprocessing.conversions import as_arrow
from dmelm.kernels.preprocessing.values import (
    TRUTHS,
    Spelling,
    as_text,
    composed,
    decoded,
    is_numeric,
    matches,
)

# A whole number as R and Arrow write large floats. The plus sign tells it from a code like 12E3.
SCIENTIFIC = r"^-?[1-9](\.\d+)?[eE]\+\d\d?$"
DECIMAL_NUMBER = re.compile(r"[-+]?[0-9]*\.?[0-9]+")
TRUTH_DIGITS = {"false": "0", "true": "1"}


def labels_of(cells: Any, spelling: Spelling, known: Sequence[str] = ()) -> Any:
    """Return a column as Arrow text with one spelling for each label, and null for a gap.

    2, 2.0, "2" and "2.0" all become "2", and True and "TRUE" become "true". Text such as "007" or
    "1.10" may be a code, and is left as it is. The `known` labels, in that same spelling, decide
    what a column alone cannot: whether 1 means "true", and whether the number 7 means "007".
    """
    cells = decoded(cells)
    words = words_in_full(cells, spelling)
    distinct = words.drop_null().unique()
    labels = _matched(canonical(distinct, spelling.decimal), known, is_numeric(cells.type))
    return labels.take(pc.index_in(words, distinct))


def label_codes(cells: Any, spelling: Spelling, labels: Sequence[str]) -> tuple[Array, Array]:
    """Return each cell's position among `labels`, or -1, and which cells are gaps."""
    distinct, positions = distinct_cells(cells)
    known = meanings(labels)
    found, stored = labels_of(distinct, spelling, known), pa.array(known, pa.string())
    codes = pc.coalesce(
        # An older model may keep two spellings of one label apart.
        pc.index_in(spelling.words(distinct), composed(pa.array(labels, pa.string()))),
        pc.index_in(found, stored),
        pc.index_in(pc.utf8_lower(found), pc.utf8_lower(stored)),
    )
    return np.asarray(codes.fill_null(-1))[positions], np.asarray(found.is_null())[positions]


def distinct_cells(cells: Any) -> tuple[Any, Array]:
    """Return a column's distinct cells, null among them, and each row's position among those.

    Spelling a label takes several patterns, so it is done once for each and not for each row.
    """
    cells = decoded(cells)
    if pa.types.is_floating(cells.type):
        cells = cells.cast(pa.float64())
    elif pa.types.is_null(cells.type) or pa.types.is_string_view(cells.type):
        cells = as_text(cells)
    distinct = cells.unique()
    return distinct, np.asarray(pc.index_in(cells, distinct))


def words_in_full(cells: Any, spelling: Spelling) -> Any:
    """Return the cells as words, with whole floats written as integers and NaN as a gap."""
    words = spelling.words(cells)
    if not pa.types.is_floating(cells.type):
        return words
    cells = cells.cast(pa.float64())
    is_whole = pc.and_(pc.equal(pc.floor(cells), cells), pc.less(pc.abs(cells), 2.0**63))
    whole = spelling.words(pc.if_else(is_whole, cells, None).cast(pa.int64()))
    return pc.if_else(is_whole, whole, pc.if_else(pc.is_nan(cells), None, words))


def canonical(words: Any, decimal: str | None = None) -> Any:
    """Return an Arrow array of words with whole numbers, truth values and days in one spelling."""
    # Where the decimal mark is a comma, 1.000 is a thousand.
    zeros = r"[.,]00?" if decimal == "," else r"\.0+"
    words = pc.replace_substring_regex(words, rf"^(-?\d+){zeros}$", r"\1")
    words = pc.replace_substring_regex(words, r"^(\d{4}-\d\d-\d\d)[ T]00:00:00(\.0+)?$", r"\1")
    words = pc.if_else(pc.is_in(words, pa.array(TRUTHS)), pc.ascii_lower(words), words)
    if (is_scientific := matches(words, SCIENTIFIC)).any():
        in_full = [f"{Decimal(word):f}" for word in words.filter(is_scientific).to_pylist()]
        words = pc.replace_with_mask(words, is_scientific, pa.array(in_full, pa.string()))
    return words


def _matched(labels: Any, known: Sequence[str], are_numbers: bool) -> Any:
    """Return the labels, with those that mean a known one in its spelling."""
    if not known:
        return labels
    if set(known) <= set(TRUTH_DIGITS):
        return _replaced(labels, {digit: truth for truth, digit in TRUTH_DIGITS.items()})
    if set(known) <= set(TRUTH_DIGITS.values()):
        return _replaced(labels, TRUTH_DIGITS)
    if not are_numbers:
        return labels
    # A program that reads "007" or "1.50" as a number has lost the zeros.
    lengths = set(map(len, known))
    if len(lengths) == 1 and all(map(str.isdecimal, known)) and min(known).startswith("0"):
        padded = pc.utf8_lpad(labels, lengths.pop(), "0")
        return pc.if_else(pc.ascii_is_decimal(labels), padded, labels)
    spellings = defaultdict(list)
    for label in filter(DECIMAL_NUMBER.fullmatch, known):
        spellings[f"{Decimal(label).normalize():f}"].append(label)
    unique = {number: found[0] for number, found in spellings.items() if len(found) == 1}
    return _replaced(labels, unique)


def _replaced(words: Any, replacements: dict[str, str]) -> Any:
    old, new = (pa.array(list(side), pa.string()) for side in (replacements, replacements.values()))
    return pc.coalesce(new.take(pc.index_in(words, old)), words)


def text_hashes(words: Any) -> Array:
    """Return a 64-bit hash of each word of an Arrow column, and 0 for a gap.

    Stored models hold these hashes, so they must never change.
    """
    distinct = words.drop_null().unique()
    plain = pc.replace_substring_regex(distinct, r"^(-?\d+)\.0+$", r"\1")
    plain = pc.if_else(pc.is_in(plain, pa.array(TRUTHS)), pc.ascii_lower(plain), plain)
    digests = [blake2b(word.encode(), digest_size=8).digest() for word in plain.to_pylist()]
    hashes = np.frombuffer(b"".join([*digests, bytes(8)]), "<u8")
    return np.asarray(hashes[np.asarray(pc.index_in(words, distinct).fill_null(-1))], np.uint64)


def label_texts(values: Array) -> Array:
    """Return `labels_of` for a 1-D array of any type, as strings with None for a gap."""
    labels = labels_of(as_arrow(values), Spelling(gaps=("",)))
    return np.asarray(labels.to_numpy(zero_copy_only=False), object)


def label_hashes(values: Array) -> Array:
    """Return a 64-bit hash of each label or group in a 1-D array, and 0 for a gap."""
    return text_hashes(labels_of(as_arrow(values), Spelling(gaps=())))


def meanings(words: Sequence[str]) -> list[str]:
    """Return the spelling that `labels_of` gives to each of these words."""
    return list(labels_of(pa.array(words, pa.string()), Spelling(gaps=())).to_pylist())


def respelled(values: Array, classes: Sequence[str]) -> Array:
    """Return a 1-D array of labels as objects, each spelled as the class that it means.

    A label that means no class becomes text in Unicode's composed form, and a gap becomes None.
    """
    cells, known = decoded(as_arrow(values)), meanings(classes)
    words, exact = composed(as_text(cells)), composed(pa.array(classes, pa.string()))
    labels = labels_of(cells, Spelling(gaps=()), known)
    places = pc.coalesce(
        pc.index_in(as_text(cells), pa.array(classes, pa.string())),
        pc.index_in(words, exact),
        pc.index_in(labels, pa.array(known, pa.string())),
    )
    found = pc.coalesce(pa.array(classes, pa.string()).take(places), words)
    return np.asarray(found.to_numpy(zero_copy_only=False), object)
