"""The distortion and the trust of single rows, on a part of a fit's sample."""

from dataclasses import dataclass

from dmelm.kernels.arrays import Array
from dmelm.kernels.embedding.quality import local_distortion, validation_neighbors
from dmelm.kernels.randomness import sample_positions
from dmelm.kernels.sample import Sample
from dmelm.model.embedding import Manifold

# Enough to fill a chart. The rows are searched by brute force, so wide ones are fewer.
MIN_ROWS, MAX_ROWS, MAX_VALUES = 100, 4000, 4_000_000


@dataclass(frozen=True)
class RowDiagnostics:
    """Some rows' `places` in the sample, and what the model makes of them."""

    places: Array
    coordinates: Array
    distortions: Array
    trust: Array


def row_diagnostics(sample: Sample, manifold: Manifold) -> RowDiagnostics:
    size = max(min(MAX_ROWS, MAX_VALUES // manifold.embedder.projection.width), MIN_ROWS)
    places = sample_positions(len(sample.positions), size, seed=0)
    rows = sample.rows[places]
    points, coordinates = manifold.embedder.projection(rows), manifold.embedder(rows)
    distortions = local_distortion(
        points, coordinates, points, coordinates, validation_neighbors(len(places))
    )
    return RowDiagnostics(places, coordinates, distortions, manifold.trust(rows))
