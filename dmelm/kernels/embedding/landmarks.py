"""The record of a set of landmarks, and finding k-means centres for one."""

from dataclasses import dataclass

import numpy as np

from dmelm.kernels.arrays import Array, squared_norms
from dmelm.kernels.regions import RegionIndex, k_means

# More rows than this for each landmark hardly move it.
ROWS_PER_LANDMARK = 60
# Finest first: ties go to the earlier candidate, and it resolves the thinnest shapes.
USUAL_COUNTS = (2500, 1000, 420, 175)
SEEDING_ROWS = 20_000
MAX_RESERVED_ROWS = 4000


@dataclass(frozen=True)
class LandmarkPlan:
    """How many landmarks are wanted, and the name of the kind that finds them."""

    count: int
    seeding: str


@dataclass(frozen=True)
class Landmarks:
    """Projected points that a layout places.

    Attributes
    ----------
    index
        A search among the points, which large sets have.
    squared_residuals, labels, positions
        For rows: the squared length that each lost in projection, its guiding label, and its
        position in the input.
    are_rows
        Whether the points are rows themselves, and not means of rows.
    finer_than_sample
        Whether they resolve a sheet that the sample is too sparse to show or to score.
    """

    plan: LandmarkPlan
    points: Array
    index: RegionIndex | None = None
    squared_residuals: Array | None = None
    labels: Array | None = None
    positions: Array | None = None
    are_rows: bool = False
    finer_than_sample: bool = False


def n_reserved(n_rows: int) -> int:
    """Return how many of the last rows are held out of the landmarks, to stand for new rows."""
    return int(np.clip(n_rows // 8, 1, MAX_RESERVED_ROWS))


def _unreserved(rows: Array, count: int) -> Array:
    return rows[: max(len(rows) - n_reserved(len(rows)), count)]


def k_means_landmarks(rows: Array, seeds: Array, plan: LandmarkPlan) -> Landmarks:
    """Return the k-means centres of shuffled `rows`, started from the first of `seeds`."""
    rows = _unreserved(rows, plan.count)[: max(ROWS_PER_LANDMARK * plan.count, SEEDING_ROWS)]
    return Landmarks(plan, k_means(rows, seeds[: plan.count]))


def farthest_seeds(rows: Array, count: int) -> Array:
    """Return `count` farthest points among the rows that are not reserved."""
    return np.asarray(rows[farthest_points(_unreserved(rows, count), count)])


def farthest_points(rows: Array, count: int) -> Array:
    """Return positions of rows, each the farthest from those before, so any prefix covers all."""
    rows = rows[: max(SEEDING_ROWS, 2 * count)]
    columns = np.ascontiguousarray(rows.T)
    half_norms = squared_norms(rows) / 2
    gaps = np.full(len(rows), np.inf)
    scratch = np.empty(len(rows))
    chosen = np.zeros(min(count, len(rows)), np.intp)
    for step in range(1, len(chosen)):
        latest = chosen[step - 1]
        np.matmul(rows[latest], columns, out=scratch)
        np.subtract(half_norms, scratch, out=scratch)
        scratch += half_norms[latest]
        np.minimum(gaps, scratch, out=gaps)
        gaps[latest] = -np.inf
        chosen[step] = gaps.argmax()
    return chosen
