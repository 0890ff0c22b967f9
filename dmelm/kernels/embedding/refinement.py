"""Finding how many regions resolve a sheet that is too long for the sample to show."""

import numpy as np

from dmelm.kernels.arrays import Array
from dmelm.kernels.embedding.landmarks import LandmarkPlan, Landmarks
from dmelm.kernels.embedding.patches import Patches, fit_patches
from dmelm.kernels.embedding.row_landmarks import UNIFORM
from dmelm.kernels.neighbors import Neighbors, is_among, nearest
from dmelm.kernels.regions import Gathered, RegionIndex, RegionSums, build_index, sums_by_region

# A patch is flat if its first extent off the sheet is under this share of its last one along it.
MAX_THICKNESS = 0.35
RESOLVED_SHARE, MIN_SHARE = 0.99, 0.6
PROBED_PATCHES = 3000
MAX_TRIES = 3


def first_regions(gathered: Gathered, count: int) -> RegionIndex:
    """Return `count` regions after one round of Lloyd's method on the uniformly gathered rows."""
    points = gathered.values[gathered.regions == UNIFORM, :-3].astype(np.float64)
    points = points[: 16 * count]
    seeds = build_index(points[:count])
    return build_index(sums_by_region(seeds.region_of(points), points, len(seeds.points)).means())


def is_flat(points: Array, members: Array, n_components: int) -> Array:
    """Return whether each patch lies in one sheet, and so joins no two layers of it."""
    extents = fit_patches(points, members, n_components + 1).extents
    return np.asarray(extents[:, -1] < MAX_THICKNESS * extents[:, -2])


def without_bridges(points: Array, found: Neighbors, n_components: int) -> Neighbors:
    """Return the patches, with each that is not flat replaced by its nearest flat neighbour's.

    A single patch that joins two layers of the sheet would ruin the alignment.
    """
    members, distances = found.positions.copy(), found.distances.copy()
    flat = is_flat(points, members, n_components)
    bridges = np.flatnonzero(~flat & flat[members].any(axis=1))
    borrowed = members[members[bridges, flat[members[bridges]].argmax(axis=1)]]
    borrowed[:, -1] = np.where((borrowed == bridges[:, None]).any(axis=1), borrowed[:, -1], bridges)
    gaps = np.linalg.norm(points[borrowed] - points[bridges, None], axis=2)
    members[bridges], distances[bridges] = (
        np.take_along_axis(borrowed, gaps.argsort(), 1),
        np.sort(gaps),
    )
    return Neighbors(members, distances)


def flat_share(regions: RegionIndex, n_neighbors: int, n_components: int) -> float:
    """Return the share of the regions' patches that are flat."""
    members = regions.query(regions.points[:PROBED_PATCHES], n_neighbors + 1).positions
    return float(is_flat(regions.points, members, n_components).mean())


def worth_trying(counts: list[int], shares: list[float]) -> list[int]:
    """Return a few counts from the first that resolves the sheet, or else from the flattest."""
    if max(shares) < MIN_SHARE:
        return []
    first = int(np.argmax(np.array(shares) >= RESOLVED_SHARE * max(shares)))
    return [
        count
        for count, share in zip(counts[first:], shares[first:], strict=True)
        if share >= MIN_SHARE
    ][:MAX_TRIES]


def region_landmarks(sums: RegionSums) -> Landmarks:
    means = sums.means()
    plan = LandmarkPlan(len(means), "regions")
    return Landmarks(plan, means, build_index(means), finer_than_sample=True)


def landmark_recall(patches: Patches, coordinates: Array) -> float:
    """Return the share of the patches' members that are as near in the layout."""
    members = patches.members[:PROBED_PATCHES]
    shown = nearest(coordinates[members[:, 0]], coordinates, members.shape[1]).positions
    return float(is_among(members[:, 1:], shown).mean())
