"""Landmarks: k-means centres, which cover the rows and average their noise out."""

from dataclasses import dataclass
from typing import Literal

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
    """How many landmarks, and where k-means starts; "rows" are the rows themselves.

    "regions" are means over all of the input's rows.
    """

    count: int
    seeding: Literal["farthest", "random", "rows", "regions"]


@dataclass(frozen=True)
class Landmarks:
    """The points of a plan. Many have an `index`, and rows the `squared_residuals` that projection took."""

    plan: LandmarkPlan
    points: Array
    index: RegionIndex | None = None
    squared_residuals: Array | None = None
    labels: Array | None = None


def plan_landmarks(n_rows: int, wanted: int | None, least: int) -> list[LandmarkPlan]:
    """Return the sets worth trying for `n_rows` distinct rows, each of `least` or more."""
    themselves = [LandmarkPlan(n_rows, "rows")]
    if wanted is not None:
        counts = [wanted] if wanted < n_rows else []
    else:
        counts = [count for count in USUAL_COUNTS if 2 * least <= count <= n_rows // 2]
    if not counts:
        return themselves
    plans = [LandmarkPlan(count, "farthest") for count in counts]
    # Farthest points seek out outliers, so one set follows the density instead.
    plans.append(LandmarkPlan(counts[min(1, len(counts) - 1)], "random"))
    return themselves + plans if wanted is None and n_rows <= USUAL_COUNTS[0] else plans


def n_reserved(n_rows: int) -> int:
    """Return how many of the last rows are held out of the landmarks, to stand for new rows."""
    return int(np.clip(n_rows // 8, 1, MAX_RESERVED_ROWS))


def _unreserved(rows: Array, count: int) -> Array:
    return rows[: max(len(rows) - n_reserved(len(rows)), count)]


def find_landmarks(rows: Array, farthest: Array, plan: LandmarkPlan) -> Landmarks:
    """Return a plan's landmarks for shuffled `rows`; `farthest` holds positions of seeds."""
    if plan.seeding == "rows":
        return Landmarks(plan, rows)
    rows = _unreserved(rows, plan.count)
    seeds = rows[farthest[: plan.count]] if plan.seeding == "farthest" else rows[: plan.count]
    return Landmarks(
        plan, k_means(rows[: max(ROWS_PER_LANDMARK * plan.count, SEEDING_ROWS)], seeds)
    )


def farthest_seeds(rows: Array, count: int) -> Array:
    return farthest_points(_unreserved(rows, count), count)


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
