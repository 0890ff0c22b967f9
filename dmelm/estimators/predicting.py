"""What regressors and classifiers share, whether they are one model or an ensemble."""

from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any, Generic, Self, TypeVar

import pyarrow as pa
from sklearn.base import ClassifierMixin, RegressorMixin, is_classifier
from sklearn.utils import check_array

from dmelm.engine.apply import apply_to_rows
from dmelm.engine.rows import as_rows, is_lazy
from dmelm.engine.subset import Census
from dmelm.errors import InputError
from dmelm.estimators.base import Estimator
from dmelm.kernels.arrays import Array
from dmelm.kernels.prediction.labels import label_array
from dmelm.kernels.prediction.targets import Labels
from dmelm.kernels.preprocessing.values import Spelling, decoded, is_text
from dmelm.model.prediction import Predictor
from dmelm.model.tables import TableModel
from dmelm.stages.capacity import with_settled_capacity
from dmelm.stages.dataset import ArrayDataset, Dataset, TableDataset, as_dataset, is_table
from dmelm.stages.drift.profiling import input_profile
from dmelm.stages.prediction.fit import PredictorFit, fit_predictor
from dmelm.stages.prediction.scoring import score_table
from dmelm.stages.prediction.spec import PredictorSpec
from dmelm.stages.prediction.table import Table, as_table
from dmelm.stages.prediction.wide import WideSettings, narrow_table
from dmelm.stages.preprocessing.matching import Substitutes
from dmelm.stages.usable import usable_table
from dmelm.storage.work import WorkStore

# What a fit leaves for its report and for `partial_fit`, beside the model.
OF_LAST_FIT = ("_last_fit", "_census")
# The first rows of a table, which show whether it holds text.
JUDGED_ROWS = 100

Model = TypeVar("Model", bound=Predictor | TableModel)
Fit = TypeVar("Fit")


class BasePredictor(Estimator[Model], Generic[Model, Fit]):
    """An estimator of targets. Its fit leaves a `Model`, and a `Fit` with the by-products."""

    _last_fit: Fit

    def predict(self, X: Any) -> Any:
        """Return predictions in the shape that `y` had. A lazy input gives a lazy dask array."""
        return apply_to_rows(self._fitted.predict, self._new_input(X))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return R² for a regressor and accuracy for a classifier, in one pass over the blocks."""
        scores = score_table(self._fitted, self._table(X, y, sample_weight, None, reset=False))
        return float(scores["accuracy" if is_classifier(self) else "r2"])

    def _training_table(
        self, X: Any, y: Any, weights: Any, groups: Any, spec: WideSettings, classes: Any = None
    ) -> tuple[Table, WorkStore]:
        """Return the dense rows to fit with their targets, and where the fit keeps its work.

        If the rows are wide and mostly zero, this fits the layer that narrows them.
        """
        store = X.store if isinstance(X, Dataset) else WorkStore.open(getattr(self, "store", None))
        table = self._table(X, y, weights, groups, reset=True)
        table = replace(table, rows=with_settled_capacity(table.rows, store))
        # The features of a table have meanings, which the later stages rely on.
        if not (isinstance(X, ArrayDataset) and X.rules and X.rules.columns):
            table, self._wide_layer = narrow_table(table, spec, store, classes)
        return table, store

    def _table(self, X: Any, y: Any, weights: Any, groups: Any, *, reset: bool) -> Table:
        if reset and is_table(X):
            _require_numbers(self, X)
        y = checked_targets(self, y)
        rows = self._training_input(X) if reset else self._new_input(X)
        return self._with_targets(X, rows, y, weights, groups, keep_sparse=reset)

    def _with_targets(
        self, X: Any, rows: Any, y: Any, weights: Any, groups: Any, *, keep_sparse: bool
    ) -> Table:
        """Return the table of `rows`, which were taken from `X`."""
        rows = as_rows(rows, skipping=True, keep_sparse=keep_sparse)
        if isinstance(X, ArrayDataset):
            table, self._census = usable_table(X, rows, y, weights, groups, is_classifier(self))
            return table
        return as_table(rows, y, weights, groups, is_classifier(self), keep_sparse)

    def __getstate__(self) -> dict[str, Any]:
        """Return the state to copy, without the sample and moments of `fit`, as `save` does."""
        return {
            key: value for key, value in super().__getstate__().items() if key not in OF_LAST_FIT
        }

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


class Predicting(BasePredictor[Predictor, PredictorFit]):
    """A predictor that is one network or an ensemble of them, and takes numbers alone."""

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
        self._fit(X, y, sample_weight, groups, self._spec())
        return self

    @property
    def feature_importances_(self) -> Array:
        """Each column's share of the change in the predictions when it is permuted."""
        importances: Array | None = self._fitted.importances
        if importances is None:
            raise AttributeError("this model has no importances; fit it again")
        return importances if self._wide_layer is None else self._wide_layer.shares(importances)

    def _spec(self) -> PredictorSpec:
        raise NotImplementedError

    def _substitutes(self) -> Substitutes | None:
        predictor = self._fitted
        if predictor.importances is None:
            return None
        if self._wide_layer is not None:
            return Substitutes(self._wide_layer.means(), self.feature_importances_)
        return Substitutes(predictor.machines[0].design.stack.scaling.mean, predictor.importances)

    def _fit(
        self, X: Any, y: Any, weights: Any, groups: Any, spec: PredictorSpec, classes: Any = None
    ) -> None:
        check_split(spec.by_time, groups)
        table, store = self._training_table(X, y, weights, groups, spec, classes)
        self._last_fit = fit_predictor(table, spec, store)
        self._state = self._last_fit.predictor
        if not spec.expects_more:
            self._profile = input_profile(X, self._last_fit.coded.sampled_rows, self.n_features_in_)


