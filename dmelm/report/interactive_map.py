"""What the interactive map shows, and its form as JSON for the page's script."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files
from typing import Any

import numpy as np

from dmelm.kernels.arrays import Array
from dmelm.report.charts import MAX_SIDE_RATIO, png_url
from dmelm.report.colors import MISSING, scale_colors
from dmelm.report.contrasts import MIN_GROUP_ROWS
from dmelm.report.map_columns import MapClasses, MapColumn
from dmelm.stages.embedding.drawing import Drawing

# Trust is sent in one byte, in steps of 0.005.
TRUST_STEPS = 200


@dataclass(frozen=True)
class MapContent:
    """The drawn rows, the user's columns, and the clusters at each of their `levels`.

    `color` names the column that the user asked to colour by. `units` is a sentence on the scale
    of the means in the classes' contrasts.
    """

    drawing: Drawing
    columns: Sequence[MapColumn]
    color: str | None = None
    levels: Sequence[MapColumn] = ()
    default_level: int = 0
    trust: Array | None = None
    units: str = ""

    @property
    def clusters(self) -> MapColumn | None:
        return self.levels[self.default_level] if self.levels else None

    @property
    def opening(self) -> MapColumn | None:
        """The column that the map opens coloured by: the one asked for, or else the clusters."""
        asked = (one for one in self.columns if one.name == self.color and one.can_color)
        return next(asked, self.clusters)


def plotly_source() -> str:
    return files("plotly").joinpath("package_data/plotly.min.js").read_text("utf-8")


def map_data(content: MapContent) -> dict[str, Any]:
    """Return the JSON values that `map_rows.js` reads."""
    drawing, opening, trust = content.drawing, content.opening, content.trust
    # Single precision is enough for the offsets from the picture's middle.
    middle = np.median(drawing.points, axis=0)
    is_sampled = len(drawing.positions) < drawing.n_rows
    position_type = "<u4" if drawing.positions.max() < 2**32 else "<f8"
    return {
        "nRows": drawing.n_rows,
        "positions": _packed(drawing.positions, position_type),
        "weights": _packed(drawing.weights, "<f4"),
        "axes": drawing.axes.titles,
        "middle": middle.tolist(),
        "offsets": [_packed(axis, "<f4") for axis in (drawing.points - middle).T],
        "opensFlat": drawing.axes.directions is not None,
        "maxSideRatio": MAX_SIDE_RATIO,
        "columns": list(map(_column, content.columns)),
        "levels": list(map(_column, content.levels)),
        "defaultLevel": content.default_level,
        "color": None if opening is None or opening is content.clusters else opening.name,
        "trust": None if trust is None else _packed(np.rint(TRUST_STEPS * trust), "u1"),
        "trustSteps": TRUST_STEPS,
        "units": content.units,
        "minGroupRows": MIN_GROUP_ROWS,
        "density": _density_image(drawing.density) if is_sampled else None,
        "limits": drawing.limits.tolist(),
        "scale": scale_colors(),
        "missing": MISSING,
    }


def _packed(values: Array, dtype: str) -> dict[str, str]:
    encoded = base64.b64encode(np.ascontiguousarray(values, dtype).data)
    return {"type": dtype.lstrip("<"), "bytes": encoded.decode("ascii")}


def _column(column: MapColumn) -> dict[str, Any]:
    data: dict[str, Any] = {"name": column.name, "prefersScale": column.prefers_scale}
    if column.classes is not None:
        data |= _classes(column.classes)
    if column.texts is not None:
        data["texts"] = column.texts
    if column.numbers is not None:
        is_single = column.numbers.itemsize <= 4
        data["limits"], data["ends"] = column.scale
        data["numbers"] = _packed(column.numbers, "<f4" if is_single else "<f8")
        data["digits"] = 7 if is_single else 17
    return data


def _classes(classes: MapClasses) -> dict[str, Any]:
    data = {
        "labels": classes.labels,
        "sizes": classes.sizes,
        "colors": classes.colors,
        "codes": _packed(classes.codes, "<u2" if len(classes.labels) < 2**16 else "<u4"),
    }
    if classes.contrasts is None:
        return data
    lists = [None if one is None else list(map(vars, one)) for one in classes.contrasts]
    return data | {"contrasts": lists}


def _density_image(counts: Array) -> str:
    """Return a grey that is more opaque where rows are many, so that it suits light and dark."""
    image = np.full((*counts.shape, 4), 128, np.uint8)
    image[..., 3] = 115 * np.log1p(counts) / np.log1p(counts.max())
    # The outermost bins hold the rows that lie beyond the picture.
    image[[0, -1], :, 3] = image[:, [0, -1], 3] = 0
    return png_url(image[::-1])
