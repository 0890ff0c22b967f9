"""The colours that the still picture and the map share."""

import colorsys

import matplotlib as mpl
import numpy as np
from matplotlib.colors import to_hex

from dmelm.kernels.arrays import Array
from dmelm.kernels.embedding.strata import NO_NUMBER

MISSING = "#9a9a9a"
# Numbers in more classes than this are first shown on a scale.
FEW_CLASSES = 100
GOLDEN_TURN = 0.381966


def class_colors(count: int) -> list[str]:
    """Return a colour for each class. Past ten, each next hue lies far from the last few."""
    if count <= 10:
        return [to_hex(mpl.colormaps["tab10"](place)) for place in range(count)]
    lightness = (0.45, 0.62, 0.36)
    return [
        to_hex(colorsys.hls_to_rgb((0.58 + GOLDEN_TURN * place) % 1, lightness[place % 3], 0.68))
        for place in range(count)
    ]


def scale_limits(values: Array) -> tuple[float, float]:
    """Return the ends of a colour scale, which a few extreme values do not stretch."""
    finite = values[np.isfinite(values)].astype(np.float64)
    low, high = np.quantile(finite, [0.005, 0.995]) if len(finite) else (0, 1)
    return float(low), float(high)


def class_name(label: object) -> str:
    """Return a class's label as text. A gap is ""."""
    if isinstance(label, float):
        return "" if label == NO_NUMBER else f"{label:.0f}"
    return str(label)
