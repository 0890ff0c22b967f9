"""The embedding as a picture: points where rows are few, a density image where they are many."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize, to_rgba_array
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from dmelm.kernels.arrays import Array
from dmelm.report.figures import INK, WIDTH_INCHES, inlined, short_label

MAX_POINTS = 20_000
MAX_CATEGORIES = 20
MISSING = "#b0b0b0"


@dataclass(frozen=True)
class Coloring:
    """An RGB colour for each row, and the scale or the categories that explain them."""

    name: str
    rgb: Array
    scale: ScalarMappable | None = None
    categories: Mapping[str, Any] | None = None


def coloring(name: str, values: Array) -> Coloring:
    """Return colours: categories for text or a few whole numbers, and otherwise a scale."""
    is_text = values.dtype.kind not in "biuf"
    if not is_text:
        numbers = values.astype(np.float64)
        finite = numbers[np.isfinite(numbers)]
        if len(finite) < len(numbers) or (finite % 1).any() or len(set(finite)) > MAX_CATEGORIES:
            limits = np.quantile(finite, [0.005, 0.995]) if len(finite) else (0, 1)
            colormap = mpl.colormaps["viridis"].with_extremes(bad=MISSING)
            scale = ScalarMappable(Normalize(*limits), colormap)
            return Coloring(name, scale.to_rgba(numbers)[:, :3], scale=scale)
        values = values.astype(np.int64) if values.dtype.kind == "f" else values
    if values.dtype.hasobject:
        values = np.array(["" if label is None else str(label) for label in values], object)
    labels, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
    shown = np.sort(np.argsort(-counts, kind="stable")[:MAX_CATEGORIES])
    palette = to_rgba_array([MISSING] * len(labels))
    palette[shown] = mpl.colormaps["tab10" if len(shown) <= 10 else "tab20"](range(len(shown)))
    categories = {short_label(labels[index]): palette[index] for index in shown}
    return Coloring(name, palette[codes, :3], categories=categories)


@inlined
def embedding_picture(coordinates: Array, colors: Mapping[str, Array]) -> Figure:
    """Draw a row of panels for each colouring, a panel for each pair of the first coordinates."""
    pairs = list(combinations(range(min(coordinates.shape[1], 3)), 2))
    colorings = [coloring(name, values) for name, values in colors.items()]
    plain = Coloring("", np.tile(to_rgba_array(INK)[:, :3], (len(coordinates), 1)))
    shape = (max(len(colorings), 1), max(len(pairs), 1))
    sides = np.ptp(coordinates, axis=0)
    aspect = np.clip(sides[1] / (sides[0] or 1), 0.25, 0.9) if len(pairs) == 1 else 0.3
    # Lone panels that are not wide stand side by side.
    is_abreast = len(pairs) == 1 and aspect > 0.5
    height = aspect * 0.8 / max(shape[0], 1.4) if is_abreast else aspect * shape[0]
    figure = Figure((WIDTH_INCHES, WIDTH_INCHES * height), layout="constrained")
    grid = figure.subplots(*(shape[::-1] if is_abreast else shape), squeeze=False).reshape(shape)
    for panels, colored in zip(grid, colorings or [plain], strict=True):
        for axes, pair in zip(panels, pairs, strict=False):
            _draw_pair(axes, coordinates, pair, colored.rgb)
        if not pairs:
            _draw_line(panels[0], coordinates[:, 0], colored.rgb)
        _explain(figure, panels, colored)
    return figure


def _draw_pair(axes: Axes, coordinates: Array, pair: tuple[int, int], rgb: Array) -> None:
    points = coordinates[:, list(pair)]
    sides = np.ptp(points, axis=0)
    # True proportions, unless they would leave the picture a hairline.
    is_to_scale = sides.min() > sides.max() / 20
    _draw_rows(axes, points, rgb, sides[1] / sides[0] if is_to_scale else 0.3)
    axes.set_aspect("equal" if is_to_scale else "auto")
    axes.set(xlabel=f"coordinate {pair[0] + 1}", ylabel=f"coordinate {pair[1] + 1}")


def _draw_line(axes: Axes, coordinate: Array, rgb: Array) -> None:
    order = np.linspace(0, 100, len(coordinate))
    _draw_rows(axes, np.column_stack([coordinate, order]), rgb, aspect=0.3)
    axes.set(xlabel="coordinate 1", ylabel="place in the input (%)")


def _draw_rows(axes: Axes, points: Array, rgb: Array, aspect: float) -> None:
    if len(points) <= MAX_POINTS:
        # Shuffled, so that the last class in the file does not cover the others.
        order = np.random.default_rng(0).permutation(len(points))
        size = np.clip(12_000 / len(points), 2, 24)
        axes.scatter(
            points[order, 0], points[order, 1], c=rgb[order], s=size, linewidths=0, alpha=0.85
        )
        return
    # A few far rows must not shrink the rest to a dot.
    low, high = np.quantile(points, [1e-4, 1 - 1e-4], axis=0)
    margin = 0.03 * (high - low) + 1e-12 * (high - low).max()
    limits = np.column_stack([low - margin, high + margin])
    n_cells = min(len(points) / 8, 150_000)
    bins = [max(round((n_cells * ratio) ** 0.5), 2) for ratio in (1 / aspect, aspect)]
    counts, *sums = (
        np.histogramdd(points, bins=bins, range=limits.tolist(), weights=weights)[0].T
        for weights in (None, *rgb.T)
    )
    opacity = np.minimum(np.log1p(counts) / np.log1p(np.quantile(counts[counts > 0], 0.9)), 1)
    image = np.dstack([*(total / np.maximum(counts, 1) for total in sums), opacity]).clip(0, 1)
    axes.imshow(image, origin="lower", extent=tuple(limits.ravel()), aspect="auto")


def _explain(figure: Figure, panels: Array, colored: Coloring) -> None:
    if colored.scale is not None:
        figure.colorbar(colored.scale, ax=list(panels), label=colored.name, shrink=0.8, pad=0.02)
    if colored.categories is not None:
        panels[-1].legend(
            [Patch(color=color) for color in colored.categories.values()],
            list(colored.categories),
            title=colored.name,
            loc="center left",
            bbox_to_anchor=(1.02, 0.5),
            ncols=1 + (len(colored.categories) > 10),
            frameon=False,
        )
