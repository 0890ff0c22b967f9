"""A fitted embedding seen row by row, on a part of its sample."""

from dataclasses import dataclass

from dmelm.kernels.arrays import Array, dense
from dmelm.kernels.embedding.quality import local_distortion, validation_neighbors
from dmelm.kernels.randomness import sample_positions
from dmelm.kernels.sample import Sample
from dmelm.model.embedding import Manifold

MAX_ROWS, MAX_VALUES = 4000, 4_000_000


@dataclass(frozen=True)
class RowDiagnostics:
    rows: Array
    coordinates: Array
    distortions: Array
    trust: Array


def row_diagnostics(sample: Sample, manifold: Manifold) -> RowDiagnostics:
    size = max(min(MAX_ROWS, MAX_VALUES // sample.rows.shape[1]), 100)
    rows = dense(sample.rows[sample_positions(len(sample.positions), size, seed=0)])
    points, coordinates = manifold.embedder.projection(rows), manifold.embedder(rows)
    distortions = local_distortion(
        points, coordinates, points, coordinates, validation_neighbors(len(rows))
    )
    return RowDiagnostics(rows, coordinates, distortions, manifold.trust(rows))
