"""A table's columns as the layers of its model see them: numbers with gaps, labels and words."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from dmelm.kernels.arrays import Array

NUMBER, LABEL, WORDS = "number", "label", "words"
# The code of a label that training did not show, and of an unused slot for a word.
UNKNOWN = -1


@dataclass(frozen=True)
class Variable:
    """One view of an input `column`. A date has several, such as its trend and its weekday.

    `features` are the places in a row of features that hold it:

    - a number has its value, and then a flag for a gap, if training had gaps;
    - a label has its position among `labels`, where a gap that training had is a label too;
    - words have a slot for each of a text's distinct words, with its position among `labels`.
    """

    name: str
    column: str
    kind: str
    features: tuple[int, ...]
    labels: tuple[str, ...] = ()

    def numbers(self, rows: Array) -> Array:
        """Return a number's values, with NaN for a gap."""
        values = rows[:, self.features[0]]
        if len(self.features) == 1:
            return values
        return np.where(rows[:, self.features[1]] > 0, np.nan, values)

    def codes(self, rows: Array) -> Array:
        """Return a label's position among `labels` for each row, or `UNKNOWN`."""
        return rows[:, self.features[0]].astype(np.intp)

    def words(self, rows: Array) -> Any:
        """Return a CSR array of shape (n_rows, n_labels), with 1 for each word of a row's text."""
        codes = rows[:, self.features].astype(np.intp)
        is_word = codes != UNKNOWN
        ends = np.concatenate([[0], np.cumsum(is_word.sum(axis=1))])
        shape = (len(rows), len(self.labels))
        return sparse.csr_array((np.ones(ends[-1]), codes[is_word], ends), shape)
