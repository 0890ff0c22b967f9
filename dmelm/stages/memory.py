"""What each stage needs of a worker's memory, from shapes alone.

The counts of copies follow the kernels; `workflows/benchmarks/scale.py plan` checks them.
"""

import math
from dataclasses import dataclass

from dmelm.errors import InputError
from dmelm.kernels.embedding.projection import MAX_COVARIANCE_COLUMNS, USUAL_COMPONENTS
from dmelm.kernels.embedding.quality import JUDGED_ROWS
from dmelm.kernels.moments import MAX_TILE_BYTES, TILE_ROWS
from dmelm.kernels.prediction.tuning import AUTO_WIDTHS, TRIED_WIDTHS, WIDE_PILOT_ROWS
from dmelm.stages.passes import blocks_each
from dmelm.stages.running import Capacity

# A worker with its libraries loaded, and what its allocator holds on to.
IDLE_BYTES = 300_000_000
# dask restarts a worker that passes 95% of its limit.
USABLE_SHARE = 0.93
# Square matrices that a solve holds at its peak.
SOLVE_MATRICES = 7
# Tallies beside a wave's own: the total so far, two that arrive, their sum, and its temporaries.
ADDING_TALLIES = 5
# What a model and its tiles take while it is applied.
APPLYING_BYTES = 50_000_000
USUAL_LANDMARKS = 2500
# The sparse factor of exact LTSA, as measured at a million rows.
LTSA_BYTES_PER_ROW = 10_000


@dataclass(frozen=True)
class Need:
    """A stage's peak bytes for one task, and what the worker keeps meanwhile."""

    stage: str
    n_tasks: int
    task_bytes: int
    kept_bytes: int = 0

    def peak(self, capacity: Capacity) -> int:
        return IDLE_BYTES + self.kept_bytes + min(self.n_tasks, capacity.threads) * self.task_bytes

    def fits(self, capacity: Capacity) -> bool:
        return self.peak(capacity) <= USABLE_SHARE * capacity.memory


@dataclass(frozen=True)
class Blocks:
    """The features as a pass sees them. `reading_bytes` is what making one block takes."""

    n_rows: int
    n_columns: int
    itemsize: int
    height: int
    reading_bytes: int

    @property
    def count(self) -> int:
        return math.ceil(self.n_rows / self.height)

    def bytes_of(self, n_rows: int) -> int:
        return min(n_rows, self.n_rows) * self.n_columns * self.itemsize

    def sampling(self, stage: str, size: int) -> Need:
        """Joining holds the sample twice."""
        return Need(stage, self.count, self.reading_bytes, 2 * self.bytes_of(size))

    def applying(self, n_outputs: int, kept_bytes: int = 0) -> Need:
        results = 4 * 8 * n_outputs * min(self.height, self.n_rows)
        return Need("apply", self.count, self.reading_bytes + results + APPLYING_BYTES, kept_bytes)


def embedding_needs(
    blocks: Blocks,
    sample_size: int,
    n_landmarks: int,
    n_components: int,
    n_hidden: int,
    is_exact: bool,
) -> list[Need]:
    """`is_exact` says that every row is a landmark, in all its columns."""
    # Not all the memory that the sample's pieces took is given back.
    width, sample = blocks.n_columns, 3 * blocks.bytes_of(sample_size) // 2
    judged = min(JUDGED_ROWS, sample_size)
    kept_axes = width if is_exact else min(width, max(USUAL_COMPONENTS, 4 * n_components))
    points = 8 * sample_size * kept_axes
    axes = 4 * width * (width if width <= MAX_COVARIANCE_COLUMNS else 2 * USUAL_COMPONENTS)
    projection = 8 * max(axes, 2 * judged * width + 3 * judged**2) + 3 * points
    layout = LTSA_BYTES_PER_ROW * n_landmarks + (0 if is_exact else 2 * 8 * n_landmarks**2)
    member = 8 * (SOLVE_MATRICES + 3) * n_hidden**2 + 2 * points
    return [
        blocks.sampling("sample", sample_size),
        Need("projection", 1, projection, sample),
        Need("layouts", 8, layout + 2 * points, sample + points),
        Need("members", 4, member, sample + points),
        blocks.applying(n_components, sample + points),
    ]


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
