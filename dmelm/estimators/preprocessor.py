"""The `Preprocessor` estimator."""

from dataclasses import dataclass, field
from numbers import Real
from typing import Any, Self

import dask.array as da
import numpy as np
from sklearn.base import TransformerMixin

from dmelm.engine.frames import frame_blocks
from dmelm.engine.rows import as_matrix, is_lazy, map_with_starts
from dmelm.engine.running import Runner
from dmelm.engine.sample import gather_together
from dmelm.errors import InputError
from dmelm.estimators import base
from dmelm.estimators.base import Fitted
from dmelm.kernels.arrays import Array, stacked
from dmelm.kernels.preprocessing.names import require_places
from dmelm.kernels.preprocessing.task import holds_classes
from dmelm.kernels.preprocessing.values import Spelling, markers
from dmelm.model.preprocessing import NORMALIZATIONS, Rules
from dmelm.stages.prediction.table import beside_rows
from dmelm.stages.preprocessing.encoding import cross_fitted, encode
from dmelm.stages.preprocessing.folds import has_target, split_keys
from dmelm.stages.preprocessing.inference import Options, require_features
from dmelm.stages.preprocessing.rules import learn, prepared
from dmelm.stages.preprocessing.terms import Supervision, candidates
from dmelm.storage.work import WorkStore

GUESSED_ROWS = 10_000


@dataclass(repr=False, eq=False)
class Preprocessor(TransformerMixin, base.Estimator[Rules]):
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
    encoding : {"onehot", "auto"}, default="onehot"
        With "auto", a date becomes a trend and cycles. Given `y`, a column of over 64 labels
        becomes its labels' shrunken mean targets, as do the dates' grains and the pairs of columns
        that help. `fit_transform` then cross-fits them, so that no row sees its own target: train
        on its result, and not on that of `transform`.
    split : {"random", "time"}, default="random"
        With "time", the folds of that cross-fitting are runs of rows.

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
    encoding: str = field(default="onehot", kw_only=True)
    split: str = field(default="random", kw_only=True)

    def fit(self, X: Any, y: Any = None, groups: Any = None) -> Self:
        """Learn the rules from a dataframe, or from a NumPy, sparse, dask or zarr array.

        With `groups`, the folds of target means hold whole groups.
        """
        self._fit(X, y, groups)
        return self

    def fit_transform(self, X: Any, y: Any = None, groups: Any = None) -> Any:
        """Learn the rules, and return the features of the same rows, with means cross-fitted."""
        features = self._fit(X, y, groups)
        return self.transform(X) if features is None else _like_input(features, X)

    def _fit(self, X: Any, y: Any, groups: Any) -> da.Array | None:
        """Fit, and return the lazy cross-fitted features if there are target means."""
        options = preprocessor_options(self)
        if hasattr(X, "columns"):
            self.feature_names_in_ = np.array(list(map(str, X.columns)), object)
            self.n_features_in_ = len(X.columns)
            blocks = frame_blocks(X, range(X.shape[1]), X.shape[1])
        else:
            blocks = as_matrix(self._validated(X, reset=True))
        runner = Runner(in_process=not is_lazy(X))
        rules = learn(runner, blocks, self.n_features_in_, options, WorkStore())
        if y is None or not options.encodes or not candidates(rules):
            self._state = require_features(rules)
            return None
        supervision = _supervision(runner, len(blocks), y, groups, self.split == "time")
        self._state, encoded = encode(runner, rules, blocks, supervision, options, WorkStore())
        if encoded is None:
            return None
        return cross_fitted(self._state, encoded, supervision.split_keys, blocks)

    def transform(self, X: Any) -> Any:
        """Return the features in float64. A lazy input gives a lazy dask array."""
        rules = self._fitted
        if hasattr(X, "columns") and rules.columns:
            places = require_places(rules.columns, list(map(str, X.columns)), "the model's column")
            blocks = frame_blocks(X, places, rules.width)
        else:
            # Where columns were left out, an array may hold the rest alone.
            is_cut = getattr(X, "shape", ())[1:] == (rules.n_numbers,) != (rules.n_inputs,)
            blocks = as_matrix(X if is_cut or rules.columns else self._validated(X, reset=False))
            rules.check_array(blocks.shape[1])
        return _like_input(prepared(rules, blocks), X)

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
        base.one_of("normalize", model.normalize, NORMALIZATIONS)
    if model.decimal is not None:
        base.one_of("decimal", model.decimal, (".", ","))
    columns, drop, categorical = map(markers, (model.columns, model.drop, model.categorical))
    spelling = Spelling(markers(model.missing), model.decimal)
    base.one_of("split", model.split, ("random", "time"))
    encodes = base.one_of("encoding", model.encoding, ("onehot", "auto")) == "auto"
    return Options(columns, drop, categorical, spelling, model.normalize, encodes=encodes)


def _like_input(features: da.Array, X: Any) -> Any:
    if is_lazy(X):
        return features
    return stacked(Runner(in_process=True).fetch(*features.to_delayed().ravel()))


def _supervision(runner: Runner, n_rows: int, y: Any, groups: Any, by_time: bool) -> Supervision:
    if groups is not None and by_time:
        raise InputError('give groups or split="time", not both')
    targets = beside_rows("y", y, n_rows, 2, None)
    groups = None if groups is None else beside_rows("groups", groups, n_rows, 1, None)
    [some] = gather_together(runner, "task", [targets], GUESSED_ROWS, 0)
    if some.dtype.kind == "O" and all(isinstance(one, Real) for one in some[has_target(some)].flat):
        some = _floats(0, some)
        targets = map_with_starts(_floats, targets, like=some[:0])
    has_labels = all(map(holds_classes, some.reshape(len(some), -1).T))
    keys = split_keys(runner, targets, by_time, 0, groups)
    return Supervision(targets, keys, has_labels, by_time)


def _floats(_start: int, values: Array) -> Array:
    from pandas import isna

    return np.where(isna(values), np.nan, values).astype(np.float64)