def predictor_spec(model: Predicting) -> PredictorSpec:
    """Return the checked parameters, as `fit_predictor` takes them."""
    return model._spec()


def last_fit(model: BasePredictor[Any, Fit]) -> tuple[Fit, Census]:
    """Return all that a fit to a dataset found, and its count of the rows that it left out."""
    return model._last_fit, model._census


def checked_targets(model: BasePredictor[Any, Any], y: Any) -> Any:
    """Return the targets as a NumPy array, in which there may be gaps, or as they are if lazy."""
    if y is None:
        raise InputError(
            f"{type(model).__name__} requires y to be passed, but the target y is None"
        )
    if is_lazy(y):
        return y
    y = label_array(y) if is_classifier(model) else y
    return check_array(y, dtype=None, ensure_2d=False, ensure_all_finite=False, input_name="y")


def _require_numbers(model: BasePredictor[Any, Any], frame: Any) -> None:
    """Raise if a table has a column of words or of dates among its first rows."""
    head = frame.head(JUDGED_ROWS) if is_lazy(frame) else frame[:JUDGED_ROWS]
    table = as_dataset(head)
    assert isinstance(table, TableDataset)
    blocks = table.select(range(len(table.names)), len(table.names))
    [cells] = table.runner.fetch(blocks.to_delayed()[0])
    for name, column in zip(table.names, map(decoded, cells.columns), strict=True):
        has_words = is_text(column.type) and Spelling().parse(column)[1].any()
        if has_words or pa.types.is_temporal(column.type):
            suited = "Classifier" if is_classifier(model) else "Regressor"
            held = "text" if has_words else "dates"
            raise InputError(
                f"{type(model).__name__} takes numbers alone, and the column {name!r} holds "
                f"{held}; dmelm.{suited} takes labels, dates and gaps too"
            )


def check_split(by_time: bool, groups: Any) -> None:
    if groups is not None and by_time:
        raise InputError('give groups or split="time", not both')


class Regressing(RegressorMixin):
    """The parts of a regressor that a classifier lacks."""

    score = BasePredictor.score

    def predict_interval(self, X: Any, level: float = 0.9) -> Any:
        """Return intervals that hold a new target with probability `level`.

        The shape is that of `predict`, with a last axis of the lower and the upper end. They are
        conformal, from held-out residuals, and wider where those are larger.
        """
        if isinstance(level, bool) or not isinstance(level, Real) or not 0 < float(level) < 1:
            raise InputError(f"level={level!r} must be a number between 0 and 1, such as 0.9")
        interval = partial(self._fitted.interval, level=float(level))
        return apply_to_rows(interval, self._new_input(X))


class Classifying(ClassifierMixin):
    """The parts of a classifier that a regressor lacks."""

    score = BasePredictor.score

    @property
    def classes_(self) -> Array | list[Array]:
        """The sorted labels; with several outputs, those of each."""
        targets: Labels = self._fitted.targets
        classes = [output.array for output in targets.outputs]
        return classes[0] if len(classes) == 1 else classes

    def predict_proba(self, X: Any) -> Any:
        """Return probabilities in the order of `classes_`, calibrated on out-of-sample scores."""
        predictor, X = self._fitted, self._new_input(X)
        outputs = [
            apply_to_rows(partial(predictor.probabilities, output=output), X)
            for output in range(predictor.targets.n_outputs)
        ]
        return outputs[0] if len(outputs) == 1 else outputs
