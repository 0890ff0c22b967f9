"""The `Pipeline` that `load` returns, which offers all that its last step can answer."""

from collections.abc import Sequence
from copy import copy
from typing import Any, Self

from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.utils.metaestimators import available_if

from dmelm.estimators.base import attach_preprocessor, batch_column_of
from dmelm.estimators.batches import new_batch
from dmelm.estimators.tables import READING, TablePredictor
from dmelm.stages.preprocessing.inference import LAYERED


def _last_step_has(name: str) -> Any:
    return available_if(lambda pipeline: hasattr(pipeline[-1], name))


class StoredPipeline(Pipeline):
    """A scikit-learn `Pipeline` of dmelm's estimators.

    A plain one passes no `batch` to `transform`, and lacks `kneighbors` and `predict_interval`.
    One that ends in a `Regressor` or a `Classifier` explains itself by the table's own columns.
    """

    steps: list[tuple[str, Any]]

    @_last_step_has("transform")
    def transform(self, X: Any, **arguments: Any) -> Any:
        return self._answer("transform", X, **arguments)

    @_last_step_has("predict")
    def predict(self, X: Any, *others: Any, **arguments: Any) -> Any:
        return self._answer("predict", X, *others, **arguments)

    @_last_step_has("score_samples")
    def score_samples(self, X: Any, **arguments: Any) -> Any:
        return self._answer("score_samples", X, **arguments)

    @_last_step_has("kneighbors")
    def kneighbors(self, X: Any, *others: Any, **arguments: Any) -> Any:
        return self._answer("kneighbors", X, *others, **arguments)

    @_last_step_has("predict_interval")
    def predict_interval(self, X: Any, *others: Any, **arguments: Any) -> Any:
        return self._answer("predict_interval", X, *others, **arguments)

    @_last_step_has("explain")
    def explain(self, X: Any, *others: Any, **arguments: Any) -> Any:
        if is_split_predictor(self._estimators):
            return last_estimator(self._estimators).explain(X, *others, **arguments)
        return self._answer("explain", X, *others, **arguments)

    @property
    def effects_(self) -> Any:
        return last_estimator(self._estimators).effects_

    @property
    def feature_importances_(self) -> Any:
        if not is_split_predictor(self._estimators):
            raise AttributeError("the importances of the last step's features are that step's")
        return last_estimator(self._estimators).feature_importances_

    def fit(self, X: Any, y: Any = None, **arguments: Any) -> Self:
        if not is_split_predictor(self._estimators):
            super().fit(X, y, **arguments)
            return self
        # An array between the two steps would not say which features are codes or words.
        (first, preprocessor), (last, predictor) = self.steps
        whole = clone(predictor).set_params(**{key: getattr(preprocessor, key) for key in READING})
        whole.fit(X, y, **{key.removeprefix(f"{last}__"): item for key, item in arguments.items()})
        self.steps = list(zip((first, last), whole._split(), strict=True))
        return self

    @property
    def _estimators(self) -> list[Any]:
        return [step for _, step in self.steps]

    @property
    def n_clusters_(self) -> tuple[int, ...]:
        counts: tuple[int, ...] = self[-1].n_clusters_
        return counts

    def _answer(self, method: str, X: Any, *others: Any, **arguments: Any) -> Any:
        # The earlier steps leave out the column of batches, so it is looked up here.
        batch = new_batch(X, arguments.get("batch"), batch_column_of(self[-1]))
        if batch is not None:
            arguments["batch"] = batch
        for _, step in self.steps[:-1]:
            X = step.transform(X)
        return getattr(self[-1], method)(X, *others, **arguments)


def is_split_predictor(steps: Sequence[Any]) -> bool:
    """Return whether the steps are those that `dmelm fit` stores of a table's predictor."""
    is_for_layers = getattr(steps[0], "encoding", None) in LAYERED
    return is_for_layers and len(steps) == 2 and isinstance(steps[1], TablePredictor)


def last_estimator(steps: Sequence[Any]) -> Any:
    """Return the last step, joined to its preprocessor if it is a table's predictor."""
    if not is_split_predictor(steps):
        return steps[-1]
    attach_preprocessor(predictor := copy(steps[1]), steps[0])
    return predictor
