"""Short texts as their words and their pairs of neighbouring words."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dmelm.kernels.arrays import Array
from dmelm.kernels.preprocessing.values import Spelling, matches
from dmelm.kernels.tables.variables import UNKNOWN

# These scripts put no space between words, so each of their characters counts as one.
UNSPACED_SCRIPTS = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"
SEPARATORS = r"[^\pL\pM\pN]+"
# The groups of a UUID or of a hardware address repeat by chance, and are not words.
HEXADECIMAL = r"^[-:{}0-9a-fA-F]+$"
# Each word or pair is a unit of the additive layer, and is stored as text.
MAX_WORDS = 2**14
# Each slot is a feature of every row. A longer text keeps its rarest words, which say most.
MAX_SLOTS = 96


@dataclass(frozen=True)
class Words:
    """A column of texts, as `n_slots` features that hold positions in the `vocabulary`.

    The vocabulary has the commonest first. A pair is two words with a space between them.
    """

    name: str
    vocabulary: tuple[str, ...]
    n_slots: int

    def read(self, cells: Any, spelling: Spelling) -> Array:
        """Return each text's distinct known words and pairs, padded with `UNKNOWN`."""
        rows, terms = words_and_pairs(spelling.words(cells))
        rows, codes = _known_once(rows, terms, pa.array(self.vocabulary, pa.string()))
        slots = np.searchsorted(rows, rows, side="right") - 1 - np.arange(len(rows))
        has_room = slots < self.n_slots
        features = np.full((len(cells), self.n_slots), UNKNOWN)
        features[rows[has_room], slots[has_room]] = codes[has_room]
        return features


def split_words(texts: Any) -> tuple[Array, Any]:
    """Return the row of each word of some Arrow text, and those words in lower case, in order."""
    texts = texts.combine_chunks() if isinstance(texts, pa.ChunkedArray) else texts
    spaced = pc.replace_substring_regex(pc.utf8_lower(texts), UNSPACED_SCRIPTS, r" \0 ")
    lists = pc.split_pattern_regex(spaced, SEPARATORS)
    words = pc.list_flatten(lists)
    is_word = np.asarray(pc.binary_length(words)) > 0
    return np.asarray(pc.list_parent_indices(lists))[is_word], words.filter(is_word)


def words_and_pairs(texts: Any) -> tuple[Array, Any]:
    """Return what `split_words` does, followed by each pair of neighbouring words."""
    rows, words = split_words(texts)
    firsts = np.flatnonzero(rows[:-1] == rows[1:])
    pairs = pc.binary_join_element_wise(words.take(firsts), words.take(firsts + 1), " ")
    return np.concatenate([rows, rows[firsts]]), pa.concat_arrays([words, pairs])


def are_texts(distinct: Any) -> bool:
    """Return whether distinct cells are texts: several words each, which other cells share.

    Ids fail, since a part of one is in no other cell, or else is a prefix that most cells have.
    """
    rows, words = split_words(distinct.filter(~matches(distinct, HEXADECIMAL)))
    vocabulary = words.unique()
    n_cells = np.bincount(_known_once(rows, words, vocabulary)[1], minlength=len(vocabulary))
    is_shared = (n_cells > 1) & (2 * n_cells <= len(distinct)) & matches(vocabulary, r"\pL")
    return bool(len(words) >= 1.5 * len(distinct) and n_cells[is_shared].sum() >= len(distinct) > 0)


def fit_words(name: str, distinct: Any) -> Words:
    """Return the rule for a column, with the commonest words and pairs that two texts share."""
    rows, terms = words_and_pairs(distinct)
    known = terms.unique().sort()
    rows, codes = _known_once(rows, terms, known)
    counts = np.bincount(codes, minlength=len(known))
    # Words come before pairs of the same count, since a pair repeats some of what its words say.
    order = np.lexsort((matches(known, " "), -counts))[:MAX_WORDS]
    kept = order[counts[order] > 1]
    longest = np.bincount(rows[np.isin(codes, kept)]).max()
    return Words(name, tuple(known.take(kept).to_pylist()), int(min(longest, MAX_SLOTS)))


def with_rare_words(rule: Words, counted: Sequence[str]) -> Words:
    """Return the rule with these words too, which take the places of its rarest pairs."""
    known = set(rule.vocabulary)
    added = [word for word in counted if word not in known]
    pairs = [term for term in rule.vocabulary if " " in term]
    n_dropped = max(len(known) + len(added) - MAX_WORDS, 0)
    dropped = set(pairs[::-1][:n_dropped])
    vocabulary = [*(term for term in rule.vocabulary if term not in dropped), *added]
    return replace(rule, vocabulary=tuple(vocabulary[:MAX_WORDS]))


def _known_once(rows: Array, terms: Any, vocabulary: Any) -> tuple[Array, Array]:
    """Return the distinct pairs of a row and a position in the vocabulary, sorted by both."""
    codes = np.asarray(pc.index_in(terms, vocabulary).fill_null(UNKNOWN))
    is_known, size = codes != UNKNOWN, max(len(vocabulary), 1)
    keys = np.sort(rows[is_known].astype(np.int64) * size + codes[is_known])
    keys = keys[np.diff(keys, prepend=-1) > 0]
    return keys // size, keys % size
