"""`dmelm.plot`: the report's map, for a notebook."""

import html
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import dask.array as da
import numpy as np

from dmelm.engine.rows import as_blocks, as_matrix, is_lazy
from dmelm.engine.running import Runner
from dmelm.errors import InputError
from dmelm.report.pages import map_page
from dmelm.stages.embedding.drawing import draw_rows, single_columns


@dataclass(frozen=True)
class Map:
    """A map that a notebook shows. `html` is a whole page, which opens offline."""

    html: str = field(repr=False)

    def _repr_html_(self) -> str:
        # A frame of its own keeps the page's styles and scripts apart from the notebook's.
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
        In memory or lazy. The first three coordinates are shown, and rows with NaN are left out.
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
    colors = _columns("color", color, coordinates.shape[0])
    columns = colors | _columns("hover", hover, coordinates.shape[0])
    drawing = draw_rows(Runner(in_process=not is_lazy(embedding)), coordinates, columns)
    return Map(map_page(drawing, next(iter(colors), None)))


def _columns(argument: str, given: Any, n_rows: int) -> dict[str, da.Array]:
    if given is None:
        return {}
    if not isinstance(given, Mapping) and hasattr(given, "columns"):
        given = {name: given[name] for name in given.columns}
    if not isinstance(given, Mapping):
        # A dask array's name is its key in a graph.
        name = None if isinstance(given, da.Array) else getattr(given, "name", None)
        given = {name or argument: given}
    arrays = {}
    for name, values in given.items():
        values = values if is_lazy(values) else np.atleast_1d(values)
        array = arrays[str(name)] = as_blocks(values, frame_dtype=None)
        if array.ndim > 2 or array.shape[0] != n_rows:
            raise InputError(
                f"{argument} needs a value for each of the {n_rows:,} rows, "
                f"but {name!r} has shape {array.shape}"
            )
    return single_columns(arrays)
