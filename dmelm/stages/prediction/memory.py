"""What each stage of a predictor's fit needs of a worker's memory."""

from dmelm.engine.memory import IDLE_BYTES, SOLVE_MATRICES, USABLE_SHARE, Blocks, Need
from dmelm.engine.passes import blocks_each
from dmelm.engine.running import Capacity
from dmelm.errors import InputError
from dmelm.kernels.moments import MAX_TILE_BYTES, TILE_ROWS
from dmelm.kernels.prediction.tuning import AUTO_WIDTHS, TRIED_WIDTHS, WIDE_PILOT_ROWS

# Tallies beside a wave's own: the total so far, two that arrive, their sum, and its temporaries.
ADDING_TALLIES = 5


def prediction_needs(blocks: Blocks, sample_size: int, width: int, n_members: int) -> list[Need]:
    """`width` counts the hidden features, with the direct links."""
    sample, is_whole = blocks.bytes_of(sample_size), sample_size >= blocks.n_rows
    pilots = 8 * min(sample_size, WIDE_PILOT_ROWS) * TRIED_WIDTHS[-1] + _solving_bytes(
        TRIED_WIDTHS[-1], sample_size
    )
    needs = [
        blocks.sampling("sample", sample_size),
        Need("tuning", n_members, 6 * sample + pilots, 2 * sample),
    ]
    if not is_whole:
        tile = min(MAX_TILE_BYTES, 8 * TILE_ROWS * width)
        rows = blocks.reading_bytes + blocks.bytes_of(blocks.height)
        needs.append(Need("moments", blocks.count, rows + tile + _pass_bytes(width), 2 * sample))
    solving = _solving_bytes(width, sample_size) if is_whole else _pass_bytes(width)
    return [*needs, Need("solve", n_members if is_whole else 1, solving, 2 * sample)]


def _solving_bytes(width: int, n_rows: int) -> int:
    """With fewer rows than units, the dual holds the features and matrices of the rows' side."""
    if n_rows > width:
        return 8 * SOLVE_MATRICES * width**2
    return 8 * n_rows * (2 * width + (SOLVE_MATRICES - 2) * n_rows)


def tally_bytes(width: int) -> int:
    """A square matrix for the kept rows, and one for the fold."""
    return 2 * 8 * width**2


def _pass_bytes(width: int) -> int:
    return (blocks_each(tally_bytes(width)) + ADDING_TALLIES) * tally_bytes(width)


def _room(capacity: Capacity) -> float:
    return USABLE_SHARE * capacity.memory - IDLE_BYTES


def widest_that_fits(is_whole: bool, capacity: Capacity) -> int:
    """The most units that a width of "auto" may have, with half the room left for rows."""
    needs = {
        own: _solving_bytes(own, own + 1) if is_whole else _pass_bytes(own) for own in AUTO_WIDTHS
    }
    fitting = [width for width, needed in needs.items() if needed <= _room(capacity) / 2]
    return max(fitting, default=AUTO_WIDTHS[0])


def check_width_fits(width: int, n_rows: int, sample_size: int, capacity: Capacity) -> None:
    """Refuse a solve that would only kill its worker."""
    is_whole = sample_size >= n_rows
    needed = _solving_bytes(width, n_rows) if is_whole else _pass_bytes(width)
    if needed > _room(capacity):
        raise InputError(
            f"{width:,} hidden features need about {needed / 1e9:.1f} GB in a task, "
            f"and {capacity.memory / 1e9:.1f} GB is at hand; give the workers more memory, or set "
            f"n_hidden to at most {widest_that_fits(is_whole, capacity):,}"
        )
