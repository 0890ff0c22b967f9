"""Charts as plain values for `chart.html`: dots in an image, lines in SVG, and all text as HTML.

The browser draws every letter, so a label in any script is readable and needs no font here.
"""

import base64
import io
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from dmelm.kernels.arrays import Array
from dmelm.kernels.wording import readable_number
from dmelm.report.colors import PLAIN, as_rgb

# About twice the pixels that a chart takes on a page, so the browser smooths the dots' edges.
IMAGE_PIXELS = 700_000
# A cloud whose sides differ more than this is stretched, since to scale it would be a thin line.
MAX_SIDE_RATIO = 12


@dataclass(frozen=True)
class ChartAxis:
    """An axis from `low` to `high`. Any `named` values, each with its text, are its ticks."""

    title: str
    low: float
    high: float
    named: Sequence[tuple[float, str]] = ()

    @classmethod
    def around(cls, title: str, values: Array) -> "ChartAxis":
        """Return an axis with a margin around the finite values."""
        finite = values[np.isfinite(values)]
        low, high = (float(finite.min()), float(finite.max())) if len(finite) else (0.0, 0.0)
        margin = max(0.04 * (high - low), 1e-9 * abs(low)) if high > low else abs(low) / 10 or 1
        return cls(title, low - margin, high + margin)

    @property
    def length(self) -> float:
        return self.high - self.low

    def shares(self, values: Array) -> Array:
        """Return how far along the axis the values lie, from 0 to 1."""
        return (np.asarray(values, np.float64) - self.low) / self.length

    @property
    def ticks(self) -> list[tuple[float, str]]:
        """Up to five round values, each as its percentage along the axis and its text."""
        if self.named:
            return [
                (round(100 * (at - self.low) / self.length, 2), text) for at, text in self.named
            ]
        power = 10.0 ** math.floor(math.log10(self.length / 5))
        step = next(size * power for size in (1, 2, 5, 10, 20) if self.length < 5 * size * power)
        values = step * np.arange(math.ceil(self.low / step), math.floor(self.high / step) + 1)
        percents = (100 * self.shares(values)).round(2).tolist()
        return list(zip(percents, (readable_number(value, 10) for value in values), strict=True))


@dataclass(frozen=True)
class ChartLine:
    """A line through (n, 2) points. Its `style` is plain, dashed, marked, dots or filled."""

    points: Array
    color: str = PLAIN
    style: str = "plain"


@dataclass(frozen=True)
class Chart:
    """Two axes, and what lies between them. `aspect` is the height over the width.

    `image` is a data URL that fills the axes. `legend` holds pairs of a label and its colour, and
    `scale` the title and the two ends of a colour scale.
    """

    x: ChartAxis
    y: ChartAxis
    aspect: float
    title: str = ""
    image: str | None = None
    lines: Sequence[ChartLine] = ()
    legend: Sequence[tuple[str, str]] = ()
    scale: tuple[str, str, str] | None = None

    def corners(self, line: ChartLine) -> list[str]:
        """Return the line's finite points as "x,y", in percent from the top left."""
        x, y = line.points[np.isfinite(line.points).all(axis=1)].T
        pairs = zip(100 * self.x.shares(x), 100 - 100 * self.y.shares(y), strict=True)
        return [f"{across:.2f},{down:.2f}" for across, down in pairs]


def is_to_scale(sides: Array) -> bool:
    """Return whether a cloud with these side lengths is drawn in its true proportions."""
    return bool(sides.min() * MAX_SIDE_RATIO > sides.max())


def plane(points: Array, titles: Sequence[str]) -> Chart:
    """Return an empty chart around (n, 2) points, in their proportions if those are readable."""
    x, y = (ChartAxis.around(*axis) for axis in zip(titles, points.T, strict=True))
    return Chart(x, y, y.length / x.length if is_to_scale(np.ptp(points, axis=0)) else 0.4)


def empty_image(chart: Chart) -> Array:
    """Return transparent RGBA pixels in the chart's proportions."""
    width = round(math.sqrt(IMAGE_PIXELS / chart.aspect))
    return np.zeros((round(width * chart.aspect), width, 4), np.uint8)


def dots_image(chart: Chart, points: Array, rgb: Array | None = None) -> str:
    """Return an image of (n, 2) points in the chart's axes, with the first point on top."""
    image = empty_image(chart)
    height, width = image.shape[:2]
    across, down = width * chart.x.shares(points[:, 0]), height * (1 - chart.y.shares(points[:, 1]))
    shown = np.flatnonzero((across >= 0) & (across < width) & (down >= 0) & (down < height))[::-1]
    colors = np.full((len(points), 4), 220, np.uint8)
    colors[:, :3] = as_rgb([PLAIN]) if rgb is None else rgb
    # The more dots, the smaller each is.
    radius = np.clip(200 / math.sqrt(len(points) + 1), 0.9, 5.5)
    steps = np.mgrid[-6:7, -6:7].reshape(2, -1)
    rises, runs = steps[:, np.hypot(*steps) <= radius]
    rows = (down[shown, None].astype(int) + rises).clip(0, height - 1)
    columns = (across[shown, None].astype(int) + runs).clip(0, width - 1)
    image[rows, columns] = colors[shown, None]
    return png_url(image)


def png_url(pixels: Array) -> str:
    """Return RGBA bytes, with the top row first, as a data URL."""
    stream = io.BytesIO()
    Image.fromarray(pixels).save(stream, "png", compress_level=2)
    return "data:image/png;base64," + base64.b64encode(stream.getvalue()).decode("ascii")
