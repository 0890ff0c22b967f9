"""NumPy's functions on tensors, from the operators that runtimes have in float64."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from dmelm.exporting.graph import Tensor, integers
from dmelm.kernels.arrays import Array


def exp(values: Tensor) -> Tensor:
    return values.apply("Exp")


def log(values: Tensor) -> Tensor:
    return values.apply("Log")


def sqrt(values: Tensor) -> Tensor:
    return values.apply("Sqrt")


def floor(values: Tensor) -> Tensor:
    return values.apply("Floor")


def is_nan(values: Tensor) -> Tensor:
    return values.apply("IsNaN")


def arcsinh(values: Tensor) -> Tensor:
    size = values.apply("Abs")
    return values.apply("Sign") * log(size + sqrt(size * size + 1))


def softmax(scores: Tensor) -> Tensor:
    return scores.apply("Softmax", axis=1)


def modulo(values: Tensor, period: float) -> Tensor:
    return values - floor(values / period) * period


def maximum(values: Tensor, least: Any) -> Tensor:
    return values.apply("Max", least)


def minimum(values: Tensor, most: Any) -> Tensor:
    return values.apply("Min", most)


def clip(values: Tensor, low: Any, high: Any) -> Tensor:
    return minimum(maximum(values, low), high)


def where(condition: Tensor, if_true: Any, if_false: Any) -> Tensor:
    return condition.apply("Where", if_true, if_false)


def squared_norms(rows: Tensor) -> Tensor:
    """Return each row's squared length, as a column."""
    return (rows * rows).sum()


def unit_length(rows: Tensor) -> Tensor:
    lengths = sqrt(squared_norms(rows))
    return rows / where(lengths > 0, lengths, 1)


def side_by_side(parts: Sequence[Tensor]) -> Tensor:
    return parts[0].apply("Concat", *parts[1:], axis=1)


def columns(rows: Tensor, span: slice) -> Tensor:
    """Return ``rows[:, span]``."""
    ends = (span.start or 0, np.iinfo(np.int64).max if span.stop is None else span.stop)
    return rows.apply("Slice", *(integers([value]) for value in (*ends, 1)))


def with_columns(rows: Tensor, width: int, places: Array, columns: Tensor) -> Tensor:
    """Return the rows, which have `width` columns, with those at `places` replaced."""
    order = np.arange(width)
    order[places] = width + np.arange(len(places))
    return side_by_side([rows, columns]).take(order)


def rows_of(table: Array, places: Tensor) -> Tensor:
    """Return ``table[places]``, where -1 is the last row."""
    return places.graph.node("Gather", table, places, axis=0)


def looked_up(keys: Tensor, table: Mapping[str, int] | Mapping[int, int]) -> Tensor:
    """Return the entry of each key, which is text or a whole number, or -1 if it has none."""
    is_text = isinstance(next(iter(table)), str)
    given: dict[str, Any] = {"keys_strings" if is_text else "keys_int64s": list(table)}
    given |= {"values_int64s": list(table.values()), "default_int64": -1}
    return keys.apply("LabelEncoder", domain="ai.onnx.ml", **given)


def solved(matrices: Tensor, vectors: Tensor, size: int) -> Tensor:
    """Return each row's solution of a positive definite system, by Gauss-Jordan elimination.

    ONNX has no operator for it. `matrices` has shape (n, size, size), and `vectors` (n, size).
    """
    system = matrices.apply("Concat", vectors.with_axis(2), axis=2)
    for place, unit in enumerate(np.eye(size)):
        equation = system.take([place], axis=1)
        equation = equation / equation.take([place], axis=2)
        system = system - (system.take([place], axis=2) - unit[:, None]) * equation
    return system.take(integers(size), axis=2)
