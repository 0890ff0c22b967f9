"""ELM, HFSR and the least learning machine: three ways to describe a stack of layers.

The classes are dataclasses for the sake of their constructors alone.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from dmelm.errors import InputError
from dmelm.estimators.machine import SHARED_DOCS, SingleMachine
from dmelm.estimators.predicting import Classifying, Regressing
from dmelm.kernels.prediction.descriptions import KernelLayer, Layer, RandomLayer
from dmelm.kernels.prediction.tuning import AUTO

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
        As in `KernelLayer`. A kernel need not meet Mercer's condition."""

    n_hidden: int | str = AUTO
    kernel: str = field(default=AUTO, kw_only=True)
    scale: float | str = field(default=AUTO, kw_only=True)

    def _layers(self) -> tuple[Layer, ...]:
        return (KernelLayer(self.n_hidden, self.kernel, self.scale),)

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
