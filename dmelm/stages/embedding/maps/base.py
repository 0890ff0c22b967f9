"""The interface of a kind of map."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

from dask.delayed import Delayed

from dmelm.kernels.arrays import Array
from dmelm.kernels.embedding.trust import TrustFunction
from dmelm.model.embedding import PointMap
from dmelm.stages.embedding.context import Context
from dmelm.stages.embedding.search import Entry


@dataclass(frozen=True)
class Forward:
    """A fitted map from points to a layout's coordinates.

    Attributes
    ----------
    landmarks, coordinates
        The landmarks that it learnt from, and their places in the layout.
    origin
        The place in the layout that becomes zero.
    error
        How far it puts held-out points from the layout, relative to the layout's spread.
    member_weights, manifold_penalty
        The values of the estimator's attributes for them.
    settings
        Whatever else it chose, for the run's record.
    """

    map: PointMap
    landmarks: Array
    coordinates: Array
    origin: Array
    error: float
    member_weights: tuple[float, ...] = (1.0,)
    manifold_penalty: float = 0.0
    settings: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Backward:
    """Trust, the map from coordinates to points of `trust.projection`, and its round-trip error."""

    trust: TrustFunction
    inverse: PointMap
    error: float


class MapFitter(Protocol):
    """A way to fit maps to a layout. An entry in `MAPS` is all that a new one needs."""

    def forward(self, context: Context, entry: Entry) -> Delayed:
        """Return the task of the `Forward` map. Slow stages are finished before it returns."""

    def backward(self, context: Context, entry: Entry, forward: Delayed) -> Delayed:
        """Return the task of the `Backward` map, for a `forward` one that may be of any kind."""
