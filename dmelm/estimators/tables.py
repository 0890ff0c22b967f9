"""`Regressor` and `Classifier`: the default predictor, on tables as they come."""

from copy import copy
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import is_classifier

from dmelm.engine.apply import apply_to_rows
from dmelm.engine.rows import is_lazy
from dmelm.errors import InputError
from dmelm.estimators import parameters
from dmelm.estimators.assessing import assess_last_fit
from dmelm.estimators.base import attach_preprocessor, note_columns
from dmelm.estimators.predicting import (
    BasePredictor,
    Classifying,
    Regressing,
    check_split,
    checked_targets,
)
from dmelm.estimators.preprocessor import Preprocessor
from dmelm.kernels.arrays import Array
from dmelm.kernels.preprocessing.names import numbered
from dmelm.kernels.tables.additive.choice import LOSSES
from dmelm.model.tables import TableModel
from dmelm.stages.dataset import ArrayDataset, as_dataset, feature_axes_of, is_table, matrix_of
from dmelm.stages.drift.profiling import input_profile
from dmelm.stages.preprocessing.columns import plain_rules
from dmelm.stages.preprocessing.inference import ADDITIVE, LAYERS
from dmelm.stages.preprocessing.matching import Substitutes
from dmelm.stages.preprocessing.task import CLASSIFICATION, REGRESSION
from dmelm.stages.tables.explanations import (
    Explainer,
    effect_frames,
    explainer_for,
    explanation_names,
)
from dmelm.stages.tables.fit import TableFit, fit_table_model
from dmelm.stages.tables.spec import TableSpec
from dmelm.stages.usable import table_targets

NO_CURVES = "a model of wide, mostly zero rows has no curve for each column; see its importances"
# The parameters that say how to read the columns, and that go to the `Preprocessor`.
READING = ("columns", "drop", "categorical", "missing", "decimal", "date_format", "normalize")


