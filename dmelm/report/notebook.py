"""`dmelm.plot`: the report's map, for a notebook."""

import html
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import dask.array as da
import numpy as np
import pandas as pd

from dmelm.engine.rows import as_blocks, as_matrix, is_lazy
from dmelm.engine.running import Runner
from dmelm.errors import InputError
from dmelm.report.interactive_map import MapContent
from dmelm.report.map_columns import ColumnSpelling, map_column
from dmelm.report.pages import map_page
from dmelm.stages.embedding.drawing import draw_rows, single_columns


@dataclass(frozen=True)
class Map:
    """A map that a notebook shows. `html` is a whole page, which opens offline."""

    html: str = field(repr=False)

    def _repr_html_(self) -> str:
        # The frame keeps the page's styles and scripts apart from the notebook's.
        return (
            '<iframe title="dmelm map" style="width: 100%; height: 780px; border: 0" '
            f'sandbox="allow-scripts allow-downloads" srcdoc="{html.escape(self.html)}"></iframe>'
        )


def plot(embedding: Any, color: Any = None, hover: Any = None) -> Map:
    """Return an interactive map of an embedding, which a notebook shows as a cell's result.

    Past 200,000 rows it draws about that many, chosen so that rare groups and labels stay in.

    Parameters
    ----------
    embedding : array of shape (n_rows, n_components)
        In memory or lazy. Rows with NaN are left out. More than three coordinates are shown along
        their three principal directions.
    color, hover : array, series, dataframe or dict of arrays, optional
        Values for each row. All can be searched and are shown on hovering, and the map starts
        coloured by the first of `color`.

    Returns
    -------
    map
        Its attribute ``html`` is a whole page, to write to a file as UTF-8.

    Examples
    --------
    >>> import dmelm
    >>> X, truth = dmelm.datasets.swiss_roll(500)
    >>> dmelm.plot(X, color={"arc": truth[:, 0]}).html.startswith("<!doctype html>")
    True
    """
    coordinates = as_matrix(embedding)
    colors, hovered = _by_name("color", color), _by_name("hover", hover)
    arrays = _as_columns("color", colors, coordinates.shape[0])
    opening = next(iter(arrays), None)
    arrays |= _as_columns("hover", hovered, coordinates.shape[0])
    drawing = draw_rows(Runner(in_process=not is_lazy(embedding)), coordinates, arrays)
    columns = []
    for name in arrays:
        written = ColumnSpelling(_declared_order((colors | hovered).get(name)))
        columns.append(map_column(name, drawing.columns[name], drawing.classes.get(name), written))
    return Map(map_page(MapContent(drawing, columns, opening)))


def _by_name(argument: str, given: Any) -> dict[str, Any]:
    """Return the columns of an argument. A single one with no name takes the argument's."""
    if given is None:
        return {}
    if isinstance(given, Mapping):
        return {str(name): values for name, values in given.items()}
    if hasattr(given, "columns"):
        return {str(name): given[name] for name in given.columns}
    # A dask array's name is its key in a graph.
    name = None if isinstance(given, da.Array) else getattr(given, "name", None)
    return {str(name or argument): given}


def _as_columns(argument: str, given: Mapping[str, Any], n_rows: int) -> dict[str, da.Array]:
    arrays = {}
    for name, values in given.items():
        array = as_blocks(values if is_lazy(values) else np.atleast_1d(values), frame_dtype=None)
        if array.ndim > 2 or array.shape[0] != n_rows:
            raise InputError(
                f"{argument} needs a value for each of the {n_rows:,} rows, "
                f"but {name!r} has shape {array.shape}"
            )
        arrays[name] = array
    return single_columns(arrays)


def _declared_order(values: Any) -> list[str]:
    """Return the labels of an ordered categorical, and none for any other column."""
    dtype = getattr(values, "dtype", None)
    if isinstance(dtype, pd.CategoricalDtype) and dtype.ordered:
        return list(map(str, dtype.categories))
    return []
