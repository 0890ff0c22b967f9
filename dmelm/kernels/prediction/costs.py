"""What each way to solve a readout costs, from shapes alone, so that no timing affects a result."""

import math
from dataclasses import dataclass

from dmelm.kernels.sketching import N_PROBES

# In the multiply-adds of a large product: reading a value or a row, and one activation.
READING_VALUE, READING_ROW, ACTIVATION = 500, 3000, 40
# A thin product runs at about half the speed of a large one.
THIN = 2
# A sketch must be clearly cheaper, since it may fail and leave the exact solve to be done too.
MAX_SKETCHED_SHARE = 0.75
# Bounds on the share of the squared error by which a sketched solve may miss the exact one.
LOOSEST, TIGHTEST = 5e-3, 5e-4


@dataclass(frozen=True)
class Costs:
    """Multiply-adds for a readout of `width` features."""

    n_rows: float
    n_columns: int
    width: int
    n_targets: int = 1

    @property
    def tolerance(self) -> float:
        """The residual that may stay: what noise in the rows adds to the exact solve's error."""
        return min(max(self.width / self.n_rows, TIGHTEST), LOOSEST)

    @property
    def share(self) -> float:
        """The share of rows in a sketch. A step leaves about (width / its rows)² of the error."""
        return min(2 * self.width / math.sqrt(self.tolerance) / self.n_rows, 1)

    @property
    def exact(self) -> float:
        """The cost of a pass that forms the whole Gram matrix."""
        return self._reading + self._layer + self._gram

    @property
    def step(self) -> float:
        """The cost of a gradient pass."""
        thin = 2 * THIN * self.n_rows * self.width * (self.n_targets + N_PROBES)
        return self._reading + self._layer + thin

    @property
    def sketched(self) -> float:
        """The cost of a sketch and one gradient pass."""
        return self._reading + self.share * (self._layer + self._gram) + self.step

    @property
    def favours_sketch(self) -> bool:
        return self.sketched < MAX_SKETCHED_SHARE * self.exact

    def favours_more_steps(self, gain: float, residual: float) -> bool:
        """Return whether steps that shrink the error as the last did beat the exact solve."""
        if not residual < gain:
            return False
        n_steps = math.ceil(math.log(self.tolerance / residual) / math.log(residual / gain))
        return n_steps * self.step < self.exact

    @property
    def _reading(self) -> float:
        return self.n_rows * (READING_ROW + READING_VALUE * self.n_columns)

    @property
    def _layer(self) -> float:
        return self.n_rows * self.width * (self.n_columns + ACTIVATION)

    @property
    def _gram(self) -> float:
        return self.n_rows * (self.width + self.n_targets) ** 2 / 2
