"""What all estimators share: one fitted record, and finding their columns in an input."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, Generic, Self, TypeVar, cast

import dask.array as da
import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from dmelm.engine.rows import Rows, is_lazy
from dmelm.errors import InputError
from dmelm.kernels.arrays import stacked
from dmelm.kernels.prediction.wide_layer import WideLayer
from dmelm.kernels.preprocessing.axes import Axis
from dmelm.model.estimator import SavedEstimator
from dmelm.model.profile import Profile
from dmelm.stages.dataset import (
    ArrayDataset,
    Dataset,
    as_dataset,
    feature_axes_of,
    is_table,
    matrix_of,
)
from dmelm.stages.drift.watching import watch_matrix
from dmelm.stages.prediction.wide import wide_features
from dmelm.stages.preprocessing.columns import ModelColumns, plain_rules
from dmelm.stages.preprocessing.matching import Substitutes

State = TypeVar("State")
Value = TypeVar("Value")


class Estimator(BaseEstimator, Generic[State]):
    """An estimator whose whole fitted state is one frozen record, which `save` stores.

    One that was fitted on a table also holds the `Preprocessor` that made its features, and one
    that was fitted on an array with named axes holds those. An embedding also knows which column
    held its batches, and a predictor with no preprocessor has a profile of its columns. A predictor
    of wide, mostly zero rows has a first layer that narrows them.
    """

    _state: State
    _axes: tuple[Axis, ...] = ()
    _preprocessor: "Estimator[Any] | None" = None
    _batch_column: str | None = None
    _profile: Profile | None = None
    _wide_layer: WideLayer | None = None

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_state")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    @property
    def _fitted(self) -> State:
        check_is_fitted(self)
        return self._state

    def _substitutes(self) -> Substitutes | None:
        """Return what stands in for absent features, if the fitted model can tell."""
        return None

    def _columns(self) -> ModelColumns:
        """Return what the fit knows of its input's columns."""
        if self._preprocessor is not None:
            return self._preprocessor._columns()
        rules = replace(plain_rules(self.n_features_in_), profile=self._profile)
        return ModelColumns(rules, self._labels(), substitutes=self._substitutes)

    def _labels(self) -> tuple[str, ...]:
        if len(self._axes) == 1 and self._axes[0].labels:
            return self._axes[0].labels
        return tuple(getattr(self, "feature_names_in_", ()))

    def _precede(self, following: "Estimator[Any]") -> None:
        """Take note of the fitted estimator that is given this one's output."""

    def _training_input(self, X: Any) -> Any:
        """Return the rows to fit, in memory or lazy, and note their columns."""
        self._preprocessor, self._profile, self._axes = None, None, ()
        self._wide_layer = None
        if isinstance(X, ArrayDataset):
            note_columns(self, len(X.names), axes=X.axes_of(range(len(X.names))))
            return X.rows()
        self._axes = feature_axes_of(X)
        return self._checked(matrix_of(X), reset=True)

    def _new_input(self, X: Any) -> Any:
        """Return the features that the fitted record takes: lazy ones if `X` is lazy."""
        rows = self._matched_input(X)
        if self._wide_layer is None or isinstance(X, Rows):
            return rows
        return wide_features(self._wide_layer, rows)

    def _matched_input(self, X: Any) -> Any:
        """Return the rows of `X`, checked and prepared, with the fit's columns in their order."""
        check_is_fitted(self)
        if isinstance(X, Rows):
            return X
        if isinstance(X, Dataset):
            return self._columns().features(as_dataset(X)).rows()
        if self._preprocessor is not None:
            return self._preprocessor.transform(X)
        if self._labels() and (is_table(X) or feature_axes_of(X)):
            if not self._has_same_names(X):
                return in_form_of(X, self._columns().features(as_dataset(X)))
            if not hasattr(self, "feature_names_in_"):
                # scikit-learn would warn of names that it has not seen.
                X = X.to_numpy() if hasattr(X, "to_numpy") else X
        matrix = self._checked(matrix_of(X), reset=False)
        if self._profile is not None and not is_lazy(matrix):
            watch_matrix(self._columns().rules, matrix, self._labels())
        return matrix

    def _has_same_names(self, X: Any) -> bool:
        """Return whether `X` is a frame in memory that has the fit's columns in their order."""
        is_frame = is_table(X) and hasattr(X, "to_numpy")
        return is_frame and tuple(map(str, X.columns)) == self._labels()

    def _checked(self, X: Any, *, reset: bool) -> Any:
        """Return `X` as a NumPy or sparse array, or as it is if lazy. Blocks are checked later."""
        if not is_lazy(X):
            values = validate_data(
                self, X, reset=reset, accept_sparse="csr", ensure_all_finite=False
            )
            return np.ma.array(values, mask=X.mask) if isinstance(X, np.ma.MaskedArray) else values
        if X.ndim != 2:
            raise InputError(
                f"the input has shape {X.shape}, but must have two dimensions, one sample a row"
            )
        validate_data(self, _columns_only(X), reset=reset, skip_check_array=True)
        return X


