"""What a fitted `ManifoldELM` or `LTSA` holds, and how it maps rows."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from dmelm.kernels.arrays import Array, tiles
from dmelm.kernels.embedding.blend import Blend
from dmelm.kernels.embedding.candidates import Candidate
from dmelm.kernels.embedding.diagnostics import Diagnostics
from dmelm.kernels.embedding.dimension import Dimension
from dmelm.kernels.embedding.members import Hyperparameters, Network
from dmelm.kernels.embedding.trust import DensityTrust, Trust
from dmelm.kernels.layers import RandomUnits
from dmelm.kernels.projection import Projection
from dmelm.kernels.readout import Readout


@dataclass(frozen=True)
class Ensemble:
    """`weights` and `errors` have an entry for every member; `networks` only for those in use.

    Errors are out of sample, relative to the coordinates' spread.
    """

    networks: tuple[Network | Blend, ...]
    weights: tuple[float, ...]
    errors: tuple[float, ...]
    error: float
    dtype: str

    def __call__(self, points: Array) -> Array:
        outputs = [weight * network(points, self.dtype) for weight, network in self._terms]
        return np.asarray(np.sum(outputs, axis=0))

    @cached_property
    def _terms(self) -> list[tuple[float, Network | Blend]]:
        """Weights and networks. Those of random units fold into one wide network."""
        terms = list(zip(filter(None, self.weights), self.networks, strict=True))
        layers, coefficients, intercepts = [], [], []
        for weight, network in terms:
            if not (isinstance(network, Network) and isinstance(network.units, RandomUnits)):
                return terms
            layers.append(network.units)
            coefficients.append(weight * network.readout.coefficients)
            intercepts.append(weight * network.readout.intercept)
        units = replace(layers[0], weights=np.hstack([layer.weights for layer in layers]))
        return [(1.0, Network(units, Readout(np.vstack(coefficients), np.sum(intercepts, axis=0))))]


@dataclass(frozen=True)
class Embedder:
    """A pure function of one row. `origin` puts the mean of the sample's coordinates at zero."""

    projection: Projection
    ensemble: Ensemble
    origin: Array

    def __call__(self, rows: Array) -> Array:
        coordinates = np.empty((rows.shape[0], len(self.origin)))
        # Tall tiles let the rows that share a region be searched together.
        for span in tiles(len(coordinates), max(self.projection.width // 8, 4), min_rows=256):
            coordinates[span] = self.ensemble(self.projection(rows[span])) - self.origin
        return coordinates


@dataclass(frozen=True)
class Search:
    """How the layout was found. `notes` are notes on what an exact LTSA set aside."""

    sample_size: int
    dimension: Dimension
    chosen: Candidate
    candidates: tuple[Candidate, ...]
    notes: tuple[str, ...]


@dataclass(frozen=True)
class Manifold:
    """The maps both ways, the projected landmarks with their coordinates, and the evidence."""

    embedder: Embedder
    trust: Trust | DensityTrust
    inverse: Network | Blend
    inverse_error: float
    landmarks: Array
    landmark_embedding: Array
    search: Search
    hyperparameters: Hyperparameters
    diagnostics: Diagnostics

    def __call__(self, rows: Array) -> Array:
        return self.embedder(rows)

    @property
    def warnings(self) -> tuple[str, ...]:
        return self.diagnostics.warnings + self.search.notes

    def rows_at(self, coordinates: Array) -> Array:
        """Return the rows on the manifold at these coordinates."""
        return self.trust.projection.restore(self.inverse(coordinates + self.embedder.origin))


@dataclass(frozen=True)
class LTSAResult:
    """Coordinates and component numbers of all rows, and the largest component's eigenvalues."""

    embedding: Array
    labels: Array
    eigenvalues: Array
    residuals: Array
    n_copies: int = 0
