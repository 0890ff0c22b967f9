"""Ensembles of regressors or classifiers, weighted by their out-of-sample errors."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from dmelm.engine.apply import apply_to_rows
from dmelm.errors import InputError
from dmelm.estimators import parameters
from dmelm.estimators.base import Fitted
from dmelm.estimators.family import ELMClassifier, ELMRegressor
from dmelm.estimators.machine import SingleMachine
from dmelm.estimators.predicting import Classifying, Predicting, Regressing
from dmelm.kernels.arrays import Array
from dmelm.stages.prediction.spec import PredictorSpec
from dmelm.storage.paths import PathLike


@dataclass(repr=False, eq=False)
class _Ensemble(Predicting):
    """Members that differ by seed, each tuned and fitted by its own dask tasks.

    Their weights are non-negative, sum to one, and minimise the out-of-sample error.

    Parameters
    ----------
    estimator : a dmelm ELM, HFSR or LLM of the same task, default=None
        What each member is. None is an ELM at its defaults. Its `random_state` is not used.
    n_members : int or "auto", default="auto"
        "auto" is 4.
    store : path or None, default=None
        A folder in which each member is kept as it finishes, and found by later fits.
    random_state : int, RandomState or None, default=None

    Attributes
    ----------
    weights_ : ndarray of shape (n_members_,)
        Members with no weight are dropped.
    """

    estimator: Any = None
    n_members: int | str = field(default="auto", kw_only=True)
    store: PathLike | None = field(default=None, kw_only=True)
    random_state: Any = field(default=None, kw_only=True)

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """Return predictions, and with `return_std` a standard deviation for each.

        A regressor's joins the members' spread with the out-of-sample error, so it is that of a
        new target. A classifier's is the members' spread in the predicted label's probability.
        """
        predictions = super().predict(X)
        if not return_std:
            return predictions
        return predictions, apply_to_rows(self._fitted.deviations, self._new_input(X))

    def _spec(self) -> PredictorSpec:
        usual = ELMClassifier() if is_classifier(self) else ELMRegressor()
        member = usual if self.estimator is None else self.estimator
        if not isinstance(member, SingleMachine) or is_classifier(member) != is_classifier(self):
            task = "classifier" if is_classifier(self) else "regressor"
            raise InputError(f"estimator={member!r} must be a dmelm ELM, HFSR or LLM {task}")
        return replace(
            member._spec(),
            n_members=parameters.ensemble_size(self.n_members),
            seed=parameters.resolve_seed(self.random_state),
        )

    weights_ = Fitted[Array](lambda fit: np.array(fit.weights))
    n_members_ = Fitted[int](lambda fit: len(fit.weights))


class EnsembleRegressor(Regressing, _Ensemble):
    __doc__ = _Ensemble.__doc__


class EnsembleClassifier(Classifying, _Ensemble):
    __doc__ = _Ensemble.__doc__
