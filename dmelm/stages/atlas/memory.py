"""What the stages of an atlas need of a worker's memory."""

from dmelm.engine.memory import Blocks, Need
from dmelm.kernels.atlas.harmonising import GATHERED_ROWS, N_CENTRES

# The counts of batches and of clusters are not known when the plan is made.
USUAL_BATCHES, USUAL_CLUSTERS = 100, 50


def marker_bytes(n_clusters: int, n_columns: int) -> int:
    """Return the bytes of one `ClusterMoments`."""
    return 4 * 8 * n_clusters * n_columns


def marker_need(blocks: Blocks) -> Need:
    """Return the need of the markers. A task holds its total so far, a block's, and their sum."""
    moments = marker_bytes(min(USUAL_CLUSTERS, blocks.n_rows // 10 + 1), blocks.n_columns)
    return Need("markers", blocks.count, blocks.reading_bytes + 3 * moments, moments)


def batch_needs(blocks: Blocks, width: int) -> list[Need]:
    """Return the needs of correcting batches in `width` principal components."""
    n_points, offsets = min(GATHERED_ROWS, blocks.n_rows), 8 * USUAL_BATCHES * N_CENTRES * width
    summing = blocks.reading_bytes + 4 * 8 * width * min(blocks.height, blocks.n_rows) + 3 * offsets
    rounds = 8 * n_points * (3 * N_CENTRES + 4 * width) + 4 * offsets
    return [
        Need("batch sums", blocks.count, summing, 4 * n_points * width + offsets),
        Need("batch rounds", 1, rounds, 4 * n_points * width),
    ]