@dataclass(repr=False, eq=False, kw_only=True)
class TablePredictor(BasePredictor[TableModel, TableFit]):
    """A predictor for a table with numbers, gaps, labels, dates and short texts.

    It takes a pandas, polars or dask dataframe or an Arrow table, or any array of numbers, in which
    NaN is a gap. It is what `dmelm fit` makes. Rows with no target or no weight are left out. What
    it decides about a column, it says in a ``Notice`` warning.

    Parameters
    ----------
    additive : bool, default=False
        Fit the first layer alone: a curve for each column, and a few pairs of columns. That model
        is small and holds no training row.
    loss : {"auto", "squared", "poisson", "tweedie"}, default="auto"
        What a regressor minimises. "auto" judges by the targets, and is a classifier's only value.
    split : {"random", "time"}, default="random"
        With "time", tuning holds out the last rows.
    columns, drop, categorical, missing, decimal, date_format, normalize : default=None
        How to read the columns, as in `Preprocessor`.
    class_weight : dict, "balanced" or None, default=None
        For classifiers only.
    random_state : int, RandomState or None, default=None

    Attributes
    ----------
    loss_ : str
        The loss that was used. "auto" may also choose "gamma", for a positive target.
    link_ : {"identity", "log", "logit"}
        The scale of the effects. With several outputs, a list.
    effects_ : dict of dataframes
        Each curve of the additive layer, as ``value``, ``effect`` and the rows' ``share``.
    feature_importances_ : ndarray of shape (n_features_in_,)
        Each column's share of the variation in the predictions.
    scores_ : dict of dicts
        The scores of the "held_out" rows. A table with dates has those of "later_rows" too, and
        one with repeated subjects those of "unseen_subjects". `save` does not keep them.
    findings_ : dict
        The columns behind those scores, any "leaking_columns", and "n_near_copies".

    Examples
    --------
    >>> import pandas as pd
    >>> from dmelm import Regressor
    >>> table = pd.DataFrame({"size": [1.0, None, 3.0, 4.0] * 25, "kind": list("abac") * 25})
    >>> Regressor(random_state=0).fit(table, [1, 2, 3, 4] * 25).predict(table[:4]).round(1)
    array([1., 2., 3., 4.])
    """

    additive: bool = False
    loss: str = "auto"
    split: str = "random"
    columns: Any = None
    drop: Any = None
    categorical: Any = None
    missing: Any = None
    decimal: str | None = None
    date_format: str | None = None
    normalize: str | None = None
    random_state: Any = None

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit in closed form, from a few passes over the rows.

        Parameters
        ----------
        X : dataframe, Arrow table, or NumPy, sparse, dask or zarr array
        y : array of shape (n_samples,) or (n_samples, n_outputs)
        sample_weight : array of shape (n_samples,), optional
            For a rate, such as claims a year, this is the exposure.
        groups : array of shape (n_samples,), optional
            Tuning then holds out whole groups.
        """
        spec, preprocessor = table_spec(self), None
        check_split(spec.by_time, groups)
        # A command brings features that it has made already.
        if not isinstance(X, ArrayDataset):
            preprocessor, X, y = self._prepared(_text_as_table(X), y, sample_weight, groups, spec)
        table, store = self._training_table(X, y, sample_weight, groups, spec)
        rules = X.rules if X.rules and not self._wide_layer else plain_rules(table.rows.n_columns)
        # Curves of each class's score in every other class would cost much, and add nothing.
        is_network = self._wide_layer and is_classifier(self) and not spec.additive
        variables = () if is_network else rules.variables
        self._last_fit = fit_table_model(
            table, variables, rules.n_plain, spec, store, rules.sources
        )
        assess_last_fit(self, X.rules)
        if preprocessor is None:
            self._profile = input_profile(X, self._last_fit.coded.sampled_rows, self.n_features_in_)
        else:
            attach_preprocessor(self, preprocessor)
        return self

    def _prepared(
        self, X: Any, y: Any, weights: Any, groups: Any, spec: TableSpec
    ) -> tuple[Preprocessor, ArrayDataset, Any]:
        """Return a preprocessor that is fitted to the rows, their features and their targets."""
        y, task = checked_targets(self, y), CLASSIFICATION if is_classifier(self) else REGRESSION
        has_names = is_table(X) or feature_axes_of(X)
        dataset = as_dataset(X if has_names else self._checked(matrix_of(X), reset=True))
        if is_table(X):
            y, _ = table_targets(dataset, y, task)
        preprocessor = Preprocessor(
            **{name: getattr(self, name) for name in READING},
            encoding=encoding_for(spec),
            split=self.split,
            task=task,
            random_state=spec.seed,
        ).set_output(transform="default")
        return preprocessor, preprocessor.fit_transform(dataset, y, groups, weights), y

    def _new_input(self, X: Any) -> Any:
        return super()._new_input(_text_as_table(X, getattr(self, "feature_names_in_", None)))

    def _split(self) -> tuple[Any, Self]:
        """Return the fitted preprocessor, and a copy of this estimator that takes its features."""
        predictor = copy(self).set_params(**dict.fromkeys(READING))
        predictor._preprocessor = None
        note_columns(predictor, self._columns().rules.width)
        return self._preprocessor, predictor

    def explain(self, X: Any, output: int = 0, *, label: Any = None) -> Any:
        """Return a dataframe of ``baseline``, each column's effect and ``interactions``.

        A row adds up to its prediction on the scale of `link_`. Lazy rows give a dask dataframe.

        Parameters
        ----------
        output : int, default=0
            The position of the target to explain, if there are several.
        label : optional
            The class to explain. The default is the second of two, and the predicted one of more.
        """
        explainer = explainer_of(self, output, label)
        parts = apply_to_rows(explainer, self._new_input(X))
        names = explanation_names(explainer.titles)
        if is_lazy(parts):
            from dask.dataframe import from_dask_array

            return from_dask_array(parts, names)
        from pandas import DataFrame

        return DataFrame(parts, X.index if isinstance(X, DataFrame) else None, names)

    @property
    def effects_(self) -> dict[str, Any]:
        if self._wide_layer is not None:
            raise AttributeError(NO_CURVES)
        return effect_frames(self._fitted, self._columns().rules)

    @property
    def loss_(self) -> str:
        return self._fitted.loss

    @property
    def link_(self) -> str | list[str]:
        links = [loss.link_name for loss in self._fitted.additive.losses]
        return links[0] if len(links) == 1 else links

    @property
    def feature_importances_(self) -> Array:
        model = self._fitted
        if self._preprocessor is None:
            return self._shares_by_feature(self.n_features_in_)
        if self._wide_layer is not None:
            places = self._columns().rules.places
            by_feature = self._shares_by_feature(self._wide_layer.n_columns)
            return np.bincount(places, by_feature[: len(places)], self.n_features_in_)
        assert model.importances is not None
        shares = dict(zip(model.columns, model.importances, strict=True))
        names = getattr(self, "feature_names_in_", numbered(self.n_features_in_))
        return np.array([shares.get(name, 0.0) for name in names])

    def _shares_by_feature(self, n_features: int) -> Array:
        """Return each column's importance at the place of its first feature, and 0 elsewhere."""
        model = self._fitted
        assert model.importances is not None
        if self._wide_layer is not None:
            return self._wide_layer.shares(model.importances)
        firsts = {variable.column: variable.features[0] for variable in reversed(model.variables)}
        places = [firsts[column] for column in model.columns]
        return np.bincount(places, model.importances, n_features)

    def _substitutes(self) -> Substitutes | None:
        means = self._wide_layer.means() if self._wide_layer else self._fitted.means
        return None if means is None else Substitutes(means, self._shares_by_feature(len(means)))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