class Transformer(TransformerMixin):
    """A transformer that remembers its kind of output, so that `save` can store it."""

    _output: str | None = None

    def set_output(self, *, transform: str | None = None) -> Self:
        """Choose what `transform` returns: "default", "pandas" or "polars"."""
        self._output = transform or self._output
        super().set_output(transform=transform)
        return self

    def __sklearn_clone__(self) -> Self:
        twin: Self = super().__sklearn_clone__()
        if self._output:
            twin._output = self._output
        return twin


class Fitted(Generic[Value]):
    """A fitted attribute, which `read` takes from the estimator's record."""

    def __init__(self, read: Callable[[Any], Value]) -> None:
        self.read = read

    def __get__(self, estimator: Any, owner: type) -> Value:
        return cast(Value, self) if estimator is None else self.read(estimator._fitted)


def fitted_record(estimator: Estimator[State]) -> State:
    """Return the record that holds all that a fit has learnt."""
    return estimator._fitted


def model_columns(estimator: Estimator[Any]) -> ModelColumns:
    """Return the columns that a fitted estimator takes."""
    return estimator._columns()


def feature_axes(estimator: Estimator[Any]) -> tuple[Axis, ...]:
    """Return the named axes of the array that an estimator was fitted on."""
    return estimator._axes


def preprocessor_of(estimator: Estimator[Any]) -> Estimator[Any] | None:
    """Return the preprocessor that an estimator fitted for itself, if it was given a table."""
    return estimator._preprocessor


def wide_layer_of(estimator: Estimator[Any]) -> WideLayer | None:
    """Return the layer that makes a predictor's features of wide, mostly zero rows, if any."""
    return estimator._wide_layer


def batch_column_of(estimator: Any) -> str | None:
    """Return the name of the column that an embedding took its batches from."""
    return estimator._batch_column if isinstance(estimator, Estimator) else None


def note_batch_column(estimator: Estimator[Any], name: str | None) -> None:
    """Record the column of a file that an embedding's batches were read from."""
    estimator._batch_column = name


def note_columns(
    estimator: Estimator[Any],
    n_columns: int | None,
    names: Sequence[str] | None = None,
    axes: tuple[Axis, ...] = (),
) -> None:
    """Record the columns of a fit's input, as scikit-learn's attributes and as named axes."""
    estimator.n_features_in_, estimator._axes = n_columns, axes
    vars(estimator).pop("feature_names_in_", None)
    if names is not None:
        estimator.feature_names_in_ = np.array(names, object)


def attach_preprocessor(estimator: Estimator[Any], preprocessor: Estimator[Any]) -> None:
    """Make an estimator that was fitted on a preprocessor's features take that one's input."""
    link([preprocessor, estimator])
    names = getattr(preprocessor, "feature_names_in_", None)
    note_columns(estimator, preprocessor.n_features_in_, names)
    estimator._preprocessor = preprocessor


def link(steps: Sequence[Estimator[Any]]) -> None:
    """Tell each fitted step which one takes its output, so that it can fill absent columns."""
    for step, following in pairwise(steps):
        step._precede(following)
        if step._columns().rules.profile is not None:
            # Drift is told in the input's own columns, and not again in their features.
            following._profile = None


def fitted_fields(
    estimator: Estimator[Any], saved: Callable[[Any], SavedEstimator]
) -> dict[str, Any]:
    """Return the fields of a `SavedEstimator` that hold a fit. `saved` makes a nested one."""
    names, preprocessor = getattr(estimator, "feature_names_in_", None), estimator._preprocessor
    return {
        "state": estimator._fitted,
        "n_features": estimator.n_features_in_,
        "feature_names": None if names is None else tuple(names),
        "axes": estimator._axes,
        "preprocessor": None if preprocessor is None else saved(preprocessor),
        "batch_column": estimator._batch_column,
        "profile": estimator._profile,
        "wide_layer": estimator._wide_layer,
        "output": getattr(estimator, "_output", None),
    }


def restore(
    estimator: Estimator[Any], record: SavedEstimator, preprocessor: Estimator[Any] | None
) -> None:
    """Give an estimator the fit that `record` holds."""
    estimator._state, estimator._batch_column = record.state, record.batch_column
    estimator._profile, estimator._wide_layer = record.profile, record.wide_layer
    note_columns(estimator, record.n_features, record.feature_names, record.axes)
    if preprocessor is not None:
        attach_preprocessor(estimator, preprocessor)
    if record.output:
        estimator.set_output(transform=record.output)


def in_form_of(X: Any, features: ArrayDataset) -> Any:
    """Return the features of `X`: as a dataset, lazily or in memory, as `X` is."""
    if isinstance(X, Dataset):
        return features
    blocks: da.Array = features.read()
    if not features.runner.in_process:
        return blocks
    return stacked(features.runner.fetch(*blocks.to_delayed().ravel()))


def _columns_only(lazy: Any) -> Any:
    """Return an empty input with the columns of a lazy one, which scikit-learn would load."""
    if hasattr(lazy, "columns"):
        import pandas as pd

        return pd.DataFrame(columns=lazy.columns)
    return np.empty((0, int(lazy.shape[1])))
