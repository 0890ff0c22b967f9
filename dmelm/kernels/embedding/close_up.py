"""A fitted embedding seen row by row, on a part of its sample."""

from dataclasses import dataclass

from dmelm.kernels.arrays import Array
from dmelm.kernels.embedding.manifold import Manifold
from dmelm.kernels.embedding.preparation import Sample
from dmelm.kernels.embedding.quality import judged_neighbors, local_distortion
from dmelm.kernels.randomness import sample_positions

MAX_ROWS, MAX_VALUES = 4000, 4_000_000


@dataclass(frozen=True)
class CloseUp:
    rows: Array
    coordinates: Array
    distortions: Array
    trust: Array


def close_up(sample: Sample, manifold: Manifold) -> CloseUp:
    size = max(min(MAX_ROWS, MAX_VALUES // sample.rows.shape[1]), 100)
    rows = sample.rows[sample_positions(len(sample.rows), size, seed=0)]
    points, coordinates = manifold.embedder.projection(rows), manifold.embedder(rows)
    distortions = local_distortion(
        points, coordinates, points, coordinates, judged_neighbors(len(rows))
    )
    return CloseUp(rows, coordinates, distortions, manifold.surroundings.trust(rows))
