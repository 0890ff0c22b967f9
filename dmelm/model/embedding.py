"""What a fitted `ManifoldELM` or `LTSA` holds, and how it maps rows."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol

import numpy as np

from dmelm.kernels.arrays import Array, tiles
from dmelm.kernels.embedding.members import Network
from dmelm.kernels.embedding.trust import TrustFunction
from dmelm.kernels.layers import RandomUnits
from dmelm.kernels.projection import Projection
from dmelm.kernels.readout import Readout
from dmelm.model.atlas import Atlas, BatchCorrection


class PointMap(Protocol):
    """A map between projected points and a layout's coordinates, of `width` hidden units."""

    @property
    def width(self) -> int: ...

    def __call__(self, points: Array) -> Array: ...


@dataclass(frozen=True)
class Ensemble:
    """The weighted mean of networks, whose hidden units are computed in this `dtype`."""

    networks: tuple[Network, ...]
    weights: tuple[float, ...]
    dtype: str

    @property
    def width(self) -> int:
        return self.networks[0].width

    def __call__(self, points: Array) -> Array:
        outputs = [weight * network(points, self.dtype) for weight, network in self._terms]
        return np.asarray(np.sum(outputs, axis=0))

    @cached_property
    def _terms(self) -> list[tuple[float, Network]]:
        """Weights and networks. Those of random units fold into one wide network."""
        terms = list(zip(self.weights, self.networks, strict=True))
        layers, coefficients, intercepts = [], [], []
        for weight, network in terms:
            if not isinstance(network.units, RandomUnits):
                return terms
            layers.append(network.units)
            coefficients.append(weight * network.readout.coefficients)
            intercepts.append(weight * network.readout.intercept)
        units = replace(layers[0], weights=np.hstack([layer.weights for layer in layers]))
        return [(1.0, Network(units, Readout(np.vstack(coefficients), np.sum(intercepts, axis=0))))]


@dataclass(frozen=True)
class Embedder:
    """The coordinates of a row: ``map(projection(row)) - origin``."""

    projection: Projection
    map: PointMap
    origin: Array

    def __call__(self, rows: Array) -> Array:
        coordinates = np.empty((rows.shape[0], len(self.origin)))
        # Tall tiles let the rows that share a region be searched together.
        for span in tiles(len(coordinates), max(self.projection.width // 8, 4), min_rows=256):
            coordinates[span] = self.map(self.projection(rows[span])) - self.origin
        return coordinates


@dataclass(frozen=True)
class FitSummary:
    """The values of those fitted attributes of a `ManifoldELM` that its maps do not hold."""

    layout: str
    sample_size: int
    n_neighbors: int
    intrinsic_dimension: int
    member_weights: tuple[float, ...]
    manifold_penalty: float
    distortion: float
    trustworthiness: float
    inverse_error: float


@dataclass(frozen=True)
class Manifold:
    """The maps both ways, trust, and the projected landmarks with their coordinates.

    With a `correction`, the rows that `embedder` and `trust` take are those that it returns.
    Only models from before format 3 have no `atlas`.
    """

    embedder: Embedder
    trust: TrustFunction
    inverse: PointMap
    landmarks: Array
    landmark_embedding: Array
    summary: FitSummary
    atlas: Atlas | None = None
    correction: BatchCorrection | None = None

    def __call__(self, rows: Array) -> Array:
        return self.embedder(rows)

    def rows_at(self, coordinates: Array) -> Array:
        """Return the rows on the manifold at these coordinates."""
        return self.restore(self.inverse(coordinates + self.embedder.origin))

    def restore(self, points: Array) -> Array:
        """Return the rows, in the input's columns and units, that project to `points`."""
        rows = self.trust.projection.restore(points)
        return self.correction.projection.restore(rows) if self.correction else rows

    def with_first_projection(self, projection: Projection) -> "Manifold":
        """Return the model for other rows, which `projection` takes to the same first points."""
        if self.correction:
            return replace(self, correction=replace(self.correction, projection=projection))
        embedder = replace(self.embedder, projection=projection)
        return replace(self, embedder=embedder, trust=self.trust.with_projection(projection))

    @property
    def input_embedder(self) -> Embedder:
        """The embedder of rows in the input's columns that have no batch effect."""
        if self.correction is None:
            return self.embedder
        projection = self.correction.followed_by(self.embedder.projection)
        return replace(self.embedder, projection=projection)


@dataclass(frozen=True)
class LTSAResult:
    """Coordinates and component numbers of all rows, and the largest component's eigenvalues."""

    embedding: Array
    labels: Array
    eigenvalues: Array
    residuals: Array
    n_copies: int = 0
