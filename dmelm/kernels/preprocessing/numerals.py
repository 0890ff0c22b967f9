"""Judging whether text looks like numbers, dates or codes."""

from typing import Any

import numpy as np
import pyarrow.compute as pc

from dmelm.kernels.arrays import Array
from dmelm.kernels.preprocessing.values import CURRENCY, MINUS_SIGN, matches

# Generous, so that a number that is badly written is refused and not taken for a word.
NUMBER_LIKE = (
    rf"^[-+{MINUS_SIGN}(]?{CURRENCY}?\pZ?[-+(]?[.,]?\d[\d.,'\pZ]*([eE][-+]?\d+)?\pZ?"
    rf"(%|{CURRENCY})?[-)]?$|^[-+]?(?i:inf)$"
)
DATE_LIKE = (
    r"^\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}($|[ T])|^\d{1,2}:\d\d|^\d{4}-\d\d$"
    r"|^(\d{1,2}[- ])?(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?[- ]\d"
)
# Fewer words than this among whole numbers are mistakes, and do not make a column of codes.
MIN_CODE_SHARE = 0.05


def is_number(words: Any) -> Array:
    """Return, for each cell, whether it looks like a number in any notation."""
    return np.asarray(matches(words, NUMBER_LIKE) & ~matches(words, DATE_LIKE))


def is_code(words: Any) -> Array:
    """Return, for each cell, whether a float would lose its leading zero or its last digits."""
    length = pc.binary_length(words)
    is_padded = pc.and_(pc.starts_with(words, "0"), pc.greater(length, 1))
    is_lossy = pc.and_(pc.ascii_is_decimal(words), pc.or_(is_padded, pc.greater(length, 15)))
    return np.asarray(is_lossy.fill_null(False))


def holds_numbers(words: Any) -> bool:
    """Return whether the cells are numbers with at most some stray words, not labels or codes."""
    words = words.drop_null()
    is_numeral = is_number(words)
    if 2 * is_numeral.sum() <= len(words) or is_code(words).any():
        return False
    others = words.filter(~is_numeral)
    if len(others) < max(MIN_CODE_SHARE * len(words), 2):
        return True
    # One word such as "unknown" is a gap that the user must name, and "5 kg" is a measurement.
    if matches(others, r"^\pL+\W?\d").mean() > 0.5:
        return False
    is_varied = len(others.unique()) > 1 or matches(others, r"\d").all()
    is_measured = matches(others, r"^[<>~≤≥]|^\d+ \pL+$").mean() > 0.5
    are_whole = matches(words, r"^\d+(\.0+)?$")[is_numeral].all()
    return bool(is_measured or not (is_varied and are_whole))