class Regressor(Regressing, TablePredictor):
    __doc__ = TablePredictor.__doc__


@dataclass(repr=False, eq=False, kw_only=True)
class Classifier(Classifying, TablePredictor):
    __doc__ = TablePredictor.__doc__

    class_weight: Any = None


def table_spec(model: TablePredictor) -> TableSpec:
    """Return the checked parameters, as `fit_table_model` takes them."""
    losses = ("auto",) if is_classifier(model) else LOSSES
    return TableSpec(
        additive=parameters.flag("additive", model.additive),
        loss=parameters.one_of("loss", model.loss, losses),
        by_time=parameters.one_of("split", model.split, ("random", "time")) == "time",
        class_weight=getattr(model, "class_weight", None),
        seed=parameters.resolve_seed(model.random_state),
    )


def explainer_of(model: TablePredictor, output: Any = 0, label: Any = None) -> Explainer:
    """Return the function that explains rows of features by the columns of the model's input."""
    if model._wide_layer is not None:
        raise InputError(NO_CURVES)
    return explainer_for(model._fitted, model._columns(), output, label)


def encoding_for(spec: TableSpec) -> str:
    """Return the `Preprocessor`'s encoding that makes this model's features."""
    return ADDITIVE if spec.additive else LAYERS


def _text_as_table(X: Any, names: Any = None) -> Any:
    """Return a series, a list or an array that holds text as a dataframe, and any other as it is.

    The columns get the fit's `names` if they are as many. A list of texts is one column.
    """
    import pandas as pd

    if not isinstance(X, list | tuple | np.ndarray | pd.Series):
        return X
    cells = np.asarray(X, object) if isinstance(X, list | tuple) else np.asarray(X)
    if cells.dtype.kind not in "OUT" or cells.ndim not in (1, 2):
        return X
    if not any(isinstance(cell, str) for cell in cells.flat):
        return X
    frame = X.to_frame() if isinstance(X, pd.Series) else pd.DataFrame(cells).infer_objects()
    return frame.set_axis(names, axis=1) if np.shape(names) == frame.shape[1:] else frame
