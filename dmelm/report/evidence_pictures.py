"""Charts that help to judge an embedding: distortion, dimension, trust and images."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from PIL import Image

from dmelm.kernels.arrays import Array
from dmelm.kernels.embedding.dimension import Dimension
from dmelm.report.charts import Chart, ChartAxis, ChartLine, dots_image, empty_image, plane, png_url
from dmelm.report.colors import ACCENT, class_colors, scaled_rgb

# Enough to show the drop in variance after any dimension that a sheet usually has.
SHOWN_COMPONENTS = 14
THUMBNAILS_ACROSS = 18


def _first_two(coordinates: Array, titles: Sequence[str]) -> tuple[Chart, Array]:
    """Return an empty chart of the first two coordinates, and the points. A missing one is 0."""
    points = np.column_stack([coordinates, np.zeros(len(coordinates))])[:, :2]
    return plane(points, [*titles, ""][:2]), points


def distortion_chart(coordinates: Array, titles: Sequence[str], distortions: Array) -> Chart:
    chart, points = _first_two(coordinates, titles)
    # The floor keeps a flat sheet's rounding errors from filling the scale.
    most = max(float(np.quantile(distortions, 0.98)), 0.2)
    image = dots_image(chart, points, scaled_rgb(distortions, 0, most))
    return replace(chart, image=image, scale=("local distortion", "0", f"{most:.2f}"))


def dimension_chart(dimension: Dimension) -> Chart:
    """Return the variance of patches by component, with a line at the estimated dimension."""
    lines, colors = [], class_colors(len(dimension.spectra))
    for spectrum, color in zip(dimension.spectra, colors, strict=True):
        shares = np.maximum(spectrum[: max(SHOWN_COMPONENTS, dimension.estimate + 2)], 1e-4)
        points = np.column_stack([np.arange(1, len(shares) + 1), np.log10(shares)])
        lines.append(ChartLine(points, color, "marked"))
    cut = np.array([[dimension.estimate + 0.5, -4], [dimension.estimate + 0.5, 0]])
    lines.append(ChartLine(cut, ACCENT, "dashed"))
    x, y = np.concatenate([line.points for line in lines]).T
    labels = (f"{count:,} landmarks" for count in dimension.landmark_counts)
    return Chart(
        ChartAxis.around("principal component of a patch", x),
        ChartAxis.around("log10 of its share of variance", y),
        aspect=0.55,
        lines=lines,
        legend=list(zip(labels, colors, strict=True)),
    )


def trust_chart(trusts: Array) -> Chart:
    """Return a histogram of the trust of sampled rows."""
    counts, edges = np.histogram(trusts, bins=20, range=(0, 1))
    outline = np.column_stack([edges.repeat(2), np.r_[0, counts.repeat(2), 0]])
    rows = ChartAxis("sampled rows", 0, 1.05 * max(counts.max(), 1))
    return Chart(ChartAxis("trust", 0, 1), rows, 0.55, lines=[ChartLine(outline, style="filled")])


def thumbnail_chart(coordinates: Array, titles: Sequence[str], images: Array) -> Chart:
    """Return a grid over the embedding, with the image that is nearest to each tile's centre."""
    shape = images.shape[1:]
    chart, points = _first_two(coordinates, titles)
    canvas = Image.fromarray(empty_image(chart))
    longest = min(max(canvas.size) / THUMBNAILS_ACROSS, min(canvas.size))
    tile = np.maximum(longest * np.array([shape[1], shape[0]]) // max(shape[:2]), 3).astype(int)
    shares = np.column_stack([chart.x.shares(points[:, 0]), 1 - chart.y.shares(points[:, 1])])
    places = shares * canvas.size / tile
    tiles = np.minimum(places.astype(int), canvas.size // tile - 1)
    nearest_first = np.argsort(np.abs(places - tiles - 0.5).sum(axis=1), kind="stable")
    low, high = np.quantile(images.astype(np.float32), [0.001, 0.999])
    for row in nearest_first[np.unique(tiles[nearest_first], axis=0, return_index=True)[1]]:
        levels = 255 * np.clip((images[row] - low) / (high - low or 1), 0, 1)
        pixels = levels.astype(np.uint8).reshape(shape if shape[2:] == (3,) else shape[:2])
        thumbnail = Image.fromarray(pixels).resize((tile - 2).tolist())
        canvas.paste(thumbnail, tuple((tiles[row] * tile + 1).tolist()))
    return replace(chart, image=png_url(np.asarray(canvas)))
