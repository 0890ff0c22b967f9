"""A classifier's labels as NumPy arrays, whichever library's types they came in."""

from typing import Any

import numpy as np

from dmelm.kernels.arrays import Array


def label_array(labels: Any) -> Any:
    """Return pandas, polars or Arrow labels as a NumPy array. Anything else is returned as it is.

    Nullable and categorical integers and booleans keep their type, where NumPy's own conversion
    may make floats of them. Labels with a gap become objects, so that the gap can be reported.
    """
    if hasattr(labels, "to_arrow") and not hasattr(labels, "iloc"):
        labels = labels.to_arrow()
    elif not any(hasattr(labels, name) for name in ("isna", "to_pandas")):
        return labels
    import pandas as pd

    if hasattr(labels, "to_pandas"):
        labels = labels.to_pandas()
    if labels.ndim == 1:
        return _column(pd.Series(labels))
    columns = [_column(column) for _, column in labels.items()]
    if len({column.dtype.kind for column in columns}) > 1:
        columns = [column.astype(object) for column in columns]
    return np.column_stack(columns) if columns else labels


def _column(series: Any) -> Array:
    import pandas as pd

    if isinstance(series.dtype, np.dtype):
        return np.asarray(series)
    if series.isna().any():
        return np.asarray(series.astype(object))
    if isinstance(series.dtype, pd.CategoricalDtype):
        return np.asarray(_column(pd.Series(series.cat.categories))[series.cat.codes])
    return np.asarray(series)


def storable(labels: Array) -> tuple[tuple[Any, ...], str]:
    """Return distinct labels as values that JSON can hold, and the name of their type."""
    if labels.dtype.kind == "O":
        import pandas as pd

        kind = pd.api.types.infer_dtype(labels)
        if kind == "interval":
            bins = pd.IntervalIndex(labels)
            edges = (_json_values(side) for side in (bins.left, bins.right))
            return tuple(zip(*edges, strict=True)), str(bins.dtype)
        if kind in ("integer", "boolean"):
            labels = np.array(labels.tolist())
    values = labels.astype(str) if labels.dtype.kind in "SMm" else labels
    return tuple(values.tolist()), "T" if labels.dtype.kind == "T" else labels.dtype.str


def restored(values: tuple[Any, ...], dtype: str) -> Array:
    """Return the labels that `storable` was given."""
    if not dtype.startswith("interval"):
        return np.array(values, dtype=dtype)
    import pandas as pd

    kind = pd.api.types.pandas_dtype(dtype)
    left, right = (pd.Index(side, dtype=kind.subtype) for side in zip(*values, strict=True))
    return np.asarray(pd.IntervalIndex.from_arrays(left, right, kind.closed))


def _json_values(edges: Any) -> list[Any]:
    return list((edges.astype(str) if edges.dtype.kind in "Mm" else edges).tolist())
