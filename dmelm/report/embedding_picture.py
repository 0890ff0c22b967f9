"""Still pictures of rows: the map for print or for no scripts, and the batches' correction."""

from dataclasses import replace
from itertools import combinations

import numpy as np

from dmelm.report.charts import Chart, ChartAxis, dots_image, plane
from dmelm.report.colors import as_rgb, class_colors, scaled_rgb
from dmelm.report.interactive_map import MapContent
from dmelm.stages.atlas.comparison import BatchComparison


def still_charts(content: MapContent) -> list[Chart]:
    """Return a chart for each pair of the map's axes. The last one has the colours' key."""
    drawing, column = content.drawing, content.opening
    axes = dict(zip(drawing.axes.titles, drawing.points.T, strict=True))
    if len(axes) == 1:
        axes["row"] = drawing.positions
    rgb, legend, scale = None, [], None
    if column and column.numbers is not None and column.prefers_scale:
        limits, ends = column.scale
        rgb, scale = scaled_rgb(column.numbers, *limits), (column.name, *ends)
    elif column and column.classes:
        rgb = as_rgb(column.classes.colors)[column.classes.codes]
        legend = list(zip(column.classes.labels, column.classes.colors, strict=True))
    charts = []
    for titles in combinations(axes, 2):
        points = np.column_stack([axes[title] for title in titles])
        chart = plane(points, titles)
        charts.append(replace(chart, image=dots_image(chart, points, rgb)))
    return [*charts[:-1], replace(charts[-1], legend=legend, scale=scale)]


def batch_charts(batches: BatchComparison) -> list[Chart]:
    """Return the sampled rows before and after their correction, on the same axes."""
    both = np.concatenate([batches.before, batches.after])
    x = ChartAxis.around("first principal component", both[:, 0])
    y = ChartAxis.around("direction of the correction", both[:, 1])
    colors = class_colors(len(batches.names))
    # Rows often come batch by batch, and the first would hide the others.
    order = np.random.default_rng(0).permutation(len(batches.codes))
    rgb = as_rgb(colors)[batches.codes[order]]
    charts = []
    for title, points in {
        f"Before: mixing {batches.mixing_before:.2f}": batches.before,
        f"After: mixing {batches.mixing_after:.2f}": batches.after,
    }.items():
        chart = Chart(x, y, 0.65, title)
        charts.append(replace(chart, image=dots_image(chart, points[order], rgb)))
    labels = map("{} ({:,})".format, batches.names, batches.counts)
    return [charts[0], replace(charts[1], legend=list(zip(labels, colors, strict=True)))]
