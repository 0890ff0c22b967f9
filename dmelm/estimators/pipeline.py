"""The `Pipeline` that `load` returns, which offers all that its last step can answer."""

from typing import Any

from sklearn.pipeline import Pipeline
from sklearn.utils.metaestimators import available_if

from dmelm.estimators.base import batch_column_of
from dmelm.estimators.batches import new_batch


def _last_step_has(name: str) -> Any:
    return available_if(lambda pipeline: hasattr(pipeline[-1], name))


class StoredPipeline(Pipeline):
    """A scikit-learn `Pipeline` of dmelm's estimators.

    A plain one passes no `batch` to `transform`, and lacks `kneighbors` and `predict_interval`.
    """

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
