"""What each stage of a predictor's fit needs of a worker's memory."""

from dmelm.engine.memory import SOLVE_MATRICES, Blocks, Need
from dmelm.engine.passes import blocks_each
from dmelm.engine.running import Capacity
from dmelm.errors import InputError
from dmelm.kernels.moments import MAX_TILE_BYTES, TILE_ROWS
from dmelm.kernels.prediction.tuning import AUTO_WIDTHS, TRIED_WIDTHS, WIDE_PILOT_ROWS

# Tallies beside a wave's own: the total so far, two that arrive, their sum, and its temporaries.
ADDING_TALLIES = 5


def prediction_needs(blocks: Blocks, sample_size: int, width: int, n_members: int) -> list[Need]:
    """Return each stage's memory need. `width` counts hidden features, with the direct links."""
    sample, is_whole = blocks.bytes_of(sample_size), sample_size >= blocks.n_rows
    widest = TRIED_WIDTHS[-1]
    pilots = 8 * min(sample_size, WIDE_PILOT_ROWS) * widest + _solving_bytes(widest, sample_size)
    needs = [
        blocks.sampling("sample", sample_size),
        Need("tuning", n_members, 6 * sample + pilots, 2 * sample),
    ]
    if not is_whole:
        tile = min(MAX_TILE_BYTES, 8 * TILE_ROWS * width)
        rows = blocks.reading_bytes + blocks.bytes_of(blocks.height)
        needs.append(Need("moments", blocks.count, rows + tile + _pass_bytes(width), 2 * sample))
    solving = _solve_need(width, sample_size, is_whole).task_bytes
    return [*needs, Need("solve", n_members if is_whole else 1, solving, 2 * sample)]


def _solve_need(width: int, n_rows: int, is_whole: bool, n_copies: int = 1) -> Need:
    """Return the need of one solve: of rows in memory if `is_whole`, or else of their tally."""
    solving = _solving_bytes(width, n_rows) if is_whole else _pass_bytes(width)
    return Need("solve", 1, n_copies * solving)


def _solving_bytes(width: int, n_rows: int) -> int:
    """Return a solve's peak bytes. The dual, for fewer rows than units, also holds the features."""
    if n_rows > width:
        return 8 * SOLVE_MATRICES * width**2
    return 8 * n_rows * (2 * width + (SOLVE_MATRICES - 2) * n_rows)


def tally_bytes(width: int) -> int:
    """Return a tally's bytes: a square matrix for the kept rows, and one for the fold."""
    return 2 * 8 * width**2


def _pass_bytes(width: int) -> int:
    return (blocks_each(tally_bytes(width)) + ADDING_TALLIES) * tally_bytes(width)


def widest_that_fits(is_whole: bool, capacity: Capacity) -> int:
    """Return the most units that a width of "auto" may have, with half the room left for rows."""
    needs = {width: _solve_need(width, width + 1, is_whole, n_copies=2) for width in AUTO_WIDTHS}
    return max((width for width in needs if needs[width].fits(capacity)), default=AUTO_WIDTHS[0])


def check_width_fits(width: int, n_rows: int, sample_size: int, capacity: Capacity) -> None:
    """Refuse a solve that would only kill its worker."""
    is_whole = sample_size >= n_rows
    need = _solve_need(width, n_rows, is_whole)
    if not need.fits(capacity):
        raise InputError(
            f"{width:,} hidden features need about {need.task_bytes / 1e9:.1f} GB in a task, "
            f"and {capacity.memory / 1e9:.1f} GB is at hand; give the workers more memory, or set "
            f"n_hidden to at most {widest_that_fits(is_whole, capacity):,}"
        )
