"""Regions: k-means regions of the rows, and the inverted-file search that they give."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from dmelm.kernels.arrays import Array, squared_norms
from dmelm.kernels.neighbors import MAX_TREE_COLUMNS, NeighborIndex, Neighbors, TreeIndex, nearest
from dmelm.kernels.threads import ONE_THREAD, Threads, even_spans

# Up to this many points, comparing a query with all is as quick as another level of centres.
MAX_FLAT_POINTS = 1024
USUAL_PROBES = 8
LLOYD_ROUNDS = 3
ROWS_PER_CENTRE = 40
# In units of the points' spread. Squares of larger values would overflow float32.
FARTHEST = 1e12
# Fewer queries are not worth waking a thread for.
MIN_THREAD_QUERIES = 1024


@dataclass(frozen=True)
class RegionIndex:
    """A `NeighborIndex` that compares a query only with the points of its nearest few regions.

    Point i lies in region ``regions[i]``. The regions' `centres` are indexed in the same way.
    Without centres the search is exact. A query's result never depends on the other queries.
    """

    points: Array
    regions: Array | None = None
    centres: "RegionIndex | None" = None
    n_probes: int = USUAL_PROBES

    def query(self, queries: Array, count: int) -> Neighbors:
        count = min(count, len(self.points))
        if self.points.shape[1] <= MAX_TREE_COLUMNS:
            return self._tree.query(queries, count)
        from dmelm.kernels.region_scan import LANES, LIST_LANES, scan_regions

        table, starts, positions, unit = self._table
        scaled, sums = _in_units(queries, unit), np.empty(LANES, np.float32)
        slots = np.zeros((len(queries), -(-count // LIST_LANES) * LIST_LANES), np.int32)
        squares = np.full(slots.shape, np.inf, np.float32)

        def scan(rows: Array, regions: Array) -> None:
            scan_regions(scaled, rows, regions, table, starts, count, slots, squares, sums)

        probes = np.zeros((len(queries), 1), np.intp)
        if self.centres:
            probes = self.centres.query(queries, self.n_probes).positions
        # Each query visits its regions from the nearest on. Queries that share one go together.
        rows = np.argsort(probes.T, axis=1)
        scan(rows.ravel(), np.take_along_axis(probes.T, rows, 1).ravel())
        # Where the probed regions hold too few points, the others are searched in turn.
        short = np.arange(len(queries))
        for region in range(len(starts) - 1):
            short = short[squares[short, count - 1] == np.inf]
            if not len(short):
                break
            rows = short[(probes[short] != region).all(axis=1)]
            scan(rows, np.full_like(rows, region))
        distances = unit * np.sqrt(squares[:, :count], dtype=np.float64)
        return Neighbors(positions.take(slots[:, :count]), distances)

    def region_of(self, queries: Array, threads: Threads = ONE_THREAD) -> Array:
        """Return the position of each query's nearest point, for an index of centres."""
        pieces = even_spans(len(queries), min(threads.count, len(queries) // MIN_THREAD_QUERIES))
        found = threads.map(lambda span: self.query(queries[span], 1).positions[:, 0], pieces)
        return np.concatenate(found)

    @cached_property
    def _tree(self) -> NeighborIndex:
        return TreeIndex(self.points)

    @cached_property
    def _table(self) -> tuple[Array, Array, Array, float]:
        """The `table` and `starts` of `scan_regions`, the point in each slot, and the scale."""
        from dmelm.kernels.region_scan import LANES

        regions = np.zeros(len(self.points), np.intp) if self.regions is None else self.regions
        sizes = np.bincount(regions, minlength=len(self.centres.points) if self.centres else 1)
        starts = np.r_[0, np.cumsum(-(-sizes // LANES))]
        order = np.argsort(regions, kind="stable")
        slots = np.arange(len(order)) + np.repeat(
            LANES * starts[:-1] - sizes.cumsum() + sizes, sizes
        )
        positions = np.zeros(LANES * starts[-1], np.intp)
        positions[slots] = order
        unit = 2.0 ** np.frexp(np.median(np.abs(self.points[:1000]).max(axis=1)))[1].item()
        size = int(starts[-1]) * self.points.shape[1] * LANES
        # Loads that straddle cache lines take twice as long.
        buffer = np.full(size + 16, np.inf, np.float32)
        table = buffer[-buffer.ctypes.data % 64 // 4 :][:size].reshape(starts[-1], -1, LANES)
        table[slots // LANES, :, slots % LANES] = _in_units(self.points[order], unit)
        return table, starts, positions, unit

    def __getstate__(self) -> dict[str, object]:
        """Leave the search tables behind: a worker makes them quicker than it receives them."""
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}


def _in_units(points: Array, unit: float) -> Array:
    clipped = np.clip(points, -FARTHEST * unit, FARTHEST * unit) if unit < 1e20 else points
    return np.ascontiguousarray(clipped / unit, np.float32)


def build_index(
    points: Array, n_probes: int = USUAL_PROBES, threads: Threads = ONE_THREAD
) -> RegionIndex:
    """Return an index of `points`, which are in random order, with about 2√n regions."""
    if len(points) <= MAX_FLAT_POINTS or points.shape[1] <= MAX_TREE_COLUMNS:
        return RegionIndex(points)
    centres = fit_regions(points, 2 * math.isqrt(len(points)), threads)
    return RegionIndex(
        points, centres.region_of(points, threads).astype(np.int32), centres, n_probes
    )


def fit_regions(points: Array, n_regions: int, threads: Threads = ONE_THREAD) -> RegionIndex:
    """Return the index of up to `n_regions` k-means centres of `points`, in random order."""
    centres, points = build_index(points[:n_regions]), points[: ROWS_PER_CENTRE * n_regions]
    for _ in range(LLOYD_ROUNDS):
        regions = centres.region_of(points, threads)
        means = sums_by_region(regions, points, len(centres.points)).means()
        centres = build_index(means.astype(points.dtype))
    return centres


def k_means(rows: Array, seeds: Array, n_rounds: int = 6) -> Array:
    """Return the centres after Lloyd's method with an exact search, less those with no rows."""
    centres, owners = seeds, nearest(rows, seeds, 1).positions[:, 0]
    for rounds_left in reversed(range(n_rounds)):
        sums = sums_by_region(owners, rows, len(centres))
        centres, owners = sums.means(), np.cumsum(sums.counts > 0)[owners] - 1
        if rounds_left:
            # A row within half of its centre's gap to the next one stays with it (Elkan, 2003).
            gaps = nearest(centres, centres, 2).distances[owners, -1]
            may_move = np.sqrt(squared_norms(rows - centres[owners])) >= gaps / 2
            owners[may_move] = nearest(rows[may_move], centres, 1).positions[:, 0]
    return centres


@dataclass(frozen=True)
class RegionSums:
    """The count of each region's rows, and the sum of their values. Blocks' sums can be added."""

    counts: Array
    sums: Array

    def __add__(self, other: "RegionSums") -> "RegionSums":
        return RegionSums(self.counts + other.counts, self.sums + other.sums)

    def means(self) -> Array:
        """Return the mean of each region that has any row."""
        return np.asarray(self.sums[self.counts > 0] / self.counts[self.counts > 0, None])


def sums_by_region(regions: Array, values: Array, n_regions: int) -> RegionSums:
    """Return the sums of the rows of `values`, of which row i is in region ``regions[i]``."""
    entries = (np.ones(len(regions)), regions, np.arange(len(regions) + 1))
    membership = sparse.csc_array(entries, (n_regions, len(regions)))
    return RegionSums(np.bincount(regions, minlength=n_regions), membership @ values)


@dataclass(frozen=True)
class Gathered:
    """Rows by region: each has its region, a key, its position in the input, and values.

    A row may be listed in several regions. Each region keeps its `bounds` rows of least key, so the
    result does not depend on how the rows were cut into blocks.
    """

    regions: Array
    keys: Array
    positions: Array
    values: Array
    bounds: Array


def gather_by_region(*parts: Gathered) -> Gathered:
    """Return the rows that the regions keep of all these, sorted by region and then by key."""
    regions, keys, positions = (
        np.concatenate([getattr(part, name) for part in parts])
        for name in ("regions", "keys", "positions")
    )
    order, bounds = np.lexsort((positions, keys, regions)), parts[0].bounds
    ranks = np.arange(len(order)) - np.searchsorted(regions[order], regions[order])
    kept = order[ranks < bounds[regions[order]]]
    values = np.concatenate([part.values for part in parts])[kept]
    return Gathered(regions[kept], keys[kept], positions[kept], values, bounds)
