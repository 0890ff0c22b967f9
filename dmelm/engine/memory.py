"""What each stage needs of a worker's memory, from shapes alone.

The counts of copies follow the kernels; `workflows/benchmarks/scale.py plan` checks them.
"""

import math
from dataclasses import dataclass

from dmelm.engine.running import Capacity

# A worker with its libraries loaded, and what its allocator holds on to.
IDLE_BYTES = 300_000_000
# dask restarts a worker that passes 95% of its limit.
USABLE_SHARE = 0.93
# Square matrices that a solve holds at its peak.
SOLVE_MATRICES = 7
# What a model and its tiles take while it is applied.
APPLYING_BYTES = 50_000_000


@dataclass(frozen=True)
class Need:
    """A stage's peak bytes for one task, and what the worker keeps meanwhile.

    One that `is_optional` runs only if the data calls for it, and is cut down to fit.
    """

    stage: str
    n_tasks: int
    task_bytes: int
    kept_bytes: int = 0
    is_optional: bool = False

    def peak(self, capacity: Capacity) -> int:
        return IDLE_BYTES + self.kept_bytes + min(self.n_tasks, capacity.threads) * self.task_bytes

    def fits(self, capacity: Capacity) -> bool:
        return self.peak(capacity) <= USABLE_SHARE * capacity.memory


@dataclass(frozen=True)
class Blocks:
    """The features as a pass sees them. `reading_bytes` is what making one block takes.

    Sparse rows have `values_per_row`, the numbers that an average one takes.
    """

    n_rows: int
    n_columns: int
    itemsize: int
    height: int
    reading_bytes: int
    values_per_row: int | None = None

    @property
    def count(self) -> int:
        return math.ceil(self.n_rows / self.height)

    def bytes_of(self, n_rows: int) -> int:
        return min(n_rows, self.n_rows) * (self.values_per_row or self.n_columns) * self.itemsize

    def sampling(self, stage: str, size: int) -> Need:
        """Return the need of drawing a sample, of which joining holds up to three copies."""
        return Need(stage, self.count, self.reading_bytes, 3 * self.bytes_of(size))

    def applying(self, n_outputs: int, kept_bytes: int = 0) -> Need:
        results = 4 * 8 * n_outputs * min(self.height, self.n_rows)
        return Need("apply", self.count, self.reading_bytes + results + APPLYING_BYTES, kept_bytes)
