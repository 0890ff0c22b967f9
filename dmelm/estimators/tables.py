"""`Regressor` and `Classifier`: the default predictor, on tables as they come."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from dmelm.estimators import parameters
from dmelm.estimators.base import attach_preprocessor, fitted_record
from dmelm.estimators.family import HFSRClassifier
from dmelm.estimators.predicting import Classifying, Predicting, Regressing, predictor_spec
from dmelm.estimators.preprocessor import Preprocessor
from dmelm.kernels.arrays import Array
from dmelm.stages.dataset import as_dataset, is_table
from dmelm.stages.prediction.spec import PredictorSpec
from dmelm.stages.preprocessing.remarks import shares_by_column
from dmelm.stages.preprocessing.task import CLASSIFICATION, REGRESSION
from dmelm.stages.usable import table_targets


@dataclass(repr=False, eq=False, kw_only=True)
class _TablePredictor(Predicting):
    """A predictor for a table with numbers, gaps, labels and dates, as `dmelm fit` makes it.

    It takes a pandas, polars or dask dataframe or an Arrow table, or any array of numbers. Rows
    with no target are left out. What it decides about a column, it says in a ``Notice`` warning.

    Parameters
    ----------
    split : {"random", "time"}, default="random"
        With "time", tuning holds out the last rows.
    class_weight : dict, "balanced" or None, default=None
        For classifiers only.
    random_state : int, RandomState or None, default=None

    Attributes
    ----------
    feature_importances_ : ndarray of shape (n_features_in_,)
        Each column's share of the change in the predictions when it is permuted.

    Examples
    --------
    >>> import pandas as pd
    >>> from dmelm import Regressor
    >>> table = pd.DataFrame({"size": [1.0, None, 3.0, 4.0] * 25, "kind": list("abac") * 25})
    >>> Regressor(random_state=0).fit(table, [1, 2, 3, 4] * 25).predict(table[:4]).round(1)
    array([1., 2., 3., 4.])
    """

    split: str = "random"
    random_state: Any = None

    def _spec(self) -> PredictorSpec:
        settings = {"split": self.split, "class_weight": getattr(self, "class_weight", None)}
        seed = parameters.resolve_seed(self.random_state)
        return predictor_spec(HFSRClassifier(random_state=seed).set_params(**settings))

    def _fit(self, X: Any, y: Any, weights: Any, groups: Any, spec: PredictorSpec) -> None:
        if y is None or not is_table(X):
            super()._fit(X, y, weights, groups, spec)
            return
        task = CLASSIFICATION if isinstance(self, Classifying) else REGRESSION
        preprocessor = Preprocessor(
            encoding="auto", split=self.split, task=task, random_state=spec.seed
        ).set_output(transform="default")
        table = as_dataset(X)
        y, _ = table_targets(table, y, task)
        features = preprocessor.fit_transform(table, y, groups)
        super()._fit(features, y, weights, groups, spec)
        attach_preprocessor(self, preprocessor)

    @property
    def feature_importances_(self) -> Array:
        by_feature = super().feature_importances_
        if self._preprocessor is None:
            return by_feature
        shares = shares_by_column(by_feature, fitted_record(self._preprocessor).sources)
        return np.array([shares.get(name, 0.0) for name in self.feature_names_in_])


class Regressor(Regressing, _TablePredictor):
    __doc__ = _TablePredictor.__doc__


@dataclass(repr=False, eq=False, kw_only=True)
class Classifier(Classifying, _TablePredictor):
    __doc__ = _TablePredictor.__doc__

    class_weight: Any = None
