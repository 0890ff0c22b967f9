"""The checked settings of the fit of a table's model."""

from dataclasses import dataclass
from typing import Any

from dmelm.kernels.prediction.descriptions import AUTO, KernelLayer
from dmelm.kernels.prediction.tuning import StackSpec
from dmelm.kernels.ridge import ReadoutSpec
from dmelm.stages.prediction.spec import ExpertSpec, PredictorSpec


@dataclass(frozen=True)
class TableSpec:
    """A fit's settings. With `additive`, the model is its first layer alone."""

    additive: bool = False
    loss: str = AUTO
    by_time: bool = False
    class_weight: Any = None
    seed: int = 0

    @property
    def network(self) -> PredictorSpec:
        """The settings of the HFSR member."""
        return PredictorSpec(
            StackSpec((KernelLayer(),), None, None),
            ReadoutSpec(None, True, "float64"),
            self.by_time,
            self.class_weight,
            self.seed,
            experts=ExpertSpec(None, None),
        )
