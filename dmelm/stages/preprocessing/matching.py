"""Finding a fitted model's columns in a new input, by their names."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import sparse

from dmelm.errors import InputError
from dmelm.kernels.arrays import Array
from dmelm.kernels.preprocessing.names import hint, listed, made_unique, numbered, places_of
from dmelm.kernels.preprocessing.numerals import is_number
from dmelm.kernels.sparse_rows import row_sums, with_constants

# Absent columns may carry this share of the signal: a twentieth of the genes, with room to spare.
MAX_ABSENT_SHARE = 0.2
# A narrow table that lacks a column is far more likely a mistake than another gene panel.
MIN_COLUMNS_TO_FILL = 10


@dataclass(frozen=True)
class Substitutes:
    """What a model puts in the place of absent features.

    Attributes
    ----------
    means, shares : (n_features,)
        Each feature's training mean, and its share of all that the model responds to.
    has_unit_rows
        Whether the means are those of rows of length 1.
    """

    means: Array
    shares: Array
    has_unit_rows: bool = False

    def filled(self, features: Array, absent: Array) -> Any:
        """Return the rows with the means in their `absent` columns. Masked rows stay masked."""
        features = features.astype(np.result_type(features.dtype, np.float32))
        if sparse.issparse(features):
            return self._filled_sparse(features, absent)
        values = np.ma.getdata(features)
        values[:, absent] = 0
        lengths = np.linalg.norm(values, axis=1, keepdims=True) if self.has_unit_rows else 1
        values[:, absent] = lengths * self.means[absent]
        return features

    def needed(self, absent: Array) -> Array:
        """Return those of the `absent` features whose values can change the model's answer."""
        return absent if self.has_unit_rows else absent[self.shares[absent] > 0]

    def _filled_sparse(self, rows: Any, absent: Array) -> Any:
        rows.data[np.isin(rows.indices, absent)] = 0
        rows.eliminate_zeros()
        lengths = np.sqrt(row_sums(rows, rows.data**2)) if self.has_unit_rows else None
        needed = self.needed(absent)
        return with_constants(rows, needed, self.means[needed], lengths).astype(rows.dtype)


@dataclass(frozen=True)
class Match:
    """Where an input has each of a model's columns, or None where one is absent."""

    places: tuple[int | None, ...]
    notices: tuple[str, ...] = ()

    @property
    def present(self) -> list[int]:
        """The input's columns that are used, in the model's order."""
        return [place for place in self.places if place is not None]

    @property
    def absent(self) -> list[int]:
        """The model's columns that the input lacks."""
        return [column for column, place in enumerate(self.places) if place is None]


def match_names(
    wanted: Sequence[str], names: Sequence[str], find_shares: Callable[[], Array | None]
) -> Match:
    """Return where `names` has the `wanted` columns, or raise if too much of them is absent.

    `find_shares` gives each wanted column's share of the signal: NaN if it cannot be filled.
    """
    if len(wanted) == len(names) and made_unique(wanted) == made_unique(names):
        return Match(tuple(range(len(names))))
    match = Match(tuple(places_of(wanted, names)))
    counts = Counter(names) | Counter(wanted)
    if repeated := [name for name in dict.fromkeys(wanted) if counts[name] > 1]:
        raise InputError(
            f"the names {listed(repeated)} are repeated, so the columns must be in the fit's order"
        )
    absent = [wanted[column] for column in match.absent]
    if not absent:
        return match
    shares = find_shares()
    share = np.nan if shares is None else float(shares[match.absent].sum())
    if len(wanted) >= MIN_COLUMNS_TO_FILL and share <= MAX_ABSENT_SHARE:
        notice = (
            f"the input lacks {len(absent):,} of the model's {len(wanted):,} columns, with "
            f"{share:.1%} of its signal; they are filled with the training mean: {listed(absent)}"
        )
        return replace(match, notices=(notice,))
    cause = (
        f"the model's column {absent[0]!r} is not a column of the input; {hint(absent[0], names)}"
    )
    if share > MAX_ABSENT_SHARE:
        raise InputError(
            f"{cause} (it lacks {listed(absent)}, with {share:.0%} of the model's signal; "
            f"at most {MAX_ABSENT_SHARE:.0%} can be filled)"
        )
    raise InputError(f"{cause} (it lacks {listed(absent)})" if absent[1:] else cause)


def are_comparable(labels: Sequence[str], names: Sequence[str]) -> bool:
    """Return whether two lists of column names are to be matched, and not taken in order.

    Labels that are numbers, such as wavelengths, need not be what a table calls those columns.
    """
    if not labels or not names or numbered(len(names)) == tuple(names):
        return False
    if not set(labels).isdisjoint(names):
        return True
    return _are_numbers(labels) == _are_numbers(names) and numbered(len(labels)) != tuple(labels)


def headerless_names(
    fitted: Sequence[str], dropped: Sequence[str], names: Sequence[str]
) -> Sequence[str]:
    """Return what the fit called the columns of a table with no header, and else `names`.

    A file that lacks the target has its later columns renumbered.
    """
    is_numbered = all(tuple(header) == numbered(len(header)) for header in (fitted, names))
    if not is_numbered or len(names) == len(fitted):
        return names
    known = [name for name in fitted if name not in dropped]
    if len(known) != len(names):
        raise InputError(
            f"the input has no header and {len(names)} columns; the model needs the "
            f"fit's {len(fitted)}, or the {len(known)} without its targets and dropped ones"
        )
    return known


def _are_numbers(names: Sequence[str]) -> bool:
    return bool(is_number(pa.array(names, pa.string())).all())
