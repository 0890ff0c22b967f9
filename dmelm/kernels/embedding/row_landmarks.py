"""Rows as landmarks: a uniform sample, and the rows that such a sample would miss."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from dmelm.errors import InputError
from dmelm.kernels.arrays import Array
from dmelm.kernels.embedding.landmarks import LandmarkPlan, Landmarks
from dmelm.kernels.embedding.preparation import Prepared, Projector
from dmelm.kernels.randomness import derive_seed, row_hashes, uniform_at
from dmelm.kernels.regions import (
    Gathered,
    RegionIndex,
    build_index,
    fit_regions,
    gather_by_region,
    sums_by_region,
)
from dmelm.kernels.threads import ONE_THREAD, Threads

# The strata that landmarks are gathered in.
UNIFORM, FAR, LABELLED = range(3)
# The share of the landmarks that is kept for far rows, and again for labelled ones.
RESERVED_SHARE = 0.1
NOVELTY_REGIONS, MIN_REGION_ROWS = 1024, 12
# No row is a candidate unless it lies farther out than this share of the sample.
USUAL_SHARE = 0.98


@dataclass(frozen=True)
class Novelty:
    """A row's distance from its region's centre, over the distance that is usual there."""

    centres: RegionIndex
    radii: Array
    threshold: float

    def __call__(self, points: Array, lost: Array) -> Array:
        found = self.centres.query(points, 1)
        return np.asarray(np.hypot(found.distances[:, 0], lost) / self.radii[found.positions[:, 0]])


def fit_novelty(prepared: Prepared) -> Novelty:
    points, lost = prepared.projector.rounded(prepared.points), np.sqrt(prepared.squared_residuals)
    centres = fit_regions(
        points, min(NOVELTY_REGIONS, max(len(points) // (3 * MIN_REGION_ROWS), 1))
    )
    # A rare group that had a region of its own, by the luck of the sample, would look usual.
    counts = np.bincount(centres.region_of(points), minlength=len(centres.points))
    centres = build_index(centres.points[counts >= min(MIN_REGION_ROWS, counts.max())])
    found = centres.query(points, 1)
    regions, distances = found.positions[:, 0], np.hypot(found.distances[:, 0], lost)
    usual = float(np.median(distances)) or prepared.radius
    totals = sums_by_region(regions, distances, len(centres.points))
    # Halfway to the radius of all regions: one that spans several small groups must not hide more.
    radii = np.sqrt(usual * (totals.sums + usual) / (totals.counts + 1))
    return Novelty(centres, radii, float(np.quantile(distances / radii[regions], USUAL_SHARE)))


def landmark_candidates(
    start: int,
    rows: Any,
    labels: Array | None,
    projector: Projector,
    novelty: Novelty | None,
    *,
    n_rows: int,
    most: int,
    seed: int,
) -> Gathered:
    """Return a block's candidates for `most` landmarks: uniform, far out, and labelled.

    The values are a row's point, the length that it lost in projection, and two halves of its
    label's hash, which are zero for no label.
    """
    positions = start + np.arange(rows.shape[0])
    draws = uniform_at(positions, derive_seed(seed, "landmarks"))
    # Where every row is a landmark, none needs room kept for it.
    reserved = int(RESERVED_SHARE * most) if n_rows > most else 0
    bounds = np.array([most, 0 if novelty is None else reserved, 0 if labels is None else reserved])
    bounds[UNIFORM] -= bounds[FAR] + bounds[LABELLED]
    chosen = [np.arange(0)] * len(bounds)
    # The slack is six standard deviations, so that the rows of least key are all among these.
    chosen[UNIFORM] = np.flatnonzero(draws * n_rows < most + 6 * math.sqrt(most) + 10)
    hashes = np.zeros((len(draws), 2)) if labels is None else _label_hashes(labels)
    points, lost = projector.split(rows)
    scores = draws
    if novelty and bounds[FAR]:
        scores = novelty(points, lost)
        chosen[FAR] = np.flatnonzero(scores > novelty.threshold)
    if bounds[LABELLED]:
        chosen[LABELLED] = np.flatnonzero(hashes[:, 0])
    strata, index = np.repeat(range(3), list(map(len, chosen))), np.concatenate(chosen)
    lost = np.minimum(lost, 2.0**60 * projector.step)
    values = np.hstack([points[index], lost[index, None], hashes[index]], dtype=points.dtype)
    keys = np.where(strata == FAR, -scores[index], draws[index])
    return gather_by_region(Gathered(strata, keys, positions[index], values, bounds))


def _label_hashes(labels: Array) -> Array:
    """Return two numbers that float32 holds for each label, or zeros for NaN, None, "" and -1."""
    from pandas import isna
    from pandas.util import hash_array

    labels = np.asarray(labels)
    if labels.dtype.kind == "f" and (np.nan_to_num(labels) % 1).any():
        raise InputError("labels that guide a layout must be text or whole numbers, not fractions")
    is_number = labels.dtype.kind in "biuf"
    labels = labels.astype(np.float64 if is_number else object)
    is_missing = isna(labels)
    labels[is_missing] = -1
    hashes = hash_array(labels if is_number else labels.astype(str).astype(object))
    halves = 1.0 + (hashes[:, None] >> np.array([0, 32], np.uint64)) % 2**23
    return np.asarray(halves * ((labels != -1) & (labels != ""))[:, None])


def row_landmarks(gathered: Gathered, threads: Threads = ONE_THREAD) -> Landmarks:
    """Return the distinct gathered rows, with their index and their labels from 0.

    They are in the order of their hashes. That is as good as random, and yet neither a seed nor
    the order of the input changes it, or anything that is later built on it.
    """
    # Adding zero turns -0.0 into 0.0.
    hashes = row_hashes(gathered.values[:, :-3] + 0.0)
    # Among copies the first in the input stands for the others, unless only a later has a label.
    order = np.lexsort((gathered.positions, gathered.values[:, -1] == 0, hashes))
    order = order[np.unique(hashes[order], return_index=True)[1]]
    values = gathered.values[order]
    points, label_hashes = np.ascontiguousarray(values[:, :-3]), values[:, -2:] @ [2.0**24, 1]
    labels = np.unique(np.r_[0, label_hashes], return_inverse=True)[1][1:] - 1
    return Landmarks(
        LandmarkPlan(len(points), "rows"),
        points,
        build_index(points, threads=threads),
        squared_residuals=values[:, -3].astype(np.float64) ** 2,
        labels=labels if label_hashes.any() else None,
        positions=gathered.positions[order],
        are_rows=True,
    )
