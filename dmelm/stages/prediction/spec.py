"""The checked settings of a predictor's fit."""

from dataclasses import dataclass
from typing import Any

from dmelm.kernels.prediction.descriptions import AUTO
from dmelm.kernels.prediction.tuning import StackSpec
from dmelm.kernels.ridge import ReadoutSpec


@dataclass(frozen=True)
class ExpertSpec:
    """The requested local experts. None leaves a setting to the fit."""

    n_regions: int | None
    max_units: int | None


@dataclass(frozen=True)
class PredictorSpec:
    """A fit's settings.

    `n_members` is None for a single model. `expects_more` marks the first batch of `partial_fit`.
    """

    stack: StackSpec
    readout: ReadoutSpec
    by_time: bool
    class_weight: Any
    seed: int
    n_members: int | None = None
    expects_more: bool = False
    experts: ExpertSpec | None = None
    solver: str = AUTO

    @property
    def is_exact(self) -> bool:
        """Whether the whole Gram matrix is formed, as it must be to add later batches to it."""
        return self.solver == "exact" or self.expects_more

    @property
    def is_plain(self) -> bool:
        """Whether predictions must equal ``H @ beta``, as for batches or a given width."""
        layers = self.stack.layers
        return self.expects_more or not layers or layers[-1].n_hidden != AUTO
