"""What regressors and classifiers share, whether they are one model or an ensemble."""

from functools import partial
from numbers import Real
from typing import Any, Self

from sklearn.base import ClassifierMixin, RegressorMixin, is_classifier
from sklearn.utils import check_array

from dmelm.engine.apply import apply_to_rows
from dmelm.engine.rows import is_lazy
from dmelm.errors import InputError
from dmelm.estimators.base import Estimator
from dmelm.kernels.arrays import Array
from dmelm.kernels.prediction.targets import Labels
from dmelm.model.prediction import Predictor
from dmelm.stages.prediction.fit import PredictorFit, PredictorSpec, fit_predictor
from dmelm.stages.prediction.scoring import score_table
from dmelm.stages.prediction.table import Table, as_table
from dmelm.storage.work import WorkStore


class Predicting(Estimator[Predictor]):
    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit in closed form, from a few passes over the rows.

        Parameters
        ----------
        X : NumPy, dask or zarr array, or dataframe, of shape (n_samples, n_features)
        y : array of shape (n_samples,) or (n_samples, n_outputs)
        sample_weight : array of shape (n_samples,), optional
            A weight of 2 counts as a repeated row.
        groups : array of shape (n_samples,), optional
            Tuning then holds out whole groups.
        """
        spec = self._spec()
        self._fit(X, y, sample_weight, groups, spec, WorkStore.open(getattr(self, "store", None)))
        return self

    def predict(self, X: Any) -> Any:
        """Return predictions in the shape that `y` had. A lazy input gives a lazy dask array."""
        return apply_to_rows(self._fitted.predict, self._validated(X, reset=False))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return R² for a regressor and accuracy for a classifier, in one pass over the blocks."""
        scores = score_table(self._fitted, self._table(X, y, sample_weight, None, reset=False))
        return float(scores["accuracy" if is_classifier(self) else "r2"])

    @property
    def feature_importances_(self) -> Array:
        """Each column's share of the change in the predictions when it is permuted."""
        importances: Array | None = self._fitted.importances
        if importances is None:
            raise AttributeError("this model was stored by a release that had no importances")
        return importances

    def _spec(self) -> PredictorSpec:
        raise NotImplementedError

    def _fit(
        self, X: Any, y: Any, weights: Any, groups: Any, spec: PredictorSpec, store: WorkStore
    ) -> PredictorFit:
        check_split(spec, groups)
        table = self._table(X, y, weights, groups, reset=True)
        fit = fit_predictor(table, spec, store)
        self._state = fit.predictor
        return fit

    def _table(self, X: Any, y: Any, weights: Any, groups: Any, *, reset: bool) -> Table:
        if y is None:
            raise InputError(
                f"{type(self).__name__} requires y to be passed, but the target y is None"
            )
        X = self._validated(X, reset=reset)
        if not is_lazy(y):
            y = check_array(y, dtype=None, ensure_2d=False, ensure_all_finite=False, input_name="y")
        return as_table(X, y, weights, groups, has_labels=is_classifier(self))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


def predictor_spec(model: Predicting) -> PredictorSpec:
    """Return the checked parameters, as `fit_predictor` takes them."""
    return model._spec()


def check_split(spec: PredictorSpec, groups: Any) -> None:
    if groups is not None and spec.by_time:
        raise InputError('give groups or split="time", not both')


class Regressing(RegressorMixin):
    """The parts of a regressor that a classifier lacks."""

    score = Predicting.score

    def predict_interval(self, X: Any, level: float = 0.9) -> Any:
        """Return intervals that hold a new target with probability `level`.

        The shape is that of `predict`, with a last axis of the lower and the upper end. They are
        conformal, from held-out residuals, and wider where those are larger.
        """
        if isinstance(level, bool) or not isinstance(level, Real) or not 0 < float(level) < 1:
            raise InputError(f"level={level!r} must be a number between 0 and 1, such as 0.9")
        interval = partial(self._fitted.interval, level=float(level))
        return apply_to_rows(interval, self._validated(X, reset=False))


class Classifying(ClassifierMixin):
    """The parts of a classifier that a regressor lacks."""

    score = Predicting.score

    @property
    def classes_(self) -> Array | list[Array]:
        """The sorted labels; with several outputs, those of each."""
        targets: Labels = self._fitted.targets
        classes = [output.array for output in targets.outputs]
        return classes[0] if len(classes) == 1 else classes

    def predict_proba(self, X: Any) -> Any:
        """Return probabilities in the order of `classes_`, calibrated on out-of-sample scores."""
        predictor, X = self._fitted, self._validated(X, reset=False)
        outputs = [
            apply_to_rows(partial(predictor.probabilities, output=output), X)
            for output in range(len(predictor.links))
        ]
        return outputs[0] if len(outputs) == 1 else outputs
