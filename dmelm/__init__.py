"""Manifold learning and closed-form neural networks on data of any size."""

import logging
from importlib import import_module
from typing import TYPE_CHECKING, Any

from dmelm.version import __version__

if TYPE_CHECKING:
    from dmelm import datasets, metrics
    from dmelm.estimators.drift import drift
    from dmelm.estimators.ensemble import EnsembleClassifier, EnsembleRegressor
    from dmelm.estimators.family import (
        ELMClassifier,
        ELMRegressor,
        HFSRClassifier,
        HFSRRegressor,
        LLMClassifier,
        LLMRegressor,
    )
    from dmelm.estimators.ltsa import LTSA
    from dmelm.estimators.manifold import ManifoldELM
    from dmelm.estimators.preprocessor import Preprocessor
    from dmelm.estimators.tables import Classifier, Regressor
    from dmelm.exporting.models import export
    from dmelm.kernels.prediction.descriptions import KernelLayer, RandomLayer
    from dmelm.persistence import load, save
    from dmelm.report.notebook import plot
    from dmelm.stages.preprocessing.reading import read

__all__ = [
    "LTSA",
    "Classifier",
    "ELMClassifier",
    "ELMRegressor",
    "EnsembleClassifier",
    "EnsembleRegressor",
    "HFSRClassifier",
    "HFSRRegressor",
    "KernelLayer",
    "LLMClassifier",
    "LLMRegressor",
    "ManifoldELM",
    "Preprocessor",
    "RandomLayer",
    "Regressor",
    "__version__",
    "datasets",
    "drift",
    "export",
    "load",
    "metrics",
    "plot",
    "read",
    "save",
]

logging.getLogger(__name__).addHandler(logging.NullHandler())

# Names are imported on first use, which keeps `dmelm --help` quick.
_SUBMODULES = ("datasets", "metrics")
_HOMES = {
    "estimators.drift": "drift",
    "estimators.ensemble": "EnsembleClassifier EnsembleRegressor",
    "estimators.family": "ELMClassifier ELMRegressor HFSRClassifier HFSRRegressor "
    "LLMClassifier LLMRegressor",
    "estimators.ltsa": "LTSA",
    "estimators.manifold": "ManifoldELM",
    "estimators.preprocessor": "Preprocessor",
    "estimators.tables": "Classifier Regressor",
    "exporting.models": "export",
    "kernels.prediction.descriptions": "KernelLayer RandomLayer",
    "persistence": "load save",
    "report.notebook": "plot",
    "stages.preprocessing.reading": "read",
}


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return import_module(f"dmelm.{name}")
    for home, names in _HOMES.items():
        if name in names.split():
            return getattr(import_module(f"dmelm.{home}"), name)
    raise AttributeError(f"module 'dmelm' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
