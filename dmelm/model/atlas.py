"""What makes an embedding an atlas: training rows with their clusters, and batches' offsets."""

from dataclasses import dataclass, replace
from typing import Any

from dmelm.kernels.arrays import Array
from dmelm.kernels.atlas.clusters import Clusters
from dmelm.kernels.atlas.correction import BatchOffsets, Centres, corrected_points
from dmelm.kernels.projection import Projection
from dmelm.kernels.regions import RegionIndex


@dataclass(frozen=True)
class Atlas:
    """Distinct training rows, as projected points in an `index`, and their clusters.

    Point i is the row at ``positions[i]`` of the input.
    """

    index: RegionIndex
    positions: Array
    clusters: Clusters | None


@dataclass(frozen=True)
class BatchCorrection:
    """From the input's rows to principal components with no batch effect.

    Batch ``names[i]`` has the code i, and had ``counts[i]`` rows.
    """

    projection: Projection
    names: tuple[str, ...]
    counts: Array
    centres: Centres
    batches: BatchOffsets

    def __call__(self, rows: Any, codes: Array) -> Array:
        return corrected_points(self.projection(rows), codes, self.centres, self.batches)

    def followed_by(self, inner: Projection) -> Projection:
        """Return its projection and then `inner`, a projection of its points, as one."""
        outer = self.projection
        assert outer.axes is not None
        step = outer.lift(inner.mean)
        mean = outer.mean + (step if outer.scale is None else step * outer.scale)
        return replace(
            outer, mean=mean, axes=outer.axes if inner.axes is None else outer.axes @ inner.axes
        )
