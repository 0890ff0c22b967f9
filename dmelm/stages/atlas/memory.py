"""What the stages of an atlas need of a worker's memory."""

from dmelm.engine.memory import Blocks, Need
from dmelm.kernels.atlas.harmonising import GATHERED_ROWS, N_CENTRES

# The counts of batches and of clusters are not known when the plan is made.
USUAL_BATCHES, USUAL_CLUSTERS = 100, 50
# Other levels and the user's classes get markers too, while all their moments stay within these.
MAX_GROUPS, MAX_MOMENT_BYTES = 2000, 2**25


def marker_bytes(
    n_clusters: int, n_rows: int, n_columns: int, values_per_row: int | None = None
) -> int:
    """Return the most bytes of the moments of these rows, which are sparse if the rows are."""
    if values_per_row is None:
        return 4 * 8 * n_clusters * n_columns
    # An entry has three sums and a column. A row takes two values for each of its non-zeros.
    return (3 * 8 + 4) * min(n_clusters * n_columns, n_rows * values_per_row // 2)


def max_groups(n_rows: int, n_columns: int, for_spare_level: bool = False) -> int:
    """Return how many clusters and classes, in all, the pass for the markers may sum over.

    However wide the rows, there is room for a usual number, but not for levels beyond the default.
    """
    fitting = MAX_MOMENT_BYTES // marker_bytes(1, n_rows, n_columns)
    if not for_spare_level:
        fitting = max(fitting, USUAL_CLUSTERS)
    return min(fitting, MAX_GROUPS, n_rows)


def marker_need(blocks: Blocks) -> Need:
    """Return the need of the markers. A task holds a block's moments, another's, and their sum."""
    n_groups = max_groups(blocks.n_rows, blocks.n_columns)
    total, of_block = (
        marker_bytes(n_groups, n_rows, blocks.n_columns, blocks.values_per_row)
        for n_rows in (blocks.n_rows, blocks.height)
    )
    return Need("markers", blocks.count, blocks.reading_bytes + 3 * of_block, 2 * total)


def batch_needs(blocks: Blocks, width: int) -> list[Need]:
    """Return the needs of correcting batches in `width` principal components."""
    n_points, offsets = min(GATHERED_ROWS, blocks.n_rows), 8 * USUAL_BATCHES * N_CENTRES * width
    summing = blocks.reading_bytes + 4 * 8 * width * min(blocks.height, blocks.n_rows) + 3 * offsets
    rounds = 8 * n_points * (3 * N_CENTRES + 4 * width) + 4 * offsets
    return [
        Need("batch sums", blocks.count, summing, 4 * n_points * width + offsets),
        Need("batch rounds", 1, rounds, 4 * n_points * width),
    ]
