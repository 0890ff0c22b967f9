"""The `Preprocessor` estimator."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn import get_config

from dmelm.engine.rows import map_with_starts
from dmelm.errors import InputError
from dmelm.estimators import base, parameters
from dmelm.estimators.base import Fitted
from dmelm.kernels.arrays import Array
from dmelm.kernels.prediction.wide_layer import MAX_NARROW_COLUMNS
from dmelm.kernels.preprocessing.normalization import NORMALIZATIONS
from dmelm.kernels.preprocessing.values import Spelling, markers
from dmelm.model.preprocessing import Rules
from dmelm.stages.dataset import (
    ArrayDataset,
    Dataset,
    as_dataset,
    feature_axes_of,
    is_table,
    matrix_of,
)
from dmelm.stages.prediction.table import beside_rows
from dmelm.stages.preprocessing.columns import ModelColumns
from dmelm.stages.preprocessing.fit import fit_features
from dmelm.stages.preprocessing.folds import split_keys
from dmelm.stages.preprocessing.inference import LAYERED, ONE_HOT, Options
from dmelm.stages.preprocessing.matching import Substitutes
from dmelm.stages.preprocessing.task import CLASSIFICATION, REGRESSION, find_task
from dmelm.stages.preprocessing.terms import Supervision


@dataclass(repr=False, eq=False)
class Preprocessor(base.Transformer, base.Estimator[Rules]):
    """Turn a table, or an array with gaps, into finite numbers, by rules learnt from a sample.

    Gaps in numbers are filled from the row's other numbers. A text column becomes one column of
    zeros and ones for each of its 100 commonest labels. Ids, dates and empty columns are left
    out, unless `encoding` is "auto". A table's columns are matched by name. A row of an array that
    is mostly gaps comes out wholly masked; dmelm's estimators leave it out of a fit, and give NaN
    for it.

    Parameters
    ----------
    columns : list of names or None, default=None
        The columns to use, even if they look like ids. An array's are named 0, 1, 2.
    drop : list of names or None, default=None
    missing : number, str, a list of them or None, default=None
        What stands for a gap, beside NaN, an empty cell, ``?``, ``NA`` and ``null``.
    normalize : {"l2", "log1p"} or None, default=None
        Scale each row's numbers to unit length, or to a total of 10,000 and take ``log1p``.
    categorical : list of names or None, default=None
        Columns whose numbers are labels.
    decimal : {".", ","} or None, default=None
        The decimal mark of numbers that are held as text.
    date_format : str or None, default=None
        The `strftime` pattern of dates that are held as text, where day and month are in doubt.
    encoding : {"onehot", "auto"}, default="onehot"
        With "auto", a date becomes a trend and cycles. Given `y`, a column of over 64 labels
        becomes its labels' shrunken mean targets, as do the dates' grains and the pairs of columns
        that help. `fit_transform` then cross-fits them, so that no row sees its own target: train
        on its result, and not on that of `transform`. One that belongs to a `Regressor` or a
        `Classifier` has "layers" or "additive", which add flags, codes and words for those alone.
    split : {"random", "time"}, default="random"
        With "time", the folds of that cross-fitting are runs of rows.
    task : {"auto", "regression", "classification"}, default="auto"
        What `y` holds, for the target means. "auto" judges by its values.
    random_state : int, default=0
        Seeds those folds. Give the predictor the same one, so that it holds out one of them.

    Attributes
    ----------
    categories_ : dict
        Each text column's labels.
    left_out_ : dict
        The reason for each column that was found to be no feature.

    Examples
    --------
    >>> import pandas as pd
    >>> from dmelm import Preprocessor
    >>> table = pd.DataFrame({"id": [7, 8, 9], "size": [1.0, None, 3.0], "kind": ["a", "b", "a"]})
    >>> Preprocessor().fit_transform(table).tolist()
    [[1.0, 1.0, 0.0], [2.0, 0.0, 1.0], [3.0, 1.0, 0.0]]
    """

    columns: Any = None
    drop: Any = field(default=None, kw_only=True)
    missing: Any = field(default=None, kw_only=True)
    normalize: str | None = field(default=None, kw_only=True)
    categorical: Any = field(default=None, kw_only=True)
    decimal: str | None = field(default=None, kw_only=True)
    date_format: str | None = field(default=None, kw_only=True)
    encoding: str = field(default="onehot", kw_only=True)
    split: str = field(default="random", kw_only=True)
    task: str = field(default="auto", kw_only=True)
    random_state: Any = field(default=0, kw_only=True)

    def fit(self, X: Any, y: Any = None, groups: Any = None, weights: Any = None) -> Self:
        """Learn the rules from a dataframe, or from a NumPy, sparse, dask or zarr array.

        With `groups`, the folds of target means hold whole groups. `weights` are those of the rows
        in the target means.
        """
        self._fit(X, y, groups, weights)
        return self

    def fit_transform(self, X: Any, y: Any = None, groups: Any = None, weights: Any = None) -> Any:
        """Learn the rules, and return the features of the same rows, with means cross-fitted."""
        return self._returned(X, self._fit(X, y, groups, weights))

    def transform(self, X: Any) -> Any:
        """Return the features in float64. A lazy input gives a lazy dask array.

        Sparse rows of over 1,024 columns stay sparse, unless the fit met gaps.
        """
        rules = self._fitted
        # Where columns were left out, an array may hold the rest alone.
        is_narrowed = getattr(X, "shape", ())[1:] == (rules.n_numbers,) != (rules.n_inputs,)
        has_names = isinstance(X, Dataset) or is_table(X) or feature_axes_of(X)
        if not (has_names or is_narrowed or rules.columns):
            X = self._checked(matrix_of(X), reset=False)
        return self._returned(X, self._columns().features(as_dataset(X)))

    def _returned(self, X: Any, features: ArrayDataset) -> Any:
        is_frame = (self._output or get_config()["transform_output"]) != "default"
        # Few columns cost little when dense, and any next step can take them so.
        if not isinstance(X, Dataset) and (is_frame or len(features.names) <= MAX_NARROW_COLUMNS):
            features = features.densified()
        values = base.in_form_of(X, features)
        if sparse.issparse(values):
            return values.astype(np.float64, copy=False)
        if not isinstance(values, np.ndarray):
            return values
        # A dataframe has no mask, so it gets the filled values of the rows that are mostly gaps.
        return (np.ma.getdata(values) if is_frame else values).astype(np.float64, copy=False)

    def _fit(self, X: Any, y: Any, groups: Any, weights: Any) -> ArrayDataset:
        """Fit, and return the features of the training rows."""
        options = preprocessor_options(self)
        has_names = isinstance(X, Dataset) or is_table(X) or feature_axes_of(X)
        dataset = as_dataset(X if has_names else self._checked(matrix_of(X), reset=True))
        supervise = None if y is None else partial(self._supervision, dataset, y, groups, weights)
        features = fit_features(dataset, options, supervise)
        assert features.rules is not None
        self._state = features.rules
        self._following: Substitutes | None = None
        if isinstance(dataset, ArrayDataset):
            base.note_columns(
                self, len(dataset.names), axes=dataset.axes_of(self._state.places.tolist())
            )
        else:
            base.note_columns(self, len(dataset.names), dataset.names)
        return features

    def _supervision(
        self, dataset: Dataset, y: Any, groups: Any, weights: Any, n_rows: int
    ) -> Supervision:
        by_time, runner = self.split == "time", dataset.runner
        if groups is not None and by_time:
            raise InputError('give groups or split="time", not both')
        targets = beside_rows("y", y, n_rows, 2, None)
        if self.task == "auto":
            has_labels = find_task(runner, targets).has_labels
        else:
            has_labels = self.task == CLASSIFICATION
        if not has_labels and targets.dtype.kind == "O":
            targets = map_with_starts(_floats, targets, like=np.empty((0, *targets.shape[1:])))
        keys = dataset.split_keys
        if keys is None:
            groups = None if groups is None else beside_rows("groups", groups, n_rows, 1, None)
            seed = parameters.resolve_seed(self.random_state)
            keys = split_keys(runner, targets, by_time, seed, groups)
        if weights is not None:
            weights = beside_rows("sample_weight", weights, n_rows, 1, "float64")
        return Supervision(targets, keys, has_labels, by_time, groups is not None, weights)

    def _precede(self, following: base.Estimator[Any]) -> None:
        self._following = following._substitutes()

    def _substitutes(self) -> Substitutes | None:
        return getattr(self, "_following", None)

    def _columns(self) -> ModelColumns:
        header = tuple(getattr(self, "feature_names_in_", ()))
        labels = () if self._fitted.columns else self._labels()
        return ModelColumns(
            self._fitted, labels, header, markers(self.drop), self._substitutes, self.date_format
        )

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """Return the numeric columns' names, ``column=label``, dates' parts, and ``mean(term)``."""
        rules = self._fitted
        if input_features is None or rules.columns:
            return np.array(rules.feature_names, object)
        if len(input_features) != rules.n_inputs:
            raise InputError(f"input_features should have length equal to {rules.n_inputs}")
        return np.asarray(input_features, object)[rules.places]

    left_out_ = Fitted[dict[str, str]](lambda rules: dict(rules.left_out))

    @property
    def categories_(self) -> dict[str, tuple[str, ...]]:
        return {column.name: column.labels for column in self._fitted.categories}

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


def preprocessor_options(model: Preprocessor) -> Options:
    """Return the checked parameters, as the preprocessing stages take them."""
    if model.normalize is not None:
        parameters.one_of("normalize", model.normalize, NORMALIZATIONS)
    if model.decimal is not None:
        parameters.one_of("decimal", model.decimal, (".", ","))
    columns, drop, categorical = map(markers, (model.columns, model.drop, model.categorical))
    spelling = Spelling(markers(model.missing), model.decimal)
    parameters.one_of("split", model.split, ("random", "time"))
    parameters.one_of("task", model.task, ("auto", REGRESSION, CLASSIFICATION))
    return Options(
        columns,
        drop,
        categorical,
        spelling,
        model.normalize,
        encoding=parameters.one_of("encoding", model.encoding, (ONE_HOT, "auto", *LAYERED)),
        date_format=model.date_format,
    )


def _floats(_start: int, values: Array) -> Array:
    from pandas import isna

    return np.where(isna(values), np.nan, values).astype(np.float64)
