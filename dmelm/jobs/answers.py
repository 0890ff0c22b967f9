"""What `apply` writes for each row: the prediction or coordinates, and what the flags add."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import dask.array as da
import numpy as np

from dmelm.engine.apply import apply_to_rows, lazily_applied
from dmelm.engine.rows import Rows, map_with_starts, may_skip
from dmelm.errors import InputError
from dmelm.estimators.base import fitted_record, wide_layer_of
from dmelm.estimators.tables import TablePredictor, explainer_of
from dmelm.jobs import settings
from dmelm.jobs.thresholds import parse_threshold, threshold_notice
from dmelm.kernels.arrays import Array, masking_rows
from dmelm.kernels.prediction.decisions import Threshold
from dmelm.kernels.prediction.targets import Labels
from dmelm.kernels.preprocessing.names import listed
from dmelm.model.embedding import Manifold
from dmelm.model.prediction import Predictor
from dmelm.model.tables import TableModel
from dmelm.notices import notify
from dmelm.stages.atlas.applying import cluster_function
from dmelm.stages.tables.explanations import BASELINE, INTERACTIONS

TEXT_IN_NPY = "an .npy cannot hold text beside numbers; write .parquet, .csv or .zarr"


def check_answers(estimator: Any, step: settings.Apply, suffix: str) -> None:
    """Refuse a flag that this model, or this kind of output, cannot serve."""
    held = f"{step.model} holds {type(estimator).__name__}"
    if step.probabilities and not hasattr(estimator, "predict_proba"):
        raise InputError(f"--probabilities needs a classifier, and {held}")
    if step.interval is not None and not hasattr(estimator, "predict_interval"):
        raise InputError(f"--interval needs a regressor, and {held}")
    if step.explain:
        _check_explains(estimator, held)
    threshold_of(estimator, step)
    if step.level is not None and not step.clusters:
        raise InputError("--level says which clusters to give, and needs --clusters")
    if not isinstance(predictor := fitted_record(estimator), Predictor | TableModel):
        if step.clusters:
            cluster_function(predictor, step.level)
        return
    if step.clusters or step.transfer:
        raise InputError(f"--clusters and --transfer need an embedding, and {held}")
    if isinstance(predictor, Predictor) and (
        (step.trust and not predictor.density) or (step.interval and not predictor.intervals)
    ):
        raise InputError(f"{step.model} was stored with no trust or intervals; fit it again")
    classes = predictor.targets.outputs if isinstance(predictor.targets, Labels) else ()
    has_text = any(output.array.dtype.kind not in "biuf" for output in classes)
    if suffix == ".npy" and has_text and (step.trust or step.probabilities or step.explain):
        raise InputError(TEXT_IN_NPY)


def _check_explains(estimator: Any, held: str) -> None:
    if not isinstance(estimator, TablePredictor):
        raise InputError(f"--explain needs a model of `fit --model auto` or additive, and {held}")
    explainer_of(estimator)


def threshold_of(estimator: Any, step: settings.Apply) -> Threshold | None:
    """Return what the step's `--threshold` means for this model."""
    if step.threshold is None:
        return None
    return parse_threshold(step.threshold, getattr(fitted_record(estimator), "targets", None))


def embedding_answers(manifold: Manifold, rows: Rows, step: settings.Apply) -> dict[str, da.Array]:
    """Return an embedding's lazy results by name, for rows whose batches are corrected."""
    answers = {"embedding": lazily_applied(manifold.embedder, rows)}
    if step.trust:
        answers["trust"] = lazily_applied(manifold.trust, rows)
    if step.clusters:
        clusters = lazily_applied(cluster_function(manifold, step.level), rows)
        answers["cluster"] = da.ma.filled(clusters, -1)
    return answers


