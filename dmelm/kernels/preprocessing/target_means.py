"""The features that labels and dates get from the targets of their training rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from dmelm.kernels.arrays import Array
from dmelm.kernels.preprocessing.factors import Factor, Term, hashes_of, places_in, term_keys
from dmelm.kernels.preprocessing.values import Spelling


@dataclass(frozen=True)
class TargetMeans:
    """For each term, one factor or a pair, the shrunken mean residual of each of its labels.

    `means` has a row for each of the sorted `keys`. Any other label gets the prior, which is 0.
    `is_capped` says that rare labels were dropped for lack of room.
    """

    factors: tuple[Factor, ...]
    terms: tuple[Term, ...]
    keys: Array
    means: Array
    is_capped: bool = False

    @property
    def width(self) -> int:
        return len(self.terms) * int(self.means.shape[1])

    @property
    def titles(self) -> list[str]:
        return [" & ".join(self.factors[place].title for place in term) for term in self.terms]

    @property
    def feature_names(self) -> list[str]:
        n_targets = self.means.shape[1]
        suffixes = [f"[{place}]" for place in range(n_targets)] if n_targets > 1 else [""]
        return [f"mean({title}){suffix}" for title in self.titles for suffix in suffixes]

    @property
    def sources(self) -> list[tuple[str, ...]]:
        """The columns that each feature is made from."""
        names = [tuple(self.factors[place].name for place in term) for term in self.terms]
        return [columns for columns in names for _ in range(self.means.shape[1])]

    @property
    def label_terms(self) -> dict[str, int]:
        """The term's number, for each column of labels that is a term by itself."""
        return {
            self.factors[first].name: number
            for number, (first, *others) in enumerate(self.terms)
            if not (others or self.factors[first].dates)
        }

    def by_column(self, features: Array) -> dict[str, Array]:
        """Return these means' features for each of `label_terms`."""
        by_term = np.split(features, len(self.terms), axis=1)
        return {name: by_term[number] for name, number in self.label_terms.items()}

    def has_mean(self, name: str, cells: Any, spelling: Spelling) -> Array | None:
        """Return which of a column's labels have a mean, or None if it is no term by itself."""
        if (number := self.label_terms.get(name)) is None:
            return None
        factor = self.factors[self.terms[number][0]]
        hashes = hashes_of([factor], pa.table({name: cells}), spelling, 1)
        return places_in(self.keys, term_keys(hashes, (0,), number)) >= 0

    def places(self, table: Any, spelling: Spelling, first_row: int) -> Array:
        """Return the place among `keys` of each row's label in each term, or -1."""
        hashes = hashes_of(self.factors, table, spelling, first_row)
        by_term = (term_keys(hashes, term, number) for number, term in enumerate(self.terms))
        return np.column_stack([places_in(self.keys, keys) for keys in by_term])

    def read(self, table: Any, spelling: Spelling, first_row: int) -> Array:
        places = self.places(table, spelling, first_row)
        return or_prior(self.means[places], places)


def or_prior(means: Array, places: Array) -> Array:
    """Return the means that were found at `places` as features, with 0 where none was."""
    known = np.where(places[..., None] >= 0, means, 0)
    return known.reshape(len(places), places.shape[1] * means.shape[2])
