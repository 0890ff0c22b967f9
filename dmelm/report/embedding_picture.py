"""The embedding as a picture: points where rows are few, a density image where they are many."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize, to_rgba_array
from matplotlib.figure import Figure

from dmelm.kernels.arrays import Array
from dmelm.report.colors import FEW_CLASSES, MISSING, class_colors, scale_limits
from dmelm.report.figures import INK, WIDTH_INCHES, inlined
from dmelm.stages.embedding.drawing import Drawing

MAX_POINTS = 20_000


@dataclass(frozen=True)
class Coloring:
    """An RGB colour for each row, and their scale. The page itself lists classes."""

    name: str
    rgb: Array
    scale: ScalarMappable | None = None


def coloring(drawing: Drawing, name: str) -> Coloring | None:
    """Return colours by class or on a scale, or None for a column of free text."""
    values, sizes = drawing.columns[name], drawing.classes.get(name)
    if values.dtype.kind in "iuf" and (sizes is None or len(sizes) > FEW_CLASSES):
        colormap = mpl.colormaps["viridis"].with_extremes(bad=MISSING)
        scale = ScalarMappable(Normalize(*scale_limits(values)), colormap)
        return Coloring(name, scale.to_rgba(np.ma.masked_invalid(values))[:, :3], scale=scale)
    if sizes is None:
        return None
    palette = to_rgba_array(class_colors(len(sizes)))[:, :3]
    return Coloring(name, palette[sizes.index.get_indexer(values)])


@inlined
def embedding_picture(drawing: Drawing, colors: Sequence[str]) -> Figure:
    """Draw a row of panels for each colouring, a panel for each pair of the first coordinates."""
    coordinates = drawing.coordinates
    pairs = list(combinations(range(min(coordinates.shape[1], 3)), 2))
    colorings = list(filter(None, (coloring(drawing, name) for name in colors)))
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
            _draw_line(panels[0], drawing, colored.rgb)
        if colored.scale is not None:
            figure.colorbar(
                colored.scale, ax=list(panels), label=colored.name, shrink=0.8, pad=0.02
            )
    return figure


def _draw_pair(axes: Axes, coordinates: Array, pair: tuple[int, int], rgb: Array) -> None:
    points = coordinates[:, list(pair)]
    sides = np.ptp(points, axis=0)
    # True proportions, unless they would leave the picture a hairline.
    is_to_scale = sides.min() > sides.max() / 20
    _draw_rows(axes, points, rgb, sides[1] / sides[0] if is_to_scale else 0.3)
    axes.set_aspect("equal" if is_to_scale else "auto")
    axes.set(xlabel=f"coordinate {pair[0] + 1}", ylabel=f"coordinate {pair[1] + 1}")


def _draw_line(axes: Axes, drawing: Drawing, rgb: Array) -> None:
    _draw_rows(axes, np.column_stack([drawing.coordinates, drawing.positions]), rgb, aspect=0.3)
    axes.set(xlabel="coordinate 1", ylabel="row")


def _draw_rows(axes: Axes, points: Array, rgb: Array, aspect: float) -> None:
    if len(points) <= MAX_POINTS:
        size = np.clip(12_000 / len(points), 2, 24)
        axes.scatter(
            points[::-1, 0], points[::-1, 1], c=rgb[::-1], s=size, linewidths=0, alpha=0.85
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
