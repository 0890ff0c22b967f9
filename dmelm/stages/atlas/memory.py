"""What the stages of an atlas need of a worker's memory."""

from dmelm.engine.memory import Blocks, Need
from dmelm.kernels.atlas.harmonising import GATHERED_ROWS, N_CENTRES

# For each landmark: its neighbours, its edges, and their copies while the graph is coarsened.
CLUSTER_BYTES = 2300
# The counts of batches and of clusters are not known when the plan is made.
USUAL_BATCHES, USUAL_CLUSTERS = 200, 100


def marker_bytes(n_clusters: int, n_columns: int) -> int:
    """Return the bytes of one `ClusterMoments`."""
    return 4 * 8 * n_clusters * n_columns


def cluster_needs(blocks: Blocks, n_landmarks: int, width: int) -> list[Need]:
    """Return the needs of clustering landmarks of `width` columns, and of the markers."""
    moments = marker_bytes(min(USUAL_CLUSTERS, blocks.n_rows // 10 + 1), blocks.n_columns)
    return [
        Need(
            "leiden", 1, n_landmarks * CLUSTER_BYTES, 3 * 4 * n_landmarks * width, is_optional=True
        ),
        # A task holds its total so far, a block's moments, and their sum.
        Need(
            "markers", blocks.count, blocks.reading_bytes + 3 * moments, moments, is_optional=True
        ),
    ]


def batch_needs(blocks: Blocks, width: int) -> list[Need]:
    """Return the needs of correcting batches in `width` principal components."""
    n_points, offsets = min(GATHERED_ROWS, blocks.n_rows), 8 * USUAL_BATCHES * N_CENTRES * width
    summing = blocks.reading_bytes + 4 * 8 * width * min(blocks.height, blocks.n_rows) + 3 * offsets
    rounds = 8 * n_points * (3 * N_CENTRES + 4 * width) + 4 * offsets
    return [
        Need("batch sums", blocks.count, summing, 4 * n_points * width + offsets),
        Need("batch rounds", 1, rounds, 4 * n_points * width),
    ]