def predictor_answers(estimator: Any, rows: Rows, step: settings.Apply) -> dict[str, da.Array]:
    """Return a predictor's lazy results by name, with the main one first."""
    predictor, threshold = fitted_record(estimator), threshold_of(estimator, step)
    if step.probabilities or threshold:
        found = estimator.predict_proba(rows)
        answers = _with_probabilities(found, predictor.targets, rows, threshold)
        if threshold:
            notify(threshold_notice(threshold, predictor.targets))
        if not step.probabilities:
            answers = {"prediction": answers["prediction"]}
    else:
        answers = {"prediction": estimator.predict(rows)}
    if step.interval is not None:
        ends = estimator.predict_interval(rows, step.interval)
        answers.update(lower=ends[..., 0], upper=ends[..., 1])
    if step.trust:
        answers["trust"] = da.asanyarray(apply_to_rows(predictor.trust, rows))
    return answers


def explanation_answers(estimator: TablePredictor, rows: Rows) -> dict[str, da.Array]:
    """Return the lazy parts of each output's explanation, by name."""
    answers, n_outputs = dict[str, da.Array](), fitted_record(estimator).targets.n_outputs
    for output in range(n_outputs):
        explainer, mark = explainer_of(estimator, output), f"_{output}" if n_outputs > 1 else ""
        effects = (f"effect{mark}_{title}" for title in explainer.titles)
        names = [BASELINE + mark, *effects, INTERACTIONS + mark]
        parts = lazily_applied(explainer, rows)
        answers |= {name: parts[:, place] for place, name in enumerate(names)}
    return answers


def outside_flags(estimator: Any, rows: Rows) -> dict[str, da.Array]:
    """Return whether each row is outside a predictor's training range, and then each feature."""
    bounds = getattr(fitted_record(estimator), "bounds", None)
    # The bounds of a wide layer's features say nothing of any one column.
    if bounds is None or wide_layer_of(estimator):
        return {}
    flagging = partial(_outside, low=bounds.ordinary.low, high=bounds.ordinary.high)
    like = np.empty((0, 1 + rows.n_columns), bool)
    return {"outside": map_with_starts(flagging, rows.array, like=like)}


def outside_notice(counts: Array, sources: Sequence[tuple[str, ...]]) -> str:
    """Return the notice for the sums of `outside_flags`, with the most frequent column first."""
    order = np.argsort(-counts[1:], kind="stable")[: np.count_nonzero(counts[1:])]
    names = dict.fromkeys(repr(name) for place in order for name in sources[place])
    return (
        f"{counts[0]:,} rows lie outside the range of the training rows, in {listed(list(names))}; "
        "--trust gives them 0"
    )


def _outside(_start: int, block: Array, low: Array, high: Array) -> Array:
    is_outside = np.ma.filled((block < low) | (block > high), False)
    return np.column_stack([is_outside.any(axis=1), is_outside])


def _with_probabilities(
    found: Any, labels: Any, rows: Rows, threshold: Threshold | None
) -> dict[str, da.Array]:
    """Return a column for each class, and the predicted class, which takes no second pass."""
    outputs = found if isinstance(found, list) else [found]
    joined = da.hstack(outputs).rechunk({1: -1})
    like = labels.decode(np.zeros((1, joined.shape[1])))[:0]
    like = np.ma.array(like) if may_skip(rows.array) and like.dtype.kind != "f" else like
    arrays = {
        "prediction": map_with_starts(partial(_decided, labels, threshold), joined, like=like)
    }
    prefixes = [f"{output}_" for output in range(len(outputs))] if len(outputs) > 1 else [""]
    names = [
        f"probability_{prefix}{label}"
        for prefix, classes in zip(prefixes, labels.outputs, strict=True)
        for label in classes.labels
    ]
    return arrays | {name: joined[:, place] for place, name in enumerate(names)}


def _decided(
    labels: Labels, threshold: Threshold | None, _start: int, probabilities: Array
) -> Array:
    scores = threshold.scores(probabilities) if threshold else probabilities
    found = masking_rows(labels.decode(scores), np.isnan(probabilities[:, 0]))
    return np.ma.filled(found, np.nan) if found.dtype.kind == "f" else found
