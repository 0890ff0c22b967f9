"""What the interactive map's script is given: a `Drawing` as JSON, and the code that shows it."""

import base64
from importlib.resources import files
from typing import Any

import numpy as np

from dmelm.kernels.arrays import Array
from dmelm.kernels.embedding.strata import NO_NUMBER
from dmelm.report.charts import png_url
from dmelm.report.colors import MISSING, class_colors, scale_colors, scale_limits
from dmelm.stages.embedding.drawing import Drawing

# JavaScript's numbers hold whole ones up to this.
MAX_EXACT = 2**53
# Numbers in more classes than this are first shown on a scale.
FEW_CLASSES = 100


def map_values(drawing: Drawing, color: str | None) -> dict[str, Any]:
    """Return what `map.html` needs. `color` names the column that it starts with."""
    # Single precision is enough for the offsets from the picture's middle.
    middle = np.median(drawing.coordinates, axis=0)
    data = {
        "nRows": drawing.n_rows,
        "positions": _packed(
            drawing.positions, "<u4" if drawing.positions.max() < 2**32 else "<f8"
        ),
        "weights": _packed(drawing.weights, "<f4"),
        "middle": middle.tolist(),
        "offsets": [_packed(axis, "<f4") for axis in (drawing.coordinates - middle).T],
        "columns": [_column(drawing, name) for name in drawing.columns],
        "color": color,
        "trust": None if drawing.trust is None else _packed(np.rint(200 * drawing.trust), "u1"),
        "profiles": None if drawing.profiles is None else _profiles(drawing, drawing.profiles),
        "density": _density_image(drawing.density)
        if len(drawing.weights) < drawing.n_rows
        else None,
        "limits": drawing.limits.tolist(),
        "scale": scale_colors(),
        "missing": MISSING,
    }
    library = files("plotly").joinpath("package_data/plotly.min.js").read_text("utf-8")
    return {"drawing": drawing, "map_data": data, "plotly": library}


def _packed(values: Array, dtype: str) -> dict[str, str]:
    encoded = base64.b64encode(np.ascontiguousarray(values, dtype).data)
    return {"type": dtype.lstrip("<"), "bytes": encoded.decode("ascii")}


def _column(drawing: Drawing, name: str) -> dict[str, Any]:
    values, sizes = drawing.columns[name], drawing.classes.get(name)
    is_number = values.dtype.kind == "f" or (
        values.dtype.kind in "iu"
        and -MAX_EXACT <= int(values.min()) <= int(values.max()) <= MAX_EXACT
    )
    column: dict[str, Any] = {"name": name, "isNumber": is_number}
    if is_number:
        column |= {"limits": scale_limits(values), "digits": 7 if values.itemsize <= 4 else 17}
    if sizes is not None:
        return column | {
            "labels": list(map(class_name, sizes.index.tolist())),
            "sizes": sizes.tolist(),
            "colors": class_colors(len(sizes)),
            "codes": _packed(sizes.index.get_indexer(values), "<u2"),
            "prefersScale": is_number and len(sizes) > FEW_CLASSES,
        }
    if is_number:
        return column | {"numbers": _packed(values, "<f4" if values.dtype == np.float32 else "<f8")}
    return column | {"texts": list(map(str, values.tolist()))}


def _profiles(drawing: Drawing, profiles: Array) -> dict[str, Any]:
    """Return the profiles in a byte a value, which is enough for their means."""
    # A column that is nearly always zero still needs its range.
    low, high = np.quantile(profiles[:: len(profiles) // 5000 + 1].astype(float), [0, 1], axis=0)
    steps = np.where(high > low, high - low, 1) / 255
    levels = _packed(np.rint((profiles - low) / steps).clip(0, 255), "u1")
    names = list(drawing.profile_names)
    return {"names": names, "low": low.tolist(), "steps": steps.tolist(), "levels": levels}


def _density_image(counts: Array) -> str:
    """Return a grey that is more opaque where rows are many, so that it suits light and dark."""
    image = np.full((*counts.shape, 4), 128, np.uint8)
    image[..., 3] = 115 * np.log1p(counts) / np.log1p(counts.max())
    # The rim holds the rows that lie beyond the picture.
    image[[0, -1], :, 3] = image[:, [0, -1], 3] = 0
    return png_url(image[::-1])


def class_name(label: object) -> str:
    """Return a class's label as text. A gap is ""."""
    if isinstance(label, float):
        return "" if label == NO_NUMBER else f"{label:.0f}"
    return str(label)
