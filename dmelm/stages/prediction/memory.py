"""What each stage of a predictor's fit needs of a worker's memory."""

from dmelm.engine.memory import IDLE_BYTES, SOLVE_MATRICES, USABLE_SHARE, Blocks, Need
from dmelm.engine.passes import results_held
from dmelm.engine.running import Capacity
from dmelm.errors import InputError
from dmelm.kernels.moments import MAX_TILE_BYTES, TILE_ROWS
from dmelm.kernels.prediction.experts import N_BLENDED
from dmelm.kernels.prediction.partitioning import MAX_COLUMNS, ROWS_PER_REGION
from dmelm.kernels.prediction.pilot import AUTO_WIDTHS, TRIED_WIDTHS, WIDE_PILOT_ROWS

# Statistics beside a wave's own: the total so far, two that arrive, their sum, and its temporaries.
ADDING_TALLIES = 5
# Copies of the sample's coded targets in a solve and in what calibrates it.
TARGET_COPIES = 10
MAX_AUTO_UNITS, MIN_AUTO_UNITS = 2**21, 2**12
MAX_AUTO_EXPERT_BYTES = 600_000_000
# One region's Gram matrix and factor, or the neighbourhoods of the metric.
REGION_BYTES = 50_000_000


def prediction_needs(
    blocks: Blocks, sample_size: int, width: int, n_targets: int, n_members: int
) -> list[Need]:
    """Return each stage's memory need. `width` counts hidden features, with the direct links."""
    sample, is_whole = blocks.bytes_of(sample_size), sample_size >= blocks.n_rows
    widest, coded = TRIED_WIDTHS[-1], 8 * sample_size * n_targets
    pilots = 8 * min(sample_size, WIDE_PILOT_ROWS) * widest + _solving_bytes(widest, sample_size)
    needs = [
        blocks.sampling("sample", sample_size),
        Need("tuning", n_members, 6 * sample + 3 * coded + pilots, 2 * sample + coded),
    ]
    if not is_whole:
        tile = min(MAX_TILE_BYTES, 8 * TILE_ROWS * (width + n_targets))
        summing = _block_bytes(blocks, 2 * n_targets) + tile + _pass_bytes(width + n_targets)
        needs.append(Need("moments", blocks.count, summing, 2 * sample + coded))
    solving = (
        _solve_need(width, n_targets, sample_size, is_whole).task_bytes + TARGET_COPIES * coded
    )
    return [*needs, Need("solve", n_members if is_whole else 1, solving, 2 * sample + coded)]


def expert_needs(blocks: Blocks, n_units: int, n_targets: int) -> list[Need]:
    """Return the needs of the stages that fit local experts with at most `n_units`."""
    n_units, n_columns = min(n_units, N_BLENDED * blocks.n_rows), blocks.n_columns
    # A block's rows as scaled and as points, its two residuals with copies, and its regions.
    block = _block_bytes(blocks, 2 * n_columns + 8 * n_targets + 20)
    kept = n_units * (24 + 3 * min(n_columns, MAX_COLUMNS) + 44 * n_targets)
    needs = [
        Need("residuals", blocks.count, block, kept),
        Need("regions", 1, REGION_BYTES + n_units * _laying_bytes(n_columns, n_targets)),
        Need("experts", n_units // (16 * N_BLENDED * ROWS_PER_REGION) + 1, REGION_BYTES, kept),
    ]
    if n_units < N_BLENDED * blocks.n_rows:
        sums = 8 * n_units * (1 + 2 * n_targets)
        needs.append(
            Need("pooling", blocks.count, block + results_held(sums) * sums, kept + 3 * sums)
        )
    return needs


def units_that_fit(n_columns: int, n_targets: int, capacity: Capacity) -> int:
    """Return the `max_units` of "auto": halved until half of the room is left for rows."""
    room, each = (
        (USABLE_SHARE * capacity.memory - IDLE_BYTES) / 2,
        _laying_bytes(n_columns, n_targets),
    )
    count = min(MAX_AUTO_UNITS, MAX_AUTO_EXPERT_BYTES // each)
    while count * each > room and count > MIN_AUTO_UNITS:
        count //= 2
    return max(count, MIN_AUTO_UNITS)


def _laying_bytes(n_columns: int, n_targets: int) -> int:
    """Return the bytes for each unit while regions are laid out: sorting, points and residuals."""
    return 100 + 10 * min(n_columns, MAX_COLUMNS) + 64 * n_targets


def _block_bytes(blocks: Blocks, values_per_row: int) -> int:
    """Return the bytes of reading a block, and of this many float64 values for each of its rows."""
    made = 8 * values_per_row * min(blocks.height, blocks.n_rows)
    return blocks.reading_bytes + blocks.bytes_of(blocks.height) + made


def _solve_need(width: int, n_targets: int, n_rows: int, is_whole: bool, n_copies: int = 1) -> Need:
    """Return the need of one solve: of rows in memory if `is_whole`, or else of their statistics."""
    solving = _solving_bytes(width, n_rows) if is_whole else _pass_bytes(width + n_targets)
    return Need("solve", 1, n_copies * solving)


def _solving_bytes(width: int, n_rows: int) -> int:
    """Return a solve's peak bytes. The dual, for fewer rows than units, also holds the features."""
    if n_rows > width:
        return 8 * SOLVE_MATRICES * width**2
    return 8 * n_rows * (2 * width + (SOLVE_MATRICES - 2) * n_rows)


def statistics_bytes(width: int) -> int:
    """Return a statistics's bytes: a square matrix for the kept rows, and one for the fold."""
    return 2 * 8 * width**2


def _pass_bytes(width: int) -> int:
    return (results_held(statistics_bytes(width)) + ADDING_TALLIES) * statistics_bytes(width)


def widest_that_fits(is_whole: bool, n_targets: int, capacity: Capacity) -> int:
    """Return the most units that a width of "auto" may have, with half the room left for rows."""
    needs = {
        width: _solve_need(width, n_targets, width + 1, is_whole, n_copies=2)
        for width in AUTO_WIDTHS
    }
    return max((width for width in needs if needs[width].fits(capacity)), default=AUTO_WIDTHS[0])


def check_width_fits(
    width: int, n_targets: int, n_rows: int, sample_size: int, capacity: Capacity
) -> None:
    """Refuse a solve that would only kill its worker."""
    is_whole = sample_size >= n_rows
    need = _solve_need(width, n_targets, n_rows, is_whole)
    if not need.fits(capacity):
        raise InputError(
            f"{width:,} hidden features need about {need.task_bytes / 1e9:.1f} GB in a task, "
            f"and {capacity.memory / 1e9:.1f} GB is at hand; give the workers more memory, or set "
            f"n_hidden to at most {widest_that_fits(is_whole, n_targets, capacity):,}"
        )
