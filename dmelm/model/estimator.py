"""The root of a stored model."""

from dataclasses import dataclass
from typing import Any

from dmelm.kernels.prediction.wide_layer import WideLayer
from dmelm.kernels.preprocessing.axes import Axis
from dmelm.model.profile import Profile


@dataclass(frozen=True)
class SavedEstimator:
    """An estimator's parameters, and its fitted state unless it is only another's parameter.

    `preprocessor` is the one that it fitted on a table. `output` is its choice by `set_output`.
    `batch_column` is the column that an embedding took its batches from. `profile` summarises the
    columns of a predictor's training rows, unless a preprocessor's rules do. `wide_layer` makes
    the features that a predictor's `state` takes, if its rows are wide and mostly zero.
    """

    name: str
    parameters: dict[str, Any]
    n_features: int | None = None
    feature_names: tuple[str, ...] | None = None
    state: Any = None
    axes: tuple[Axis, ...] = ()
    preprocessor: "SavedEstimator | None" = None
    output: str | None = None
    batch_column: str | None = None
    profile: Profile | None = None
    wide_layer: WideLayer | None = None
