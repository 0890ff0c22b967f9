"""A fitted estimator or a pipeline of them, from its input to its answers, as one ONNX model."""

import json
from dataclasses import replace
from typing import Any

import numpy as np

from dmelm.errors import InputError
from dmelm.estimators.base import fitted_record, model_columns, preprocessor_of, wide_layer_of
from dmelm.exporting import functions as f
from dmelm.exporting.additive import additive_means
from dmelm.exporting.embedding import coordinates
from dmelm.exporting.features import array_features, input_features
from dmelm.exporting.graph import Graph, Tensor
from dmelm.exporting.networks import predictor_scores, probabilities, wide_features
from dmelm.kernels.prediction.targets import Classes, Labels, Values
from dmelm.kernels.tables.losses import consecutive
from dmelm.model.embedding import Ensemble, Manifold
from dmelm.model.prediction import Predictor
from dmelm.model.preprocessing import Rules
from dmelm.model.tables import TableModel
from dmelm.persistence import ESTIMATORS, steps_of
from dmelm.storage.paths import PathLike, absolute, write_bytes

EXPORTABLE = (
    "these can be exported: the additive model (fit --model additive), ELMs (--model elm or llm), "
    "a global kernel layer (--model hfsr --set n_cells=0), and an embedding whose map is an ELM, "
    "as a sheet's is (embed --set n_hidden=1024 makes it one)"
)
# Protocol buffers cannot be larger.
MAX_BYTES = 2**31 - 1


def export(model: Any, path: PathLike) -> None:
    """Write a fitted model as an ONNX file, with its preprocessing inside.

    It takes the additive model, ELMs, kernel layers with no local experts, and an embedding whose
    map is an ELM. It needs the extra ``onnx``.
    """
    write_onnx(as_onnx(model), path)


def write_onnx(graph: Any, path: PathLike) -> None:
    """Write a `ModelProto`, whole or not at all."""
    if (target := absolute(path)).suffix.lower() != ".onnx":
        raise InputError(f"the output {path} must end in .onnx")
    if (size := graph.ByteSize()) > MAX_BYTES:
        raise InputError(f"the model takes {size / 1e9:.1f} GB, and an ONNX file holds 2 GB")
    write_bytes(target, graph.SerializeToString())


def as_onnx(model: Any) -> Any:
    """Return a fitted model as a `ModelProto`, or raise if it is of a kind that has none."""
    steps = steps_of(model)
    for step in steps:
        if type(step) not in ESTIMATORS.values():
            raise InputError(f"a {type(step).__name__} is not one of dmelm's models; {EXPORTABLE}")
    first, last = preprocessor_of(steps[0]) or steps[0], steps[-1]
    records = [fitted_record(step) for step in (steps if first is steps[0] else [first, *steps])]
    if obstacle := _obstacle(records):
        raise InputError(f"this model cannot be exported, since {obstacle}; {EXPORTABLE}")

    graph, columns = Graph(), model_columns(first)
    features = input_features(graph, columns.rules)
    for rules in records[1:-1]:
        later = array_features(rules, features.rows)
        features = replace(later, is_skipped=features.is_skipped or later.is_skipped)
    rows, record = features.rows, records[-1]
    if layer := wide_layer_of(last):
        rows = wide_features(layer, rows)

    metadata = {"columns": json.dumps(columns.labels)} if columns.labels else {}
    if isinstance(record, Manifold):
        points = _or_nan(coordinates(record.embedder, rows), features.is_skipped)
        graph.output("embedding", points, float, [len(record.embedder.origin)], "Coordinates.")
    elif isinstance(record.targets, Values):
        _add_values(record.targets, _or_nan(_means(record, rows), features.is_skipped))
    else:
        metadata |= _add_classes(record.targets, _or_nan(_means(record, rows), features.is_skipped))
    return graph.model(type(last).__name__, metadata)


def _obstacle(records: list[Any]) -> str | None:
    """Return why the steps with these fitted records have no graph, or None if they have one."""
    *earlier, last = records
    if not all(isinstance(record, Rules) for record in earlier):
        return "a step before its last is not a Preprocessor"
    if isinstance(last, TableModel):
        is_additive = last.experts is None and last.network is None
        return None if is_additive else "it has further members beside its additive layer"
    if isinstance(last, Predictor):
        return "it has local experts, which search the training rows" if last.experts else None
    if not isinstance(last, Manifold):
        return "it neither predicts nor places new rows"
    if last.correction:
        return "it corrects batches, which takes a pass over each new batch"
    is_network = isinstance(last.embedder.map, Ensemble)
    return None if is_network else "its map is local, and searches the landmarks"


def _means(record: Predictor | TableModel, rows: Tensor) -> Tensor:
    """Return the coded values, or the probabilities of all outputs side by side."""
    if isinstance(record, TableModel):
        return additive_means(record, rows)
    scores = predictor_scores(record, rows)
    if isinstance(record.targets, Values):
        return scores
    outputs = zip(record.links, _by_output(record.targets, scores), strict=True)
    return f.side_by_side([probabilities(link, part) for link, part in outputs])


def _or_nan(answers: Tensor, is_skipped: Tensor | None) -> Tensor:
    return answers if is_skipped is None else f.where(is_skipped, np.nan, answers)


def _by_output(targets: Labels, scores: Tensor) -> list[Tensor]:
    spans = consecutive([len(classes.labels) for classes in targets.outputs])
    return [f.columns(scores, span) for span in spans]


def _add_values(targets: Values, means: Tensor) -> None:
    values, shape = means * targets.spreads, [targets.n_outputs]
    if targets.is_flat:
        values, shape = values.take(0), []
    means.graph.output("prediction", values, float, shape, "The predicted value.")


def _add_classes(targets: Labels, means: Tensor) -> dict[str, str]:
    """Add each output's class and probabilities, and return the lists of classes as metadata."""
    graph, metadata = means.graph, {}
    outputs = zip(targets.outputs, _by_output(targets, means), strict=True)
    for number, (classes, chances) in enumerate(outputs):
        mark, labels = f"_{number}" if targets.n_outputs > 1 else "", _storable(classes)
        likeliest = f.rows_of(labels, chances.apply("ArgMax", axis=1, keepdims=0))
        graph.output(f"prediction{mark}", likeliest, labels.dtype, [], "The likeliest class.")
        about = f"The probability of each class in the metadata's classes{mark}."
        graph.output(f"probabilities{mark}", chances, float, [len(labels)], about)
        metadata[f"classes{mark}"] = json.dumps(labels.tolist())
    return metadata


def _storable(classes: Classes) -> Any:
    """Return the labels as booleans, int64 or float64 if they are such, and else as text."""
    labels = classes.array
    dtype = {"b": np.bool_, "i": np.int64, "u": np.int64, "f": np.float64}.get(labels.dtype.kind)
    return labels.astype(dtype) if dtype else np.array([str(label) for label in labels], object)
