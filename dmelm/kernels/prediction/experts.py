"""Local experts: a kernel ridge for each region, blended over a row's nearest regions."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from dmelm.kernels.activations import RADIAL_KERNELS
from dmelm.kernels.arrays import Array, spans, squared_norms
from dmelm.kernels.prediction.city_block import CityBlock
from dmelm.kernels.regions import RegionIndex

# Each row belongs to this many regions, so that predictions have no step between them.
N_BLENDED = 3
# Small enough that a tile and its temporaries stay in a core's own cache.
TILE_VALUES = 2**15
# Rows are sorted by region this many at a time, which bounds the memory of a prediction.
SORTED_ROWS = 2**17
# A Gram matrix is formed in bands of this height, which skips most of its unused triangle.
BAND_ROWS = 160
# Keeps a Gram matrix definite although its entries were rounded to float32.
FLOAT32_RIDGE = 2e-5


def _matern(tile: Array, distances: Array, curvature: float) -> None:
    """Overwrite squared distances r² with ``(1 + r + curvature r²) exp(-r)``."""
    np.sqrt(tile, out=distances)
    tile *= curvature
    tile += distances
    tile += 1
    np.negative(distances, out=distances)
    # Smaller values change no sum, and their products are slow denormal numbers.
    tile *= np.exp(np.maximum(distances, -60, out=distances), out=distances)


# From rough to smooth. Each overwrites a tile of scaled squared distances, and may use a spare one.
LOCAL_KERNELS: dict[str, Callable[[Array, Array], object]] = {
    "laplace": lambda tile, _: RADIAL_KERNELS["laplace"](tile),
    "matern_3/2": lambda tile, spare: _matern(tile, spare, 0),
    "matern_5/2": lambda tile, spare: _matern(tile, spare, 1 / 3),
    "gaussian": lambda tile, _: RADIAL_KERNELS["gaussian"](tile),
}


def tile_buffers() -> Array:
    """Return room for two tiles, to be reused: on a dask worker, allocating again is slow."""
    return np.empty((2, TILE_VALUES))


@dataclass(frozen=True)
class Region:
    """One region's units: the points that they lie at, their kernel and its length."""

    points: Array
    kernel: str
    length: float

    def tiles(self, queries: Array, buffers: Array) -> Iterator[tuple[slice, Array]]:
        """Yield the kernel between the queries and the units, each tile in place of the last."""
        origin = self.points[0].astype(np.float64)
        units, others = ((part - origin) / self.length for part in (self.points, queries))
        weights = np.vstack([-2 * units.T, np.ones(len(units)), squared_norms(units)])
        padded = np.column_stack([others, squared_norms(others), np.ones(len(others))])
        for span in spans(len(queries), TILE_VALUES // len(units)):
            size = (span.stop - span.start) * len(units)
            tile, spare = (buffer[:size].reshape(-1, len(units)) for buffer in buffers)
            np.matmul(padded[span], weights, out=tile)
            # At a unit only rounding is left, which a square root would magnify.
            LOCAL_KERNELS[self.kernel](np.maximum(tile, 1e-13, out=tile), spare)
            yield span, tile

    def gram(self) -> Array:
        """Return a matrix whose lower triangle is the kernel's: Cholesky reads no more."""
        gram, buffers = np.zeros((len(self.points),) * 2), tile_buffers()
        for band in spans(len(gram), BAND_ROWS):
            later = replace(self, points=self.points[band.start :])
            for span, tile in later.tiles(self.points[band], buffers):
                gram[band, band.start :][span] = tile
        return gram.T


@dataclass(frozen=True)
class CityBlockRegion(Region):
    """A region whose Laplace kernel measures distance along the axes."""

    city_block: CityBlock

    def tiles(self, queries: Array, buffers: Array) -> Iterator[tuple[slice, Array]]:
        units = self.city_block.prepared(self.points)
        for span in spans(len(queries), TILE_VALUES // len(self.points)):
            size = (span.stop - span.start) * len(self.points)
            tile, spare = (
                buffer[:size].reshape(-1, len(self.points))
                for buffer in (buffers[0], buffers[1].view(np.float32))
            )
            tile[:] = np.exp(self.city_block.exponents(queries[span], units, spare), out=spare)
            yield span, tile

    def gram(self) -> Array:
        gram = super().gram()
        gram[np.diag_indices(len(gram))] *= 1 + FLOAT32_RIDGE
        return gram


@dataclass(frozen=True)
class Partition:
    """The regions, and their units.

    Scaled rows times `axes` are points. Region c has a unit at each of the `points` that
    ``members[starts[c]:starts[c + 1]]`` names, with a kernel of length ``lengths[c]``. Distances
    are Euclidean, unless there is a `city_block`, in whose `locations` the `centres` then lie.
    """

    axes: Array
    centres: Array
    points: Array
    members: Array
    starts: Array
    lengths: Array
    kernel: str
    n_blended: int = N_BLENDED
    city_block: CityBlock | None = None

    def units(self, region: int) -> slice:
        """Return where a region's units are in `members`, and in the experts' coefficients."""
        return slice(self.starts[region], self.starts[region + 1])

    def region(self, region: int) -> Region:
        units = (self.points[self.members[self.units(region)]], self.kernel, self.lengths[region])
        return CityBlockRegion(*units, self.city_block) if self.city_block else Region(*units)

    def visits(self, points: Array) -> Iterator[tuple[int, Array, Array]]:
        """Yield each region that has any of the points, their places, and its share in each."""
        locations = self.city_block.locations(points) if self.city_block else points
        regions, shares = memberships(self._index, locations, self.n_blended)
        order = np.argsort(regions, axis=None, kind="stable")
        visited, firsts = np.unique(regions.ravel()[order], return_index=True)
        for region, entries in zip(visited, np.split(order, firsts[1:]), strict=False):
            yield region, entries // regions.shape[1], shares.ravel()[entries]

    @cached_property
    def _index(self) -> RegionIndex:
        return RegionIndex(self.centres)


@dataclass(frozen=True)
class Experts:
    """The regions, and each unit's coefficients. Far from every unit they add nothing."""

    partition: Partition
    coefficients: Array

    def scores(self, scaled: Array) -> Array:
        """Return the blend of the nearest regions' predictions, for scaled rows."""
        regions, scores = self.partition, np.zeros((len(scaled), self.coefficients.shape[1]))
        buffers = tile_buffers()
        for span in spans(len(scaled), SORTED_ROWS):
            points = scaled[span] @ regions.axes
            for region, places, shares in regions.visits(points):
                coefficients = self.coefficients[regions.units(region)]
                tiles = regions.region(region).tiles(points[places], buffers)
                outputs = np.concatenate([tile @ coefficients for _, tile in tiles])
                scores[span][places] += shares[:, None] * outputs
        return scores


def memberships(centres: RegionIndex, points: Array, count: int) -> tuple[Array, Array]:
    """Return each point's `count` nearest regions, and their shares, which sum to one.

    A share goes as the squared margin over the next region, so it falls to zero at a region's edge.
    """
    found = centres.query(points, count + 1)
    distances = found.distances[:, :count]
    edge = found.distances[:, -1:] * (1 + 1e-9 if found.distances.shape[1] > count else 2)
    margins = (edge - distances) ** 2 + 1e-300
    return found.positions[:, :count], margins / margins.sum(axis=1, keepdims=True)
