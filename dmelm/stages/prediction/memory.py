"""What each stage of a predictor's fit needs of a worker's memory, from shapes alone."""

from dmelm.engine.memory import SOLVE_MATRICES, Blocks, Need
from dmelm.engine.passes import results_held
from dmelm.kernels.moments import MAX_TILE_BYTES, TILE_ROWS
from dmelm.kernels.prediction.experts import N_BLENDED
from dmelm.kernels.prediction.partitioning import ROWS_PER_REGION
from dmelm.kernels.prediction.pilot import TRIED_WIDTHS, WIDE_PILOT_ROWS

# Copies of the statistics that a worker holds beside its threads': the total so far, two that
# arrive from other workers, and their sum.
WORKER_COPIES = 4
# Copies of the sample's coded targets in a solve and in the calibration after it.
TARGET_COPIES = 10
# One region's Gram matrix and its factor, or the neighbourhoods that the metric is learnt on.
REGION_BYTES = 50_000_000
# The fewest regions that one task solves, so that scheduling costs little beside solving.
REGIONS_PER_TASK = 16


def tuning_need(blocks: Blocks, sample_size: int, n_targets: int, n_members: int) -> Need:
    """Return the need of the pilot fits, which hold several copies of the sample."""
    sample, coded = blocks.bytes_of(sample_size), 8 * sample_size * n_targets
    widest = TRIED_WIDTHS[-1]
    pilots = 8 * min(sample_size, WIDE_PILOT_ROWS) * widest + _solve_bytes(widest, sample_size)
    return Need("tuning", n_members, 6 * sample + 3 * coded + pilots, 2 * sample + coded)


def solving_needs(
    blocks: Blocks, sample_size: int, width: int, n_targets: int, n_members: int
) -> list[Need]:
    """Return the needs of a readout of `width` hidden features: any pass, and then the solve."""
    coded = 8 * sample_size * n_targets
    kept = 2 * blocks.bytes_of(sample_size) + coded
    if sample_size >= blocks.n_rows:
        solve = _solve_bytes(width, sample_size) + TARGET_COPIES * coded
        return [Need("solve", n_members, solve, kept)]
    size = statistics_bytes(width + n_targets)
    tile = min(MAX_TILE_BYTES, 8 * TILE_ROWS * (width + n_targets))
    per_thread, per_worker = (results_held(size) + 1) * size, WORKER_COPIES * size
    summing = _block_bytes(blocks, 2 * n_targets) + tile + per_thread
    return [
        Need("moments", blocks.count, summing, kept + per_worker),
        Need("solve", 1, per_thread + per_worker + TARGET_COPIES * coded, kept),
    ]


def expert_needs(blocks: Blocks, n_units: int, n_inputs: int, n_targets: int) -> list[Need]:
    """Return the needs of the stages that fit at most `n_units` to points with `n_inputs`."""
    n_units, n_columns = min(n_units, N_BLENDED * blocks.n_rows), max(blocks.n_columns, n_inputs)
    # A block's rows as scaled and as points, its two residuals with copies, and its regions.
    block = _block_bytes(blocks, 2 * n_columns + 8 * n_targets + 20)
    kept = n_units * (24 + 3 * n_inputs + 44 * n_targets)
    n_tasks = n_units // (REGIONS_PER_TASK * N_BLENDED * ROWS_PER_REGION) + 1
    needs = [
        Need("residuals", blocks.count, block, kept),
        Need("regions", 1, REGION_BYTES + n_units * bytes_per_expert_unit(n_inputs, n_targets)),
        Need("experts", n_tasks, REGION_BYTES, kept),
    ]
    if n_units < N_BLENDED * blocks.n_rows:
        sums = 8 * n_units * (1 + 2 * n_targets)
        needs.append(
            Need("pooling", blocks.count, block + results_held(sums) * sums, kept + 3 * sums)
        )
    return needs


def bytes_per_expert_unit(n_inputs: int, n_targets: int) -> int:
    """Return a unit's bytes while regions are laid out: for sorting, its point and residuals."""
    return 100 + 10 * n_inputs + 64 * n_targets


def statistics_bytes(width: int) -> int:
    """Return the bytes of `SufficientStatistics`: a square matrix for each side of the fold."""
    return 2 * 8 * width**2


def _block_bytes(blocks: Blocks, values_per_row: int) -> int:
    """Return the bytes of reading a block, and of this many float64 values for each of its rows."""
    made = 8 * values_per_row * min(blocks.height, blocks.n_rows)
    return blocks.reading_bytes + blocks.bytes_of(blocks.height) + made


def _solve_bytes(width: int, n_rows: int) -> int:
    """Return a solve's peak bytes. The dual, for fewer rows than units, also holds the features."""
    if n_rows > width:
        return 8 * SOLVE_MATRICES * width**2
    return 8 * n_rows * (2 * width + (SOLVE_MATRICES - 2) * n_rows)
