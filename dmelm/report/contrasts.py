"""What sets each group apart, as far as a page may show it without giving a row's values away."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dmelm.kernels.atlas.markers import Markers

# A mean over fewer rows says too much about each of them.
MIN_GROUP_ROWS = 10
# The mean of a column that is zero in all but one or two rows is a multiple of their values.
MIN_NONZERO_ROWS = 3
SHOWN_COLUMNS = 8


@dataclass(frozen=True)
class Contrast:
    """A column's mean in a group and in all other rows, and their difference in deviations.

    None stands for a mean that is withheld, and for an `effect` where nothing varies.
    """

    column: str
    mean: float | None
    other_mean: float | None
    effect: float | None
    is_higher: bool


def contrasts(markers: Markers, names: Sequence[str]) -> list[list[Contrast] | None]:
    """Return each group's best markers, or None if it or the rest has too few rows."""
    sizes = markers.sizes
    is_large = np.minimum(sizes, sizes.sum() - sizes) >= MIN_GROUP_ROWS
    ranks = {group: _telling_ranks(markers, group) for group in np.flatnonzero(is_large).tolist()}
    if ranks and 0 < sizes[~is_large].sum() < MIN_GROUP_ROWS:
        _hide_the_remainder(markers, ranks)
    return [
        [_contrast(markers, names, group, rank) for rank in ranks[group]]
        if group in ranks
        else None
        for group in range(len(sizes))
    ]


def _nonzero_rows(markers: Markers, group: int, rank: int) -> tuple[float, float]:
    """Return how many rows are not zero in a marker's column, within the group and outside it."""
    size, at = markers.sizes[group], (group, rank)
    others = markers.sizes.sum() - size
    return np.rint(size * markers.shares[at]), np.rint(others * markers.other_shares[at])


def _telling_ranks(markers: Markers, group: int) -> list[int]:
    """Return the ranks of a group's best markers, less the columns that only a few rows have.

    The name of such a column may be a value itself, as when it stands for a rare label.
    """
    ranks = np.flatnonzero(markers.scores[group]).tolist()
    common = (rank for rank in ranks if sum(_nonzero_rows(markers, group, rank)) >= MIN_GROUP_ROWS)
    return list(common)[:SHOWN_COLUMNS]


def _hide_the_remainder(markers: Markers, ranks: dict[int, list[int]]) -> None:
    """Take each column that every large group lists out of the list where it scores least.

    Otherwise the total, less those groups' sums, would give the sum of the few rows that are left.
    """
    listed = {
        group: {markers.columns[group, rank]: rank for rank in ranks[group]} for group in ranks
    }
    for column in set.intersection(*map(set, listed.values())):
        places = [(group, listed[group][column]) for group in ranks]
        group, rank = min(places, key=lambda at: abs(markers.scores[at]))
        ranks[group].remove(rank)


def _contrast(markers: Markers, names: Sequence[str], group: int, rank: int) -> Contrast:
    at = (group, rank)
    means = float(markers.means[at]), float(markers.other_means[at])
    difference = means[0] - means[1]
    spread = math.hypot(markers.spreads[at], markers.other_spreads[at]) / math.sqrt(2)
    # Four digits, or as many more as it takes to show the difference, as between two years.
    digits = max(4, 2 + math.ceil(math.log10(max(map(abs, means)) / abs(difference))))
    mean, other_mean = (
        None if 0 < n_nonzero < MIN_NONZERO_ROWS else float(f"{value:.{digits}g}")
        for value, n_nonzero in zip(means, _nonzero_rows(markers, group, rank), strict=True)
    )
    varies = spread > 1e-9 * abs(difference)
    effect = round(difference / spread, 1) if varies else None
    return Contrast(names[markers.columns[at]], mean, other_mean, effect, difference > 0)
