"""Telling a column of whole numbers that only names or counts its rows."""

import re

import numpy as np

from dmelm.kernels.arrays import Array

# Fewer distinct values than this say nothing about being an id.
MIN_ID_VALUES = 20
ID_NAME = re.compile(
    r"(?i:(^|[\W_])(id|uuid|guid)$|^id[\W_]|^unnamed: 0$|^__index_level_\d+__$)|[a-z]I[dD]$"
)
# What R, pandas and spreadsheets call a row's number. A quantity may have such a name too.
COUNTER_NAME = re.compile(r"(?i)^(row[\W_]?(names?|number|num|no)?|index|level_0|#|\.\.\.1|)$")
# Steps of time are as dense and distinct as the numbers of rows, and are a feature.
TIME_NAME = re.compile(r"(?i)^[tx]$|time|step|epoch|second|minute|hour|day|week|month|year")
# A part of a table, such as its training rows, keeps the numbers that its rows had in the whole.
MAX_NUMBERS_A_ROW = 4
# A quantity that should have repeated so many times does not avoid it by chance.
MIN_EXPECTED_REPEATS = 10


def is_shuffled_counter(name: str, sample: Array, low: float, high: float, n_rows: int) -> bool:
    """Return whether whole numbers from `low` to `high` count rows that were shuffled or thinned.

    `sample` holds those of some rows.
    """
    steps = np.diff(np.sort(sample))
    if len(sample) < MIN_ID_VALUES or low < 0 or not (steps > 0).all():
        return False
    if COUNTER_NAME.search(name):
        return True
    is_dense = high <= MAX_NUMBERS_A_ROW * n_rows and steps.min() == 1
    expected_repeats = len(sample) ** 2 / (2 * (high - low))
    return bool(
        is_dense and expected_repeats >= MIN_EXPECTED_REPEATS and not TIME_NAME.search(name)
    )
