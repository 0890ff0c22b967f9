"""ELM, HFSR and the least learning machine: three ways to describe a stack of layers.

The classes are dataclasses for the sake of their constructors alone.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from dmelm.errors import InputError
from dmelm.estimators import parameters
from dmelm.estimators.base import Fitted
from dmelm.estimators.machine import SHARED_DOCS, SingleMachine
from dmelm.estimators.predicting import Classifying, Regressing
from dmelm.kernels.prediction.descriptions import AUTO, KernelLayer, Layer, RandomLayer
from dmelm.stages.prediction.spec import ExpertSpec, PredictorSpec

MIN_UNITS = 100
USUAL_STACK = (RandomLayer(), KernelLayer())


@dataclass(repr=False, eq=False)
class _ELM(SingleMachine):
    """An extreme learning machine: one layer of random units under a ridge readout.

    Parameters
    ----------
    n_hidden, activation, scale, weights : default="auto"
        As in `RandomLayer`."""

    n_hidden: int | str = AUTO
    activation: str = field(default=AUTO, kw_only=True)
    scale: float | str = field(default=AUTO, kw_only=True)
    weights: str = field(default=AUTO, kw_only=True)

    def _layers(self) -> tuple[Layer, ...]:
        return (RandomLayer(self.n_hidden, self.activation, self.scale, self.weights),)

    @property
    def activation_(self) -> str:
        return str(vars(self.layers_[0])["activation"])


@dataclass(repr=False, eq=False)
class _HFSR(SingleMachine):
    """Hidden-feature-space ridge regression: kernels to exemplars under a ridge readout.

    Parameters
    ----------
    n_hidden, kernel, scale : default="auto"
        As in `KernelLayer`. A kernel need not meet Mercer's condition.
    n_cells : int or "auto", default="auto"
        The number of local experts, which fit what the global layer leaves; 0 for none. "auto"
        tries one for each 250 rows if there are over 1,024, and keeps them if they help on held-out
        rows. It tries none with a given `n_hidden` or ``alpha=0``. `n_cells_` is the number kept.
    max_units : int or "auto", default="auto"
        The most units of all experts together, which bounds the model's size. A row is a unit of
        three regions; further rows count through sums by unit. "auto" is 2,097,152, or less if
        memory is short. `n_units_` is the number in use."""

    n_hidden: int | str = AUTO
    kernel: str = field(default=AUTO, kw_only=True)
    scale: float | str = field(default=AUTO, kw_only=True)
    n_cells: int | str = field(default=AUTO, kw_only=True)
    max_units: int | str = field(default=AUTO, kw_only=True)

    def _layers(self) -> tuple[Layer, ...]:
        return (KernelLayer(self.n_hidden, self.kernel, self.scale),)

    def _spec(self) -> PredictorSpec:
        spec, n_cells = super()._spec(), parameters.auto_or_whole("n_cells", self.n_cells, least=0)
        max_units = parameters.auto_or_whole("max_units", self.max_units, least=MIN_UNITS)
        is_global = spec.is_plain or spec.readout.alpha == 0 if n_cells is None else n_cells == 0
        return spec if is_global else replace(spec, experts=ExpertSpec(n_cells, max_units))

    n_cells_ = Fitted[int](lambda fit: len(fit.experts.partition.centres) if fit.experts else 0)
    n_units_ = Fitted[int](lambda fit: len(fit.experts.coefficients) if fit.experts else 0)

    @property
    def kernel_(self) -> str:
        return str(vars(self.layers_[0])["kernel"])


@dataclass(repr=False, eq=False)
class _LLM(SingleMachine):
    """A least learning machine: any stack of fixed layers, of which only the readout is fitted.

    Parameters
    ----------
    layers : sequence of RandomLayer and KernelLayer, or "auto", default="auto"
        "auto" is a random layer and then a kernel layer. The last layer is tuned; in those
        before it, "auto" means 128 units at a scale of 0.5. No layers at all is plain ridge."""

    layers: Sequence[Layer] | str = AUTO

    def _layers(self) -> tuple[Layer, ...]:
        if self.layers == AUTO:
            return USUAL_STACK
        if not isinstance(self.layers, list | tuple):
            raise InputError(f'layers={self.layers!r} must be a list of layers, or "auto"')
        return tuple(self.layers)


@dataclass(repr=False, eq=False, kw_only=True)
class _WeightedClasses(Classifying):
    class_weight: Any = None


class ELMRegressor(Regressing, _ELM):
    __doc__ = f"{_ELM.__doc__}{SHARED_DOCS}"


@dataclass(repr=False, eq=False)
class ELMClassifier(_WeightedClasses, _ELM):
    __doc__ = ELMRegressor.__doc__


class HFSRRegressor(Regressing, _HFSR):
    __doc__ = f"{_HFSR.__doc__}{SHARED_DOCS}"


@dataclass(repr=False, eq=False)
class HFSRClassifier(_WeightedClasses, _HFSR):
    __doc__ = HFSRRegressor.__doc__


class LLMRegressor(Regressing, _LLM):
    __doc__ = f"{_LLM.__doc__}{SHARED_DOCS}"


@dataclass(repr=False, eq=False)
class LLMClassifier(_WeightedClasses, _LLM):
    __doc__ = LLMRegressor.__doc__


# Each model's regressor and classifier.
MODELS = {
    "elm": (ELMRegressor, ELMClassifier),
    "hfsr": (HFSRRegressor, HFSRClassifier),
    "llm": (LLMRegressor, LLMClassifier),
}
