"""`drift`: how new rows differ from those that a model was fitted on."""

from dataclasses import asdict
from typing import Any

from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from dmelm.errors import InputError
from dmelm.estimators.base import Estimator, model_columns
from dmelm.stages.dataset import as_dataset
from dmelm.stages.drift.watching import deferring_drift


def drift(model: Any, X: Any) -> list[dict[str, Any]]:
    """Return the columns of `X` that have moved, emptied or gained new labels, in one pass.

    `predict` gives the same as warnings, except for a dask or zarr array, which it does not read.

    Parameters
    ----------
    model : a fitted dmelm predictor or Preprocessor, or a Pipeline that starts with one
    X : anything that the model takes

    Returns
    -------
    list of dict
        For each change, the `column`, its `kind` ("moved", "emptied" or "new_labels"), the `share`
        of the rows that shows it, the `training_share`, and a `text` that says all this.
    """
    first = model[0] if isinstance(model, Pipeline) else model
    if not isinstance(first, Estimator):
        raise InputError(f"drift needs a dmelm model, not {type(first).__name__}")
    check_is_fitted(first)
    columns = model_columns(first)
    if columns.rules.profile is None:
        raise InputError(
            "this model has no summary of its columns; only a predictor or a model of a table has "
            "one, and not if an earlier release or partial_fit made it"
        )
    with deferring_drift() as checks:
        columns.features(as_dataset(X)).read()
    return [asdict(change) for check in checks for change in check.run()]
