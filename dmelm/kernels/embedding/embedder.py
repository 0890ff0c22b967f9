"""The fitted map from rows to coordinates."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from dmelm.kernels.arrays import Array, tiles
from dmelm.kernels.embedding.blend import Blend
from dmelm.kernels.embedding.members import Member, Network, relative_error
from dmelm.kernels.embedding.projection import Projection
from dmelm.kernels.layers import RandomUnits
from dmelm.kernels.readout import Readout
from dmelm.kernels.selection import member_weights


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
        units = replace(layers[0], weights=np.hstack([own.weights for own in layers]))
        return [(1.0, Network(units, Readout(np.vstack(coefficients), np.sum(intercepts, axis=0))))]


def select(members: Sequence[Member], dtype: str) -> Ensemble:
    """Weigh the members by their out-of-sample residuals, and drop those with no weight."""
    residuals = [member.residuals for member in members]
    weights = member_weights(residuals)
    return Ensemble(
        tuple(member.network for member, weight in zip(members, weights, strict=True) if weight),
        tuple(weights.tolist()),
        tuple(member.error for member in members),
        relative_error(np.tensordot(weights, residuals, 1)),
        dtype,
    )


@dataclass(frozen=True)
class Embedder:
    """A pure function of one row. `origin` puts the mean of the sample's coordinates at zero."""

    projection: Projection
    ensemble: Ensemble
    origin: Array

    def __call__(self, rows: Array) -> Array:
        coordinates = np.empty((len(rows), len(self.origin)))
        for span in tiles(len(rows), self.projection.width, min_rows=256):
            coordinates[span] = self.ensemble(self.projection(rows[span])) - self.origin
        return coordinates
